//! Deletes one entry permanently.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::{BoxFuture, try_join_all};

use super::cleanup::CleanupEntries;
use super::directories::DirectoryMover;
use super::partition::DroppedPartitions;
use super::pins::ExpiryPins;
use super::state_machine::EntryStateMachine;
use super::store::{EntryStore, refuse_if_on_hold};
use crate::domain::{
    Caller, Clock, Digest, Effect, Entry, EntryKind, EntryState, EntryTask, Error, ErrorKind, Note, Reason, Result,
    ResultExt, Size,
};
use crate::format::TableFormat;
use crate::service::catalogs::Catalogs;
use crate::service::gc::{
    DeletionPlan, DeletionPlanner, FileDeleter, FilePlan, ReferenceIndex, discard_retained_files, restore_from_trash,
};
use crate::service::jobs::{ItemOutput, JobContext, JobRunner};
use crate::service::registry::{EntryExt, EntryFinder, ParentTableState, TableLoader};
use crate::service::tables::Committer;
use crate::state::State;
use crate::storage::SymlinkResolver;

/// Makes the last checks, and deletes an entry's child entries and then its files.
pub struct EntryDeleter {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub jobs: Arc<JobRunner>,
    pub loader: Arc<TableLoader>,
    pub entries: Arc<EntryFinder>,
    pub planner: Arc<DeletionPlanner>,
    pub deleter: Arc<FileDeleter>,
    pub committer: Arc<Committer>,
    pub entry_store: Arc<EntryStore>,
    pub directory_mover: Arc<DirectoryMover>,
    pub expiry_pins: Arc<ExpiryPins>,
    pub state_machine: Arc<EntryStateMachine>,
    pub cleanup_entries: Arc<CleanupEntries>,
    pub dropped_partitions: Arc<DroppedPartitions>,
}

