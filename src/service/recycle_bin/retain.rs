//! Protects an entry's files from the engines' clean-ups.

use std::sync::Arc;
use std::time::Duration;

use super::state_machine::EntryStateMachine;
use super::unretained::UnretainedFiles;
use crate::config::TrashMode;
use crate::domain::{
    Caller, Effect, Entry, EntryId, EntryKind, EntryState, EntryTask, ErrorKind, JobId, Label, Progress, Result,
    ResultExt, Size,
};
use crate::service::catalogs::Catalogs;
use crate::service::events::{EventBus, EventKind};
use crate::service::gc::{DeletionPlanner, FileDeleter, MovePlan, ReferenceIndex, retain_files};
use crate::service::jobs::{ItemOutput, JobContext, JobRunner};
use crate::service::registry::{EntryExt, write_receipt};
use crate::state::{LockKey, State};
use crate::storage::FileInfo;
use crate::{format, storage};

/// Longer than the polling interval of a lock, so that a waiting recovery gets the entry between two batches.
const BATCH_DELAY: Duration = Duration::from_millis(30);

/// Links, copies or moves an entry's files into its trash directory.
pub struct FileRetainer {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub events: Arc<EventBus>,
    pub jobs: Arc<JobRunner>,
    pub planner: Arc<DeletionPlanner>,
    pub deleter: Arc<FileDeleter>,
    pub unretained_files: Arc<UnretainedFiles>,
    pub state_machine: Arc<EntryStateMachine>,
}

impl FileRetainer {
    /// Idempotent. It locks the entry only for one batch at a time, and ends when the entry leaves the bin.
    pub async fn retain_entry_files(&self, entry: &Entry, job: &mut JobContext) -> Result<ItemOutput> {
        let files = if entry.can_retain_files() {
            self.unretained_files.list_unretained_files(entry).await?
        } else {
            Vec::new()
        };
        let batch_size = if storage::get_capabilities(&entry.trash).has_links { 10_000 } else { 500 };
        let mut size = Size::default();
        for (index, batch) in files.chunks(batch_size).enumerate() {
            if index > 0 {
                tokio::time::sleep(BATCH_DELAY).await;
            }
            job.report_progress(|| Progress::Retaining { size, name: entry.name.clone() }).await?;
            let locked = self.state_machine.lock_entry(&entry.id).await.ignore_kind(ErrorKind::NotFound)?;
            let Some(_locked) =
                locked.filter(|(current, _)| current.state == EntryState::SoftDeleted && current.can_retain_files())
            else {
                break;
            };
            retain_files(&self.catalogs.get(entry.name.catalog())?.storage, batch, &entry.trash).await?;
            size += batch.iter().map(FileInfo::size).sum();
        }
        Ok(ItemOutput::new(size, Effect::Retained { size }))
    }

    /// Moves all of the entry's files out of its directory. Of a clean-up's, those that are needed again move back.
    pub async fn move_to_trash(
        &self,
        id: &EntryId,
        index: &mut ReferenceIndex,
        job: &mut JobContext,
    ) -> Result<ItemOutput> {
        let (mut entry, _lock) = self.state_machine.lock_entry(id).await?;
        if entry.state != EntryState::SoftDeleted || entry.is_external() {
            return Ok(ItemOutput::without_files(Effect::NothingMoved));
        }
        let _move_lock = self.state.lock(LockKey::Move(id)).await?;
        let (plan, _locks) = self.planner.plan_and_lock::<MovePlan>(&entry, None, index).await?;
        let output = self.deleter.execute_move(&entry, plan, job).await?;
        entry.as_table_mut().into_iter().for_each(|table| table.all_moved = true);
        if entry.as_table().is_some() {
            write_receipt(&self.catalogs.get(entry.name.catalog())?.storage, &entry).await?;
        }
        self.state.save_entry(&entry).await?;
        Ok(output)
    }

    /// Publishes events for new entries and starts their jobs: a deletion for those that bypass the bin, otherwise a
    /// move or a retention of their files.
    pub async fn start_entry_jobs(&self, caller: &Caller, entries: &[Entry]) -> Result<Option<JobId>> {
        let mut ids_to_purge = Vec::new();
        let mut ids_to_move = Vec::new();
        let mut ids_to_retain = Vec::new();
        for entry in entries {
            if entry.kind() != EntryKind::Files {
                self.events.publish_entry_event(
                    EventKind::Dropped,
                    entry,
                    Label::EventDropped { user: entry.dropped_by.to_string() },
                );
            }
            let is_path_based = entry.as_table().is_some_and(|table| format::is_path_based(&table.metadata));
            let has_files = !entry.is_external() && !matches!(entry.kind(), EntryKind::Database | EntryKind::Partition);
            if entry.purge {
                ids_to_purge.push(entry.id.clone());
            } else if has_files
                && (is_path_based || self.catalogs.get(entry.name.catalog())?.config.trash == TrashMode::Move)
            {
                ids_to_move.push(entry.id.clone());
            } else if entry.as_table().is_some() && entry.needs_retention() {
                ids_to_retain.push(entry.id.clone());
            }
        }
        let retain_job = self.jobs.start_entry_job(caller, EntryTask::Retain, ids_to_retain).await?;
        let job_id = self.jobs.start_entry_job(caller, EntryTask::MoveToTrash, ids_to_move).await?.or(retain_job);
        Ok(self.jobs.start_entry_job(caller, EntryTask::Delete, ids_to_purge).await?.or(job_id))
    }
}
