//! Reads tables and entries from SQLite and the file system. It imports nothing from `lakebin`, so that a bug in
//! lakebin's readers cannot hide a lost file.

pub mod delta;
mod entries;
pub mod files;
pub mod iceberg;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub use entries::ObservedEntry;
use files::{FileResolver, ReadResult, parse_path};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, SqliteConnection, query_as};
use walkdir::WalkDir;

/// Each Delta catalog and its warehouse directory.
const DELTA_WAREHOUSES: [(&str, &str); 2] = [("lake", "delta"), ("vault", "delta-backups")];

#[derive(Debug, Default)]
pub struct TableContents {
    pub directory: PathBuf,
    /// The current snapshot id or Delta version.
    pub version: Option<String>,
    /// Sorted.
    pub row_ids: Vec<u32>,
    /// Has every readable version.
    pub row_ids_by_version: BTreeMap<String, Vec<u32>>,
    /// The snapshot id of each Iceberg branch and tag.
    pub refs: BTreeMap<String, String>,
    /// For Iceberg the files of all snapshots, and for Delta the data files of the current version.
    pub files: BTreeSet<PathBuf>,
}

#[derive(Debug)]
pub struct ObservedState {
    /// The live tables of all catalogs, by full name. They are read without any trash directory, as by an engine.
    pub tables: BTreeMap<String, ReadResult<TableContents>>,
    /// Oldest first.
    pub entries: Vec<ObservedEntry>,
}

pub struct Oracle {
    root: PathBuf,
    state: SqliteConnection,
    sql_catalogs: [SqliteConnection; 2],
}

impl Oracle {
    pub async fn open(root: &Path) -> Self {
        let connect = async |file: &str| SqliteConnectOptions::new().filename(root.join(file)).connect().await.unwrap();
        Self {
            root: root.to_owned(),
            state: connect("state.db").await,
            sql_catalogs: [connect("prod.db").await, connect("other.db").await],
        }
    }

    pub async fn observe_state(&mut self) -> ObservedState {
        let resolver = FileResolver::default();
        let mut tables = BTreeMap::new();
        for connection in &mut self.sql_catalogs {
            let sql = "SELECT catalog_name || '.' || table_namespace || '.' || table_name, metadata_location
                       FROM iceberg_tables";
            // An offline catalog has no `iceberg_tables`. The comparison fails if the model expects a table in it.
            for (name, location) in query_as::<_, (String, String)>(sql).fetch_all(connection).await.unwrap_or_default()
            {
                tables.insert(name, iceberg::read_table(&resolver, &parse_path(&location.into())));
            }
        }
        for (catalog, warehouse) in DELTA_WAREHOUSES {
            let warehouse = self.root.join(warehouse);
            for log in WalkDir::new(&warehouse).min_depth(3).max_depth(3).into_iter().flatten() {
                let name = log.path().parent().unwrap().strip_prefix(&warehouse).unwrap().to_string_lossy();
                if log.file_name() == "_delta_log" && log.path().read_dir().unwrap().next().is_some() {
                    let name = format!("{catalog}.{}", name.replace('/', "."));
                    tables.insert(name, delta::read_table(&resolver, log.path()));
                }
            }
        }
        ObservedState { tables, entries: entries::read_entries(&mut self.state).await }
    }
}
