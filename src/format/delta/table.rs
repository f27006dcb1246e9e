//! The [`Table`] implementation for Delta Lake.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::action::{ActionDetail, FileAction, check_protocol};
use super::log::Log;
use super::state::State;
use super::{backup_runs, clone, commit, partition, restore, rows, symlink, table_info};
use crate::domain::{Digest, EntryId, Error, ErrorKind, Location, Properties, Result, Scheme, Time};
use crate::format::{
    BackupRuns, ClonedMetadata, DeepCloneOptions, DerivedFiles, ExpireSnapshotsOptions, Expiry, FileKind, FileStats,
    Filter, MetadataFileInfo, Partition, ReachabilityOptions, ReachableFileBatch, Rows, Table, TableCommit, TableInfo,
    Version, build_no_version_error, downcast_table,
};
use crate::storage::{FileInfo, TableFileReader};

const MAX_FILES_FOR_ROW_COUNT: usize = 2_000;
/// The number of files per [`ReachableFileBatch`].
const BATCH_SIZE: usize = 4_096;

/// A Delta table at one version. Its protocol is supported and it has a `metaData` action.
pub struct DeltaTable {
    log: Log,
    state: State,
    info: TableInfo,
}

impl DeltaTable {
    pub async fn open(files: TableFileReader, directory: &Location) -> Result<Self> {
        let log = Log::list(files, directory).await?;
        Self::open_version(log.get_latest_version()?, log).await
    }

    async fn open_version(version: u64, log: Log) -> Result<Self> {
        let mut state = log.load_state(version).await?;
        // The summary includes the row count only if it is cheap to compute.
        if !log.has_full_detail() && state.active.len() <= MAX_FILES_FOR_ROW_COUNT {
            state = log.with_detail(ActionDetail::RowCounts).load_state(version).await?;
        }
        check_protocol(&state.protocol).map_err(|error| error.context(log.directory.parent()))?;
        if !state.metadata.is_object() {
            return Err(ErrorKind::Damaged.with_cause(format!("{} has no table metadata", log.directory)));
        }
        Ok(Self { info: table_info::build_table_info(&log, &state), log, state })
    }

    /// The state with its `add` actions parsed to at least `detail`.
    async fn load_state_with_detail(&self, detail: ActionDetail) -> Result<Cow<'_, State>> {
        if self.log.has_full_detail() {
            Ok(Cow::Borrowed(&self.state))
        } else {
            self.log.with_detail(detail).load_state(self.state.version).await.map(Cow::Owned)
        }
    }

    /// Both states, with fully parsed actions for the files that are active in only one of them.
    async fn load_states_for_diff<'a>(&'a self, other: &'a Self) -> Result<(Cow<'a, State>, Cow<'a, State>)> {
        let diff_keys = |state: &State, other: &State| -> HashSet<String> {
            state.active.keys().filter(|key| !other.active.contains_key(*key)).cloned().collect()
        };
        let load_full_state = async |table: &'a Self, keys: HashSet<String>| {
            if keys.is_empty() {
                Ok(Cow::Borrowed(&table.state))
            } else {
                table.load_state_with_detail(ActionDetail::Full(Some(keys.into()))).await
            }
        };
        futures::try_join!(
            load_full_state(self, diff_keys(&self.state, &other.state)),
            load_full_state(other, diff_keys(&other.state, &self.state))
        )
    }

    fn build_batch<'a>(
        &self,
        kind: FileKind,
        actions: impl Iterator<Item = &'a FileAction>,
    ) -> Result<ReachableFileBatch> {
        let mut batch = ReachableFileBatch::new(kind, Vec::new());
        let mut vectors = Vec::new();
        for action in actions {
            let mut files = action.resolve_locations(&self.info.location)?.into_iter();
            batch.files.extend(files.next());
            batch.stats.push(FileStats { bytes: action.size.unwrap_or(0), ..FileStats::default() });
            vectors.extend(files);
        }
        batch.files.append(&mut vectors);
        Ok(batch)
    }

    /// A checkpoint omits change data and old tombstones, so the commits before it are read too.
    async fn list_removed_files(&self, since: Option<Time>) -> Result<ReachableFileBatch> {
        let mut earlier = State::default();
        if let Some(base) = self.log.find_base_checkpoint(self.state.version)? {
            let is_recent = |(_, file): &(&u64, &FileInfo)| since.is_none_or(|since| file.modified >= since);
            let log = self.log.with_detail(ActionDetail::Removals);
            let mut commits =
                log.read_commits(self.log.commits.iter().find(is_recent).map_or(base, |(version, _)| *version)..=base);
            while let Some((version, actions)) = commits.try_next().await? {
                earlier.apply(version, self.log.commits[&version].modified, actions)?;
            }
        }
        let past = earlier.tombstones.values().chain(self.state.tombstones.values());
        // A tombstone without a time is kept, since its age is unknown.
        self.build_batch(
            FileKind::RemovedData,
            past.filter(|(_, removed_ms)| {
                *removed_ms == 0 || since.is_none_or(|since| *removed_ms > since.timestamp_millis())
            })
            .map(|(file, _)| file),
        )
    }
}

