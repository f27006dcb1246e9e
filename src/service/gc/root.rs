//! GC roots: the live tables and entries that can reference a file.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::file_list::get_file_list_location;
use super::reference_index::ScanPurpose;
use super::references::{ReferenceScanOptions, References};
use crate::catalog::Pointer;
use crate::domain::{Digest, Entry, Error, ErrorKind, Location, Name, Payload, Result};
use crate::format;
use crate::format::{FileKind, ReachabilityOptions, ReachableFileBatch, Table, TableInfo};
use crate::service::files::FileListing;
use crate::state::ReferencedPrefixes;
use crate::storage::{Storage, SymlinkResolver, TableFileReader};

/// A live table or an entry in the bin.
pub struct GcRoot {
    /// The table's name or the entry's id.
    pub key: String,
    /// Changes whenever the set of its files does.
    pub version: String,
    pub source: RootSource,
    label: String,
    /// Its metadata, or a clean-up's list of files.
    metadata: String,
    reader: TableFileReader,
    /// An administrator has allowed ignoring its read errors.
    is_excluded: bool,
    moved: Option<MovedTable>,
}

/// The catalog pointer or entry that a [`GcRoot`] was built from.
pub enum RootSource {
    Table(Pointer),
    Entry(Box<Entry>),
}

/// The dropped table that a root is or belongs to, once its files have moved.
struct MovedTable {
    entry_id: String,
    trash_directories: Vec<Location>,
}

/// A root that could not be read completely.
pub struct ReadFailure {
    pub error: Error,
    /// `None` if the root is a file list or its metadata could not be read.
    pub info: Option<Box<TableInfo>>,
    /// What could be read of it references a file in the scanned directories.
    pub has_references: bool,
    is_metadata_error: bool,
}

pub fn is_excluded(exclusions: &BTreeSet<String>, catalog: &str, key: &str) -> bool {
    !exclusions.is_empty() && (exclusions.contains(key) || exclusions.contains(&Name::of_catalog(catalog).to_string()))
}

pub fn build_unreadable_error(label: &str, key: &str, cause: &Error) -> Error {
    Error::refused(format!("{label} might need these files, and it cannot be read: {cause}"))
        .with_hint(format!("Repair it, or go on without it: lakebin bin exclude {key}"))
}

impl GcRoot {
    pub fn from_table(pointer: Pointer, storage: &Storage, exclusions: &BTreeSet<String>) -> Self {
        let key = pointer.name.to_string();
        Self {
            is_excluded: is_excluded(exclusions, pointer.name.catalog(), &key),
            label: key.clone(),
            key,
            version: format!("{} {}", pointer.metadata, pointer.version_token),
            metadata: pointer.metadata.clone(),
            reader: storage.to_file_reader(),
            moved: None,
            source: RootSource::Table(pointer),
        }
    }

    /// `dropped_tables` are the table entries with the entry's UUID. `None` for a database, which has no files.
    pub fn from_entry(
        entry: &Entry,
        dropped_tables: &[Entry],
        storage: &Storage,
        exclusions: &BTreeSet<String>,
    ) -> Option<Self> {
        let (metadata, table_metadata) = match &entry.payload {
            Payload::Table(table) => (table.metadata.clone(), &table.metadata),
            Payload::Part(partial) => (
                partial.detached_metadata.clone().unwrap_or_else(|| get_file_list_location(&entry.trash)),
                &partial.metadata,
            ),
            Payload::Database { .. } => return None,
        };
        // An Iceberg table's manifests may be in the trash directory of any of its entries. Delta logs share file
        // names, so they are not combined.
        let others =
            dropped_tables.iter().filter(|other| other.id != entry.id && !format::is_delta_log(table_metadata));
        let trash_directories = std::iter::once(entry).chain(others).map(|entry| entry.trash.clone()).collect();
        let table_location = entry.as_partial().map(|partial| partial.location.as_str()).unwrap_or_default();
        let moved = MovedTable::find(entry, dropped_tables);
        Some(Self {
            key: entry.id.clone(),
            version: format!("{metadata} {} {table_location} {}", entry.id, moved.is_some()),
            label: entry.label(),
            metadata: metadata.to_string(),
            reader: TableFileReader::new(storage, trash_directories),
            is_excluded: is_excluded(exclusions, entry.name.catalog(), &entry.id),
            moved,
            source: RootSource::Entry(Box::new(entry.clone())),
        })
    }

