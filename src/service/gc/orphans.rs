//! Finds the files that a live table does not need.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::reference_index::ReferenceIndex;
use super::references::ReferenceScanOptions;
use crate::domain::{Digest, Error, Location, Note, Reason, Result, Time};
use crate::format;
use crate::format::{ExpirePlan, FileKind, ReachabilityOptions, Table, TableInfo};
use crate::service::catalogs::Catalogs;
use crate::service::files::{FileListing, list_unreachable_files};
use crate::service::registry::LoadedTable;
use crate::state::State;
use crate::storage::{FileInfo, SymlinkResolver};

/// The orphan files of a table, and notes on the directories that were skipped.
#[derive(Default)]
pub struct OrphanFiles {
    pub files: Vec<FileInfo>,
    pub notes: Vec<Note>,
}

/// Selects the files for a clean-up. They are classified again before they are deleted.
pub struct OrphanFinder {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
}

impl OrphanFinder {
    /// The unreachable files in `requested_prefixes` that were written before `cutoff`. Only `own_directories` are
    /// searched.
    pub async fn find_orphans(
        &self,
        live: &LoadedTable,
        own_directories: &[Location],
        requested_prefixes: &[Location],
        cutoff: Time,
    ) -> Result<OrphanFiles> {
        // Each directory is listed in full, to detect other tables in it.
        let directories = &own_directories
            .iter()
            .filter(|directory| requested_prefixes.iter().any(|prefix| directory.contains(prefix)))
            .cloned()
            .collect::<Vec<_>>();
        let storage = &self.catalogs.get(live.pointer.name.catalog())?.storage;
        let reachability_options =
            ReachabilityOptions { removed_since: Some(cutoff), ..ReachabilityOptions::default() };
        let listing = list_unreachable_files(storage, directories, &*live.table, &reachability_options)
            .await
            .map_err(|error| error.with_note(Note::NothingCleaned))?;
        check_no_aliases(&listing)?;

        let location = SymlinkResolver::default().canonicalize(&live.info.location);
        let converted_directory = live.info.format().get_converted_metadata_directory(&location);
        let metadata_files = listing
            .files
            .iter()
            .map(|file| file.info.clone())
            .filter(|file| format::detect_table_location(&file.location).is_some());
        let metadata_files: Vec<FileInfo> = metadata_files.collect();
        let own_versions: HashSet<Location> = live
            .table
            .list_metadata_files(metadata_files.clone())
            .await?
            .into_iter()
            .map(|version| version.file.location)
            .collect();
        // Next to a Delta log, `metadata` holds the same table's Iceberg metadata (UniForm).
        let is_own = |file: &FileInfo, directory: &Location| {
            own_versions.contains(&file.location) || (converted_directory.is_some() && *directory == location)
        };
        let mut foreign_directories: Vec<Location> = metadata_files
            .iter()
            .filter_map(|file| {
                format::detect_table_location(&file.location).filter(|directory| !is_own(file, directory))
            })
            .collect();

        let is_exempt = |file: &Location| {
            directories
                .iter()
                .find_map(|directory| directory.get_relative_path(file))
                .is_none_or(|path| is_hidden(path, &live.info))
                || converted_directory.as_ref().is_some_and(|directory| directory.contains(file))
        };
        let mut candidates: Vec<FileInfo> = listing
            .files
            .into_iter()
            .map(|file| file.info)
            .filter(|file| {
                file.modified < cutoff && file.location.is_within(requested_prefixes) && !is_exempt(&file.location)
            })
            .collect();
        if candidates.is_empty() {
            return Ok(OrphanFiles::default());
        }
        let scan_options = ReferenceScanOptions::ignoring(&live.pointer.name);
        let references =
            ReferenceIndex::new(&self.state, &self.catalogs).collect_references(directories, &scan_options).await?;
        foreign_directories
            .extend(references.get().neighbour_locations.iter().cloned().chain(self.catalogs.list_trash_directories()));
        // Only metadata tells which table owns a file in a write path, and tables in other catalogs may share the path.
        let is_shared_write_path = |directory: &&Location| {
            !location.contains(directory)
                && foreign_directories.iter().any(|other| other.overlaps(directory))
                && !directory.contains(&location)
        };
        let shared_write_paths: Vec<Location> = directories.iter().filter(is_shared_write_path).cloned().collect();
        let foreign_directories = Location::remove_nested(foreign_directories.into_iter().chain(shared_write_paths));
        let pending_files = list_pending_files(&*live.table, own_directories, &live.list_failed_commits()).await?;
        candidates.retain(|file| !pending_files.contains(&file.location.digest()));
        let skipped_directories: HashSet<&Location> = candidates
            .iter()
            .filter_map(|file| foreign_directories.iter().find(|directory| directory.contains(&file.location)))
            .collect();
        let notes = skipped_directories
            .iter()
            .map(|directory| Note::SharedDirectorySkipped { directory: (*directory).clone() })
            .collect();
        candidates.retain(|file| {
            !file.location.is_within(&foreign_directories) && references.get().find_root(&file.location).is_none()
        });
        Ok(OrphanFiles { files: candidates, notes })
    }

