//! Creates, locks and removes entries.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::clock_check::ClockCheck;
use crate::domain::{
    Caller, Clock, DroppedTable, Entry, EntryId, EntryKind, EntryState, Error, ErrorKind, ExternalReason, Hint,
    Location, Name, Payload, Reason, Result, Size, TableOwnership, Time, generate_short_id,
};
use crate::service::catalogs::Catalogs;
use crate::service::gc::{rebase_file_list, remove_receipt, restore_from_trash};
use crate::service::registry::{EntryExt, EntryFinder, get_receipt_location, write_receipt};
use crate::state::{Lock, LockKey, Record, State, TableAttribute};
use crate::storage::SymlinkResolver;

/// Marks an entry that is on hold only because `bin rebuild` made it. Such a hold ends with the entry.
#[derive(Serialize, Deserialize)]
pub struct ProvisionalHold {}

impl Record for ProvisionalHold {
    const KIND: &str = "provisional hold";
}

/// The transitions that all kinds of entry share. It keeps the state database and the receipt in step.
pub struct EntryStore {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub entries: Arc<EntryFinder>,
    pub clock_check: Arc<ClockCheck>,
}

impl EntryStore {
    pub async fn build_entry(
        &self,
        caller: &Caller,
        name: &Name,
        database_id: String,
        payload: Payload,
        last_commit: Option<Time>,
    ) -> Result<Entry> {
        let id = EntryId::new(generate_short_id());
        let handle = self.catalogs.get(name.catalog())?;
        let (location, table_uuid) = match &payload {
            Payload::Table(table) | Payload::View(table) => (&table.location, Some(&table.uuid)),
            Payload::Partition(partial) | Payload::Files(partial) => (&partial.location, Some(&partial.uuid)),
            Payload::Database { .. } => (&handle.config.warehouse, None),
        };
        let now = self.clock.now();
        let dropped_at = self.clock_check.get_entry_time(now, table_uuid, last_commit).await?;
        Ok(Entry {
            trash: handle.config.get_trash_directory(location).join(id.as_str()),
            id,
            name: name.clone(),
            database_id,
            dropped_at,
            postdated_ms: dropped_at.timestamp_millis().abs_diff(now.timestamp_millis()),
            dropped_by: caller.user.name.clone(),
            state: EntryState::Dropping,
            size: Size::default(),
            measured: payload.kind() == EntryKind::Database,
            missing_files: 0,
            on_hold: false,
            purge: false,
            blocked: None,
            parent: None,
            recovering_as: None,
            payload,
        })
    }

