//! The format-neutral [`Table`] trait. The bin, garbage collection and restore depend on it, not on Iceberg or Delta.

mod commit_times;
mod compute;
mod decode;
mod deep_clone;
mod deletion_vector;
pub mod delta;
pub mod iceberg;
mod partition;
mod projection;
mod summary;
mod table_format;

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
pub use decode::verify_parquet_file;
pub use deep_clone::{
    BACKUP_PROPERTY, BackupRuns, ClonedMetadata, ClonedVersion, Copier, DeepCloneOptions, PathMapping, Recheck,
};
pub use delta::{
    DeletedLog, find_deleted_log, is_first_commit, is_in_log, lacks_first_commit, parse_version as parse_log_version,
};
use futures::stream::BoxStream;
pub use iceberg::{find_latest_metadata_file, is_metadata_file};
pub use partition::Filter;
pub use summary::{Column, Rows, Summary, Version};
pub use table_format::{DELTA, ICEBERG, TableFormat, is_path_based};

use crate::domain::{
    Digest, EntryId, Error, ErrorKind, Location, MetadataIds, Note, Period, Properties, Reason, Result, Size,
    TableUuid, Time,
};
use crate::storage::{FileInfo, TableFileReader};

/// A table or a view as of one version.
#[async_trait]
pub trait Table: Any + Send + Sync {
    fn info(&self) -> &TableInfo;

