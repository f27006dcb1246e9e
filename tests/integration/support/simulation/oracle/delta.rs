//! Reads a Delta table by replaying its commits and checkpoints.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use arrow_json::LineDelimitedWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::TableContents;
use super::files::{FileResolver, ReadResult, parse_path};

/// The size of each active data file.
type ActiveFiles = BTreeMap<PathBuf, Option<u64>>;

/// Returns an error if the current version is unreadable. An unreadable earlier version is left out.
pub fn read_table(resolver: &FileResolver, log_directory: &Path) -> ReadResult<TableContents> {
    let directory = log_directory.parent().unwrap();
    let mut files_by_version = BTreeMap::<u64, ActiveFiles>::new();
    let mut latest_version = 0;
    for path in list_log_files(&resolver.resolve_path(log_directory))? {
        let name = path.file_name().unwrap().to_string_lossy();
        latest_version = name[..20].parse()?;
        let base = match latest_version == 0 || name.contains(".checkpoint.") {
            true => Some(ActiveFiles::new()),
            false => files_by_version.get(&(latest_version - 1)).cloned(),
        };
        if let Some(mut active_files) = base {
            apply_actions(&read_actions(&path)?, directory, &mut active_files);
            files_by_version.insert(latest_version, active_files);
        }
    }
    let active_files = files_by_version
        .get(&latest_version)
        .ok_or(format!("{} cannot be replayed to version {latest_version}", log_directory.display()))?;
    Ok(TableContents {
        directory: directory.to_owned(),
        version: Some(latest_version.to_string()),
        row_ids: read_row_ids(resolver, active_files)?,
        row_ids_by_version: files_by_version
            .iter()
            .filter_map(|(version, files)| Some((version.to_string(), read_row_ids(resolver, files).ok()?)))
            .collect(),
        refs: BTreeMap::new(),
        files: active_files.keys().cloned().collect(),
    })
}

/// Lists the commits and checkpoints, ordered by version.
pub fn list_log_files(log_directory: &Path) -> ReadResult<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = fs::read_dir(log_directory)?.flatten().map(|file| file.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json" || extension == "parquet"));
    paths.sort();
    Ok(paths)
}

/// Reads a commit, or a JSON or Parquet checkpoint.
pub fn read_actions(path: &Path) -> ReadResult<Vec<Value>> {
    let json_lines = if path.extension().is_some_and(|extension| extension == "parquet") {
        let mut writer = LineDelimitedWriter::new(Vec::new());
        for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.build()? {
            writer.write(&batch?)?;
        }
        writer.finish()?;
        String::from_utf8(writer.into_inner())?
    } else {
        fs::read_to_string(path)?
    };
    json_lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

fn apply_actions(actions: &[Value], table_directory: &Path, active_files: &mut ActiveFiles) {
    let resolve_path = |path: &Value| {
        let decoded = percent_decode_str(path.as_str().unwrap()).decode_utf8_lossy();
        if decoded.contains(":/") { parse_path(&decoded.into()) } else { table_directory.join(&*decoded) }
    };
    for action in actions {
        if let Some(remove) = action.get("remove") {
            active_files.remove(&resolve_path(&remove["path"]));
        }
        if let Some(add) = action.get("add") {
            active_files.insert(resolve_path(&add["path"]), add["size"].as_u64());
        }
    }
}

fn read_row_ids(resolver: &FileResolver, files: &ActiveFiles) -> ReadResult<Vec<u32>> {
    let mut row_ids = Vec::new();
    for (path, size) in files {
        row_ids.extend(resolver.read_row_ids(path, *size)?.iter());
    }
    row_ids.sort();
    Ok(row_ids)
}
