//! Deep clone of an Iceberg table: the same snapshots, with every path rewritten to the target location.

use std::collections::{HashMap, HashSet};

use apache_avro::types::Value as Avro;
use futures::{StreamExt, TryStreamExt, stream};

use super::avro::{self, ListedManifest};
use super::container::Container;
use super::manifest::{get_record_field, get_record_field_mut};
use super::metadata::{MAIN_BRANCH, Snapshot, SnapshotLogEntry, TableMetadata};
use super::metadata_file::WRITE_PATHS;
use super::pins::{DROP_ENTRY_ID_KEY, RECOVERED_PIN_PREFIX, build_pin};
use super::rewrite_paths::{self, rewrite_path_field};
use super::{IcebergTable, MetadataFile, reachability};
use crate::domain::{Digest, Error, ErrorKind, Location, Result, ResultExt};
use crate::format::{ClonedVersion, Copier, DeepCloneOptions, ReachabilityOptions};
use crate::storage::TableFileReader;

/// The prefix of each backup run's tag.
pub const RUN_TAG_PREFIX: &str = "lakebin-backup-";
const MANIFEST_CONCURRENCY: usize = 6;
const MANIFEST_LIST_CONCURRENCY: usize = 16;

/// A manifest in the clone.
#[derive(Clone, Copy)]
struct CopiedManifest {
    bytes: u64,
    /// The change in the total size of its delete files, in bytes.
    size_delta: i64,
}

pub async fn clone_table(source: &TableMetadata, options: &DeepCloneOptions<'_>) -> Result<MetadataFile> {
    if !source.encryption_keys.is_empty() {
        return Err(Error::refused("its metadata is encrypted, so lakebin cannot rewrite the paths in it"));
    }
    let previous_table = options.previous.as_ref().map(|(table, _)| IcebergTable::from_table(*table)).transpose()?;
    let previous = previous_table.map(|table| table.metadata_file.table()).transpose()?;
    let copier = options.copier;
    let snapshot_ids = select_snapshots(source, previous, options);
    let mut next = source.with_only_snapshots(&snapshot_ids);
    next.snapshots = copy_snapshots(copier, std::mem::take(&mut next.snapshots), previous).await?;

    let mut files = Vec::new();
    for statistics in [&mut next.statistics, &mut next.partition_statistics] {
        for mut file in std::mem::take(statistics) {
            let location = file.statistics_path.parse()?;
            // Statistics files are optional, so a missing one is skipped.
            if copier.source.head(&location).await.ignore_kind(ErrorKind::NoSuchFile)?.is_none() {
                continue;
            }
            file.statistics_path = copier.mapping.map_data_path(&location).to_string();
            files.push((location, None));
            statistics.push(file);
        }
    }

    copier.copy_data_files(files).await?;

    (next.location, next.table_uuid) = (copier.mapping.target_root.to_string(), Some(options.uuid.clone()));
    next.properties.retain(|key, _| !WRITE_PATHS.contains(&key.as_str()));
    let version = source.current_snapshot_id.map(|id| id.to_string());
    next.properties = (options.map_properties)(
        next.properties,
        ClonedVersion {
            source_version: version.clone(),
            version,
            metadata_ids: Some(source.get_metadata_ids()),
            is_last: true,
        },
    );
    if let Some((table, previous)) = previous_table.zip(previous) {
        merge_previous_runs(&mut next, previous);
        next.metadata_log = table.build_next_metadata_log().await?;
    }
    set_refs_and_snapshot_log(&mut next, source, previous, options);
    Ok(MetadataFile::Table(Box::new(next)))
}

/// The ids of the snapshots that this run copies.
fn select_snapshots(
    source: &TableMetadata,
    previous: Option<&TableMetadata>,
    options: &DeepCloneOptions,
) -> HashSet<i64> {
    let cloned_ids: HashSet<i64> =
        previous.iter().flat_map(|table| &table.snapshots).map(|old| old.snapshot_id).collect();
    // Snapshots pruned from the clone are not copied again.
    let since_ms = previous.and_then(TableMetadata::current_snapshot).map_or(i64::MIN, |head| head.timestamp_ms);
    let is_selected = |snapshot: &&Snapshot| {
        let id = snapshot.snapshot_id;
        let is_history = options.history_exclusions.as_ref().is_some_and(|excluded| {
            let has_ref = source.refs.values().any(|reference| reference.snapshot_id == id);
            (snapshot.timestamp_ms >= since_ms || has_ref) && !excluded.contains(&id.to_string())
        });
        if cloned_ids.contains(&id) {
            options.copier.is_rechecking()
        } else {
            is_history || source.current_snapshot_id == Some(id)
        }
    };
    source.snapshots.iter().filter(is_selected).map(|snapshot| snapshot.snapshot_id).collect()
}

