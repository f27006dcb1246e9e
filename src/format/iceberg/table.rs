//! The [`Table`] implementation for Iceberg.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::expiry::ExpiredSnapshots;
use super::metadata::TableMetadata;
use super::metadata_file::{MetadataHeader, read_json};
use super::pins::PARTITION_PIN_PREFIX;
use super::snapshot::read_current_manifest_list;
use super::state::TableState;
use super::timeline::{self, MetadataVersion, Timeline};
use super::{Commit, MetadataFile, Update, avro, clone, is_metadata_file, partition, reachability, scan};
use crate::domain::{
    Digest, EntryId, Error, ErrorKind, Location, MetadataIds, Note, Properties, Result, ResultExt, Time,
};
use crate::format::partition::SELECTION_PROPERTY;
use crate::format::{
    ClonedMetadata, DeepCloneOptions, ExpirePlan, ExpireSnapshotsOptions, Expiry, FileKind, Filter, MetadataFileInfo,
    Partition, ReachabilityOptions, ReachableFileBatch, Rows, SchemaMode, Table, TableCommit, TableInfo, Version,
    downcast_table,
};
use crate::storage::{FileInfo, PARALLEL_REQUESTS, TableFileReader};

/// An Iceberg table or view at one metadata file.
pub struct IcebergTable {
    pub(super) files: TableFileReader,
    pub metadata_file: MetadataFile,
    /// The stored JSON. Empty for a table derived in memory, such as a past version.
    pub json: Bytes,
    pub(super) info: TableInfo,
    metadata_versions: OnceCell<Vec<MetadataVersion>>,
}

impl IcebergTable {
    pub async fn open(files: TableFileReader, metadata: &Location) -> Result<Self> {
        let json = read_json(&files, metadata).await?;
        Self::new(files, MetadataFile::parse(&json, metadata)?, json, metadata)
    }

    pub fn new(files: TableFileReader, metadata_file: MetadataFile, json: Bytes, metadata: &Location) -> Result<Self> {
        let info = metadata_file.build_table_info(metadata).map_err(|error| Error::failed(error.context(metadata)))?;
        Ok(Self { files, metadata_file, json, info, metadata_versions: OnceCell::new() })
    }

    pub fn from_table(table: &dyn Table) -> Result<&Self> {
        downcast_table(table)
    }

    /// A copy with `ids` applied and a spec and sort order that are valid for its schema, so that it is writable.
    pub fn with_metadata_ids(&self, ids: Option<MetadataIds>) -> Result<Arc<dyn Table>> {
        let mut metadata = self.metadata_file.table()?.clone();
        metadata.set_metadata_ids(ids)?;
        self.with_metadata(metadata)
    }