#[async_trait]
impl Table for DeltaTable {
    fn info(&self) -> &TableInfo {
        &self.info
    }

    /// Excludes the log files, because a new table in the same directory reuses their names.
    fn list_reachable_files<'a>(
        &'a self,
        options: &'a ReachabilityOptions,
    ) -> BoxStream<'a, Result<ReachableFileBatch>> {
        let active = stream::iter(self.state.active.values())
            .chunks(BATCH_SIZE)
            .map(|adds| self.build_batch(FileKind::Data, adds.iter().map(|add| &add.file)));
        if options.current_version_only {
            active.boxed()
        } else {
            active.chain(stream::once(self.list_removed_files(options.removed_since))).boxed()
        }
    }

    fn is_own_orphan_file(&self, location: &Location, file: &FileInfo) -> bool {
        location.contains(&file.location)
    }

    fn list_metadata_directories(&self) -> Vec<Location> {
        vec![self.info.location.clone()]
    }

    /// Always empty: a drop moves the whole log, so a log later found at this location belongs to another table.
    async fn list_metadata_files(&self, _: Vec<FileInfo>) -> Result<Vec<MetadataFileInfo>> {
        Ok(Vec::new())
    }

    /// The DynamoDB log store leaves a copy of each commit in `.tmp`.
    async fn uses_external_log_store(&self) -> Result<bool> {
        let log = &self.log.directory;
        let storage = self.log.files.storage();
        Ok(log.scheme() == Scheme::S3 && storage.list_subdirectories(log).await?.contains(&log.join(".tmp")))
    }

    async fn sample_rows(&self, limit: usize) -> Result<Rows> {
        let columns = self.info.summary.columns.iter().map(|column| column.name.clone()).collect();
        let mut sample = Rows { columns, rows: Vec::new() };
        let mut keys: Vec<&String> = self.state.active.keys().collect();
        keys.sort();
        // Full actions need another pass over the log, so each pass covers at least `limit` files.
        for keys in keys.chunks(limit.max(BATCH_SIZE / 4)) {
            let selection = keys.iter().map(|key| (*key).clone()).collect::<HashSet<_>>();
            let state = self.load_state_with_detail(ActionDetail::Full(Some(selection.into()))).await?;
            for add in keys.iter().filter_map(|key| state.active.get(*key)) {
                rows::append_rows(&mut sample, &self.log.files, &self.info.location, &state, add, limit).await?;
                if sample.rows.len() == limit {
                    return Ok(sample);
                }
            }
        }
        Ok(sample)
    }

    async fn count_rows(&self) -> Result<u64> {
        if let Some(rows) = self.state.get_row_count() {
            Ok(rows)
        } else {
            rows::count_rows(
                &self.log.files,
                &self.info.location,
                &*self.load_state_with_detail(ActionDetail::RowCounts).await?,
            )
            .await
        }
    }

    async fn list_history(&self, now: Time) -> Result<Vec<Version>> {
        self.log.list_history(self.state.version, now).await
    }

    async fn find_version_at(&self, time: Time, now: Time) -> Result<String> {
        let version = self.list_history(now).await?.into_iter().find(|version| version.timestamp <= time);
        version.map(|version| version.version).ok_or_else(|| build_no_version_error(time))
    }

    async fn load_version(&self, version: &str) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(Self::open_version(parse_version(version)?, self.log.clone()).await?))
    }

    async fn find_versions_referencing(&self, files: &HashSet<Digest>) -> Result<HashSet<String>> {
        self.log.find_versions_referencing(files).await
    }

    fn set_properties(&self, set: Properties, remove: Vec<String>, now: Time) -> Result<TableCommit> {
        commit::set_properties(&self.log, &self.state, set, remove, now).map(TableCommit::Log)
    }

    /// Always restores the schema too, because Delta resolves columns by name.
    async fn restore(&self, target: &dyn Table, now: Time) -> Result<TableCommit> {
        let (current, past) = self.load_states_for_diff(downcast_table(target)?).await?;
        restore::build_restore_commit(&self.log, &current, &past, now).map(TableCommit::Log)
    }

    async fn build_derived_files(&self) -> Result<Option<DerivedFiles>> {
        if !self.state.is_enabled(symlink::SYMLINK_MANIFEST_PROPERTY) {
            return Ok(None);
        }
        symlink::build_manifests(&self.info.location, &*self.load_state_with_detail(ActionDetail::Full(None)).await?)
            .map(Some)
    }

    async fn plan_expiry(&self, options: &ExpireSnapshotsOptions, now: Time) -> Result<Expiry> {
        let Some(files) = &options.files_to_free else { return self.log.plan_expiry(&self.state, options, now).await };
        let referencing = self.find_versions_referencing(files).await?;
        let mut versions = self.list_history(now).await?;
        versions.retain(|version| referencing.contains(&version.version));
        Ok(Expiry { versions, ..Expiry::default() })
    }

    async fn select_partitions(&self, filter: &Filter) -> Result<Box<dyn Partition>> {
        Ok(Box::new(partition::select_partitions(
            &self.log,
            &*self.load_state_with_detail(ActionDetail::Full(None)).await?,
            filter,
        )?))
    }

    async fn reattach(&self, detached: &dyn Table, _: &EntryId, now: Time) -> Result<TableCommit> {
        let detached = downcast_table::<Self>(detached)?;
        let state = self.load_state_with_detail(ActionDetail::Full(None)).await?;
        let detached_state = detached.load_state_with_detail(ActionDetail::Full(None)).await?;
        partition::reattach_partitions(&self.log, &state, (&detached.log, &detached_state), now)
            .await
            .map(TableCommit::Log)
    }

    fn release_partition_pin(&self, _: &EntryId) -> Option<TableCommit> {
        None
    }

    async fn deep_clone(&self, options: &DeepCloneOptions<'_>) -> Result<ClonedMetadata> {
        let previous = options.previous.as_ref().map(|(table, _)| downcast_table::<Self>(*table)).transpose()?;
        // A file with an absolute path has a different key in the clone, so keys cannot be compared.
        let can_diff_by_key =
            options.history_exclusions.is_none() && !self.state.active.values().any(|add| add.file.has_absolute_path());
        let (state, previous) = match previous {
            Some(previous) if can_diff_by_key => {
                self.load_states_for_diff(previous).await.map(|(state, previous)| (state, Some(previous)))?
            }
            Some(previous) => (
                self.load_state_with_detail(ActionDetail::Full(None)).await?,
                Some(previous.load_state_with_detail(ActionDetail::Full(None)).await?),
            ),
            None => (self.load_state_with_detail(ActionDetail::Full(None)).await?, None),
        };
        clone::clone_table(&self.log, &state, previous.as_deref(), options).await.map(ClonedMetadata::Log)
    }

    async fn load_backup_runs(&self) -> Result<Option<BackupRuns>> {
        backup_runs::load_runs(&self.log, &self.state).await
    }

    async fn list_log_files_before(&self, version: &str) -> Result<Vec<FileInfo>> {
        self.log.list_files_before(parse_version(version)?, &self.state).await
    }

    async fn write_checkpoint(&self, version: &str) -> Result<()> {
        self.log.write_checkpoint(parse_version(version)?).await
    }
}

fn parse_version(version: &str) -> Result<u64> {
    version
        .trim()
        .parse()
        .map_err(|_| Error::invalid(format!("{version:?} is not a Delta version, which is a number from 0")))
}