/// Merges the snapshots of earlier runs into `next`.
fn merge_previous_runs(next: &mut TableMetadata, previous: &TableMetadata) {
    next.merge_snapshots(previous.clone());
    next.last_sequence_number = next.last_sequence_number.max(previous.last_sequence_number);
    next.next_row_id = next.next_row_id.max(previous.next_row_id);
}

/// Only refs to snapshots that the clone contains are copied from `source`.
fn set_refs_and_snapshot_log(
    next: &mut TableMetadata,
    source: &TableMetadata,
    previous: Option<&TableMetadata>,
    options: &DeepCloneOptions,
) {
    let present: HashSet<i64> = next.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
    let is_move = options.copier.mapping.move_prefixes.is_some();
    let is_copied = |name: &str| {
        is_move || name == MAIN_BRANCH || (options.history_exclusions.is_some() && !name.starts_with("lakebin-"))
    };
    next.refs = source.refs.clone();
    next.refs.retain(|name, reference| is_copied(name) && present.contains(&reference.snapshot_id));
    // Only a run with history propagates the removal of a branch or tag.
    let is_retained =
        |name: &str| name.starts_with(RUN_TAG_PREFIX) || (options.history_exclusions.is_none() && name != MAIN_BRANCH);
    next.refs.extend(previous.iter().flat_map(|table| table.refs.clone()).filter(|(name, _)| is_retained(name)));
    // A recovered partition's pin is required wherever the snapshot that dropped it exists. If the pinned snapshot was
    // not copied, the dropping snapshot is pinned instead.
    for drop_snapshot in &next.snapshots {
        let Some(name) =
            drop_snapshot.summary.get(DROP_ENTRY_ID_KEY).map(|entry_id| format!("{RECOVERED_PIN_PREFIX}{entry_id}"))
        else {
            continue;
        };
        if let Some(pin) = source.refs.get(&name).or_else(|| previous?.refs.get(&name)) {
            let pinned = if present.contains(&pin.snapshot_id) { pin.snapshot_id } else { drop_snapshot.snapshot_id };
            next.refs.insert(name, build_pin(pinned));
        }
    }
    next.current_snapshot_id = source.current_snapshot_id;
    if let Some((tag, id)) = options.tag.clone().zip(source.current_snapshot_id) {
        next.refs.insert(tag, build_pin(id));
    }

    next.snapshot_log = previous.map(|table| table.snapshot_log.clone()).unwrap_or_default();
    let since_ms = next.snapshot_log.last().map_or(i64::MIN, |last| last.timestamp_ms);
    let later = source.snapshot_log.iter().filter(|entry| entry.timestamp_ms > since_ms);
    next.snapshot_log.extend(later.filter(|entry| is_move || present.contains(&entry.snapshot_id)).cloned());
    let last = next.snapshot_log.last().cloned();
    let now_ms = options.now.timestamp_millis().max(last.as_ref().map_or(0, |last| last.timestamp_ms));
    if let Some(snapshot_id) = next.current_snapshot_id.filter(|id| last.is_none_or(|last| last.snapshot_id != *id)) {
        next.snapshot_log.push(SnapshotLogEntry { snapshot_id, timestamp_ms: now_ms });
    }
    next.last_updated_ms = now_ms.max(previous.map_or(0, |table| table.last_updated_ms));
}

async fn list_manifests(files: &TableFileReader, snapshot: &Snapshot) -> Result<Vec<ListedManifest>> {
    reachability::read_manifest_list(files, snapshot, &ReachabilityOptions::default()).await.1
}