    fn with_metadata(&self, metadata: TableMetadata) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(Self::new(
            self.files.clone(),
            MetadataFile::Table(Box::new(metadata)),
            Bytes::new(),
            &self.info.metadata,
        )?))
    }

    async fn load_timeline(&self, now: Time) -> Result<Timeline> {
        let table = self.metadata_file.table()?;
        let read_versions = || timeline::read_versions(&self.files, table, &self.info.metadata);
        Ok(Timeline::new(table, self.metadata_versions.get_or_try_init(read_versions).await?, now))
    }

    /// A snapshot records its schema, but not the default partition spec and sort order that it was committed with.
    async fn find_metadata_ids(&self, state: TableState) -> Result<Option<MetadataIds>> {
        let table = self.metadata_file.table()?;
        let has_one_layout = table.partition_specs.len() == 1 && table.sort_orders.len() == 1;
        if state.metadata_ids.is_some() || state.snapshot_id.is_none() || has_one_layout {
            return Ok(state.metadata_ids);
        }
        let past = table.with_state(state)?;
        let timeline = self.load_timeline(chrono::Utc::now()).await?;
        let states = timeline.0.iter().map(|transition| transition.state);
        let mut candidate_ids =
            states.filter(|other| other.snapshot_id == state.snapshot_id).filter_map(|other| other.metadata_ids);
        if let Some(ids) = candidate_ids.find(|ids| ids.schema == past.current_schema_id) {
            return Ok(Some(ids));
        }
        // The metadata files from that time are deleted. A read error is ignored here; reading the snapshot reports it.
        let manifests = read_current_manifest_list(&self.files, &past).await.unwrap_or_default();
        let newest = manifests.iter().max_by_key(|manifest| (manifest.sequence_number, manifest.partition_spec_id));
        Ok(newest.map(|manifest| MetadataIds { spec: manifest.partition_spec_id.into(), ..past.get_metadata_ids() }))
    }

    async fn read_metadata_file_info(&self, file: FileInfo) -> Result<Option<MetadataFileInfo>> {
        let result = read_json(&self.files.clone().with_trash(Vec::new()), &file.location).await;
        let Some(json) = result.ignore_kind(ErrorKind::NoSuchFile)? else { return Ok(None) };
        // No engine can open a partially written file.
        let header =
            serde_json::from_slice::<MetadataHeader>(&json).ok().filter(|header| header.uuid() == self.info.uuid);
        Ok(header.map(|header| MetadataFileInfo { file, own_locations: header.own_locations().unwrap_or_default() }))
    }

    /// The snapshots to expire so that those `files` that no ref retains become unreferenced.
    async fn select_snapshots_to_free(
        &self,
        files: &HashSet<Digest>,
        unpin_entry_id: Option<&EntryId>,
        now: Time,
    ) -> Result<ExpiredSnapshots> {
        let table = self.metadata_file.table()?;
        let references = reachability::find_references_by_snapshot(&self.files, table, files).await?;
        let mut selection =
            ExpiredSnapshots { snapshots: references.keys().copied().collect(), ..ExpiredSnapshots::default() };
        match unpin_entry_id.map(|entry_id| format!("{PARTITION_PIN_PREFIX}{entry_id}")) {
            Some(pin) => {
                selection.refs.extend(table.refs.contains_key(&pin).then_some(pin));
                table.retain_protected_snapshots(&mut selection, now)?;
            }
            // The drop is not committed yet, and will advance the main branch, so that branch is ignored.
            None => TableMetadata {
                refs: table.refs.clone().into_iter().filter(|(name, _)| name != super::metadata::MAIN_BRANCH).collect(),
                ..table.clone()
            }
            .retain_protected_snapshots(&mut selection, now)?,
        }
        let retained_files: HashSet<&Digest> = references
            .iter()
            .filter(|(id, _)| !selection.snapshots.contains(id))
            .flat_map(|(_, referenced)| referenced)
            .collect();
        selection.snapshots.retain(|id| references[id].iter().any(|file| !retained_files.contains(file)));
        if !retained_files.is_empty() {
            selection.notes.push(Note::FilesStayReferenced { file_count: retained_files.len() as u64 });
        }
        Ok(selection)
    }
}

