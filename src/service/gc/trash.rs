//! Moves files into an entry's trash directory and back.

use std::collections::HashMap;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::unchecked::delete_unchecked;
use crate::domain::{Digest, Error, Location, Reason, Result};
use crate::format::{Table, detect_table_location};
use crate::service::files::{FileListing, ListedFile};
use crate::storage::{FileInfo, PARALLEL_REQUESTS, Storage, SymlinkResolver, TableFileReader};
use crate::{format, storage};

const MAX_LOG_PASSES: u32 = 10;

/// What is at the original location of a file in the trash directory.
enum OriginalLocationStatus {
    Free,
    /// The same bytes, from a move that was interrupted.
    Copy,
    OtherFile,
}

/// Moves every metadata file of the table, which is what keeps Spark's `DROP TABLE … PURGE` from deleting its data.
pub async fn move_metadata_to_trash(
    storage: &Storage,
    table: &dyn Table,
    managed_prefixes: &[Location],
    excluded: &[Location],
    trash: &Location,
) -> Result<()> {
    let excluded = SymlinkResolver::default().canonicalize_all(excluded);
    let mut directories = SymlinkResolver::default().canonicalize_all(&table.list_metadata_directories());
    directories.retain(|directory| directory.is_within(managed_prefixes));
    let listings = try_join_all(directories.iter().map(|directory| storage.list_directory(directory))).await?;
    let mut files: Vec<FileInfo> =
        table.list_metadata_files(listings.concat()).await?.into_iter().map(|version| version.file).collect();
    files.sort_by(|a, b| a.location.canonical().cmp(b.location.canonical()));
    files.dedup_by(|a, b| a.location == b.location);
    files.retain(|file| !excluded.contains(&file.location));
    move_files_to_trash(storage, files, trash).await
}

pub async fn move_files_to_trash(storage: &Storage, files: Vec<FileInfo>, trash: &Location) -> Result<()> {
    let destinations: Vec<Location> = files.iter().map(|file| file.location.to_trash_location(trash)).collect();
    storage.move_files(files.into_iter().zip(destinations).collect()).await
}

/// Links or copies `files` into a trash directory, and leaves the originals where they are.
pub async fn retain_files(storage: &Storage, files: &[FileInfo], trash: &Location) -> Result<()> {
    storage
        .retain_files(files.iter().map(|file| (file.clone(), file.location.to_trash_location(trash))).collect())
        .await
}

/// Moves a Delta log, oldest file first, and repeats until it is empty, since a writer may be committing.
/// `uniform_directory` holds the same table's Iceberg metadata.
pub async fn move_log_to_trash(
    storage: &Storage,
    log: &Location,
    uniform_directory: Option<Location>,
    trash: &Location,
) -> Result<()> {
    let log = SymlinkResolver::default().canonicalize(log);
    for pass in 0..MAX_LOG_PASSES {
        let mut files = storage.list(&log).await?;
        // An engine has begun a new table already.
        if pass > 0 && files.iter().any(|file| format::is_first_commit(&log, &file.location)) {
            return Ok(());
        }
        if files.is_empty() {
            let mut files = if let Some(directory) = uniform_directory {
                storage.list_directory(&directory).await?
            } else {
                Vec::new()
            };
            files.retain(|file| detect_table_location(&file.location).is_some());
            move_files_to_trash(storage, files, trash).await?;
            return storage.remove_empty_directories(&log).await;
        }
        files.sort_by(|a, b| a.location.canonical().cmp(b.location.canonical()));
        move_files_to_trash(storage, files, trash).await?;
    }
    Err(Error::refused(Reason::WriterStillCommits { log: log.clone() }))
}

/// Moves every file in `trash` back to its original location. `rebase` replaces the first prefix with the second in
/// those locations.
pub async fn restore_from_trash(
    storage: &Storage,
    trash: &Location,
    rebase: Option<(&Location, &Location)>,
) -> Result<()> {
    let mut files = FileListing::list(&TableFileReader::new(storage, vec![trash.clone()]), &[]).await?.files;
    if let Some((from, to)) = rebase
        .map(|(from, to)| (SymlinkResolver::default().canonicalize(from), SymlinkResolver::default().canonicalize(to)))
    {
        files
            .iter_mut()
            .filter_map(|file| file.origin.as_mut())
            .for_each(|origin| *origin = from.get_relative_path(origin).map_or(origin.clone(), |path| to.join(path)));
    }
    // The log is restored last and newest first, so that no reader sees an incomplete table.
    files.sort_by_cached_key(|file| {
        (
            detect_table_location(file.logical_location()).is_some(),
            std::cmp::Reverse(file.logical_location().canonical().to_owned()),
        )
    });
    restore_files(storage, &files, true).await
}

