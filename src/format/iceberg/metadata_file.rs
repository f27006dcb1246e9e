//! Reads and writes the metadata file of a table or a view.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::metadata::{MAX_FORMAT_VERSION, MetadataLogEntry, TableMetadata, nullable};
use super::view::ViewMetadata;
use super::{GC_ENABLED, get_bool_property};
use crate::domain::{EntryKind, Error, ErrorKind, Location, Properties, Result};
use crate::storage::{Storage, TableFileReader};

const MAX_JSON_BYTES: u64 = 512 << 20;
const METADATA_PATH: &str = "write.metadata.path";
pub(super) const WRITE_PATHS: [&str; 4] =
    ["write.data.path", METADATA_PATH, "write.object-storage.path", "write.folder-storage.path"];

/// The parsed contents of a `metadata.json` file.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum MetadataFile {
    Table(Box<TableMetadata>),
    View(Box<ViewMetadata>),
}

/// The fields that identify a metadata file's table and version. Avoids the cost of parsing snapshots.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataHeader {
    table_uuid: Option<String>,
    view_uuid: Option<String>,
    location: String,
    #[serde(default, deserialize_with = "nullable")]
    properties: Properties,
    #[serde(default)]
    pub last_updated_ms: i64,
    pub current_snapshot_id: Option<i64>,
    #[serde(default, deserialize_with = "nullable")]
    pub metadata_log: Vec<MetadataLogEntry>,
}

impl MetadataHeader {
    pub fn uuid(&self) -> String {
        resolve_uuid(self.table_uuid.as_ref().or(self.view_uuid.as_ref()), &self.location)
    }

    pub fn own_locations(&self) -> Result<Vec<Location>> {
        collect_own_locations(&self.location, &self.properties)
    }
}

pub fn is_metadata_file(file: &Location) -> bool {
    file.file_name().trim_end_matches(".gz").ends_with(".metadata.json")
}

/// The JSON in a metadata file, which may be gzipped.
pub async fn read_json(files: &TableFileReader, location: &Location) -> Result<Bytes> {
    let stored = files.read(location).await?;
    if !stored.starts_with(&[0x1f, 0x8b]) {
        return Ok(stored);
    }
    let mut json = Vec::new();
    MultiGzDecoder::new(&*stored)
        .take(MAX_JSON_BYTES)
        .read_to_end(&mut json)
        .map_err(|error| build_corrupt_error(location, error))?;
    if json.len() as u64 == MAX_JSON_BYTES {
        return Err(build_corrupt_error(location, "it unpacks to over 512 MiB"));
    }
    Ok(json.into())
}

fn build_corrupt_error(location: &Location, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Damaged.with_message(format!("{location} is not valid Iceberg metadata: {cause}"))
}

/// A v1 table may have no UUID, in which case its location identifies it.
fn resolve_uuid(uuid: Option<&String>, location: &str) -> String {
    uuid.map_or_else(|| format!("at:{}", location.trim_end_matches('/')), |uuid| uuid.to_ascii_lowercase())
}

fn collect_own_locations(location: &str, properties: &Properties) -> Result<Vec<Location>> {
    let write_paths = WRITE_PATHS.iter().filter_map(|key| properties.get(*key)).map(String::as_str);
    Ok(Location::remove_nested(write_paths.chain([location]).map(str::parse).collect::<Result<Vec<_>>>()?))
}

impl MetadataFile {
    pub async fn read(files: &TableFileReader, location: &Location) -> Result<Self> {
        Self::parse(&read_json(files, location).await?, location)
    }

    pub fn parse(json: &[u8], location: &Location) -> Result<Self> {
        let table = match serde_json::from_slice::<TableMetadata>(json) {
            Ok(table) => table,
            Err(error) => {
                return serde_json::from_slice(json).map(Self::View).map_err(|_| build_corrupt_error(location, error));
            }
        };
        match table.format_version {
            1..=MAX_FORMAT_VERSION => Ok(Self::Table(Box::new(table.with_defaults()))),
            other => Err(ErrorKind::Damaged.with_message(format!(
                "{location} has Iceberg format version {other}, and lakebin knows 1 to {MAX_FORMAT_VERSION}"
            ))),
        }
    }

    /// Writes the version after `previous`, and returns its location and JSON.
    pub async fn write(&self, storage: &Storage, previous: Option<&Location>) -> Result<(Location, Bytes)> {
        let version_number = previous
            .and_then(|file| file.file_name().split('-').next()?.parse::<u32>().ok())
            .map_or(0, |last| last.saturating_add(1));
        let is_gzip = self
            .properties()
            .get("write.metadata.compression-codec")
            .is_some_and(|codec| codec.eq_ignore_ascii_case("gzip"));
        let name =
            format!("{version_number:05}-{}{}.metadata.json", uuid::Uuid::new_v4(), if is_gzip { ".gz" } else { "" });
        let location = self.get_metadata_directory()?.join(&name);
        let json = Bytes::from(serde_json::to_vec(self)?);
        // The schema is nested one level deeper than in the create request, and may exceed the parser's recursion
        // limit.
        if previous.is_none() {
            Self::parse(&json, &location).map_err(Error::invalid)?;
        }
        let mut stored = json.clone();
        if is_gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&json)?;
            stored = encoder.finish()?.into();
        }
        storage.write(&location, stored).await?;
        Ok((location, json))
    }

    pub fn kind(&self) -> EntryKind {
        match self {
            Self::Table(_) => EntryKind::Table,
            Self::View(_) => EntryKind::View,
        }
    }

    fn get_common_fields(&self) -> (Option<&String>, &str, &Properties) {
        match self {
            Self::Table(table) => (table.table_uuid.as_ref(), &table.location, &table.properties),
            Self::View(view) => (Some(&view.view_uuid), &view.location, &view.properties),
        }
    }

    pub fn uuid(&self) -> String {
        resolve_uuid(self.get_common_fields().0, self.get_common_fields().1)
    }

    pub fn location(&self) -> Result<Location> {
        self.get_common_fields().1.parse()
    }

    pub fn properties(&self) -> &Properties {
        self.get_common_fields().2
    }

    pub fn own_locations(&self) -> Result<Vec<Location>> {
        collect_own_locations(self.get_common_fields().1, self.properties())
    }

    pub fn get_metadata_directory(&self) -> Result<Location> {
        self.properties().get(METADATA_PATH).map_or_else(|| Ok(self.location()?.join("metadata")), |path| path.parse())
    }

    pub fn is_gc_disabled(&self) -> bool {
        get_bool_property(self.properties(), GC_ENABLED) == Some(false)
    }

    pub fn is_delete_after_commit_enabled(&self) -> bool {
        get_bool_property(self.properties(), "write.metadata.delete-after-commit.enabled") == Some(true)
    }

    /// A copy with `gc.enabled=false`, so that engines do not delete its files.
    pub fn with_gc_disabled(&self) -> Self {
        let mut metadata_file = self.clone();
        if let Self::Table(table) = &mut metadata_file {
            table.properties.insert(GC_ENABLED.into(), "false".into());
        }
        metadata_file
    }
}
