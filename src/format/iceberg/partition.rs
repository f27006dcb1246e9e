//! Drops whole partitions and reattaches them.
//!
//! A tag pins the snapshot before the drop, which protects the files from an engine's expiry. The removed manifest
//! entries are written to a separate table, the detached table, with explicit sequence numbers and row ids.

use std::collections::HashSet;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::manifest::{ADDED, DELETED, EXISTING, Manifest, ManifestEntry};
use super::metadata::{MAIN_BRANCH, RefKind, Reference, Snapshot, TableMetadata};
use super::pins::{
    DROP_ENTRY_ID_KEY, PARTITION_PIN_PREFIX, RECOVERED_PIN_PREFIX, RECOVERY_ENTRY_ID_KEY, build_pin_update,
};
use super::selection::Selection;
use super::snapshot::{SnapshotBuilder, read_current_manifest_list};
use super::{Commit, MetadataFile, Update, reachability};
use crate::domain::{EntryId, Error, Location, Properties, Reason, Result, Size, Time};
use crate::format::partition::{Overlap, SELECTION_PROPERTY, Scalar, build_partition_not_empty_error};
use crate::format::{Filter, Partition, TableCommit};
use crate::storage::TableFileReader;

const MANIFEST_CONCURRENCY: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum EntryAction {
    Retain,
    Remove,
    /// A delete file that also applies to other files. It is retained and copied to the detached table, so that
    /// recovery can add it again if an engine removes it.
    RetainAndCopy,
}

/// The partitions of an Iceberg table that match a filter. Every selected data file matches entirely.
pub struct SelectedPartitions {
    files: TableFileReader,
    table: TableMetadata,
    directory: Location,
    selection: Selection,
    /// Each manifest with one action per entry. The entries of a data manifest without a selected file are cleared to
    /// save memory.
    manifests: Vec<(Manifest, Vec<EntryAction>)>,
}

/// Reads the current manifests, applying `reduce` to each immediately to bound memory use.
async fn read_manifests<T>(
    files: &TableFileReader,
    table: &TableMetadata,
    reduce: impl Fn(Manifest) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let version = table.format_version;
    let read = async |listed: iceberg::spec::ManifestFile| {
        reduce(
            reachability::read_and_decode(files, &listed.manifest_path.parse()?, move |bytes| {
                Manifest::parse(bytes, listed, version)
            })
            .await?,
        )
    };
    let reads: Vec<_> = read_current_manifest_list(files, table).await?.into_iter().map(read).collect();
    stream::iter(reads).buffered(MANIFEST_CONCURRENCY).try_collect().await
}

type PartitionKey = (i32, Vec<Option<Scalar>>);

/// Whether the delete file `entry` can apply to data files in `partition_keys`, which must be sorted.
fn may_apply_to(manifest: &Manifest, entry: &ManifestEntry, partition_keys: &[PartitionKey]) -> bool {
    let key = (manifest.listed.partition_spec_id, entry.get_partition_values());
    partition_keys.binary_search(&key).is_ok() || (entry.is_equality_delete() && key.1.iter().all(Option::is_none))
}

fn collect_partition_keys<'a>(data: impl Iterator<Item = (&'a Manifest, &'a ManifestEntry)>) -> Vec<PartitionKey> {
    data.map(|(manifest, entry)| (manifest.listed.partition_spec_id, entry.get_partition_values()))
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

pub async fn select_partitions(
    files: &TableFileReader,
    metadata_file: &MetadataFile,
    filter: &Filter,
) -> Result<SelectedPartitions> {
    let table = metadata_file.table()?;
    let selection = Selection::new(table, filter)?;
    let classify_data_files = |mut manifest: Manifest| {
        let classify_entry = |entry: &ManifestEntry| match selection.evaluate_entry(
            table,
            manifest.listed.partition_spec_id,
            entry,
            manifest.has_data(),
        ) {
            Overlap::Inside => Ok(EntryAction::Remove),
            Overlap::Unknown if manifest.has_data() => {
                Err(Error::refused(Reason::FileSpansFilter { path: entry.path().to_string() }))
            }
            _ => Ok(EntryAction::Retain),
        };
        let actions: Vec<EntryAction> = manifest.entries.iter().map(classify_entry).collect::<Result<_>>()?;
        if manifest.has_data() && !actions.contains(&EntryAction::Remove) {
            manifest.entries = Vec::new();
        }
        Ok((manifest, actions))
    };
    let mut selected = SelectedPartitions {
        manifests: read_manifests(files, table, classify_data_files).await?,
        files: files.clone(),
        table: table.clone(),
        directory: metadata_file.get_metadata_directory()?,
        selection,
    };
    let paths: HashSet<String> = selected
        .iter_removed_entries()
        .filter(|(manifest, _)| manifest.has_data())
        .map(|(_, entry)| entry.path().to_owned())
        .collect();
    let partition_keys =
        collect_partition_keys(selected.iter_removed_entries().filter(|(manifest, _)| manifest.has_data()));
    for (manifest, actions) in selected.manifests.iter_mut().filter(|(manifest, _)| !manifest.has_data()) {
        for (entry, action) in
            manifest.entries.iter().zip(actions).filter(|(_, action)| **action == EntryAction::Retain)
        {
            match entry.referenced_file() {
                Some(file) if paths.contains(file) => *action = EntryAction::Remove,
                None if may_apply_to(manifest, entry, &partition_keys) => *action = EntryAction::RetainAndCopy,
                _ => {}
            }
        }
    }
    Ok(selected)
}

