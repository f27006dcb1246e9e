//! Finds the deleted files that a table needs, by reading it through the bucket's old versions.

use std::collections::HashSet;

use chrono::TimeDelta;
use futures::StreamExt;

use super::listing::head_files;
use crate::domain::{ErrorKind, Location, Result, ResultExt, Size, TableUuid, Time};
use crate::format::{DeletedLog, FileKind, ReachabilityOptions, find_deleted_log, infer_location_from_metadata};
use crate::storage::{DeletedObject, Storage, TableFileReader, VersionListing};
use crate::{format, storage};

/// Each round may reveal more directories: those of the metadata, manifest lists, manifests and data files.
const MAX_ROUNDS: usize = 5;

/// The longest time that one bulk deletion is assumed to take.
const MAX_BULK_DELETE_DURATION: TimeDelta = TimeDelta::hours(1);

/// A table that may be damaged.
pub struct UndeleteTarget {
    pub metadata: Location,
    /// The trash directories that hold some of its files.
    pub trash: Vec<Location>,
    /// Files that were deleted before this stay deleted.
    pub since: Option<Time>,
    /// The only directories to look in, for a regular user.
    pub confined_to: Option<Vec<Location>>,
}

/// The deleted object versions that a table needs, and the files that cannot be restored.
#[derive(Default)]
pub struct UndeletePlan {
    /// Grouped by `FileKind` in undelete order: each group precedes the files that it references.
    pub groups: Vec<Vec<DeletedObject>>,
    /// Required files that cannot be undeleted.
    pub lost: Vec<Location>,
    /// The number of files of earlier versions that were deleted before the loss, probably on purpose.
    pub older_file_count: u64,
    /// Absent if its metadata is lost.
    pub uuid: Option<TableUuid>,
    /// When another Delta table in the same directory was deleted.
    pub earlier_table: Option<Time>,
}

impl UndeletePlan {
    pub fn files(&self) -> impl Iterator<Item = &DeletedObject> {
        self.groups.iter().flatten()
    }

    pub fn size(&self) -> Size {
        self.files().map(|deleted| deleted.file.size()).sum()
    }
}

pub async fn plan_undelete_files(storage: &Storage, target: &UndeleteTarget) -> Result<UndeletePlan> {
    let mut versions = VersionListing::default();
    let mut directories_to_list = [&target.trash[..], &[infer_location_from_metadata(&target.metadata)]].concat();
    let mut plan = UndeletePlan::default();
    for _ in 0..MAX_ROUNDS {
        for directory in Location::remove_nested(directories_to_list) {
            storage.list_versions(&directory, &mut versions).await?;
        }
        (plan, directories_to_list) = find_deleted_files(storage, target, &mut versions).await?;
        directories_to_list.retain(|directory| {
            !directory.is_within(&versions.directories)
                && target.confined_to.as_ref().is_none_or(|allowed| directory.is_within(allowed))
        });
        if directories_to_list.is_empty() {
            break;
        }
    }
    Ok(plan)
}

/// Also returns further directories to look in.
async fn find_deleted_files(
    storage: &Storage,
    target: &UndeleteTarget,
    versions: &mut VersionListing,
) -> Result<(UndeletePlan, Vec<Location>)> {
    let list_possible_locations = |file: &Location| {
        let file: Location = file.canonical().parse().unwrap_or_else(|_| file.clone());
        target.trash.iter().map(|trash| file.to_trash_location(trash)).chain([file.clone()]).collect::<Vec<_>>()
    };
    let is_path_based = format::is_path_based(&target.metadata);
    let log = if is_path_based {
        find_deleted_log(storage, &list_possible_locations(&target.metadata), target.since, versions).await?
    } else {
        DeletedLog::default()
    };
    let current_reader = TableFileReader::new(storage, target.trash.clone());
    let versioned_reader =
        TableFileReader::new(&storage.with_deleted_versions(versions.deleted.clone()), target.trash.clone());
    let Some(table) =
        format::open_table(versioned_reader, &target.metadata).await.ignore_kind(ErrorKind::NoSuchFile)?
    else {
        return Ok((UndeletePlan { lost: vec![target.metadata.clone()], ..UndeletePlan::default() }, Vec::new()));
    };
    let is_log_complete = is_path_based
        && format::open_table(current_reader.clone(), &target.metadata)
            .await
            .is_ok_and(|current| current.info().version == table.info().version);
    let mut deleted_files: Vec<(FileKind, DeletedObject)> = log
        .files
        .into_iter()
        .map(|file| (if is_log_complete { FileKind::OptionalMetadata } else { FileKind::RootMetadata }, file))
        .collect();

    let options = ReachabilityOptions::default();
    let mut seen_digests = HashSet::new();
    let mut unchecked = Vec::new();
    let mut plan = UndeletePlan::default();
    let mut batches = table.list_reachable_files(&options);
    while let Some(result) = batches.next().await {
        // A missing manifest is already reported in `lost`.
        let Some(batch) = result.ignore_kind(ErrorKind::NoSuchFile)? else { continue };
        for file in batch.files.into_iter().filter(|file| seen_digests.insert(file.digest())) {
            let locations = list_possible_locations(&file);
            if locations.iter().any(|location| versions.present.contains(&location.digest())) {
                continue;
            }
            match locations.iter().find_map(|location| versions.deleted.get(&location.digest())) {
                Some(deleted) => deleted_files.push((batch.kind, deleted.clone())),
                None if !batch.kind.is_required() => {}
                None if storage::get_capabilities(&file).can_undelete && file.is_within(&versions.directories) => {
                    plan.lost.push(file)
                }
                None => unchecked.push(file),
            }
        }
    }
    let missing = head_files(&current_reader, unchecked).await?.1;
    let directories =
        missing.iter().map(Location::parent).filter(|directory| storage::get_capabilities(directory).can_undelete);
    let directories = directories.chain(table.info().own_locations.clone()).collect();
    plan.lost.extend(missing);

    // The loss began with the first deletion of a required file.
    let loss_start =
        deleted_files.iter().filter(|(kind, _)| kind.is_required()).map(|(_, deleted)| deleted.deleted_at).min();
    // A bulk deletion may reach the files of old versions first. A vacuum writes to the log when it ends.
    let extend_loss_start = |loss_start: Time| {
        log.last_written_at
            .map_or(loss_start, |written_at| written_at.clamp(loss_start - MAX_BULK_DELETE_DURATION, loss_start))
    };
    let since = target.since.or(loss_start.map(extend_loss_start));
    for (kind, deleted) in
        deleted_files.extract_if(.., |(_, deleted)| since.is_none_or(|since| deleted.deleted_at < since))
    {
        if kind.is_required() { plan.lost.push(deleted.file.location) } else { plan.older_file_count += 1 }
    }
    deleted_files.sort_by_key(|(kind, _)| std::cmp::Reverse(*kind));
    plan.groups = deleted_files
        .chunk_by(|a, b| a.0 == b.0)
        .map(|group| group.iter().map(|(_, file)| file.clone()).collect())
        .collect();
    plan.uuid = Some(table.info().uuid.clone());
    plan.earlier_table = log.earlier_table;
    Ok((plan, directories))
}
