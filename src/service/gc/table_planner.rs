//! Collects what the classification of a dropped table's files needs.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::sync::Arc;

use super::classify::{DroppedTableOwnership, OwnershipKind};
use super::plan::{EntryFiles, FilePlan, build_blocked_error, build_ownership, build_plan};
use super::reference_index::{ReferenceIndex, ScanPurpose};
use super::references::{ReferenceScanOptions, References};
use crate::domain::{
    DroppedTable, Entry, EntryState, Error, ErrorKind, Location, Reason, Result, TableOwnership, intersection,
};
use crate::format;
use crate::format::{FileKind, ReachabilityOptions, Table};
use crate::service::catalogs::Catalogs;
use crate::service::files::{FileListing, ListedFile};
use crate::service::registry::EntryFinder;
use crate::state::{State, TableAttributes};
use crate::storage::{SymlinkResolver, TableFileReader};

/// Lists a dropped table's files and the references to them.
pub struct DroppedTablePlanner {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub entries: Arc<EntryFinder>,
}

impl DroppedTablePlanner {
    pub async fn plan_dropped_table<P: FilePlan>(
        &self,
        entry: &Entry,
        dropped: &DroppedTable,
        index: &mut ReferenceIndex,
        is_excluded: bool,
    ) -> Result<P> {
        let TableOwnership::Managed { managed_prefixes } = &dropped.ownership else { return Ok(P::default()) };
        let is_move = P::PURPOSE == ScanPurpose::Move;
        let mut options =
            ReferenceScanOptions { accept_trash_copies: true, ..ReferenceScanOptions::ignoring(&entry.id) };
        // Its partial entries move along with it, and are deleted before it.
        options
            .ignored_roots
            .extend(self.entries.list_child_entries(entry).await?.into_iter().map(|child| child.id.to_string()));
        let check_error = |error: Error| {
            // In a move, the files of a damaged manifest are moved as orphan files.
            let is_movable = is_move && matches!(error.kind, ErrorKind::NoSuchFile | ErrorKind::Damaged);
            // An interrupted deletion may have removed manifests, but only after the files that they reference.
            let is_expected = error.is(ErrorKind::NoSuchFile)
                && (entry.state == EntryState::Deleting || dropped.detected_drop.is_some());
            if is_excluded || is_movable || is_expected { Ok(()) } else { Err(build_blocked_error(entry, error)) }
        };
        // The configuration may have lost managed locations since the drop.
        let handle = self.catalogs.get(entry.name.catalog())?;
        let attributes = self.state.get_attributes(entry.name.catalog(), &dropped.uuid).await?;
        let deletable_prefixes =
            intersection(managed_prefixes, &handle.list_managed_prefixes(&dropped.metadata, &attributes));

        let reader = TableFileReader::new(&handle.storage, vec![entry.trash.clone()]);
        let table = format::open_table(reader.clone(), &dropped.metadata).await.map(Some);
        let table = table.or_else(|error| check_error(error).map(|()| None))?;
        let (directories, mut listing) = match &table {
            Some(table) => list_table_files(&**table, &reader, &attributes, &deletable_prefixes).await?,
            None => (Vec::new(), FileListing::list(&reader, &[]).await?),
        };
        std::mem::take(&mut listing.read_errors).into_iter().try_for_each(check_error)?;
        let trash_directories = self.catalogs.list_trash_directories();
        listing.files.retain(|file| file.origin.is_some() || !file.info.location.is_within(&trash_directories));

        let origins = listing.files.iter().filter_map(|file| file.origin.as_ref());
        let other_directories = origins.filter(|origin| !origin.is_within(&directories)).map(Location::parent);
        let scanned_directories = Location::remove_nested(
            other_directories.chain(directories.clone()).chain([SymlinkResolver::default().canonicalize(&entry.trash)]),
        );
        let collected_references =
            P::collect_references(index, &scanned_directories, &options).await.or_else(P::assume_references)?;
        let references: &References = collected_references.borrow();
        if let Some(table) = table.as_ref().filter(|_| !is_move && entry.state != EntryState::Deleting) {
            let newer_versions =
                attributes.select_foreign_versions(&entry.name, table.list_newer_versions(&directories).await?);
            if let Some(file) = newer_versions
                .iter()
                .find(|file| references.find_root(&SymlinkResolver::default().canonicalize(file)).is_none())
            {
                check_error(Error::refused(Reason::UnexplainedVersion { file: file.clone() }))?;
            }
        }

        let mut resolver = SymlinkResolver::default();
        let location = resolver.canonicalize(&dropped.location);
        let is_shared = is_location_shared(&location, &listing, references);
        let is_own_orphan = |file: &&ListedFile| {
            file.kind.is_none()
                && file.origin.is_none()
                && !is_shared
                && table.as_ref().is_some_and(|table| table.is_own_orphan_file(&location, &file.info))
        };
        let ownership = DroppedTableOwnership {
            has_moved: dropped.all_moved,
            ignores_unexplained_files: is_excluded || is_move,
            files_in_trash: listing
                .files
                .iter()
                .filter_map(|file| file.origin.as_ref())
                .map(Location::digest)
                .collect(),
            own_orphan_files: listing
                .files
                .iter()
                .filter(is_own_orphan)
                .map(|file| file.logical_location().digest())
                .collect(),
            location: location.clone(),
        };
        // The trash directory may have a retained copy of such a file, which is deleted without the original.
        let retained = listing.files.iter().filter_map(|file| file.kind.zip(file.origin.as_ref()));
        let unmanaged = listing
            .unlisted
            .iter()
            .map(|(kind, file)| (*kind, file))
            .chain(retained)
            .filter(|(kind, file)| kind.is_required() && !resolver.canonicalize(file).is_within(&directories));
        let entry_files = EntryFiles {
            unmanaged_count: unmanaged.count() as u64,
            vacated_directories: directories
                .into_iter()
                .filter(|directory| !is_shared && *directory == location)
                .collect(),
            files: listing.files,
            ownership: build_ownership(entry, OwnershipKind::DroppedTable(ownership)),
        };
        build_plan(entry, entry_files, &collected_references)
    }
}

