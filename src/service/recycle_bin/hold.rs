//! Holds, which outlive a recovery.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::partition::DroppedPartitions;
use super::state_machine::EntryStateMachine;
use super::store::{EntryStore, ProvisionalHold};
use crate::domain::{
    Caller, Clock, Effect, Entry, EntryKind, EntryState, Hint, Label, Location, Message, Note, Outcome, PartialEntry,
    Payload, Result, Role, TableOwnership, intersection,
};
use crate::format::FileKind;
use crate::service::catalogs::Catalogs;
use crate::service::files::head_files;
use crate::service::gc::{list_table_files, write_file_list, write_file_sizes};
use crate::service::registry::{EntryFinder, Freshness, LoadedTable, TableRegistry, write_receipt};
use crate::state::{LockKey, State};
use crate::storage::{FileInfo, SymlinkResolver};

/// Keeps an entry past its retention and safe from deletion, or lifts that. A database's hold covers its tables.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Hold {
    pub entry: String,
    pub on: bool,
}

/// Sets and lifts holds, and transfers them to a new entry when one is recovered.
pub struct Holds {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub entry_store: Arc<EntryStore>,
    pub state_machine: Arc<EntryStateMachine>,
    pub dropped_partitions: Arc<DroppedPartitions>,
}

impl Holds {
    pub async fn set_hold(&self, caller: &Caller, request: Hold) -> Result<Outcome> {
        let entry = self.entries.find_entry(caller, &request.entry, Role::Admin).await?;
        // Lifting a hold does not cascade, because a table may have a hold of its own.
        let children = if entry.kind() == EntryKind::Database {
            self.entries.list_child_entries(&entry).await?
        } else {
            Vec::new()
        };
        for covered in [&entry].into_iter().chain(children.iter().filter(|_| request.on)) {
            let (covered, _lock) = self.state_machine.lock_intact_entry(&covered.id).await?;
            let covered = Entry { on_hold: request.on, ..covered };
            self.state.save_entry(&covered).await?;
            self.state.remove_record::<ProvisionalHold>(covered.id.as_str()).await?;
            // The hold counts even while its storage is down; the receipt only tells a rebuild about it.
            if let Ok(handle) = self.catalogs.get(covered.name.catalog())
                && let Err(error) = write_receipt(&handle.storage, &covered).await
            {
                tracing::warn!(%error, entry = %covered.id, "cannot record a hold in the receipt");
            }
        }
        let expiry = entry.expires_at(self.state.get_retention(entry.name.catalog()).await?.as_ref());
        let label = entry.label();
        if request.on {
            return Ok(Outcome::new(Effect::HoldSet { label: label.to_string() }));
        }
        let note = match expiry.is_some_and(|time| time <= self.clock.now()) {
            true => Some(Note::DueForDeletion),
            false => children.iter().any(|child| child.on_hold).then_some(Note::TablesStillOnHold),
        };
        Ok(Outcome::new(Message::from(Effect::HoldLifted { label: label.to_string() }).with_notes(note)))
    }

    /// Whether an administrator has put the entry on hold, so that the hold must outlive its recovery.
    pub async fn has_lasting_hold(&self, entry: &Entry) -> Result<bool> {
        Ok(entry.on_hold && self.state.find_record::<ProvisionalHold>(entry.id.as_str()).await?.is_none())
    }

    /// Transfers the hold of a locked table entry to a new entry, before its recovery. Returns how to lift it.
    pub async fn transfer_table_hold(&self, caller: &Caller, entry: &Entry) -> Result<Option<Hint>> {
        let Some(table) = entry.as_table().filter(|_| entry.kind() == EntryKind::Table) else { return Ok(None) };

        if !self.has_lasting_hold(entry).await? {
            return Ok(None);
        }
        let reader = self.entries.open_entry(entry).await?;
        let attributes = self.state.get_attributes(entry.name.catalog(), &table.uuid).await?;
        let retainable_prefixes = table.get_retainable_prefixes();
        let (directories, mut listing) =
            list_table_files(&*reader.table, &reader.file_reader, &attributes, retainable_prefixes).await?;
        listing.add_unlisted_files(&self.catalogs.get(entry.name.catalog())?.reader(), None).await?;
        let files_to_hold = listing.list_reachable().filter(|file| file.kind != Some(FileKind::OptionalMetadata));
        let deletable_directories = if entry.is_external() { Vec::new() } else { directories };
        let partial =
            PartialEntry::new(&table.uuid, &table.metadata, &table.location, deletable_directories, Label::HeldFiles);
        self.insert_hold_entry(
            caller,
            entry,
            partial,
            files_to_hold.map(|file| (file.info.clone(), file.logical_location().clone())).collect(),
            retainable_prefixes,
        )
        .await
    }

