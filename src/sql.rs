//! Connections to SQLite and PostgreSQL, for the state database and for SQL catalogs.
//!
//! Queries use only `TEXT`, `BIGINT` and `$1` placeholders, which both support.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{Any, AnyPool, ConnectOptions, Connection, Executor, Row, Transaction};

use crate::config::DatabaseUrl;
use crate::domain::{Error, Result, Time};

/// A connection pool for a SQLite or PostgreSQL database.
#[derive(Clone)]
pub struct Database {
    pub pool: AnyPool,
    pub url: DatabaseUrl,
}

impl Database {
    /// Connects eagerly, so that an unreachable database is reported with its cause instead of a pool timeout.
    pub async fn connect(url: &DatabaseUrl, create: bool, max_connections: u32) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (address, setup_sql) = match url {
            DatabaseUrl::Sqlite(path) => {
                if let Some(directory) = path.parent().filter(|_| create) {
                    std::fs::create_dir_all(directory)?;
                } else if !path.exists() {
                    return Err(Error::failed("the file does not exist"));
                }
                let path = path.to_string_lossy();
                let mode = if create { "rwc" } else { "rw" };
                (
                    format!("sqlite:{}?mode={mode}", utf8_percent_encode(&path, NON_ALPHANUMERIC)),
                    "PRAGMA busy_timeout = 30000",
                )
            }
            // TCP keep-alives release the locks of a client that disconnected without closing.
            DatabaseUrl::Postgres(url) => {
                (url.to_string(), "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5")
            }
        };
        let options = address.parse::<sqlx::any::AnyConnectOptions>()?.disable_statement_logging();
        let is_remote = matches!(url, DatabaseUrl::Postgres(_));
        if is_remote {
            let attempt = tokio::time::timeout(Duration::from_secs(10), options.connect()).await;
            attempt.map_err(|_| Error::failed("no answer within 10 seconds"))??.close().await?;
        }
        let pool = AnyPoolOptions::new()
            .max_connections(max_connections)
            .test_before_acquire(false)
            .before_acquire(move |connection, idle| {
                Box::pin(async move {
                    Ok(!is_remote || idle.idle_for < Duration::from_secs(1) || connection.ping().await.is_ok())
                })
            })
            .after_connect(move |connection, _| Box::pin(async move { connection.execute(setup_sql).await.map(drop) }));
        Ok(Self { pool: pool.connect_lazy_with(options), url: url.clone() })
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.url, DatabaseUrl::Sqlite(_))
    }

    /// On SQLite, acquires the write lock immediately: a later upgrade of a read lock fails instead of waiting.
    pub async fn begin(&self) -> Result<Transaction<'static, Any>> {
        Ok(self.pool.begin_with(if self.is_sqlite() { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?)
    }
}

/// Typed column accessors for a result row.
pub trait RowExt {
    fn get_text(&self, column: &str) -> Result<String>;
    fn get_optional_text(&self, column: &str) -> Result<Option<String>>;
    fn get_i64(&self, column: &str) -> Result<i64>;

    fn get_u64(&self, column: &str) -> Result<u64> {
        Ok(self.get_i64(column)?.max(0) as u64)
    }

    fn get_bool(&self, column: &str) -> Result<bool> {
        Ok(self.get_i64(column)? != 0)
    }

    fn get_time(&self, column: &str) -> Result<Time> {
        Ok(chrono::DateTime::from_timestamp_millis(self.get_i64(column)?).unwrap_or_default())
    }

    fn get_parsed<T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>>(
        &self,
        column: &str,
    ) -> Result<T> {
        self.get_text(column)?
            .parse()
            .map_err(|error| Error::failed(error).context(format!("column {column} is damaged")))
    }

    fn get_json<T: serde::de::DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(&self.get_text(column)?)
            .map_err(|error| Error::failed(error).context(format!("column {column} is damaged")))
    }
}

impl RowExt for AnyRow {
    fn get_text(&self, column: &str) -> Result<String> {
        Ok(self.try_get(column)?)
    }

    fn get_optional_text(&self, column: &str) -> Result<Option<String>> {
        Ok(self.try_get(column)?)
    }

    fn get_i64(&self, column: &str) -> Result<i64> {
        Ok(self.try_get(column)?)
    }
}

pub fn is_unique_violation(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| error.is_unique_violation())
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().and_then(|error| error.code()) {
            // SQLITE_IOERR_SHMSIZE, whose message is only "disk I/O error".
            Some(code) if code == "4874" => Self::failed("SQLite cannot make its index file; is the disk full?"),
            _ => Self::failed(error),
        }
    }
}
