//! Simulates engine operations that bypass lakebin: cleanups and duplicate registrations.
//!
//! The cleanups have no age threshold. They skip `shared_row_ids`, because an engine that deletes a file of another
//! table causes a loss that lakebin cannot prevent.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use lakebin::domain::Location;
use serde_json::json;
use walkdir::{DirEntry, WalkDir};

use super::engines::{commit_to_catalog, get_delta_directory, get_row_file_name};
use super::model::is_delta;
use super::oracle::files::{FileResolver, parse_path};
use super::oracle::{TableContents, delta, iceberg};
use super::store::to_location;
use crate::support::TestLake;

pub async fn read_live_table(lake: &TestLake, table: &str) -> TableContents {
    let resolver = FileResolver::default();
    match is_delta(table) {
        true => delta::read_table(&resolver, &get_delta_directory(lake, table).join("_delta_log")).unwrap(),
        false => iceberg::read_table(&resolver, &get_metadata_path(lake, table).await).unwrap(),
    }
}

/// Iceberg's `remove_orphan_files`, or Delta's `VACUUM RETAIN 0 HOURS`.
pub async fn remove_orphan_files(lake: &TestLake, table: &str, shared_row_ids: &BTreeSet<u32>) {
    let TableContents { directory, mut files, .. } = read_live_table(lake, table).await;
    if !is_delta(table) {
        files.extend(list_metadata_paths(lake, table).await);
    }
    let is_visible = |entry: &DirEntry| !entry.file_name().to_string_lossy().starts_with(['.', '_']);
    let listing = WalkDir::new(directory).into_iter().filter_entry(is_visible).flatten();
    let orphans = listing.filter(|entry| entry.file_type().is_file() && !files.contains(entry.path()));
    delete_files(orphans.map(DirEntry::into_path), shared_row_ids);
}

/// Iceberg's `expire_snapshots`, which keeps only the snapshots that a branch or a tag points to.
pub async fn expire_snapshots(lake: &TestLake, table: &str, shared_row_ids: &BTreeSet<u32>) {
    let metadata = FileResolver::default().read_json(&get_metadata_path(lake, table).await).unwrap();
    let refs = metadata["refs"].as_object().into_iter().flat_map(|refs| refs.values());
    let retained_ids: Vec<_> = refs.map(|r| &r["snapshot-id"]).chain([&metadata["current-snapshot-id"]]).collect();
    let snapshot_ids = metadata["snapshots"].as_array().into_iter().flatten().map(|snapshot| &snapshot["snapshot-id"]);
    let expired_ids: Vec<_> = snapshot_ids.filter(|id| !retained_ids.contains(id)).collect();

    let files_before = read_live_table(lake, table).await.files;
    commit_to_catalog(lake, table, json!([{"action": "remove-snapshots", "snapshot-ids": expired_ids}])).await.unwrap();
    let files_after = read_live_table(lake, table).await.files;
    delete_files(files_before.difference(&files_after).cloned(), shared_row_ids);
}

/// Registers as `name` the metadata file that `table` had `commits_ago`, or the next one whose files all exist.
pub async fn register_duplicate(lake: &TestLake, table: &str, name: &str, commits_ago: usize) {
    let paths = list_metadata_paths(lake, table).await;
    let mut candidates = paths[paths.len().saturating_sub(commits_ago + 1)..].iter();
    let path = candidates.find(|path| iceberg::read_table(&FileResolver::default(), path).is_ok()).unwrap();
    insert_registration(lake, name, &to_location(lake, path)).await;
}

/// Registers `name` in `other.db`, which stores the catalog `other` and an unconfigured one.
pub async fn insert_registration(lake: &TestLake, name: &str, metadata: &Location) {
    let name_values = name.replace('.', "', '");
    let sql = format!("INSERT INTO iceberg_tables VALUES ('{name_values}', '{metadata}', NULL, 'TABLE')");
    lake.execute_sql("other.db", sql).await;
}

pub async fn unregister_table(lake: &TestLake, name: &str) {
    let table_name = name.rsplit('.').next().unwrap();
    lake.execute_sql("other.db", format!("DELETE FROM iceberg_tables WHERE table_name = '{table_name}'")).await;
}

pub async fn get_metadata_path(lake: &TestLake, table: &str) -> PathBuf {
    parse_path(&lake.open_writer(table).get_metadata_location().await.as_str().into())
}

/// Lists the metadata log and the current metadata file, oldest first.
async fn list_metadata_paths(lake: &TestLake, table: &str) -> Vec<PathBuf> {
    let current_path = get_metadata_path(lake, table).await;
    let mut paths = iceberg::list_previous_metadata_paths(&FileResolver::default().read_json(&current_path).unwrap());
    paths.push(current_path);
    paths
}

fn delete_files(paths: impl Iterator<Item = PathBuf>, shared_row_ids: &BTreeSet<u32>) {
    let is_shared = |path: &Path| shared_row_ids.iter().any(|id| path.ends_with(get_row_file_name(*id)));
    paths.filter(|path| !is_shared(path)).for_each(|path| fs::remove_file(path).unwrap());
}