impl SelectedPartitions {
    fn iter_removed_entries(&self) -> impl Iterator<Item = (&Manifest, &ManifestEntry)> {
        self.manifests.iter().flat_map(|(manifest, actions)| {
            manifest
                .entries
                .iter()
                .zip(actions)
                .filter(|(_, action)| **action == EntryAction::Remove)
                .map(move |(entry, _)| (manifest, entry))
        })
    }

    async fn write_detached_table(&self, directory: &Location, now: Time) -> Result<Location> {
        let mut snapshot_builder = SnapshotBuilder::new(&self.files, &self.table, directory.clone());
        for (manifest, actions) in &self.manifests {
            let entries = manifest.entries.iter().zip(actions).filter(|(_, action)| **action != EntryAction::Retain);
            snapshot_builder.add_manifest(manifest, entries.map(|(entry, _)| (ADDED, entry.clone())).collect()).await?;
        }
        let snapshot = snapshot_builder.write_snapshot(None, Properties::new(), now).await?;
        let mut detached = self.table.with_only_snapshots(&HashSet::new());
        (detached.current_snapshot_id, detached.last_sequence_number) =
            (Some(snapshot.snapshot_id), snapshot.sequence_number);
        detached.refs = [(MAIN_BRANCH.into(), Reference::new(RefKind::Branch, snapshot.snapshot_id))].into();
        detached.snapshots.push(snapshot);
        detached.properties.insert(SELECTION_PROPERTY.into(), serde_json::to_string(&self.selection)?);
        let location = directory.join("partition.metadata.json");
        self.files.storage().write(&location, serde_json::to_vec(&detached)?).await.map(|()| location)
    }
}

#[async_trait]
impl Partition for SelectedPartitions {
    fn list_files(&self) -> Vec<Location> {
        self.iter_removed_entries()
            .filter(|(manifest, _)| manifest.has_data())
            .filter_map(|(_, entry)| entry.path().parse().ok())
            .collect()
    }

    fn get_total_size(&self) -> Size {
        self.iter_removed_entries().map(|(_, entry)| Size::of_file(entry.size_in_bytes())).sum()
    }

    fn get_row_count(&self) -> Option<u64> {
        Some(
            self.iter_removed_entries()
                .filter(|(manifest, _)| manifest.has_data())
                .map(|(_, entry)| entry.row_count())
                .sum(),
        )
    }

    async fn detach(&self, entry_id: &EntryId, directory: &Location, now: Time) -> Result<(TableCommit, Location)> {
        let detached_location = self.write_detached_table(directory, now).await?;
        let mut snapshot_builder = SnapshotBuilder::new(&self.files, &self.table, self.directory.clone());
        for (manifest, actions) in &self.manifests {
            if actions.contains(&EntryAction::Remove) {
                let status = |action: &EntryAction| if *action == EntryAction::Remove { DELETED } else { EXISTING };
                snapshot_builder
                    .add_manifest(manifest, actions.iter().map(status).zip(manifest.entries.clone()).collect())
                    .await?;
            } else if !actions.is_empty() {
                snapshot_builder.manifests.push(manifest.listed.clone());
            }
        }
        let mut commit =
            snapshot_builder.into_commit([(DROP_ENTRY_ID_KEY.into(), entry_id.to_string())].into(), now).await?;
        commit.updates.extend(
            self.table.current_snapshot_id.map(|id| build_pin_update(format!("{PARTITION_PIN_PREFIX}{entry_id}"), id)),
        );
        Ok((TableCommit::Catalog(commit), detached_location))
    }
}