    pub fn as_entry(&self) -> Option<&Entry> {
        if let RootSource::Entry(entry) = &self.source { Some(entry) } else { None }
    }

    fn is_partial_entry(&self) -> bool {
        self.as_entry().is_some_and(|entry| entry.as_partial().is_some())
    }

    pub fn is_ignored(&self, options: &ReferenceScanOptions) -> bool {
        let parent_table = options.ignored_parent_table.as_ref().zip(self.as_entry());
        options.ignored_roots.contains(&self.key)
            || parent_table.is_some_and(|((uuid, location), entry)| entry.is_partial_entry_of(uuid, location))
    }

    /// Whether a scan may continue despite `failure`, wherever the root's files are.
    pub fn can_ignore(&self, failure: &ReadFailure, purpose: ScanPurpose) -> bool {
        let is_missing = failure.error.is(ErrorKind::NoSuchFile);
        // An engine may have deleted a partial entry's files, and a detected drop may have been a purge.
        let may_be_incomplete =
            self.is_partial_entry() || self.as_entry().is_some_and(|entry| entry.detected_drop().is_some());
        let has_no_readers = self.as_entry().is_some() || (failure.is_metadata_error && is_missing);
        self.is_excluded || (is_missing && may_be_incomplete) || (purpose == ScanPurpose::Move && has_no_readers)
    }

    pub fn build_error(&self, failure: &ReadFailure) -> Error {
        build_unreadable_error(&self.label, &self.key, &failure.error)
    }

    async fn open(&self) -> Result<OpenedGcRoot> {
        if self.metadata.is_empty() {
            return Err(Error::failed("its catalog cannot load it"));
        }
        let metadata: Location = self.metadata.parse()?;
        if self.is_partial_entry() && metadata == get_file_list_location(&metadata.parent()) {
            return Ok(OpenedGcRoot::FileList(serde_json::from_slice(&self.reader.storage().read(&metadata).await?)?));
        }
        let table = format::open_table(self.reader.clone(), &metadata).await?;
        let own_locations = table.info().own_locations.iter().filter(|_| !self.is_partial_entry());
        let own_locations = SymlinkResolver::default().canonicalize_all(own_locations);
        Ok(OpenedGcRoot::Table { table, own_locations })
    }

    /// Prefixes that contain all of its files, and the digests of its manifests and manifest lists.
    /// The manifests in `already_read` are not opened, and their files are left out.
    pub async fn list_referenced_prefixes(
        &self,
        already_read: HashSet<Digest>,
    ) -> Result<(ReferencedPrefixes, HashSet<Digest>)> {
        let opened = self.open().await?;
        let own_locations = opened.own_locations();
        let mut prefixes: HashSet<Location> = own_locations.iter().cloned().collect();
        let mut manifests = already_read.clone();
        let mut resolver = SymlinkResolver::default();
        let reachability_options = ReachabilityOptions { already_read, ..ReachabilityOptions::default() };
        let mut batches = opened.list_reachable_files(&reachability_options);
        while let Some(batch) = batches.try_next().await? {
            if batch.kind.is_manifest_or_list() {
                manifests.extend(batch.files.iter().map(Location::digest));
            }
            let files = batch.files.iter().flat_map(|file| resolve_locations(&mut resolver, file));
            prefixes.extend(files.filter(|file| !file.is_within(own_locations)).map(|file| file.parent()));
        }
        let table_uuid = opened.info().map(|info| info.uuid.clone()).unwrap_or_default();
        Ok((
            ReferencedPrefixes {
                version: self.version.clone(),
                table_uuid,
                prefixes: Location::remove_nested(prefixes),
            },
            manifests,
        ))
    }

