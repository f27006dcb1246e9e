//! Detects Delta commits that were written after a drop had moved the log.

use std::sync::Arc;

use super::entry_ext::EntryExt;
use crate::catalog::Pointer;
use crate::domain::{Entry, EntryState, ErrorKind, Location, Result};
use crate::format;
use crate::format::delta;
use crate::service::catalogs::Catalogs;
use crate::state::State;
use crate::storage::SymlinkResolver;

/// Matches an incomplete Delta log to the entry whose log it continues.
pub struct LateCommitDetector {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
}

impl LateCommitDetector {
    /// Whether the log at `log`, if there is one, is all or part of this table's.
    pub async fn is_own_log(&self, entry: &Entry, log: &Location) -> Result<bool> {
        match format::open_table(self.catalogs.get(entry.name.catalog())?.reader(), log).await {
            Ok(table) => Ok(Some(table.info().uuid.as_str()) == entry.table_uuid()),
            Err(error) if error.is(ErrorKind::Refused) => Ok(false),
            Err(error) => error.is(ErrorKind::NoSuchFile).then_some(true).ok_or(error),
        }
    }

    /// The entry whose log the incomplete log of `pointer` continues. A commit can complete after a drop has moved the
    /// log.
    pub async fn find_entry_for_late_commit(&self, pointer: &Pointer) -> Result<Option<Entry>> {
        if !pointer.is_incomplete {
            return Ok(None);
        }
        let entries = self.state.list_entries_named(&pointer.name).await?;
        let Some(entry) = entries.into_iter().find(|entry| entry.as_directory_table().is_some()) else {
            return Ok(None);
        };
        Ok(self.has_late_commits(&entry).await?.then_some(entry))
    }

    pub async fn has_late_commits(&self, entry: &Entry) -> Result<bool> {
        let Some(dropped) = entry.as_directory_table().filter(|_| entry.state == EntryState::SoftDeleted) else {
            return Ok(false);
        };
        let storage = &self.catalogs.get(entry.name.catalog())?.storage;
        let log = SymlinkResolver::default().canonicalize(&dropped.metadata);
        let Some(first_version) = storage.list_directory(&log).await?.iter().filter_map(delta::parse_version).min()
        else {
            return Ok(false);
        };
        let last_moved_version = storage
            .list_directory(&log.to_trash_location(&entry.trash))
            .await?
            .iter()
            .filter_map(delta::parse_version)
            .max();
        // An older table at the same location may have ended at the same version.
        let is_successor = |other: &Entry| other.dropped_at > entry.dropped_at && other.as_directory_table().is_some();
        Ok(first_version.checked_sub(1).is_some_and(|previous| Some(previous) == last_moved_version)
            && !self.state.list_entries_named(&entry.name).await?.iter().any(is_successor)
            && self.is_own_log(entry, &dropped.metadata).await?)
    }
}
