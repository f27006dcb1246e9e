//! Format-neutral parts of a deep clone: path mapping and incremental copying.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

use super::{Table, delta, iceberg};
use crate::domain::{BackupRun, Digest, Error, Location, MetadataIds, Note, Properties, Result, Size, Time};
use crate::storage::{FileInfo, PARALLEL_REQUESTS, Storage, TableFileReader};

/// The table property that makes a clone a backup.
pub const BACKUP_PROPERTY: &str = "lakebin.backup";
/// Above this many files, one listing is cheaper than a HEAD request per file.
const MAX_LOOKUPS: usize = 200;
/// The number of files between progress updates.
const BATCH_SIZE: usize = 1_000;

/// The parameters of one run of [`Table::deep_clone`].
pub struct DeepCloneOptions<'a> {
    pub copier: &'a Copier,
    pub uuid: String,
    /// The clone after the previous run, and the source version that run copied.
    pub previous: Option<(&'a dyn Table, Option<String>)>,
    /// If set, also copies every version since the previous run, except these, whose files are missing.
    pub history_exclusions: Option<HashSet<String>>,
    /// The tag that protects this run's version from an engine's snapshot expiry.
    pub tag: Option<String>,
    /// Maps the source's properties to those of one version of the clone.
    pub map_properties: &'a (dyn Fn(Properties, ClonedVersion) -> Properties + Sync),
    pub now: Time,
}

/// A version of the clone and the source version that it corresponds to.
pub struct ClonedVersion {
    pub version: Option<String>,
    pub source_version: Option<String>,
    pub metadata_ids: Option<MetadataIds>,
    pub is_last: bool,
}

/// The runs of a backup, oldest first.
pub struct BackupRuns {
    pub runs: Vec<BackupRun>,
    /// The number of further runs, whose commits are missing or damaged.
    pub lost_count: usize,
}

/// The clone's metadata, not yet written.
pub enum ClonedMetadata {
    MetadataFile(iceberg::MetadataFile),
    Log(Vec<delta::Commit>),
}

/// Maps source paths to target paths. The mapping is deterministic, so a run can detect files that are already copied.
#[derive(Clone)]
pub struct PathMapping {
    pub source_root: Location,
    pub target_root: Location,
    /// Set for a move: data files outside these prefixes are not owned by the table, and keep their paths.
    pub move_prefixes: Option<Vec<Location>>,
    /// Contains an entry's detached metadata. Its files are copied within their own directory.
    pub entry_directory: Option<Location>,
}

impl PathMapping {
    pub fn new(source_root: Location, target_root: Location) -> Self {
        Self { source_root, target_root, move_prefixes: None, entry_directory: None }
    }

    pub fn map_path(&self, file: &Location) -> Location {
        if self.entry_directory.as_ref().is_some_and(|directory| directory.contains(file)) {
            let name = xxh3_64(format!("{file} {}", self.target_root).as_bytes());
            return file.parent().join(&format!("{name:016x}.avro"));
        }
        match self.source_root.get_relative_path(file) {
            Some(path) => self.target_root.join(path),
            None => self.target_root.join(&format!(
                "data/imported-{:016x}/{}",
                xxh3_64(file.directory().as_bytes()),
                file.file_name()
            )),
        }
    }

    pub fn map_data_path(&self, file: &Location) -> Location {
        if self.move_prefixes.as_ref().is_some_and(|prefixes| !file.is_within(prefixes)) {
            file.clone()
        } else {
            self.map_path(file)
        }
    }
}

/// File sizes under one directory, from HEAD requests up to `MAX_LOOKUPS` and from one listing after that.
#[derive(Default)]
struct FileSizeCache {
    lookup_count: AtomicUsize,
    listing: OnceCell<HashMap<Digest, u64>>,
}

impl FileSizeCache {
    /// `upcoming_count` is the number of lookups that the caller is about to make.
    async fn get_size(
        &self,
        storage: &Storage,
        directory: &Location,
        file: &Location,
        upcoming_count: usize,
    ) -> Result<Option<u64>> {
        if self.lookup_count.fetch_add(1, Relaxed) + upcoming_count <= MAX_LOOKUPS {
            return Ok(storage.head(file).await?.map(|file| file.bytes));
        }
        let list = async || {
            Ok::<_, Error>(
                storage.list(directory).await?.iter().map(|file| (file.location.digest(), file.bytes)).collect(),
            )
        };
        Ok(self.listing.get_or_try_init(list).await?.get(&file.digest()).copied())
    }
}

/// How files copied by earlier runs are verified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recheck {
    Nothing,
    /// Missing files are copied again.
    Presence,
    /// Differing files are replaced too. Requires an explicit user request, because the source may be the damaged side.
    Contents,
}