pub async fn reattach_partitions(
    files: &TableFileReader,
    metadata_file: &MetadataFile,
    detached: (&TableFileReader, &TableMetadata),
    entry_id: &EntryId,
    now: Time,
) -> Result<Commit> {
    let table = metadata_file.table()?;
    let pin_name = format!("{PARTITION_PIN_PREFIX}{entry_id}");
    // An earlier attempt has committed, and no restore has undone that since.
    let is_recovery =
        |snapshot: &Snapshot| snapshot.summary.get(RECOVERY_ENTRY_ID_KEY).is_some_and(|id| id == entry_id.as_str());
    if table.has_current_ancestor(is_recovery) {
        return Ok(Commit::default());
    }
    let selection: Selection = serde_json::from_str(&detached.1.properties[SELECTION_PROPERTY])?;
    let schemas = detached.1.current_schema().zip(table.current_schema());
    if let Some(column) = schemas.and_then(|(old, current)| super::schema::find_newly_required_column(old, current)) {
        return Err(Error::refused(Reason::ColumnBecameRequired { column: column.to_string() }));
    }
    let drop_sequence_number = detached.1.last_sequence_number.unwrap_or(0);
    let detached_manifests =
        read_manifests(detached.0, &TableMetadata { format_version: table.format_version, ..detached.1.clone() }, Ok)
            .await?;
    if let Some(manifest) = detached_manifests.iter().find(|manifest| {
        super::id_list::SPECS.find(&table.partition_specs, manifest.listed.partition_spec_id.into()).is_none()
    }) {
        return Err(Error::refused(format!(
            "the table no longer has the partition spec {}",
            manifest.listed.partition_spec_id
        )));
    }
    let partition_keys = collect_partition_keys(
        detached_manifests
            .iter()
            .filter(|manifest| manifest.has_data())
            .flat_map(|manifest| manifest.entries.iter().map(move |entry| (manifest, entry))),
    );
    // After an uncommitted drop or a restore, the detached files are already in the table.
    let detached_keys: HashSet<_> =
        detached_manifests.iter().flat_map(|manifest| &manifest.entries).map(ManifestEntry::get_file_key).collect();
    let check_manifest = |manifest: Manifest| {
        let (present, others): (Vec<_>, Vec<_>) =
            manifest.entries.iter().partition(|entry| detached_keys.contains(&entry.get_file_key()));
        let vector_targets =
            others.iter().filter(|entry| entry.is_deletion_vector()).filter_map(|entry| entry.referenced_file());
        let vector_targets: Vec<String> = vector_targets.map(str::to_owned).collect();
        for entry in others {
            match manifest
                .has_data()
                .then(|| selection.evaluate_entry(table, manifest.listed.partition_spec_id, entry, true))
            {
                None | Some(Overlap::Outside) => {}
                Some(Overlap::Unknown) => {
                    return Err(Error::refused(Reason::PartitionMayHaveRows { path: entry.path().to_string() }));
                }
                Some(_) => return Err(build_partition_not_empty_error(entry.path())),
            }
            if entry.is_equality_delete()
                && entry.sequence_number() > drop_sequence_number
                && may_apply_to(&manifest, entry, &partition_keys)
            {
                return Err(Error::refused(Reason::LaterEqualityDeletes { path: entry.path().to_string() }));
            }
        }
        let present: Vec<_> = present.into_iter().map(ManifestEntry::get_file_key).collect();
        Ok((manifest.listed, present, vector_targets))
    };
    let (listed, present, vector_targets): (Vec<_>, Vec<_>, Vec<_>) =
        read_manifests(files, table, check_manifest).await?.into_iter().collect();
    let present: HashSet<_> = present.into_iter().flatten().collect();
    let vector_targets: HashSet<String> = vector_targets.into_iter().flatten().collect();
    // A data file may have only one deletion vector. A file that is already in the table keeps its current deletes.
    let is_superseded = |entry: &ManifestEntry| {
        entry
            .referenced_file()
            .is_some_and(|file| vector_targets.contains(file) || present.contains(&(file.to_owned(), None)))
    };

    let mut snapshot_builder = SnapshotBuilder::new(files, table, metadata_file.get_metadata_directory()?);
    for manifest in &detached_manifests {
        let entries =
            manifest.entries.iter().filter(|entry| !present.contains(&entry.get_file_key()) && !is_superseded(entry));
        snapshot_builder.add_manifest(manifest, entries.map(|entry| (ADDED, entry.clone())).collect()).await?;
    }
    snapshot_builder.manifests.extend(listed);
    let mut commit =
        snapshot_builder.into_commit([(RECOVERY_ENTRY_ID_KEY.into(), entry_id.to_string())].into(), now).await?;
    let pinned = table.refs.get(&pin_name).map(|pin| pin.snapshot_id).or(table.current_snapshot_id);
    commit.updates.extend(pinned.map(|id| build_pin_update(format!("{RECOVERED_PIN_PREFIX}{entry_id}"), id)));
    commit.updates.push(Update::RemoveSnapshotRef { ref_name: pin_name });
    Ok(commit)
}
