//! A connection to a SQLite database that injects write failures with triggers, and saves and restores its rows.

use std::ops::Range;
use std::path::Path;

use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, query_scalar, raw_sql};

pub struct FaultyDatabase {
    connection: SqliteConnection,
    tables: Vec<String>,
    is_offline: bool,
}

/// Builds the statement that renames a SQL catalog's `iceberg_tables`, so that every query of it fails, or renames it
/// back.
pub fn build_outage_sql(is_offline: bool) -> String {
    let (from, to) = if is_offline { ("iceberg_tables", "offline") } else { ("offline", "iceberg_tables") };
    format!("ALTER TABLE {from} RENAME TO {to}")
}

impl FaultyDatabase {
    pub async fn open(file: &Path) -> Self {
        let mut connection = SqliteConnectOptions::new().filename(file).foreign_keys(false).connect().await.unwrap();
        let listing = query_scalar("SELECT name FROM sqlite_master WHERE type = 'table'");
        let mut database =
            Self { tables: listing.fetch_all(&mut connection).await.unwrap(), connection, is_offline: false };
        database.execute_sql("CREATE TABLE fault AS SELECT 0 AS seen, 0 AS start, 0 AS stop".into()).await;
        let build_trigger = |table: &str, write: &str| {
            format!(
                "CREATE TRIGGER fail_{write}_{table} BEFORE {write} ON {table} BEGIN
                     UPDATE fault SET seen = seen + 1;
                     SELECT RAISE(FAIL, 'disk I/O error') FROM fault WHERE seen > start AND seen <= stop;
                 END;"
            )
        };
        database
            .for_each_table(|table| ["INSERT", "UPDATE", "DELETE"].map(|write| build_trigger(table, write)).concat())
            .await;
        database
    }

    /// Resets the count of written rows, and fails the writes whose index is in `writes`.
    pub async fn fail_writes(&mut self, writes: Range<usize>) {
        self.execute_sql(format!("UPDATE fault SET seen = 0, start = {}, stop = {}", writes.start, writes.end)).await;
    }

    pub async fn set_catalog_offline(&mut self, is_offline: bool) {
        if std::mem::replace(&mut self.is_offline, is_offline) != is_offline {
            self.execute_sql(build_outage_sql(is_offline)).await;
        }
    }

    pub async fn count_writes(&mut self) -> usize {
        query_scalar::<_, u32>("SELECT seen FROM fault").fetch_one(&mut self.connection).await.unwrap() as usize
    }

    pub async fn save_rows(&mut self) {
        self.for_each_table(|table| format!("CREATE TABLE saved_{table} AS SELECT * FROM {table};")).await;
    }

    pub async fn restore_rows(&mut self) {
        self.for_each_table(|table| format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM saved_{table};"))
            .await;
    }

    async fn for_each_table(&mut self, build_statements: impl Fn(&str) -> String) {
        let script: String = self.tables.iter().map(|table| build_statements(table)).collect();
        self.execute_sql(format!("BEGIN IMMEDIATE; {script} COMMIT")).await;
    }

    pub async fn execute_sql(&mut self, sql: String) {
        raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection).await.unwrap();
    }
}