impl EntryDeleter {
    /// The first plan is built without the lock, so that a recovery or a hold can intervene until the first file is
    /// deleted.
    pub fn delete_entry<'a>(
        &'a self,
        unlocked_entry: &'a Entry,
        task: EntryTask,
        index: &'a mut ReferenceIndex,
        job: &'a mut JobContext,
    ) -> BoxFuture<'a, Result<ItemOutput>> {
        Box::pin(async move {
            refuse_if_on_hold(unlocked_entry)?;
            self.state_machine.release_if_registered_elsewhere(unlocked_entry).await?;
            if unlocked_entry.as_directory_table().is_some()
                && let Some((mut entry, _lock)) =
                    self.state_machine.lock_entry(&unlocked_entry.id).await.ignore_kind(ErrorKind::NotFound)?
            {
                self.directory_mover.merge_late_commits(&mut entry).await?;
            }
            // A restore may need a clean-up's files again at any moment, so those are classified under the lock.
            let earlier_plan = if unlocked_entry.as_table().is_some() {
                Some(self.planner.plan_files::<DeletionPlan>(unlocked_entry, index).await)
            } else {
                None
            };
            let Some((mut entry, _lock)) =
                self.state_machine.lock_entry(&unlocked_entry.id).await.ignore_kind(ErrorKind::NotFound)?
            else {
                return Ok(ItemOutput::without_files(Effect::AlreadyLeftBin));
            };
            refuse_if_on_hold(&entry)?;
            let retention = self.state.get_retention(entry.name.catalog()).await?;
            if task == EntryTask::Expire && !entry.is_due_for_deletion(retention.as_ref(), self.clock.now()) {
                return Ok(ItemOutput::without_files(Effect::RetentionExtended));
            }
            if matches!(entry.state, EntryState::Dropping | EntryState::Recovering) {
                return Err(Error::refused(Reason::InTransition { label: entry.label() }));
            }
            let is_unchanged = unlocked_entry.state == entry.state
                && serde_json::to_value(&unlocked_entry.payload)? == serde_json::to_value(&entry.payload)?;
            let result = match entry.kind() {
                EntryKind::Partition => Box::pin(self.delete_partition(&mut entry, task, index, job)).await,
                _ => self.delete_files(&mut entry, earlier_plan.filter(|_| is_unchanged), index, job).await,
            };
            if let Err(error) = &result {
                self.state.save_entry(&Entry { blocked: Some(error.to_string()), ..entry }).await?;
            }
            result
        })
    }

    /// Retains again the files that this deletion kept for earlier expiry entries: their trash copies are gone, and no
    /// snapshot references them.
    async fn retain_for_earlier_expiries(&self, deleted: &Entry) -> Result<()> {
        let Some(partial) = deleted.as_partial().filter(|partial| partial.detached_metadata.is_some()) else {
            return Ok(());
        };
        let mut earlier = self.entries.list_partial_entries(&partial.uuid, &partial.location).await?;
        earlier.retain(|other| {
            other.dropped_at < deleted.dropped_at && other.metadata().is_some() && other.needs_retention()
        });
        let ids = earlier.into_iter().map(|other| other.id).collect();
        self.jobs.start_entry_job(Caller::system(), EntryTask::Retain, ids).await.map(drop)
    }

    async fn delete_files(
        &self,
        entry: &mut Entry,
        earlier_plan: Option<Result<DeletionPlan>>,
        index: &mut ReferenceIndex,
        job: &mut JobContext,
    ) -> Result<ItemOutput> {
        let dependents =
            if entry.as_table().is_some() { self.entries.list_dependent_entries(entry).await? } else { Vec::new() };
        dependents.iter().try_for_each(refuse_if_on_hold)?;
        let children = if entry.is_external() { Vec::new() } else { dependents };
        if let Some(table) =
            entry.as_table().filter(|table| table.detected_drop.is_some() && !entry.purge && !entry.is_external())
            && self.loader.may_be_live(&entry.name, &table.uuid).await
        {
            return Err(Error::refused(Reason::MayBeLive { name: entry.name.clone() }));
        }
        let mut earlier_plan = earlier_plan.transpose()?;
        let mut child_size = Size::default();
        for child in &children {
            match child.kind() {
                EntryKind::Partition => {
                    self.entry_store.remove_entry(&self.state_machine.lock_entry(&child.id).await?.0).await?
                }
                _ => child_size += self.delete_entry(child, EntryTask::Delete, index, job).await?.size,
            }
            earlier_plan = None;
        }
        let (plan, _locks) = self.planner.plan_and_lock(entry, earlier_plan, index).await?;
        // Saved first, so that an interrupted deletion still reports its full size.
        let is_resumed = entry.state == EntryState::Deleting;
        if !is_resumed {
            self.state.save_measurement(&entry.id, plan.actions().get_removed_size(), 0).await?;
        }
        entry.state = EntryState::Deleting;
        entry.blocked = None;
        self.state.save_entry(entry).await?;
        let mut output = self.deleter.execute_deletion(entry, plan, job).await?;
        if is_resumed {
            output = ItemOutput::new(entry.size, Effect::FinishedDeleting { size: entry.size });
        }
        if let Some(reason) = entry.as_table().and_then(|table| table.ownership.external_reason()) {
            let storage = &self.catalogs.get(entry.name.catalog())?.storage;
            match entry.as_table().is_some_and(|table| table.retainable_prefixes.is_empty()) {
                true => restore_from_trash(storage, &entry.trash, None).await?,
                false => discard_retained_files(storage, &entry.trash).await?,
            }
            output.message = Effect::RemovedExternalEntry { reason: reason.clone() }.into();
        } else if entry.kind() == EntryKind::Database {
            output.message = Effect::RemovedEntry.into();
        }
        output.size += child_size;
        self.expiry_pins.release_expiry_pins(entry).await?;
        self.retain_for_earlier_expiries(entry).await?;
        self.entry_store.remove_unused_attributes(entry).await?;
        self.entry_store.remove_entry(entry).await.map(|()| output)
    }

    /// An expiry removes only the pin. A deletion also expires the versions that reference the files, and deletes the
    /// files.
    async fn delete_partition(
        &self,
        entry: &mut Entry,
        task: EntryTask,
        index: &mut ReferenceIndex,
        job: &mut JobContext,
    ) -> Result<ItemOutput> {
        let live = match self.entries.find_parent_table(entry).await? {
            ParentTableState::Live(live) => live,
            // Its pin cannot be removed until the table is back.
            ParentTableState::Dropped
                if entry.as_partial().is_some_and(|partial| TableFormat::detect(&partial.metadata).supports_pins) =>
            {
                return Err(Error::refused(Reason::PinnedByDroppedTable));
            }
            ParentTableState::Dropped | ParentTableState::Unknown => {
                return self
                    .entry_store
                    .remove_entry(entry)
                    .await
                    .map(|()| ItemOutput::without_files(Effect::RemovedEntry));
            }
        };
        let should_free_files = (task == EntryTask::Delete || entry.purge) && entry.state == EntryState::SoftDeleted;
        let files = if should_free_files {
            self.dropped_partitions.list_partition_files(entry, &live).await?
        } else {
            Vec::new()
        };
        let planned_expiry = if should_free_files {
            self.dropped_partitions.plan_expiry_to_free(&live, &files, Some(&entry.id)).await?
        } else {
            None
        };
        let mut cleanup = None;
        if let Some((expiry, managed_prefixes)) = planned_expiry {
            let cleanup =
                cleanup.insert(self.cleanup_entries.prepare_expiry((*live).clone(), managed_prefixes, expiry).await?);
            if live.info.format().has_tombstones {
                let partition_digests: HashSet<Digest> =
                    files.iter().map(|file| SymlinkResolver::default().compute_digest(file)).collect();
                cleanup.since = Some(self.clock.now());
                let storage = &self.catalogs.get(entry.name.catalog())?.storage;
                cleanup.files =
                    try_join_all(cleanup.directories.iter().map(|directory| storage.list(directory))).await?.concat();
                cleanup.files.retain(|file| partition_digests.contains(&file.location.digest()));
            }
        }
        entry.state = EntryState::Deleting;
        self.state.save_entry(entry).await?;
        let inserted_cleanup = match cleanup.filter(|cleanup| !cleanup.is_empty()) {
            Some(cleanup) => Some((
                cleanup.versions,
                self.cleanup_entries.insert_cleanup_entry(Caller::system(), cleanup, true).await?,
            )),
            None => None,
        };
        let live = self.loader.load_table(&live.pointer.name).await?;
        if let Some(commit) = live.table.release_partition_pin(&entry.id) {
            self.committer.apply_commit(Caller::system(), &live, commit).await?;
        }
        self.entry_store.remove_entry(entry).await?;
        let Some((version_count, cleanup_entry)) = inserted_cleanup else {
            return Ok(ItemOutput::without_files(Effect::RemovedPartitionEntry));
        };
        index.invalidate();
        let output = self.delete_entry(&cleanup_entry, EntryTask::Delete, index, job).await?;
        Ok(ItemOutput::new(output.size, output.message.with_notes([Note::VersionsLost { version_count }])))
    }
}
