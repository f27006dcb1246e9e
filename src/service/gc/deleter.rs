//! Executes deletion and move plans.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::orphans::list_pending_files;
use super::plan::{DeletionPlan, FilePlan, MovePlan};
use super::reference_index::ReferenceIndex;
use super::references::ReferenceScanOptions;
use super::trash::{move_files_to_trash, restore_files, retain_files};
use super::unchecked::{delete_listed_unchecked, delete_unchecked, delete_with_retry};
use crate::domain::{Effect, Entry, Error, Location, Message, Note, Progress, Reason, Result, Size};
use crate::service::catalogs::Catalogs;
use crate::service::files::{ListedFile, head_files};
use crate::service::jobs::{ItemOutput, JobContext};
use crate::service::registry::LoadedTable;
use crate::state::State;
use crate::storage::{FileInfo, SymlinkResolver};

/// Files per batch. A job reports progress and can be cancelled between batches.
const BATCH_SIZE: usize = 10_000;

/// Deletes and moves the files of tables.
pub struct FileDeleter {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
}

impl FileDeleter {
    /// Deletes the plan's files in `FileKind` order. Each kind is completely deleted before the next begins.
    pub async fn execute_deletion(
        &self,
        entry: &Entry,
        plan: DeletionPlan,
        job: &mut JobContext,
    ) -> Result<ItemOutput> {
        let storage = &self.catalogs.get_entry_storage(entry)?;
        let actions = plan.actions();
        restore_files(storage, &actions.to_restore, false).await?;
        let mut size = Size::default();
        let get_counted_size = actions.build_size_counter();
        for batch in
            actions.to_remove.chunk_by(|a, b| a.kind == b.kind).flat_map(|same_kind| same_kind.chunks(BATCH_SIZE))
        {
            job.report_progress(|| Progress::Files {
                name: entry.name.clone(),
                done_count: size.files,
                total_count: actions.to_remove.len() as u64,
            })
            .await?;
            let failures =
                delete_with_retry(storage, batch.iter().map(|file| file.info.location.clone()).collect()).await?;
            let failed: HashSet<&Location> = failures.iter().map(|(file, _)| file).collect();
            size += batch.iter().filter(|file| !failed.contains(&file.info.location)).map(&get_counted_size).sum();
            if let Some((_, cause)) = failures.first() {
                let reason = Reason::DeletionIncomplete { size, failed_count: failures.len() as u64 };
                return Err(Error::failed(cause.clone()).with_reason(reason).with_note(Note::DeletionResumes));
            }
        }
        for directory in &actions.vacated_directories {
            storage.remove_empty_directories(directory).await?;
        }
        Ok(ItemOutput::new(size, Message::from(Effect::Deleted { size }).with_notes(actions.list_kept_files())))
    }

    /// Deletes the files in `retired` that are older metadata files of the table and that no other root references.
    pub async fn delete_retired_versions(
        &self,
        live: &LoadedTable,
        retired: Vec<Location>,
        managed_prefixes: &[Location],
    ) -> Result<()> {
        let handle = self.catalogs.get(live.pointer.name.catalog())?;
        let mut resolver = SymlinkResolver::default();
        let mut retired = resolver.canonicalize_all(retired.iter().filter(|file| !SymlinkResolver::is_symlink(file)));
        let directories = Location::remove_nested(retired.iter().map(Location::parent));
        let options = ReferenceScanOptions::ignoring(&live.pointer.name);
        let references =
            ReferenceIndex::new(&self.state, &self.catalogs).collect_references(&directories, &options).await?;
        let pending_files = list_pending_files(&*live.table, managed_prefixes, &live.list_failed_commits()).await?;
        retired.retain(|file| {
            file.is_within(managed_prefixes)
                && references.get().find_root(file).is_none()
                && !pending_files.contains(&file.digest())
        });
        let versions = live.table.list_metadata_files(head_files(&handle.reader(), retired).await?.0).await?;
        delete_unchecked(&handle.storage, versions.into_iter().map(|version| version.file.location).collect()).await
    }

    /// Moves the plan's files to the entry's trash directory, which engines do not clean up.
    pub async fn execute_move(&self, entry: &Entry, plan: MovePlan, job: &mut JobContext) -> Result<ItemOutput> {
        let storage = &self.catalogs.get_entry_storage(entry)?;
        let actions = plan.actions();
        restore_files(storage, &actions.to_restore, false).await?;
        let (in_trash, to_move): (Vec<&ListedFile>, Vec<&ListedFile>) =
            actions.to_remove.iter().partition(|file| file.origin.is_some());
        let retained_sizes: HashMap<&Location, u64> =
            in_trash.iter().map(|file| (file.logical_location(), file.info.bytes)).collect();
        let mut size = Size::default();
        for batch in to_move.chunks(BATCH_SIZE / 10) {
            job.report_progress(|| Progress::Files {
                name: entry.name.clone(),
                done_count: size.files,
                total_count: to_move.len() as u64,
            })
            .await?;
            // Renaming a file onto its own hard link would leave it where it is.
            let is_retained = |file: &FileInfo| retained_sizes.get(&file.location) == Some(&file.bytes);
            let (duplicates, files) = batch.iter().map(|file| file.info.clone()).partition(is_retained);
            delete_listed_unchecked(storage, duplicates).await?;
            move_files_to_trash(storage, files, &entry.trash).await?;
            size += batch.iter().map(|file| file.info.size()).sum();
        }
        // A later table at the same location may delete the originals as orphan files.
        for batch in actions.to_copy.chunks(BATCH_SIZE / 10) {
            job.report_progress(|| Progress::CopyingSharedFiles { name: entry.name.clone() }).await?;
            retain_files(storage, &batch.iter().map(|file| file.info.clone()).collect::<Vec<_>>(), &entry.trash)
                .await?;
            size += batch.iter().map(|file| file.info.size()).sum();
        }
        for directory in &actions.vacated_directories {
            storage.remove_empty_directories(directory).await?;
        }
        let note = (!actions.to_copy.is_empty()).then_some(Note::OriginalsStay);
        Ok(ItemOutput::new(size, Message::from(Effect::MovedToTrash { size }).with_notes(note)))
    }
}