    /// The files in `directories` that only the expiring snapshots reach.
    pub async fn find_expired_files(
        &self,
        live: &LoadedTable,
        directories: &[Location],
        expire_plan: &ExpirePlan,
    ) -> Result<Vec<FileInfo>> {
        let storage = &self.catalogs.get(live.pointer.name.catalog())?.storage;
        let mut listing =
            list_unreachable_files(storage, directories, &*expire_plan.retained, &ReachabilityOptions::default())
                .await
                .map_err(|error| error.with_note(Note::NothingExpires))?;
        // A read error in an expiring snapshot only leaves orphan files behind.
        let reachability_options = ReachabilityOptions {
            already_read: std::mem::take(&mut listing.read_manifests),
            ..ReachabilityOptions::default()
        };
        listing.mark_reachable(&*expire_plan.expired, &reachability_options).await;
        let mut expired_files: Vec<FileInfo> = listing
            .files
            .into_iter()
            .filter(|file| file.kind.is_some_and(|kind| kind < FileKind::OptionalMetadata))
            .map(|file| file.info)
            .collect();
        if !expired_files.is_empty() {
            // Earlier expiry entries still reference some of these files. They are checked at deletion.
            let scan_options = ReferenceScanOptions {
                ignored_parent_table: Some((live.info.uuid.clone(), live.info.location.clone())),
                ..ReferenceScanOptions::ignoring(&live.pointer.name)
            };
            let references =
                ReferenceIndex::new(&self.state, &self.catalogs).collect_references(directories, &scan_options).await?;
            let trash = self.catalogs.list_trash_directories();
            expired_files.retain(|file| {
                references.get().find_root(&file.location).is_none() && !file.location.is_within(&trash)
            });
            let pending_files = list_pending_files(&*live.table, directories, &live.list_failed_commits()).await?;
            expired_files.retain(|file| !pending_files.contains(&file.location.digest()));
        }
        Ok(expired_files)
    }
}

/// The digests of the canonical locations of the files that the table's other writers need.
pub async fn list_pending_files(
    table: &dyn Table,
    managed_prefixes: &[Location],
    failed_commits: &[Location],
) -> Result<HashSet<Digest>> {
    let files = table.list_pending_files(managed_prefixes, failed_commits).await;
    let mut resolver = SymlinkResolver::default();
    let files = files.map_err(|error| error.with_reason(Reason::UnknownPendingFiles).into_refusal())?;
    Ok(files.iter().map(|file| resolver.compute_digest(file)).collect())
}

/// Spark's hidden-path rule: names that begin with `_` or `.`, except partition directories and Delta's change data.
fn is_hidden(path: &str, info: &TableInfo) -> bool {
    let is_data_directory = |name: &str| match name.split_once('=') {
        Some((column, _)) => info.partition_directories.iter().any(|partition| partition == column),
        None => info.format().unhidden_directories.contains(&name),
    };
    let mut segments = path.split('/').rev().enumerate();
    segments
        .any(|(index_from_end, name)| name.starts_with(['_', '.']) && !(index_from_end > 0 && is_data_directory(name)))
}

/// Fails if a reachable file outside the listing has the same name and parent name as an unreachable file in it, since
/// the two are probably one file under two paths.
fn check_no_aliases(listing: &FileListing) -> Result<()> {
    let get_path_suffix = |file: &Location| (file.parent().file_name().to_owned(), file.file_name().to_owned());
    let unlisted_by_suffix: HashMap<_, &Location> =
        listing.unlisted.iter().map(|(_, file)| (get_path_suffix(file), file)).collect();
    let alias = listing.files.iter().filter(|_| !unlisted_by_suffix.is_empty()).find_map(|file| {
        Some((file.logical_location(), *unlisted_by_suffix.get(&get_path_suffix(file.logical_location()))?))
    });
    alias.map_or(Ok(()), |(listed, referenced)| {
        Err(Error::refused(Reason::UnknownAlias { referenced: referenced.clone(), listed: listed.clone() }))
    })
}
