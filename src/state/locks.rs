//! Named locks that are released when their process exits: file locks with SQLite, advisory locks with PostgreSQL.
//!
//! Work that is recorded as in progress and whose lock is free was interrupted, so any process may finish it.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sqlx::{Any, Transaction, query};
use xxhash_rust::xxh3::xxh3_64;

use super::State;
use crate::config::DatabaseUrl;
use crate::domain::{EntryId, ErrorKind, JobId, Label, Name, Reason, Result, TableUuid};
use crate::sql::{Database, RowExt};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// What a lock guards. docs/architecture.md gives the order in which they are taken.
#[derive(Clone, Copy, strum::Display)]
pub enum LockKey<'a> {
    #[strum(to_string = "migrations")]
    Migrations,
    #[strum(to_string = "upkeep")]
    Scheduler,
    #[strum(to_string = "users")]
    Users,
    /// By the catalog's name.
    #[strum(to_string = "sync {0}")]
    Sync(&'a str),

    #[strum(to_string = "job {0}")]
    Job(&'a JobId),
    #[strum(to_string = "drop {0}")]
    Drop(&'a Name),
    /// By the name that a deep clone is written to.
    #[strum(to_string = "clone {0}")]
    Clone(&'a Name),

    #[strum(to_string = "entry {0}")]
    Entry(&'a EntryId),
    /// Held, with the entry's lock, while its files move to the trash directory.
    #[strum(to_string = "move {0}")]
    Move(&'a EntryId),
    /// The creation of partial entries, by the table's UUID.
    #[strum(to_string = "parts of {0}")]
    PartialEntries(&'a TableUuid),
}

impl LockKey<'_> {
    /// What is busy while the lock is held.
    fn to_label(self) -> Label {
        match self {
            Self::Migrations | Self::Scheduler | Self::Users | Self::Job(_) => Label::StateDatabase,
            Self::Sync(catalog) => Label::Catalog { catalog: catalog.into() },
            Self::Drop(name) | Self::Clone(name) => Label::Text(name.to_string()),
            Self::Entry(id) | Self::Move(id) => Label::Entry { id: id.clone() },
            Self::PartialEntries(_) => Label::Table,
        }
    }
}

/// An acquired lock, which is released on drop.
pub enum Lock {
    File { path: PathBuf, _file: File },
    Advisory(Box<Transaction<'static, Any>>),
}

impl Lock {
    /// Fails if the lock's connection was lost, because another process may then have acquired the lock.
    pub async fn check_still_held(&mut self) -> Result<()> {
        if let Self::Advisory(transaction) = self {
            query("SELECT 1").execute(&mut ***transaction).await?;
        }
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Self::File { path, .. } = self {
            let _ = fs::remove_file(path);
        }
    }
}

impl State {
    pub async fn try_lock(&self, key: LockKey<'_>) -> Result<Option<Lock>> {
        let key = xxh3_64(key.to_string().as_bytes());
        match &self.database.url {
            DatabaseUrl::Sqlite(database) => {
                try_lock_file(&database.canonicalize().as_ref().unwrap_or(database).with_added_extension("locks"), key)
            }
            url => {
                let connections = self.lock_connections.get_or_try_init(|| Database::connect(url, false, 32)).await?;
                let mut transaction = connections.begin().await?;
                let sql = "SELECT CAST(CAST(pg_try_advisory_xact_lock($1) AS INT) AS BIGINT) AS won,
                           set_config('idle_in_transaction_session_timeout', '0', true)";
                let is_acquired = query(sql).bind(key as i64).fetch_one(&mut *transaction).await?.get_bool("won")?;
                Ok(is_acquired.then(|| Lock::Advisory(Box::new(transaction))))
            }
        }
    }

    /// Waits up to `LOCK_TIMEOUT` for the lock.
    pub async fn lock(&self, key: LockKey<'_>) -> Result<Lock> {
        let start = Instant::now();
        while start.elapsed() < LOCK_TIMEOUT {
            if let Some(lock) = self.try_lock(key).await? {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(ErrorKind::Conflict.with_cause(Reason::Busy { subject: key.to_label() }))
    }
}

fn try_lock_file(directory: &Path, key: u64) -> Result<Option<Lock>> {
    fs::create_dir_all(directory)?;
    let path = directory.join(format!("{key:016x}"));
    loop {
        let file = File::create(&path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        // The previous holder may have unlinked the file after it was opened here.
        if file.metadata()?.nlink() > 0 {
            return Ok(Some(Lock::File { path, _file: file }));
        }
    }
}
