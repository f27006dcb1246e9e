//! Moves tables whose path is their name, as in Delta Lake.

use std::collections::HashSet;
use std::sync::Arc;

use super::store::EntryStore;
use crate::domain::{DroppedTable, Entry, ErrorKind, Location, Name, Result, Scheme, Time};
use crate::format::ReachabilityOptions;
use crate::service::catalogs::Catalogs;
use crate::service::files::FileListing;
use crate::service::gc::{move_log_to_trash, regenerate_derived_files, restore_from_trash};
use crate::service::registry::{EntryExt, EntryFinder, Freshness, LateCommitDetector, TableRegistry, write_receipt};
use crate::service::tables::OptimizerDefaults;
use crate::state::State;
use crate::storage::SymlinkResolver;

/// The note for a Delta log that was copied within a bucket.
pub const FILE_TIMES_RESET_NOTE: &str = " The move reset its log's file times, so unless it has in-commit timestamps, engines must travel to earlier versions by number instead of by timestamp.";

/// Moves a Delta table's log to the trash directory, and its files back.
pub struct DirectoryMover {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub late_commit_detector: Arc<LateCommitDetector>,
    pub optimizer_defaults: Arc<OptimizerDefaults>,
    pub entry_store: Arc<EntryStore>,
}

impl DirectoryMover {
    pub async fn move_log(&self, dropped: &DroppedTable, entry: &Entry) -> Result<()> {
        if !self.late_commit_detector.is_own_log(entry, &dropped.metadata).await? {
            return Ok(());
        }
        let uniform_directory = SymlinkResolver::default().canonicalize(&dropped.location).join("metadata");
        let directories = std::slice::from_ref(&uniform_directory);
        let is_registered = !self
            .registry
            .find_tables_with_metadata_in(directories, &dropped.metadata, None, Freshness::Current)
            .await?
            .is_empty();
        move_log_to_trash(
            &self.catalogs.get(entry.name.catalog())?.storage,
            &dropped.metadata,
            (!is_registered).then_some(uniform_directory),
            &entry.trash,
        )
        .await
    }

    /// Moves late commits into a locked entry's trash directory. Their data files follow with its next move.
    pub async fn merge_late_commits(&self, entry: &mut Entry) -> Result<()> {
        if !self.late_commit_detector.has_late_commits(entry).await? {
            return Ok(());
        }
        let handle = self.catalogs.get(entry.name.catalog())?;
        entry.as_table_mut().into_iter().for_each(|table| table.all_moved = false);
        self.state.save_entry(entry).await?;
        write_receipt(&handle.storage, entry).await?;
        let Some(dropped) = entry.as_table() else { return Ok(()) };
        move_log_to_trash(&handle.storage, &dropped.metadata, None, &entry.trash).await
    }

    /// Completes the recovery of the table that was dropped from `old_log` and is now live as `name`. Returns notes for
    /// the user.
    pub async fn complete_directory_recovery(
        &self,
        name: &Name,
        old_log: &Location,
        dropped_at: Time,
    ) -> Result<&'static str> {
        let handle = self.catalogs.get(name.catalog())?;
        let log = handle.catalog.resolve_metadata_location(name)?.unwrap_or(old_log.clone());
        if log != *old_log {
            regenerate_derived_files(&handle.storage, &log).await?;
        }
        if log.scheme() == Scheme::File {
            return Ok("");
        }
        // A bucket's timestamps have whole seconds. The oldest file's time is reset only if the log was copied.
        let files = handle.storage.list_directory(&log).await?;
        let was_copied = files.iter().all(|file| file.modified.timestamp() >= dropped_at.timestamp());
        Ok(if was_copied { FILE_TIMES_RESET_NOTE } else { "" })
    }

    pub async fn restore_directory(&self, entry: &Entry, name: &Name) -> Result<()> {
        let handle = self.catalogs.get(name.catalog())?;
        let (Some(dropped), Some(pointer)) = (entry.as_table(), entry.build_pointer(name)) else { return Ok(()) };
        // In Glue a name does not determine the location.
        let Some(log) = handle.catalog.resolve_metadata_location(name)? else {
            restore_from_trash(&handle.storage, &entry.trash, None).await?;
            return handle.catalog.create_table(&pointer).await;
        };
        if !self.late_commit_detector.is_own_log(entry, &log).await? {
            return Err(ErrorKind::NameTaken.with_message(format!(
                "another table has taken {name} during the recovery; move it away, and the recovery goes on"
            )));
        }
        let from = SymlinkResolver::default().canonicalize(&dropped.location);
        let to = log.parent();
        if log != dropped.metadata && handle.storage.list_directory(&log).await?.is_empty() {
            // Files that a shallow clone references are still in the old directory, so they are copied.
            let reader = self.entries.build_entry_reader(entry).await?;
            let table = self.entries.open_entry(entry).await?.table;
            let listed_files = FileListing::list_and_mark(
                &reader,
                std::slice::from_ref(&from),
                &*table,
                &ReachabilityOptions::default(),
            )
            .await?
            .files;
            let moved_locations: HashSet<Location> =
                listed_files.iter().filter_map(|file| file.origin.clone()).collect();
            let unmoved_files = listed_files
                .into_iter()
                .filter(|file| file.kind.is_some() && !moved_locations.contains(file.logical_location()));
            handle
                .storage
                .copy_files(
                    &handle.storage,
                    unmoved_files
                        .filter_map(|file| Some((to.join(from.get_relative_path(file.logical_location())?), file.info)))
                        .map(|(destination, file)| (file, destination))
                        .collect(),
                )
                .await?;
        }
        if log != dropped.metadata {
            self.optimizer_defaults.record_table_move(&dropped.metadata.parent(), &to).await?;
            self.entry_store.rebase_partial_entries(entry, dropped, &to).await?;
        }
        restore_from_trash(&handle.storage, &entry.trash, Some((&from, &to))).await
    }
}
