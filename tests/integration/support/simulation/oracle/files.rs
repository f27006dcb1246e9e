//! Finds and decodes table files.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Row, RowAccessor};
use serde_json::Value;

/// The key of each object in this bucket is the absolute path of its file.
pub const BUCKET_NAME: &str = "simulation";

pub type ReadResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Keyed by file content, so that every read still detects a missing or changed file.
type DecodeCache<T> = LazyLock<Mutex<HashMap<Vec<u8>, Arc<Vec<T>>>>>;

static AVRO_RECORDS: DecodeCache<Value> = LazyLock::new(Mutex::default);
static POSITION_DELETES: DecodeCache<(String, i64)> = LazyLock::new(Mutex::default);
static PARQUET_ROW_IDS: DecodeCache<u32> = LazyLock::new(Mutex::default);

/// Accepts a JSON string of the form `/path`, `file:/path`, `file:///path` or `s3://BUCKET_NAME/path`.
pub fn parse_path(location: &Value) -> PathBuf {
    let text = location.as_str().unwrap_or_else(|| panic!("expected a location, got {location}"));
    let path = match text.strip_prefix("s3://").or(text.strip_prefix("s3a://")) {
        Some(rest) => rest.strip_prefix(BUCKET_NAME).unwrap(),
        None => text.trim_start_matches("file:"),
    };
    Path::new("/").join(path.trim_start_matches('/'))
}

/// Reads a file from the first of `trash_directories` that has it, and otherwise from its original path.
#[derive(Default)]
pub struct FileResolver {
    pub trash_directories: Vec<PathBuf>,
}

impl FileResolver {
    pub fn resolve_path(&self, path: &Path) -> PathBuf {
        let relative_path = path.strip_prefix("/").unwrap();
        let store_directories =
            self.trash_directories.iter().flat_map(|trash| [trash.join("file"), trash.join("s3").join(BUCKET_NAME)]);
        let mut copies = store_directories.map(|directory| directory.join(relative_path));
        copies.find(|copy| copy.exists()).unwrap_or_else(|| path.to_owned())
    }

    pub fn read_bytes(&self, path: &Path, expected_size: Option<u64>) -> ReadResult<Vec<u8>> {
        let bytes = fs::read(self.resolve_path(path)).map_err(|error| format!("{}: {error}", path.display()))?;
        match expected_size {
            Some(size) if size != bytes.len() as u64 => {
                Err(format!("{} has {} bytes, expected {size}", path.display(), bytes.len()).into())
            }
            _ => Ok(bytes),
        }
    }

    pub fn read_json(&self, path: &Path) -> ReadResult<Value> {
        Ok(serde_json::from_slice(&self.read_bytes(path, None)?)?)
    }

    pub fn read_avro_records(&self, path: &Path, expected_size: Option<u64>) -> ReadResult<Arc<Vec<Value>>> {
        decode_cached(&AVRO_RECORDS, self.read_bytes(path, expected_size)?, |bytes| {
            apache_avro::Reader::new(bytes)?.map(|record| Ok(Value::try_from(record?)?)).collect()
        })
    }

    /// Returns the first column of a data file, and nothing for a position delete file.
    pub fn read_row_ids(&self, path: &Path, expected_size: Option<u64>) -> ReadResult<Arc<Vec<u32>>> {
        decode_cached(&PARQUET_ROW_IDS, self.read_bytes(path, expected_size)?, |bytes| {
            let reader = SerializedFileReader::new(Bytes::copy_from_slice(bytes))?;
            if reader.metadata().file_metadata().schema_descr().column(0).name() == "file_path" {
                return Ok(Vec::new());
            }
            reader.get_row_iter(None)?.map(|row| Ok(u32::try_from(row?.get_long(0)?)?)).collect()
        })
    }

    /// Returns the data file location and the position of each deleted row.
    pub fn read_position_deletes(
        &self,
        path: &Path,
        expected_size: Option<u64>,
    ) -> ReadResult<Arc<Vec<(String, i64)>>> {
        decode_cached(&POSITION_DELETES, self.read_bytes(path, expected_size)?, |bytes| {
            let reader = SerializedFileReader::new(Bytes::copy_from_slice(bytes))?;
            let parse_row = |row: Row| Ok((row.get_string(0)?.clone(), row.get_long(1)?));
            reader.get_row_iter(None)?.map(|row| parse_row(row?)).collect()
        })
    }
}

fn decode_cached<T>(
    cache: &DecodeCache<T>,
    bytes: Vec<u8>,
    decode: impl FnOnce(&[u8]) -> ReadResult<Vec<T>>,
) -> ReadResult<Arc<Vec<T>>> {
    if let Some(values) = cache.lock().get(&bytes) {
        return Ok(values.clone());
    }
    let values = Arc::new(decode(&bytes)?);
    cache.lock().insert(bytes, values.clone());
    Ok(values)
}