    /// Streams every file that the table references. An error item represents files that could not be determined; the
    /// stream continues after it.
    fn list_reachable_files<'a>(
        &'a self,
        options: &'a ReachabilityOptions,
    ) -> BoxStream<'a, Result<ReachableFileBatch>>;

    /// Whether the unreferenced `file` under `location` was left by the table's own writers.
    fn is_own_orphan_file(&self, location: &Location, file: &FileInfo) -> bool;

    /// The directories that contain the table's metadata files.
    fn list_metadata_directories(&self) -> Vec<Location>;

    /// The locations that the table had before, as far as its metadata shows. It may still have files there.
    fn list_past_locations(&self) -> Vec<Location> {
        Vec::new()
    }

    /// The `candidates` from which an engine could open any version of this table. Trash copies are not read.
    async fn list_metadata_files(&self, candidates: Vec<FileInfo>) -> Result<Vec<MetadataFileInfo>>;

    /// The metadata files under `prefixes` that have the table's UUID and are newer than this version. If there are
    /// any, another writer may own the table.
    async fn list_newer_versions(&self, _prefixes: &[Location]) -> Result<Vec<Location>> {
        Ok(Vec::new())
    }

    /// The files that this version does not reference but another writer needs, according to metadata under `prefixes`.
    /// The `failed_commits` count only while they can still be applied.
    async fn list_pending_files(&self, _prefixes: &[Location], _failed_commits: &[Location]) -> Result<Vec<Location>> {
        Ok(Vec::new())
    }

    /// Whether the table's writers serialize commits outside the storage, and therefore ignore conditional writes.
    async fn uses_external_log_store(&self) -> Result<bool> {
        Ok(false)
    }

    async fn sample_rows(&self, limit: usize) -> Result<Rows>;
    async fn count_rows(&self) -> Result<u64>;

    /// Replaces the row counts of `versions` with those that their manifest lists give, where those can be read.
    /// An Iceberg snapshot summary can be wrong, and later snapshots inherit the error.
    async fn recount_rows(&self, _versions: &mut [Version]) {}

    /// The summary, with the row count of [`Self::recount_rows`].
    async fn load_summary(&self) -> Summary {
        let summary = self.info().summary.clone();
        let mut current = [Version { version: self.info().version_name(), rows: summary.rows, ..Version::default() }];
        self.recount_rows(&mut current).await;
        Summary { rows: current[0].rows, ..summary }
    }

    /// Newest first. [`Version::readable`] reflects only whether the version's metadata exists.
    async fn list_history(&self, now: Time) -> Result<Vec<Version>>;

    /// Each change of the current state, newest first, with the time of that change.
    async fn list_changes(&self, now: Time) -> Result<Vec<Version>> {
        self.list_history(now).await
    }

    /// The versions that were once current and are no longer in [`Self::list_history`], oldest first.
    async fn list_expired_versions(&self, _now: Time) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The state that was current at `time`, in a form that [`Self::load_version`] accepts.
    async fn find_version_at(&self, time: Time, now: Time) -> Result<String>;

    /// Identifies the current version with its schema and partitioning, in a form that [`Self::load_version`] accepts.
    fn get_state_id(&self) -> String {
        self.info().version_name()
    }

    /// The earliest time that [`Self::find_version_at`] can resolve. `None` means the oldest version's timestamp.
    fn get_history_start_time(&self) -> Option<Time> {
        None
    }
    /// Loads the table at `version`, with that version's schema, for reading.
    async fn load_version(&self, version: &str) -> Result<Arc<dyn Table>>;
    /// The versions that reference at least one of the data `files`.
    async fn find_versions_referencing(&self, files: &HashSet<Digest>) -> Result<HashSet<String>>;

    fn set_properties(&self, set: Properties, remove: Vec<String>, now: Time) -> Result<TableCommit>;
    /// The result of [`Self::get_state_id`] after restoring `past`.
    fn get_restored_state_id(&self, past: &dyn Table, _mode: SchemaMode) -> Result<String> {
        Ok(past.get_state_id())
    }

    /// Builds the commit that makes `target`, a result of [`Self::load_version`], the current state.
    async fn restore(&self, target: &dyn Table, now: Time) -> Result<TableCommit>;

    /// Files for other readers that must be regenerated after each commit, if the table has any.
    async fn build_derived_files(&self) -> Result<Option<DerivedFiles>> {
        Ok(None)
    }
    /// Selects the history to expire, by `options` or else by the table's retention.
    async fn plan_expiry(&self, options: &ExpireSnapshotsOptions, now: Time) -> Result<Expiry>;
    async fn select_partitions(&self, filter: &Filter) -> Result<Box<dyn Partition>>;
    /// Builds the commit that recovers the expired history or dropped partition stored in `detached`.
    async fn reattach(&self, detached: &dyn Table, entry_id: &EntryId, now: Time) -> Result<TableCommit>;
    /// Removes the pin of the dropped partition in `entry_id`. `None` if there is no such pin.
    fn release_partition_pin(&self, entry_id: &EntryId) -> Option<TableCommit>;

    /// Removes the pins of expiries, except those of the entries `entry_ids`. `None` if there are none.
    fn release_expiry_pins(&self, _entry_ids: &[EntryId]) -> Option<TableCommit> {
        None
    }

    /// Copies the table's files, rewrites all paths to the target, and returns the clone's uncommitted metadata.
    async fn deep_clone(&self, options: &DeepCloneOptions<'_>) -> Result<ClonedMetadata>;

    /// The runs of a backup, if the format records them in its log. Otherwise [`BACKUP_PROPERTY`] lists them all.
    async fn load_backup_runs(&self) -> Result<Option<BackupRuns>> {
        Ok(None)
    }

    /// The log files that only versions before `version` need, once [`Self::write_checkpoint`] has succeeded for it.
    async fn list_log_files_before(&self, _version: &str) -> Result<Vec<FileInfo>> {
        Ok(Vec::new())
    }

    /// Makes `version` and the later versions readable without the log files before it.
    async fn write_checkpoint(&self, _version: &str) -> Result<()> {
        Ok(())
    }

    /// The next metadata file, with only the current one in its metadata log. `None` if that frees no file.
    async fn truncate_metadata_log(&self, _now: Time) -> Result<Option<iceberg::MetadataFile>> {
        Ok(None)
    }

    /// The metadata files that precede `successor` and that the table no longer references, oldest first. By default
    /// `successor` is the oldest one that it references. The first result may have further predecessors.
    async fn list_superseded_metadata_files(&self, _successor: Option<&Location>) -> Result<Vec<Location>> {
        Ok(Vec::new())
    }
}

pub async fn open_table(files: TableFileReader, metadata: &Location) -> Result<Arc<dyn Table>> {
    Ok(match is_delta_log(metadata) {
        true => Arc::new(delta::DeltaTable::open(files, metadata).await?),
        false => Arc::new(iceberg::IcebergTable::open(files, metadata).await?),
    })
}