    /// Adds its files in `directories` to `references`, including all that can be read despite a failure.
    pub async fn collect_references(
        &self,
        directories: &[Location],
        options: &ReferenceScanOptions,
        references: &mut References,
    ) -> Result<(), ReadFailure> {
        let opened = self.open().await.map_err(|error| ReadFailure {
            error,
            info: None,
            has_references: false,
            is_metadata_error: true,
        })?;
        let to_failure = |error| ReadFailure {
            error,
            info: opened.info().cloned().map(Box::new),
            has_references: false,
            is_metadata_error: false,
        };
        let root_index = references.add_root(&self.label);
        let overlapping =
            opened.own_locations().iter().filter(|own| directories.iter().any(|directory| own.overlaps(directory)));
        match self.moved {
            None => references.neighbour_locations.extend(overlapping.cloned()),
            Some(_) => references.vacated_locations.extend(overlapping.cloned()),
        }

        let moved = self
            .moved
            .as_ref()
            .filter(|moved| options.accept_trash_copies && !options.ignored_roots.contains(&moved.entry_id));
        let trash_directories = moved.map(|moved| moved.trash_directories.clone()).unwrap_or_default();
        let copies = FileListing::list(&TableFileReader::new(self.reader.storage(), trash_directories), &[])
            .await
            .map_err(to_failure)?;
        let copies: HashSet<Digest> = copies.files.iter().map(|copy| copy.logical_location().digest()).collect();
        // A file of a moved Delta table that has no copy was vacuumed, whatever its log still names.
        let vacated_locations =
            if opened.info().is_some_and(TableInfo::is_delta) { opened.own_locations() } else { &[] };

        let mut resolver = SymlinkResolver::default();
        let mut worst_error: Option<Error> = None;
        let mut has_references = false;
        let reachability_options = ReachabilityOptions::default();
        let mut batches = opened.list_reachable_files(&reachability_options);
        while let Some(batch) = batches.next().await {
            match batch {
                Ok(batch) => {
                    let files = batch.files.iter().flat_map(|file| resolve_locations(&mut resolver, file));
                    for file in files.filter(|file| file.is_within(directories)) {
                        has_references = true;
                        match moved.filter(|_| file.is_within(vacated_locations) || copies.contains(&file.digest())) {
                            Some(moved) => {
                                references
                                    .satisfied_by_trash_copy
                                    .entry(moved.entry_id.clone())
                                    .or_default()
                                    .insert(file.digest());
                            }
                            None => references.add_file(&file, root_index),
                        }
                    }
                }
                // An error that can be ignored must not hide one that cannot.
                Err(error) => worst_error = worst_error.into_iter().chain([error]).max_by_key(rank_error),
            }
        }
        worst_error.map_or(Ok(()), |error| Err(ReadFailure { has_references, ..to_failure(error) }))
    }
}

/// Whether `error` is about the table's own files, rather than an outage of its catalog or storage.
pub fn is_damage(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::NoSuchFile | ErrorKind::Damaged | ErrorKind::Refused)
}

fn rank_error(error: &Error) -> (bool, bool) {
    (!is_damage(error), !error.is(ErrorKind::NoSuchFile))
}

impl MovedTable {
    fn find(entry: &Entry, dropped_tables: &[Entry]) -> Option<Self> {
        let table_entry = if entry.as_partial().is_some() { entry.find_table_entry(dropped_tables)? } else { entry };
        table_entry.as_table().filter(|table| table.all_moved)?;
        let mut trash_directories = vec![table_entry.trash.clone(), entry.trash.clone()];
        trash_directories.dedup();
        Some(Self { entry_id: table_entry.id.clone(), trash_directories })
    }
}

enum OpenedGcRoot {
    Table { table: Arc<dyn Table>, own_locations: Vec<Location> },
    FileList(Vec<Location>),
}

impl OpenedGcRoot {
    fn info(&self) -> Option<&TableInfo> {
        if let Self::Table { table, .. } = self { Some(table.info()) } else { None }
    }

    fn own_locations(&self) -> &[Location] {
        if let Self::Table { own_locations, .. } = self { own_locations } else { &[] }
    }

    fn list_reachable_files<'a>(
        &'a self,
        reachability_options: &'a ReachabilityOptions,
    ) -> BoxStream<'a, Result<ReachableFileBatch>> {
        match self {
            Self::Table { table, .. } => table.list_reachable_files(reachability_options),
            Self::FileList(files) => stream::iter([Ok(ReachableFileBatch::new(FileKind::Data, files.clone()))]).boxed(),
        }
    }
}

/// The file's location in its canonical directory and, if the file is a symlink, its target.
fn resolve_locations(resolver: &mut SymlinkResolver, file: &Location) -> impl Iterator<Item = Location> + use<> {
    let location = resolver.canonicalize_parent(file).unwrap_or_else(|| file.clone());
    let target = Some(resolver.canonicalize(&location)).filter(|target| *target != location);
    std::iter::once(location).chain(target)
}
