//! lakebin's own records, in SQLite or PostgreSQL.

mod attributes;
mod audit;
mod entries;
mod jobs;
mod locks;
mod prefixes;
mod records;
mod referenced_prefixes;
mod settings;
mod tables;
mod users;

pub use attributes::{TableAttribute, TableAttributes};
pub use entries::{Cursor, EntryTotals};
pub use locks::{Lock, LockKey};
pub use records::Record;
pub use referenced_prefixes::ReferencedPrefixes;
use sqlx::{AnyPool, query, raw_sql};
use tokio::sync::OnceCell;

use crate::config::DatabaseUrl;
use crate::domain::{Error, Result, Time};
use crate::sql::{Database, RowExt};

/// Append only: a released migration never changes.
const MIGRATIONS: [&str; 3] = [
    include_str!("migrations/001_initial.sql"),
    include_str!("migrations/002_clock_check.sql"),
    include_str!("migrations/003_registry.sql"),
];
/// The migration that adds the prefix index, whose keys SQL cannot compute.
const REGISTRY_MIGRATION: i64 = 3;

/// The state database, which all lakebin processes of one installation share. Opening it applies pending migrations.
pub struct State {
    database: Database,
    /// Each PostgreSQL lock occupies a connection, so they have a pool of their own.
    lock_connections: OnceCell<Database>,
}

impl State {
    pub async fn open(url: &DatabaseUrl) -> Result<Self> {
        let open = async {
            let state = Self { database: Database::connect(url, true, 16).await?, lock_connections: OnceCell::new() };
            state.migrate().await?;
            Ok(state)
        };
        open.await.map_err(|error: Error| error.context(format!("cannot open the state database {url}")))
    }

    fn pool(&self) -> &AnyPool {
        &self.database.pool
    }

    pub async fn ping(&self) -> Result<()> {
        self.get_schema_version().await.map(drop)
    }

    /// `None` for SQLite, which has no clock of its own.
    pub async fn read_server_clock(&self) -> Result<Option<Time>> {
        if self.database.is_sqlite() {
            return Ok(None);
        }
        let sql = "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT) AS at";
        query(sql).fetch_one(self.pool()).await?.get_time("at").map(Some)
    }

    async fn get_schema_version(&self) -> Result<usize> {
        let row =
            query("SELECT COALESCE(MAX(version), 0) AS version FROM lakebin_migrations").fetch_one(self.pool()).await?;
        Ok(row.get_u64("version")? as usize)
    }

    async fn migrate(&self) -> Result<()> {
        if self.get_schema_version().await.is_ok_and(|version| version == MIGRATIONS.len()) {
            return Ok(());
        }
        let _lock = self.lock(LockKey::Migrations, "the state database").await?;
        if self.database.is_sqlite() {
            raw_sql("PRAGMA journal_mode = WAL").execute(self.pool()).await?;
        }
        raw_sql("CREATE TABLE IF NOT EXISTS lakebin_migrations (version BIGINT PRIMARY KEY)")
            .execute(self.pool())
            .await?;
        let applied_count = self.get_schema_version().await?;
        if applied_count > MIGRATIONS.len() {
            return Err(Error::failed(format!("a newer lakebin wrote it (format {applied_count}); upgrade this one")));
        }
        for (version, migration) in (1_i64..).zip(MIGRATIONS).skip(applied_count) {
            let mut transaction = self.database.begin().await?;
            raw_sql(migration).execute(&mut *transaction).await?;
            if version == REGISTRY_MIGRATION {
                tables::import_table_records(&mut transaction).await?;
                entries::index_all_entries(&mut transaction).await?;
            }
            query("INSERT INTO lakebin_migrations VALUES ($1)").bind(version).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(())
    }
}