/// Copies the files of one clone run. Each data file is copied at most once.
pub struct Copier {
    pub mapping: PathMapping,
    pub source: TableFileReader,
    pub target: Storage,
    pub recheck: Recheck,

    source_sizes: FileSizeCache,
    target_sizes: FileSizeCache,
    started: Mutex<HashSet<Digest>>,
    copied: Mutex<Size>,
}

impl Copier {
    pub fn new(mapping: PathMapping, source: TableFileReader, target: Storage, recheck: Recheck) -> Self {
        Self {
            mapping,
            source,
            target,
            recheck,
            source_sizes: FileSizeCache::default(),
            target_sizes: FileSizeCache::default(),
            started: Mutex::default(),
            copied: Mutex::default(),
        }
    }

    /// Whether versions copied by earlier runs are traversed again.
    pub fn is_rechecking(&self) -> bool {
        self.recheck != Recheck::Nothing
    }

    pub fn copied_size(&self) -> Size {
        *self.copied.lock()
    }

    /// Copies data files unchanged. Each is paired with its size, if the table records one.
    pub async fn copy_data_files(&self, mut files: Vec<(Location, Option<u64>)>) -> Result<()> {
        files
            .retain(|(file, _)| self.mapping.map_data_path(file) != *file && self.started.lock().insert(file.digest()));
        for batch in files.chunks(BATCH_SIZE) {
            let checks: Vec<_> = batch.iter().map(|(file, bytes)| self.plan_copy(file, *bytes, files.len())).collect();
            let pairs: Vec<_> = stream::iter(checks).buffer_unordered(PARALLEL_REQUESTS).try_collect().await?;
            let pairs: Vec<_> = pairs.into_iter().flatten().collect();
            let size = pairs.iter().map(|(file, _)| file.size()).sum();
            self.target.copy_files(self.source.storage(), pairs).await?;
            *self.copied.lock() += size;
        }
        Ok(())
    }

    /// Returns the source and target of the copy, or `None` if the target is up to date.
    async fn plan_copy(
        &self,
        file: &Location,
        bytes: Option<u64>,
        upcoming_count: usize,
    ) -> Result<Option<(FileInfo, Location)>> {
        // Hadoop writes `a//b` for the object `a/b`.
        let target_path = self.mapping.map_path(file);
        let file: Location = file.canonical().parse()?;
        self.source.check_allowed(&file)?;
        let target_size =
            self.target_sizes.get_size(&self.target, &self.mapping.target_root, &target_path, upcoming_count).await?;
        if target_size.is_some() && target_size == bytes && self.recheck != Recheck::Contents {
            return Ok(None);
        }
        let has_no_trash = self.source.trash_directories().is_empty();
        let listed = if has_no_trash {
            self.source_sizes.get_size(self.source.storage(), &self.mapping.source_root, &file, upcoming_count).await?
        } else {
            None
        };
        let source = match listed {
            Some(bytes) => FileInfo { location: file, bytes, modified: Time::UNIX_EPOCH },
            None => self.source.head(&file).await?,
        };
        // A damaged file must not count as backed up or replace an intact copy.
        if let Some(recorded) =
            bytes.filter(|recorded| *recorded != source.bytes && self.mapping.move_prefixes.is_none())
        {
            return Err(Error::failed(format!(
                "{} has {} bytes, and its table records {recorded}",
                source.location, source.bytes
            )));
        }
        let is_up_to_date = match target_size {
            None => false,
            Some(bytes) if self.recheck == Recheck::Contents => {
                let copy = FileInfo { location: target_path.clone(), bytes, ..source.clone() };
                self.target.has_same_content(&copy, self.source.storage(), &source).await?
            }
            Some(bytes) if bytes == source.bytes => true,
            Some(_) => {
                return Err(Error::refused(format!(
                    "{target_path} differs from {}, so one of them has changed. If the source is right, --repair replaces the copy",
                    source.location
                )));
            }
        };
        if target_size.is_some() && !is_up_to_date {
            let hint = Note::SourceDamaged;
            super::decode::verify_parquet_file(self.source.storage(), &source)
                .await
                .map_err(|error| error.with_note(hint))?;
        }
        Ok((!is_up_to_date).then_some((source, target_path)))
    }

    /// Writes a rewritten file and returns its size. A file from an earlier run is kept unless contents are rechecked,
    /// because committed metadata records its size.
    pub async fn write_rewritten_file(&self, target_path: &Location, content: Vec<u8>) -> Result<u64> {
        let bytes = content.len() as u64;
        match self.target_sizes.get_size(&self.target, &self.mapping.target_root, target_path, 1).await? {
            Some(target_size) if self.recheck != Recheck::Contents => Ok(target_size),
            _ => {
                self.target.write(target_path, content).await?;
                *self.copied.lock() += Size::of_file(bytes);
                Ok(bytes)
            }
        }
    }
}
