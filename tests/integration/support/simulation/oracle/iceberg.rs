//! Reads an Iceberg table from its metadata file, manifest lists, manifests and data files.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::TableContents;
use super::files::{FileResolver, ReadResult, parse_path};

/// The `status` of a manifest entry whose file the snapshot has removed.
const DELETED_STATUS: u64 = 2;
/// The `content` values of a file.
const DATA_CONTENT: u64 = 0;
const POSITION_DELETES_CONTENT: u64 = 1;

/// Returns an error if a file of any snapshot is missing or has the wrong size.
pub fn read_table(resolver: &FileResolver, metadata_path: &Path) -> ReadResult<TableContents> {
    let metadata = resolver.read_json(metadata_path)?;
    let mut contents = TableContents {
        directory: parse_path(&metadata["location"]),
        version: metadata["current-snapshot-id"].as_i64().filter(|id| *id != -1).map(|id| id.to_string()),
        ..TableContents::default()
    };
    for snapshot in metadata["snapshots"].as_array().into_iter().flatten() {
        let row_ids = read_snapshot(resolver, snapshot, &mut contents.files)?;
        contents.row_ids_by_version.insert(snapshot["snapshot-id"].to_string(), row_ids);
    }
    for (name, snapshot_ref) in metadata["refs"].as_object().into_iter().flatten() {
        contents.refs.insert(name.clone(), snapshot_ref["snapshot-id"].to_string());
    }
    if let Some(version) = &contents.version {
        let row_ids = contents.row_ids_by_version.get(version);
        contents.row_ids = row_ids.ok_or(format!("the current snapshot {version} is not in the metadata"))?.clone();
    }
    Ok(contents)
}

/// Lists the files in the metadata log of `metadata`, oldest first.
pub fn list_previous_metadata_paths(metadata: &Value) -> Vec<PathBuf> {
    metadata["metadata-log"].as_array().into_iter().flatten().map(|entry| parse_path(&entry["metadata-file"])).collect()
}

/// Returns the sorted row ids of `snapshot`, and adds each file that it references to `files`.
fn read_snapshot(resolver: &FileResolver, snapshot: &Value, files: &mut BTreeSet<PathBuf>) -> ReadResult<Vec<u32>> {
    // A row is identified by its data file's location, exactly as written, and its position.
    let mut rows = Vec::new();
    let mut delete_sequence_numbers = HashMap::<(String, i64), i64>::new();
    let manifest_list_path = parse_path(&snapshot["manifest-list"]);
    for manifest in resolver.read_avro_records(&manifest_list_path, None)?.iter() {
        let manifest_path = parse_path(&manifest["manifest_path"]);
        let entries = resolver.read_avro_records(&manifest_path, manifest["manifest_length"].as_u64())?;
        for entry in entries.iter().filter(|entry| entry["status"] != DELETED_STATUS) {
            let file = &entry["data_file"];
            let (path, size) = (parse_path(&file["file_path"]), file["file_size_in_bytes"].as_u64());
            let sequence_number =
                entry["sequence_number"].as_i64().or(manifest["sequence_number"].as_i64()).unwrap_or(0);
            match file["content"].as_u64().unwrap_or(DATA_CONTENT) {
                DATA_CONTENT => {
                    for (position, id) in (0..).zip(resolver.read_row_ids(&path, size)?.iter()) {
                        rows.push(((file["file_path"].as_str().unwrap().to_owned(), position), sequence_number, *id));
                    }
                }
                POSITION_DELETES_CONTENT => {
                    let referenced_file = file["referenced_data_file"].as_str();
                    for row in resolver.read_position_deletes(&path, size)?.iter() {
                        if referenced_file.is_none_or(|location| location == row.0) {
                            let latest = delete_sequence_numbers.entry(row.clone()).or_default();
                            *latest = sequence_number.max(*latest);
                        }
                    }
                }
                content => panic!("the oracle does not apply delete files with content {content}"),
            }
            files.insert(path);
        }
        files.insert(manifest_path);
    }
    files.insert(manifest_list_path);
    rows.retain(|(row, sequence_number, _)| delete_sequence_numbers.get(row) < Some(sequence_number));
    let mut row_ids: Vec<u32> = rows.into_iter().map(|(_, _, id)| id).collect();
    row_ids.sort();
    Ok(row_ids)
}