/// The table with the schema, partition spec and sort order `ids`, if its format stores them apart from its versions.
pub fn apply_metadata_ids(table: Arc<dyn Table>, ids: Option<MetadataIds>) -> Result<Arc<dyn Table>> {
    match iceberg::IcebergTable::from_table(&*table) {
        Ok(iceberg_table) => iceberg_table.with_metadata_ids(ids),
        Err(_) => Ok(table),
    }
}

/// Whether `metadata` is a Delta log directory. A Delta table is identified by its path, so a drop moves its whole
/// directory.
pub fn is_delta_log(metadata: &Location) -> bool {
    metadata.file_name() == delta::LOG
}

/// The location of the Iceberg table whose metadata files are in `directory`.
pub fn infer_table_location(directory: &Location) -> Location {
    if directory.file_name() == "metadata" { directory.parent() } else { directory.clone() }
}

/// A table's location, inferred from the location of its metadata file or Delta log.
pub fn infer_location_from_metadata(metadata: &Location) -> Location {
    if is_delta_log(metadata) { metadata.parent() } else { infer_table_location(&metadata.parent()) }
}

/// The table location, if `file` is Iceberg, Delta or Hudi metadata.
pub fn detect_table_location(file: &Location) -> Option<Location> {
    if iceberg::is_metadata_file(file) {
        return Some(infer_table_location(&file.parent()));
    }
    ["/_delta_log/", "/.hoodie/"].iter().find_map(|log| file.canonical().split_once(log))?.0.parse().ok()
}

/// Format-neutral metadata of one version of a table or view.
#[derive(Debug, Clone)]
pub struct TableInfo {
    pub uuid: TableUuid,
    pub metadata: Location,
    pub location: Location,
    /// The location and the write paths.
    pub own_locations: Vec<Location>,
    /// A snapshot id or a Delta version; `None` before the first write.
    pub version: Option<String>,
    /// `gc.enabled=false`: other tables may reference the files.
    pub gc_disabled: bool,
    /// `auto.purge` or `skip.trash`.
    pub auto_purge: bool,
    /// How long Delta retains a removed file. `None` for Iceberg, which retains a file while a snapshot references it.
    pub file_retention: Option<Period>,
    /// The time of the last commit, by the writer's clock.
    pub updated_at: Option<Time>,
    /// The keys of its `key=value` partition directories.
    pub partition_directories: Vec<String>,
    /// Whether the metadata references the table's own files by absolute path, so that its directory cannot be moved.
    pub has_absolute_paths: bool,
    pub summary: Summary,
}

/// The version of an Iceberg table without a current snapshot.
pub const NO_VERSION: &str = "none";

/// Whether a restore also reverts an Iceberg table's schema, partition spec and sort order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SchemaMode {
    /// Only if the current schema cannot read all columns of that version.
    Auto,
    Restore,
    Keep,
}

/// The complete contents of a directory that is generated from the current version.
pub struct DerivedFiles {
    pub directory: Location,
    pub files: Vec<(Location, String)>,
}

impl TableInfo {
    pub fn version_name(&self) -> String {
        self.version.as_deref().unwrap_or(NO_VERSION).into()
    }
    /// The formats in which UniForm also exposes a Delta table. Only an engine's commit updates those.
    pub fn get_uniform_formats(&self) -> Option<&str> {
        let formats = self.summary.properties.get("delta.universalFormat.enabledFormats")?.trim();
        (*self.format() == DELTA && !formats.is_empty()).then_some(formats)
    }

    pub fn format(&self) -> &'static TableFormat {
        TableFormat::detect(&self.metadata)
    }
}

/// A file's level in the metadata tree. Variants are in deletion order: no file precedes a file that it references.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    /// Data files of earlier Delta versions, which `VACUUM` may have deleted.
    RemovedData,
    Data,
    /// Immutable; references data files.
    Manifest,
    /// Immutable; references manifests.
    ManifestList,
    /// Previous metadata files and version hints, which reads do not need.
    OptionalMetadata,
    RootMetadata,
}

impl FileKind {
    pub fn is_manifest_or_list(self) -> bool {
        matches!(self, Self::Manifest | Self::ManifestList)
    }

    pub fn is_required(self) -> bool {
        !matches!(self, Self::RemovedData | Self::OptionalMetadata)
    }
}