    /// Makes an entry external: its files are restored and will never be deleted.
    pub async fn convert_to_external(&self, entry: &mut Entry, reason: ExternalReason) -> Result<()> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        if let Some(table) = entry.as_table_mut() {
            table.ownership = TableOwnership::External { reason };
            table.all_moved = false;
            table.retainable_prefixes.clear();
        }
        self.state.save_entry(entry).await?;
        write_receipt(&handle.storage, entry).await?;
        self.wait_for_moves(entry).await?;
        restore_from_trash(&handle.storage, &entry.trash, None).await
    }

    /// Waits for the moves of other entries out of the directories of `entry`, which is no longer saved as moved.
    /// A move that began earlier relies on the entry's trash copies, and may take a file that both tables reference.
    pub async fn wait_for_moves(&self, entry: &Entry) -> Result<()> {
        let directories = entry.as_table().map(DroppedTable::list_owned_prefixes).unwrap_or_default();
        for other in self.state.list_entries_near(&directories).await? {
            if other.id != entry.id && other.as_table().is_some_and(|table| !table.all_moved) {
                drop(self.state.lock(LockKey::Move(&other.id)).await?);
            }
        }
        Ok(())
    }

    /// The receipt is written before the commit, so an entry with a receipt stays. Its recovery or deletion determines
    /// whether the commit succeeded.
    pub async fn reconcile_partial_entry(&self, entry: Entry) -> Result<()> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        if handle.storage.head(&get_receipt_location(&entry.trash)).await?.is_some() {
            return self
                .state
                .save_entry(&Entry { state: EntryState::SoftDeleted, recovering_as: None, ..entry })
                .await;
        }
        restore_from_trash(&handle.storage, &entry.trash, None).await?;
        self.remove_entry(&entry).await
    }

    pub async fn lock_partial_entry(&self, id: &EntryId) -> Result<(Entry, Lock)> {
        self.lock_and_reconcile(id, |entry| Box::pin(self.reconcile_partial_entry(entry))).await
    }

    /// Locks an entry and reads it again, after `reconcile` has completed or undone an interrupted transition.
    pub async fn lock_and_reconcile<'a>(
        &self,
        id: &EntryId,
        reconcile: impl FnOnce(Entry) -> BoxFuture<'a, Result<()>>,
    ) -> Result<(Entry, Lock)> {
        let lock = self.state.lock(LockKey::Entry(id)).await?;
        let build_not_found = || ErrorKind::NotFound.with_cause(Reason::EntryLeftBin { id: id.clone() });
        let mut entry = self.state.find_entry(id).await?.ok_or_else(build_not_found)?;
        if matches!(entry.state, EntryState::Dropping | EntryState::Recovering) {
            // If storage keeps refusing the move, recovery must still work.
            if let Err(error) = reconcile(entry).await {
                tracing::warn!(%error, entry = %id, "cannot reconcile an interrupted entry");
            }
            entry = self.state.find_entry(id).await?.ok_or_else(build_not_found)?;
        }
        Ok((entry, lock))
    }

    /// Clears a deleted managed table's attributes, unless a copy, a duplicate registration or another entry shares
    /// them.
    pub async fn remove_unused_attributes(&self, deleted: &Entry) -> Result<()> {
        let Some(table) = deleted.as_table().filter(|_| !deleted.is_external()) else { return Ok(()) };
        let attributes = self.state.get_attributes(deleted.name.catalog(), &table.uuid).await?;
        // A copy that no sync has seen yet must not lose these.
        let is_needed = attributes.has(&TableAttribute::Protected)
            || attributes.has(&TableAttribute::Frozen)
            || attributes
                .list_owned_locations(&table.metadata)
                .iter()
                .any(|location| !location.is_within(&table.own_locations));
        if attributes.is_empty()
            || is_needed
            || !self.state.list_tables_with_uuid(&table.uuid).await?.is_empty()
            || self.state.list_table_entries(&table.uuid).await?.iter().any(|other| other.id != deleted.id)
        {
            return Ok(());
        }
        self.state.clear_attributes(deleted.name.catalog(), &table.uuid).await
    }

    /// The last step of a recovery, release or deletion. The receipt is deleted first, so that a rebuild cannot
    /// recreate the entry.
    pub async fn remove_entry(&self, entry: &Entry) -> Result<()> {
        // A partial entry is unusable without its metadata, so from here on reconciliation must complete the removal.
        if entry.as_partial().is_some() && entry.state == EntryState::SoftDeleted {
            self.state.save_entry(&Entry { state: EntryState::Recovering, ..entry.clone() }).await?;
        }
        let handle = self.catalogs.get(entry.name.catalog())?;
        if let Some(pointer) = entry.build_pointer(&entry.name) {
            handle.catalog.drop_hidden_table(&pointer).await?;
        }
        let storage = &self.catalogs.get_entry_storage(entry)?;
        remove_receipt(storage, entry).await?;
        self.state.set_excluded(entry.id.as_str(), false).await?;
        if entry.on_hold {
            self.state.remove_record::<ProvisionalHold>(entry.id.as_str()).await?;
        }
        self.state.remove_entry(&entry.id).await
    }

    /// Updates the partial entries of `table_entry` for a move of its directory to `to`.
    pub async fn rebase_partial_entries(&self, table_entry: &Entry, table: &DroppedTable, to: &Location) -> Result<()> {
        for entry in self.entries.list_child_entries(table_entry).await? {
            let (mut entry, _lock) = self.lock_partial_entry(&entry.id).await?;
            let handle = self.catalogs.get(entry.name.catalog())?;
            if entry.kind() == EntryKind::Files {
                rebase_file_list(&handle.storage, &entry.trash, &table.location, to).await?;
            }
            if let Some(partial) = entry.as_partial_mut() {
                partial.managed_prefixes.extend(
                    (!partial.managed_prefixes.is_empty() && !to.is_within(&partial.managed_prefixes))
                        .then(|| SymlinkResolver::default().canonicalize(to)),
                );
                partial.location = to.clone();
                partial.metadata = to.join(table.metadata.file_name());
            }
            write_receipt(&handle.storage, &entry).await?;
            self.state.save_entry(&entry).await?;
        }
        Ok(())
    }

    /// For a table that goes to another catalog, where lakebin cannot tell what it needs again.
    pub async fn release_partial_entries(&self, entries: Vec<Entry>) -> Result<()> {
        for entry in entries {
            refuse_if_on_hold(&entry)?;
            let (mut entry, _lock) = self.lock_partial_entry(&entry.id).await?;
            self.convert_to_external(&mut entry, ExternalReason::Released).await?;
            self.remove_entry(&entry).await?;
        }
        Ok(())
    }
}

pub fn refuse_if_on_hold(entry: &Entry) -> Result<()> {
    match entry.on_hold {
        true => {
            Err(Error::refused(Reason::OnHold { label: entry.label() })
                .with_hint(Hint::LiftHold { id: entry.id.clone() }))
        }
        false => Ok(()),
    }
}