/// Whether another table, known or not, has files at `location`, and so may own an unreachable file there.
fn is_location_shared(location: &Location, listing: &FileListing, references: &References) -> bool {
    let is_foreign_metadata = |file: &ListedFile| {
        file.kind.is_none()
            && file.origin.is_none()
            && location.contains(file.logical_location())
            && format::detect_table_location(file.logical_location()).is_some()
    };
    references.neighbour_locations.iter().any(|other| other.overlaps(location))
        || listing.files.iter().any(is_foreign_metadata)
}

/// The table's current and past directories in `managed_prefixes`, and their files with the reachable ones marked.
pub async fn list_table_files(
    table: &dyn Table,
    reader: &TableFileReader,
    attributes: &TableAttributes,
    managed_prefixes: &[Location],
) -> Result<(Vec<Location>, FileListing)> {
    let restrict_to_managed = |locations: &[Location]| {
        let directories = locations.iter().filter(|directory| !SymlinkResolver::is_symlink(directory));
        intersection(&SymlinkResolver::default().canonicalize_all(directories), managed_prefixes)
    };
    let info = table.info();
    let recorded = attributes.list_past_locations(&info.location, &info.metadata);
    let mut directories =
        restrict_to_managed(&Location::remove_nested(recorded.into_iter().chain(info.own_locations.clone())));
    let mut listing = FileListing::list(reader, &directories).await?;
    let candidates =
        listing.files.iter().filter(|file| format::detect_table_location(file.logical_location()).is_some());
    let versions = table.list_metadata_files(candidates.map(|file| file.info.clone()).collect()).await?;

    let past_locations: HashSet<Location> = versions.iter().flat_map(|version| version.own_locations.clone()).collect();
    let past_directories = restrict_to_managed(&Location::remove_nested(past_locations));
    if past_directories.iter().any(|directory| !directory.is_within(&directories)) {
        directories = Location::remove_nested(past_directories.into_iter().chain(directories));
        listing = FileListing::list(reader, &directories).await?;
    }
    let metadata_files: HashSet<Location> = versions.into_iter().map(|version| version.file.location).collect();
    for file in &mut listing.files {
        let is_moved_metadata =
            file.origin.is_some() && format::detect_table_location(file.logical_location()).is_some();
        if is_moved_metadata || metadata_files.contains(&file.info.location) {
            file.kind = Some(FileKind::OptionalMetadata);
        }
    }
    listing.mark_reachable(table, &ReachabilityOptions::default()).await;
    Ok((directories, listing))
}
