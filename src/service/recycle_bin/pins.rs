//! Pins: the tags that keep the files of expired snapshots while their entry is in the bin.

use std::sync::Arc;

use crate::domain::{Caller, Entry, EntryKind, Name, Result};
use crate::service::registry::{EntryFinder, LoadedTable, ParentTableState, TableLoader};
use crate::service::tables::Committer;
use crate::state::State;

/// Releases the pins of expiry entries that have left the bin.
pub struct ExpiryPins {
    pub state: Arc<State>,
    pub loader: Arc<TableLoader>,
    pub entries: Arc<EntryFinder>,
    pub committer: Arc<Committer>,
}

impl ExpiryPins {
    /// Releases the pins of the parent table's expiry entries, except those of other entries that are still in the bin.
    pub async fn release_expiry_pins(&self, removed_entry: &Entry) -> Result<()> {
        if removed_entry.kind != EntryKind::Files || removed_entry.metadata().is_none() {
            return Ok(());
        }
        let ParentTableState::Live(live) = self.entries.find_parent_table(removed_entry).await? else { return Ok(()) };
        self.release_pins(&live, Some(&removed_entry.id)).await
    }

    /// For a recovered table, whose expiry entries may have left the bin while it was dropped.
    pub async fn release_stale_pins(&self, name: &Name) -> Result<()> {
        self.release_pins(&self.loader.load_table(name).await?, None).await
    }

    async fn release_pins(&self, live: &LoadedTable, removed_entry_id: Option<&str>) -> Result<()> {
        let entries = self.state.list_table_entries(&live.info.uuid).await?.into_iter();
        let remaining_ids: Vec<String> =
            entries.map(|entry| entry.id).filter(|id| Some(id.as_str()) != removed_entry_id).collect();
        match live.table.release_expiry_pins(&remaining_ids) {
            Some(commit) => self.committer.apply_commit(Caller::system(), live, commit).await,
            None => Ok(()),
        }
    }
}
