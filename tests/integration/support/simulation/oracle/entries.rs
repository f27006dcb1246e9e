//! Reads the bin from the state database and the trash directories.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection, query};

use super::files::{FileResolver, ReadResult, parse_path};
use super::{TableContents, delta, iceberg};

#[derive(Debug)]
pub struct ObservedEntry {
    pub id: String,
    pub name: String,
    /// The stored value: `table`, `partition` or `files`.
    pub kind: String,
    pub is_soft_deleted: bool,
    pub on_hold: bool,
    pub dropped_at_ms: i64,
    pub blocked_reason: Option<String>,
    /// For a `files` entry, `row_ids` has the rows of its data files.
    pub contents: ReadResult<TableContents>,
}

/// Returns the entries, oldest first. Skips those of databases, which have no files, and the catalog `other`, in which
/// a sync may find an unregistered duplicate.
pub async fn read_entries(state: &mut SqliteConnection) -> Vec<ObservedEntry> {
    let sql = "SELECT * FROM lakebin_entries WHERE catalog != 'other' AND kind != 'database' ORDER BY dropped_at, id";
    let rows = query(sql).fetch_all(state).await.unwrap();
    let read_entry = |row: &SqliteRow| ObservedEntry {
        id: row.get("id"),
        name: row.get("name"),
        kind: row.get("kind"),
        is_soft_deleted: row.get::<&str, _>("state") == "held",
        on_hold: row.get::<i64, _>("on_hold") != 0,
        dropped_at_ms: row.get("dropped_at"),
        blocked_reason: row.get("blocked"),
        contents: read_contents(row, &rows),
    };
    rows.iter().map(read_entry).collect()
}

fn get_trash_directory(row: &SqliteRow) -> PathBuf {
    parse_path(&row.get::<&str, _>("trash").into())
}

fn read_contents(row: &SqliteRow, all_rows: &[SqliteRow]) -> ReadResult<TableContents> {
    let payload: Value = serde_json::from_str(row.get("payload"))?;
    let trash_directory = get_trash_directory(row);
    let mut resolver = FileResolver { trash_directories: vec![trash_directory.clone()] };
    if row.get::<&str, _>("kind") == "table" {
        return read_table(&resolver, &parse_path(&payload["metadata"]));
    }
    // A later cleanup, or the drop of the table, may have moved files that a partial entry needs.
    let is_related = |other: &&SqliteRow| other.get::<&str, _>("table_uuid") == row.get::<&str, _>("table_uuid");
    resolver.trash_directories.extend(all_rows.iter().filter(is_related).map(get_trash_directory));
    let mut contents = match &payload["extract"] {
        Value::Null => TableContents::default(),
        detached_metadata => read_table(&resolver, &parse_path(detached_metadata))?,
    };
    if row.get::<&str, _>("kind") == "files" && payload["extract"].is_null() {
        let file_list = resolver.read_json(&trash_directory.join("files.json"))?;
        for path in file_list.as_array().into_iter().flatten().map(parse_path) {
            match path.extension().is_some_and(|extension| extension == "parquet") {
                true => contents.row_ids.extend(resolver.read_row_ids(&path, None)?.iter()),
                false => drop(resolver.read_bytes(&path, None)?),
            }
        }
    }
    Ok(contents)
}

fn read_table(resolver: &FileResolver, metadata_path: &Path) -> ReadResult<TableContents> {
    match metadata_path.ends_with("_delta_log") {
        true => delta::read_table(resolver, metadata_path),
        false => iceberg::read_table(resolver, metadata_path),
    }
}
