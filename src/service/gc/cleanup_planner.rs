//! Collects what the classification of a clean-up's files needs.

use std::collections::HashSet;
use std::sync::Arc;

use super::classify::{CleanupOwnership, OwnershipKind};
use super::file_list::read_file_list;
use super::orphans::list_pending_files;
use super::plan::{EntryFiles, FilePlan, build_blocked_error, build_ownership, build_plan, get_checksummed_file};
use super::reference_index::ReferenceIndex;
use super::references::ReferenceScanOptions;
use crate::domain::{
    Digest, Entry, EntryState, Error, ErrorKind, Location, Name, PartialEntry, Reason, Result, ResultExt, intersection,
};
use crate::format;
use crate::format::{FileKind, ReachabilityOptions};
use crate::service::catalogs::Catalogs;
use crate::service::files::FileListing;
use crate::service::registry::{EntryFinder, ParentTableState};
use crate::state::State;
use crate::storage::{SymlinkResolver, TableFileReader};

/// Lists a clean-up's files and the references to them, those of its own table included.
pub struct CleanupPlanner {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub entries: Arc<EntryFinder>,
}

impl CleanupPlanner {
    pub async fn plan_cleanup<P: FilePlan>(
        &self,
        entry: &Entry,
        partial: &PartialEntry,
        index: &mut ReferenceIndex,
        is_excluded: bool,
    ) -> Result<P> {
        let storage = self.catalogs.get_entry_storage(entry)?;
        let listed_files = match read_file_list(&storage, &entry.trash).await {
            Err(error) if error.is(ErrorKind::NoSuchFile) && (is_excluded || entry.state == EntryState::Deleting) => {
                Vec::new()
            }
            files => files.map_err(|error| build_blocked_error(entry, error))?,
        };
        let mut resolver = SymlinkResolver::default();
        let table_location = resolver.canonicalize(&partial.location);
        let get_directory =
            |file: &Location| if table_location.contains(file) { table_location.clone() } else { file.parent() };
        let directories: HashSet<Location> = listed_files.iter().map(get_directory).collect();
        let directories: Vec<Location> =
            directories.into_iter().filter(|directory| resolver.canonicalize(directory) == *directory).collect();
        let attributes = self.state.get_attributes(entry.name.catalog(), &partial.uuid).await?;
        let configured_prefixes =
            self.catalogs.get(entry.name.catalog())?.list_managed_prefixes(&partial.metadata, &attributes);
        let mut deletable_directories =
            intersection(&intersection(&directories, &partial.managed_prefixes), &configured_prefixes);
        let parent_table = self.entries.find_parent_table(entry).await?;
        // These files moved with the dropped Delta table, and a new table there reuses its log's file names.
        if format::is_path_based(&partial.metadata) && !matches!(parent_table, ParentTableState::Live(_)) {
            deletable_directories.clear();
        }

        let reader = TableFileReader::new(&storage, vec![entry.trash.clone()]);
        let digests: HashSet<Digest> = listed_files.into_iter().map(|file| file.digest()).collect();
        let is_listed = move |file: &Location| {
            digests.contains(&file.digest())
                || get_checksummed_file(file).is_some_and(|file| digests.contains(&file.digest()))
        };
        let mut listing = FileListing::list_matching(&reader, &deletable_directories, is_listed).await?;
        let mut options = ReferenceScanOptions::ignoring(&entry.id);
        match &parent_table {
            ParentTableState::Live(live) => options.ignored_roots.push(live.pointer.name.to_string()),
            ParentTableState::Unknown if !is_excluded => {
                let cause = Error::refused(Reason::UnknownParentTable);
                return Err(build_blocked_error(entry, cause));
            }
            _ => {}
        }
        let scanned_directories =
            Location::remove_nested(directories.into_iter().chain([resolver.canonicalize(&entry.trash)]));
        let references = P::collect_references(index, &scanned_directories, &options).await?;
        // The parent table is the most likely to need a file again, so it is read last, at its newest commit.
        let mut moved_with_table = HashSet::new();
        let pending_files = match parent_table {
            ParentTableState::Live(live) => {
                self.mark_needed_files(entry, partial, &live.pointer.name, reader, &mut listing).await?
            }
            ParentTableState::Dropped => {
                moved_with_table = self.list_moved_files(entry, partial).await?;
                self.list_dropped_pending_files(partial).await?
            }
            ParentTableState::Unknown => HashSet::new(),
        };
        let ownership =
            build_ownership(entry, OwnershipKind::Cleanup(CleanupOwnership { pending_files, moved_with_table }));
        let entry_files =
            EntryFiles { files: listing.files, ownership, unmanaged_count: 0, vacated_directories: Vec::new() };
        build_plan(entry, entry_files, &references)
    }

    /// Marks the files that the live table `name` reaches, and returns those that its other writers need.
    async fn mark_needed_files(
        &self,
        entry: &Entry,
        partial: &PartialEntry,
        name: &Name,
        reader: TableFileReader,
        listing: &mut FileListing,
    ) -> Result<HashSet<Digest>> {
        let ParentTableState::Live(live) = self.entries.find_parent_table(entry).await? else {
            return Err(Error::refused(Reason::DroppedMeanwhile { name: name.clone() }));
        };
        if live.info.gc_disabled {
            return Err(Error::refused(Reason::GcDisabledMeanwhile { name: name.clone() }));
        }
        let table = format::open_table(reader, &live.info.metadata).await?;
        listing
            .mark_reachable(
                &*table,
                &ReachabilityOptions { removed_since: partial.since, ..ReachabilityOptions::default() },
            )
            .await;
        if let Some(error) = listing.read_errors.first() {
            return Err(error.clone().context(name).into_refusal());
        }
        // A prune's entry that is on hold stays in the bin after its recovery, and has the files of listed runs.
        if !partial.runs.is_empty()
            && let Some(listed) = live.table.load_backup_runs().await?
            && listed.runs.iter().any(|run| partial.runs.iter().any(|pruned| pruned.at == run.at))
        {
            listing.files.iter_mut().for_each(|file| file.kind = file.kind.or(Some(FileKind::Data)));
        }
        list_pending_files(&*live.table, &partial.managed_prefixes, &live.list_failed_commits()).await
    }

    /// Empty unless all files of the entry's dropped table have moved.
    async fn list_moved_files(&self, entry: &Entry, partial: &PartialEntry) -> Result<HashSet<Digest>> {
        let related = self.state.list_table_entries(&partial.uuid).await?;
        let has_moved = |other: &&Entry| other.as_table().is_some_and(|table| table.all_moved);
        let Some(table_entry) = entry.find_table_entry(&related).filter(has_moved) else { return Ok(HashSet::new()) };
        let reader =
            TableFileReader::new(&self.catalogs.get_entry_storage(table_entry)?, vec![table_entry.trash.clone()]);
        Ok(FileListing::list(&reader, &[]).await?.files.iter().map(|file| file.logical_location().digest()).collect())
    }

    async fn list_dropped_pending_files(&self, partial: &PartialEntry) -> Result<HashSet<Digest>> {
        let mut pending_files = HashSet::new();
        for dropped in
            self.state.list_table_entries(&partial.uuid).await?.iter().filter(|other| other.as_table().is_some())
        {
            if let Some(reader) = self.entries.open_entry(dropped).await.ignore_kind(ErrorKind::NoSuchFile)? {
                pending_files.extend(list_pending_files(&*reader.table, &partial.managed_prefixes, &[]).await?);
            }
        }
        Ok(pending_files)
    }
}