/// Reachable files of one [`FileKind`].
pub struct ReachableFileBatch {
    pub kind: FileKind,
    pub files: Vec<Location>,
    /// `stats[i]` describes `files[i]`. Shorter than `files` if the metadata has no statistics for the rest.
    pub stats: Vec<FileStats>,
}

impl ReachableFileBatch {
    pub fn new(kind: FileKind, files: Vec<Location>) -> Self {
        Self { kind, files, stats: Vec::new() }
    }
}

/// The statistics that table metadata records for a data or delete file.
#[derive(Default)]
pub struct FileStats {
    pub bytes: u64,
    /// Iceberg's `record_count`.
    pub row_count: u64,
    /// The file contains data file paths, so a clone rewrites its contents.
    pub references_data_files: bool,
}

/// Limits the traversal of [`Table::list_reachable_files`]. The default traverses all versions.
#[derive(Clone, Default)]
pub struct ReachabilityOptions {
    pub current_version_only: bool,
    /// Excludes the files that a Delta table removed before this time.
    pub removed_since: Option<Time>,
    /// Manifests and lists that are reported but not opened.
    pub already_read: HashSet<Digest>,
    /// Populates [`ReachableFileBatch::stats`] even if that requires decoding more fields.
    pub with_stats: bool,
}

impl ReachabilityOptions {
    pub fn current() -> Self {
        Self { current_version_only: true, ..Self::default() }
    }
}

/// A metadata file from which an engine can open the table.
pub struct MetadataFileInfo {
    pub file: FileInfo,
    /// The table's own locations as of that version.
    pub own_locations: Vec<Location>,
}

/// A prepared commit. Applying it fails rather than overwrite a concurrent commit.
pub enum TableCommit {
    /// Applied by swapping the catalog's pointer.
    Catalog(iceberg::Commit),
    /// Applied by writing the next file of the table's log.
    Log(delta::Commit),
}

/// Selects what [`Table::plan_expiry`] expires. Selection is by age unless `files_to_free` or `retained_run_tags` is
/// set.
#[derive(Default)]
pub struct ExpireSnapshotsOptions {
    pub older_than: Option<Period>,
    pub retain_last: Option<u32>,
    /// Expires exactly the versions that reference these files and are not otherwise retained.
    pub files_to_free: Option<HashSet<Digest>>,
    /// The entry that receives the expired versions. Files that they share with retained versions are pinned for it.
    pub entry_id: Option<EntryId>,
    /// The partition entry whose pin is removed in the same commit.
    pub unpin_entry_id: Option<EntryId>,
    /// For a backup: expires everything except the runs with these tags and their history.
    pub retained_run_tags: Option<Vec<String>>,
}

/// History that is past its retention.
#[derive(Default)]
pub struct Expiry {
    pub versions: Vec<Version>,
    /// Explains why some old versions are retained.
    pub notes: Vec<Note>,
    /// The expired Delta log files. For Iceberg, the files are derived from `plan`.
    pub files: Vec<FileInfo>,
    pub plan: Option<ExpirePlan>,
}

/// An Iceberg table's retained and expired snapshots, which are disjoint, and the commit that expires the latter.
pub struct ExpirePlan {
    pub commit: TableCommit,
    pub retained: Arc<dyn Table>,
    pub expired: Arc<dyn Table>,
    /// The metadata of `expired`, from which it can be opened and reattached.
    pub expired_json: Vec<u8>,
}

/// Whole partitions that a filter selects.
#[async_trait]
pub trait Partition: Send + Sync {
    fn list_files(&self) -> Vec<Location>;
    fn get_total_size(&self) -> Size;
    fn get_row_count(&self) -> Option<u64>;
    /// Writes a detached table of only these files to `directory`. Returns the commit that removes them from the source
    /// table, and the detached table's metadata location.
    async fn detach(&self, entry_id: &EntryId, directory: &Location, now: Time) -> Result<(TableCommit, Location)>;
}

fn build_no_version_error(time: Time) -> Error {
    ErrorKind::NotFound.with_cause(Reason::NoVersionAt { time })
}

/// Fails if `table` has another format than `T`.
fn downcast_table<T: 'static>(table: &dyn Table) -> Result<&T> {
    (table as &dyn Any).downcast_ref().ok_or_else(|| Error::invalid("this works only on a table of another format"))
}