#[async_trait]
impl Table for IcebergTable {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    fn list_reachable_files<'a>(
        &'a self,
        options: &'a ReachabilityOptions,
    ) -> BoxStream<'a, Result<ReachableFileBatch>> {
        let root =
            stream::iter([Ok(ReachableFileBatch::new(FileKind::RootMetadata, vec![self.info.metadata.clone()]))]);
        match &self.metadata_file {
            MetadataFile::Table(table) => {
                root.chain(reachability::list_reachable_files(&self.files, table, options)).boxed()
            }
            MetadataFile::View(_) => root.boxed(),
        }
    }

    fn is_own_orphan_file(&self, location: &Location, file: &FileInfo) -> bool {
        // A create-as-select writes its files before the table exists, hence the one-day margin.
        let predates_table = self
            .metadata_file
            .get_creation_time(&self.info.metadata)
            .is_some_and(|created| file.modified < created - chrono::TimeDelta::days(1));
        !predates_table
            && location
                .get_relative_path(&file.location)
                .is_some_and(|path| path.starts_with("data/") || path.starts_with("metadata/"))
    }

    fn list_metadata_directories(&self) -> Vec<Location> {
        self.metadata_file.list_metadata_directories(&self.info.metadata)
    }

    fn list_past_locations(&self) -> Vec<Location> {
        let snapshots = self.metadata_file.table().into_iter().flat_map(|table| &table.snapshots);
        let manifest_lists = snapshots.filter_map(|snapshot| snapshot.manifest_list.as_ref()?.parse::<Location>().ok());
        let directories: HashSet<Location> =
            manifest_lists.map(|file| file.parent()).chain(self.list_metadata_directories()).collect();
        let locations = directories.iter().filter(|directory| !directory.is_within(&self.info.own_locations));
        Location::remove_nested(locations.map(crate::format::infer_table_location))
    }

    async fn list_metadata_files(&self, mut candidates: Vec<FileInfo>) -> Result<Vec<MetadataFileInfo>> {
        candidates.retain(|file| {
            is_metadata_file(&file.location) || file.location.file_name() == self.info.metadata.file_name()
        });
        let checked =
            stream::iter(candidates).map(|file| self.read_metadata_file_info(file)).buffer_unordered(PARALLEL_REQUESTS);
        Ok(checked.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn list_newer_versions(&self, prefixes: &[Location]) -> Result<Vec<Location>> {
        self.list_newer_metadata_files(&self.list_files_in_metadata_directories(prefixes).await?).await
    }

    async fn list_pending_files(&self, prefixes: &[Location], failed_commits: &[Location]) -> Result<Vec<Location>> {
        self.collect_pending_files(&self.list_files_in_metadata_directories(prefixes).await?, failed_commits).await
    }

    async fn sample_rows(&self, limit: usize) -> Result<Rows> {
        scan::sample_rows(&self.files, self.metadata_file.table()?, limit).await
    }

    async fn count_rows(&self) -> Result<u64> {
        scan::count_rows(&self.files, self.metadata_file.table()?).await
    }

    async fn recount_rows(&self, versions: &mut [Version]) {
        let Ok(table) = self.metadata_file.table() else { return };
        let lists: HashMap<String, &String> = table
            .snapshots
            .iter()
            .filter_map(|snapshot| Some((snapshot.snapshot_id.to_string(), snapshot.manifest_list.as_ref()?)))
            .collect();
        let recount = async |version: &mut Version| {
            let snapshot_id = version.version.split(':').next()?;
            let list = lists.get(snapshot_id)?.parse().ok()?;
            version.rows =
                Some(reachability::read_and_decode(&self.files, &list, avro::count_listed_rows).await.ok()??);
            Some(())
        };
        let recounts: Vec<_> = versions.iter_mut().map(recount).collect();
        stream::iter(recounts).buffer_unordered(PARALLEL_REQUESTS).count().await;
    }

    async fn list_history(&self, now: Time) -> Result<Vec<Version>> {
        Ok(self.metadata_file.table()?.list_history(&self.load_timeline(now).await?))
    }

    async fn list_changes(&self, now: Time) -> Result<Vec<Version>> {
        Ok(self.metadata_file.table()?.list_changes(&self.load_timeline(now).await?))
    }

    async fn list_expired_versions(&self, now: Time) -> Result<Vec<String>> {
        let mut seen: HashSet<i64> =
            self.metadata_file.table()?.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
        let ids = self.load_timeline(now).await?.0.into_iter().filter_map(|transition| transition.state.snapshot_id);
        Ok(ids.filter(|id| seen.insert(*id)).map(|id| id.to_string()).collect())
    }

    async fn find_version_at(&self, time: Time, now: Time) -> Result<String> {
        Ok(self.load_timeline(now).await?.find_state_at(time)?.to_string())
    }

    fn get_state_id(&self) -> String {
        self.metadata_file.table().map_or_else(|_| self.info.version_name(), |table| table.get_state().to_string())
    }

    fn get_history_start_time(&self) -> Option<Time> {
        Time::from_timestamp_millis(
            self.metadata_file
                .table()
                .ok()?
                .get_contiguous_snapshot_log()
                .iter()
                .map(|entry| entry.timestamp_ms)
                .min()?,
        )
    }

    async fn load_version(&self, version: &str) -> Result<Arc<dyn Table>> {
        let table = self.metadata_file.table()?;
        let state = table.resolve_state(version)?;
        self.with_metadata(
            table.with_state(TableState { metadata_ids: self.find_metadata_ids(state).await?, ..state })?,
        )
    }

    async fn find_versions_referencing(&self, files: &HashSet<Digest>) -> Result<HashSet<String>> {
        Ok(reachability::find_references_by_snapshot(&self.files, self.metadata_file.table()?, files)
            .await?
            .into_keys()
            .map(|id| id.to_string())
            .collect())
    }

    fn set_properties(&self, set: Properties, remove: Vec<String>, _: Time) -> Result<TableCommit> {
        if set.contains_key("format-version") {
            return Err(Error::invalid("format-version is not a property; upgrade the table with an engine"));
        }
        Ok(TableCommit::Catalog(Commit::from_updates(vec![
            Update::SetProperties { updates: set },
            Update::RemoveProperties { removals: remove },
        ])))
    }

    fn get_restored_state_id(&self, past: &dyn Table, mode: SchemaMode) -> Result<String> {
        Ok(self
            .metadata_file
            .table()?
            .get_restored_state(Self::from_table(past)?.metadata_file.table()?, mode)
            .to_string())
    }

    async fn restore(&self, target: &dyn Table, now: Time) -> Result<TableCommit> {
        let commit = self.metadata_file.table()?.build_restore_commit(Self::from_table(target)?.metadata_file.table()?);
        // A dry run, so that planning fails whenever the commit would.
        commit.apply(&self.metadata_file, &self.info.metadata, now)?;
        Ok(TableCommit::Catalog(commit))
    }

    async fn plan_expiry(&self, options: &ExpireSnapshotsOptions, now: Time) -> Result<Expiry> {
        let table = self.metadata_file.table()?;
        let selection = match &options.files_to_free {
            Some(files) => self.select_snapshots_to_free(files, options.unpin_entry_id.as_ref(), now).await?,
            None => options.retained_run_tags.as_ref().map_or_else(
                || table.select_expired_by_age(options, now),
                |tags| Ok(table.select_expired_runs(tags)),
            )?,
        };
        let expired = table.with_only_snapshots(&selection.snapshots);
        let mut retained = table.clone();
        retained.remove_snapshots(&selection.snapshots);
        let mut commit = table.build_expire_commit(&selection);
        commit.updates.extend(options.entry_id.iter().flat_map(|id| table.build_expiry_pins(&selection.snapshots, id)));
        let plan = ExpirePlan {
            commit: TableCommit::Catalog(commit),
            retained: self.with_metadata(retained)?,
            expired_json: serde_json::to_vec(&expired)?,
            expired: self.with_metadata(expired.clone())?,
        };
        Ok(Expiry {
            versions: expired.list_versions(),
            files: Vec::new(),
            plan: (!selection.snapshots.is_empty() || !selection.refs.is_empty()).then_some(plan),
            notes: selection.notes,
        })
    }

    async fn select_partitions(&self, filter: &Filter) -> Result<Box<dyn Partition>> {
        Ok(Box::new(partition::select_partitions(&self.files, &self.metadata_file, filter).await?))
    }

    async fn reattach(&self, detached: &dyn Table, entry_id: &EntryId, now: Time) -> Result<TableCommit> {
        let detached = Self::from_table(detached)?;
        let past = detached.metadata_file.table()?;
        Ok(TableCommit::Catalog(match past.properties.contains_key(SELECTION_PROPERTY) {
            true => {
                partition::reattach_partitions(&self.files, &self.metadata_file, (&detached.files, past), entry_id, now)
                    .await
                    .map_err_kind(ErrorKind::Refused, |error| {
                        error.with_note(Note::ReadableAtTag { tag: format!("{PARTITION_PIN_PREFIX}{entry_id}") })
                    })?
            }
            false => Commit::from_updates(vec![Update::RestoreSnapshots { past: Box::new(past.clone()) }]),
        }))
    }

    fn release_partition_pin(&self, entry_id: &EntryId) -> Option<TableCommit> {
        let ref_name = format!("{PARTITION_PIN_PREFIX}{entry_id}");
        self.metadata_file
            .table()
            .ok()?
            .refs
            .contains_key(&ref_name)
            .then(|| TableCommit::Catalog(Commit::from_updates(vec![Update::RemoveSnapshotRef { ref_name }])))
    }

    fn release_expiry_pins(&self, entry_ids: &[EntryId]) -> Option<TableCommit> {
        self.metadata_file.table().ok()?.release_expiry_pins(entry_ids).map(TableCommit::Catalog)
    }

    async fn deep_clone(&self, options: &DeepCloneOptions<'_>) -> Result<ClonedMetadata> {
        clone::clone_table(self.metadata_file.table()?, options).await.map(ClonedMetadata::MetadataFile)
    }

    async fn truncate_metadata_log(&self, now: Time) -> Result<Option<MetadataFile>> {
        self.build_version_with_short_log(now.timestamp_millis()).await
    }

    async fn list_superseded_metadata_files(&self, successor: Option<&Location>) -> Result<Vec<Location>> {
        self.list_unlogged_ancestors(successor).await
    }
}