async fn copy_snapshots(
    copier: &Copier,
    snapshots: Vec<Snapshot>,
    previous: Option<&TableMetadata>,
) -> Result<Vec<Snapshot>> {
    // Only a committed manifest implies that its files exist. The files of an uncommitted one may have been deleted.
    let target = copier.target.to_file_reader();
    let mut committed = HashMap::new();
    if let Some(head) =
        previous.and_then(TableMetadata::current_snapshot).filter(|_| !copier.is_rechecking() && !snapshots.is_empty())
    {
        committed.extend(
            list_manifests(&target, head).await?.into_iter().map(|known| (known.location.digest(), known.bytes)),
        );
    }
    let lists: Vec<_> = snapshots.iter().map(|snapshot| list_manifests(&copier.source, snapshot)).collect();
    let mut lists = stream::iter(lists).buffer_unordered(MANIFEST_LIST_CONCURRENCY);
    let mut manifests = HashMap::new();
    while let Some(listed) = lists.try_next().await? {
        manifests.extend(listed.into_iter().map(|manifest| (manifest.location.digest(), manifest)));
    }
    drop(lists);
    let copy = async |(digest, manifest): (Digest, ListedManifest)| -> Result<_> {
        let target_path = copier.mapping.map_path(&manifest.location);
        let bytes = match committed.get(&target_path.digest()) {
            Some(bytes) if *bytes > 0 => *bytes,
            _ => {
                copier
                    .write_rewritten_file(&target_path, rewrite_paths::rewrite_manifest(copier, &manifest).await?)
                    .await?
            }
        };
        let size_delta = match manifest.has_deletes {
            true => {
                sum_recorded_bytes(&target, &target_path).await?
                    - sum_recorded_bytes(&copier.source, &manifest.location).await?
            }
            false => 0,
        };
        Ok((digest, CopiedManifest { bytes, size_delta }))
    };
    let copies: Vec<_> = manifests.into_iter().map(copy).collect();
    let copied: HashMap<Digest, CopiedManifest> =
        stream::iter(copies).buffer_unordered(MANIFEST_CONCURRENCY).try_collect().await?;
    let rewrites: Vec<_> =
        snapshots.into_iter().map(|snapshot| copy_manifest_list(copier, snapshot, &copied)).collect();
    stream::iter(rewrites).buffered(MANIFEST_LIST_CONCURRENCY).try_collect().await
}

/// Excludes Puffin files: a deletion vector is counted by its blob length, which a rewrite does not change.
async fn sum_recorded_bytes(files: &TableFileReader, manifest: &Location) -> Result<i64> {
    let live = reachability::read_and_decode(files, manifest, |bytes| avro::parse_live_files(bytes, 0, true)).await?;
    let sized = live.files.iter().zip(live.stats).filter(|(file, _)| !file.file_name().ends_with(".puffin"));
    Ok(sized.map(|(_, record)| record.bytes as i64).sum())
}

async fn copy_manifest_list(
    copier: &Copier,
    mut snapshot: Snapshot,
    copied: &HashMap<Digest, CopiedManifest>,
) -> Result<Snapshot> {
    for path in snapshot.manifests.iter_mut().flatten() {
        *path = copier.mapping.map_path(&path.parse()?).to_string();
    }
    let Some(list) = snapshot.manifest_list.as_deref().map(str::parse::<Location>).transpose()? else {
        return Ok(snapshot);
    };
    let mut size_delta = 0;
    let rewritten = Container::open(&copier.source.read(&list).await?)?.rewrite(|mut record| {
        let Some(Avro::String(path)) = get_record_field(&record, "manifest_path") else { return Ok(record) };
        let build_changed_error = || Error::failed(format!("{list} changed while it was being copied"));
        let copy = *copied.get(&path.parse::<Location>()?.digest()).ok_or_else(build_changed_error)?;
        size_delta += copy.size_delta;
        rewrite_path_field(get_record_field_mut(&mut record, "manifest_path"), |file| copier.mapping.map_path(file))?;
        get_record_field_mut(&mut record, "manifest_length")
            .into_iter()
            .for_each(|length| *length = Avro::Long(copy.bytes as i64));
        Ok(record)
    })?;
    let target_path = copier.mapping.map_path(&list);
    copier.write_rewritten_file(&target_path, rewritten).await?;
    snapshot.manifest_list = Some(target_path.to_string());
    if let Some(total) = snapshot.get_summary_count("total-files-size").filter(|_| size_delta != 0) {
        snapshot.summary.retain(|key, _| key != "added-files-size" && key != "removed-files-size");
        snapshot.summary.insert("total-files-size".into(), total.saturating_add_signed(size_delta).to_string());
    }
    Ok(snapshot)
}