    /// Transfers the hold of a locked partition entry to a new entry, after its files are back in the table.
    pub async fn transfer_partition_hold(
        &self,
        caller: &Caller,
        entry: &Entry,
        live: &LoadedTable,
    ) -> Result<Option<Hint>> {
        let managed_prefixes = match self.registry.get_ownership(live, Freshness::Current).await? {
            TableOwnership::Managed { managed_prefixes } => managed_prefixes,
            TableOwnership::External { .. } => Vec::new(),
        };
        let locations = SymlinkResolver::default()
            .canonicalize_all(&self.dropped_partitions.list_partition_files(entry, live).await?);
        let files = head_files(&self.catalogs.get(entry.name.catalog())?.reader(), locations).await?.0;
        let own_directories = SymlinkResolver::default().canonicalize_all(&live.info.own_locations);
        let partial = PartialEntry::new(
            &live.info.uuid,
            &live.info.metadata,
            &live.info.location,
            intersection(&own_directories, &managed_prefixes),
            Label::HeldFiles,
        );
        self.insert_hold_entry(
            caller,
            entry,
            partial,
            files.into_iter().map(|file| (file.clone(), file.location)).collect(),
            &managed_prefixes,
        )
        .await
    }

    /// Inserts an entry on hold that references `files`, each paired with its location, and retains those it may.
    /// Nothing deletes them while it exists, and once its hold is lifted it expires when `source` would have.
    async fn insert_hold_entry(
        &self,
        caller: &Caller,
        source: &Entry,
        partial: PartialEntry,
        files: Vec<(FileInfo, Location)>,
        retainable_prefixes: &[Location],
    ) -> Result<Option<Hint>> {
        let is_from_failed_attempt = |other: &Entry| {
            other.on_hold
                && other.state == EntryState::SoftDeleted
                && other.dropped_at == source.dropped_at
                && other.as_partial().is_some_and(|partial| partial.description == Label::HeldFiles.to_string())
        };
        if let Some(earlier) = self
            .entries
            .list_partial_entries(&partial.uuid, &partial.location)
            .await?
            .into_iter()
            .find(is_from_failed_attempt)
        {
            return Ok(Some(Hint::HoldTransferred { id: earlier.id }));
        }
        let handle = self.catalogs.get(source.name.catalog())?;

        let entry = self
            .entry_store
            .build_entry(caller, &source.name, source.database_id.clone(), Payload::Files(partial), None)
            .await?;
        let size = files.iter().map(|(file, _)| file.size()).sum();
        let dropped_at = source.dropped_at;
        let postdated_ms = source.postdated_ms;
        let entry = Entry { dropped_at, postdated_ms, on_hold: true, measured: true, size, ..entry };
        let _lock = self.state.lock(LockKey::Entry(&entry.id)).await?;
        self.state.insert_entry(&entry).await?;
        write_file_list(&handle.storage, &entry.trash, files.iter().map(|(_, location)| location)).await?;
        write_file_sizes(&handle.storage, &entry.trash, files.iter().map(|(file, _)| file.bytes).collect()).await?;
        let files = files.into_iter().filter(|(_, location)| location.is_within(retainable_prefixes));
        handle
            .storage
            .retain_files(files.map(|(file, location)| (file, location.to_trash_location(&entry.trash))).collect())
            .await?;
        write_receipt(&handle.storage, &entry).await?;
        self.state.save_entry(&Entry { state: EntryState::SoftDeleted, ..entry.clone() }).await?;
        Ok(Some(Hint::HoldTransferred { id: entry.id }))
    }
}