/// Empties the trash directory of an external table. It has moved metadata files, and only copies of any others.
pub async fn discard_retained_files(storage: &Storage, trash: &Location) -> Result<()> {
    let files = FileListing::list(&TableFileReader::new(storage, vec![trash.clone()]), &[]).await?.files;
    let (metadata, copies): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| detect_table_location(file.logical_location()).is_some());
    restore_files(storage, &metadata, false).await?;
    delete_unchecked(storage, copies.into_iter().map(|copy| copy.info.location).collect()).await
}

/// Moves `files` back to their original locations, and never overwrites. If a different file is at one,
/// `fail_on_conflict` fails before anything moves; otherwise that file stays and the trash copy is deleted.
pub async fn restore_files(storage: &Storage, files: &[ListedFile], fail_on_conflict: bool) -> Result<()> {
    // For many files in one directory of a bucket, a listing takes fewer requests than a HEAD for each.
    let mut counts_by_directory = HashMap::<Location, usize>::new();
    files
        .iter()
        .filter(|trash_file| storage::get_capabilities(trash_file.logical_location()).has_buckets)
        .for_each(|trash_file| *counts_by_directory.entry(trash_file.logical_location().parent()).or_default() += 1);
    counts_by_directory.retain(|_, count| *count > PARALLEL_REQUESTS);
    let listings = try_join_all(counts_by_directory.keys().map(|directory| storage.list_directory(directory))).await?;
    let listed: HashMap<Digest, FileInfo> =
        listings.into_iter().flatten().map(|file| (file.location.digest(), file)).collect();
    let check = async |trash_file: &ListedFile| {
        let existing = match counts_by_directory.contains_key(&trash_file.logical_location().parent()) {
            true => listed.get(&trash_file.logical_location().digest()).cloned(),
            false => storage.head(trash_file.logical_location()).await?,
        };
        check_original_location(storage, trash_file, existing).await
    };
    let checks: Vec<_> = files.iter().map(check).collect();
    let statuses: Vec<OriginalLocationStatus> = stream::iter(checks).buffered(PARALLEL_REQUESTS).try_collect().await?;
    let mut moves = Vec::new();
    let mut redundant = Vec::new();
    for (status, trash_file) in statuses.into_iter().zip(files) {
        match status {
            OriginalLocationStatus::Free => {
                moves.push((trash_file.info.clone(), trash_file.logical_location().clone()))
            }
            OriginalLocationStatus::OtherFile if fail_on_conflict => {
                return Err(Error::refused(Reason::OriginalLocationTaken {
                    file: trash_file.logical_location().clone(),
                }));
            }
            OriginalLocationStatus::OtherFile | OriginalLocationStatus::Copy => {
                redundant.push(trash_file.info.location.clone())
            }
        }
    }
    let mut metadata: Vec<_> = moves.extract_if(.., |(_, origin)| detect_table_location(origin).is_some()).collect();
    storage.move_files(moves).await?;
    // Delta time travel uses the log files' modification times, which a copy resets.
    let log: Vec<_> = metadata.iter().filter(|(_, origin)| format::is_in_log(origin)).cloned().collect();
    let undeleted = storage.undelete_originals(&log).await?;
    redundant.extend(metadata.extract_if(.., |(_, origin)| undeleted.contains(origin)).map(|(copy, _)| copy.location));
    storage.move_files(metadata).await?;
    delete_unchecked(storage, redundant).await
}

async fn check_original_location(
    storage: &Storage,
    trash_file: &ListedFile,
    existing: Option<FileInfo>,
) -> Result<OriginalLocationStatus> {
    // An object that has not changed since the copy was made from it need not be downloaded to compare it.
    let is_source_of_copy = |original: &FileInfo| {
        let path = original.location.canonical().split_once("://").unwrap_or_default().1;
        storage::get_capabilities(&original.location).has_buckets
            && detect_table_location(&original.location).is_none()
            && trash_file.info.location.canonical().strip_suffix(path).is_some_and(|trash| trash.ends_with('/'))
            && original.bytes == trash_file.info.bytes
            && original.modified <= trash_file.info.modified
    };
    Ok(match existing {
        None => OriginalLocationStatus::Free,
        Some(original) if is_source_of_copy(&original) => OriginalLocationStatus::Copy,
        Some(original) if storage.has_same_content(&trash_file.info, storage, &original).await? => {
            OriginalLocationStatus::Copy
        }
        Some(_) => OriginalLocationStatus::OtherFile,
    })
}
