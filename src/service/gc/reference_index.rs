//! Scans the GC roots for references. Only those whose recorded prefixes overlap the scanned directories are read.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};

use super::damage::{blocks_deletion, overlaps_any};
use super::references::{ReferenceScanOptions, References};
use super::root::{GcRoot, build_unreadable_error, is_excluded};
use crate::domain::{
    Digest, Entry, EntryId, EntryState, Error, Label, Location, Reason, Result, TableOwnership, TableUuid, intersection,
};
use crate::service::catalogs::Catalogs;
use crate::state::{ReferencedPrefixes, State};
use crate::storage;
use crate::storage::SymlinkResolver;

/// How old the catalogs' listings may be when a scan ends.
const MAX_SNAPSHOT_AGE: Duration = Duration::from_millis(500);

/// With constant commits, every pass finds something new to read.
const MAX_PASSES: u32 = 3;

const MAX_CONCURRENT_ROOTS: usize = 16;

/// Above this count most of the recorded manifests have expired, and reading the table anew is cheaper.
const MAX_RECORDED_MANIFESTS: usize = 100_000;

/// What a scan's result is used for. A move is reversible, so it also ignores the read errors of roots that have no
/// readers.
#[derive(Clone, Copy, PartialEq)]
pub enum ScanPurpose {
    Delete,
    Move,
}

/// Every live table of every catalog that is not excluded. It exists only if all of those catalogs have answered.
struct CompleteSnapshot {
    tables: Vec<GcRoot>,
    exclusions: BTreeSet<String>,
    /// The registry's generation before the first listing.
    generation: i64,
    completed_at: Instant,
}

/// References from a fresh [`CompleteSnapshot`], with no relevant root unread. Only [`ReferenceIndex`] can build them.
pub struct CompleteReferences(References);

impl Borrow<References> for CompleteReferences {
    fn borrow(&self) -> &References {
        &self.0
    }
}

impl CompleteReferences {
    pub fn get(&self) -> &References {
        &self.0
    }
}

/// Finds the files that GC roots reference. A job keeps one for all of its items, so that they share listings.
pub struct ReferenceIndex {
    state: Arc<State>,
    catalogs: Arc<Catalogs>,
    snapshot: Option<CompleteSnapshot>,
    /// By table name. The entries' prefixes are looked up in the state database.
    table_prefixes: HashMap<String, ReferencedPrefixes>,
    /// The versions of the roots that could not be read under an earlier snapshot.
    failed_versions: HashSet<String>,
    has_checked_symlinks: bool,
}

/// The progress of one scan over its passes.
struct Scan<'a> {
    directories: &'a [Location],
    options: &'a ReferenceScanOptions,
    purpose: ScanPurpose,
    references: References,
    visited_versions: HashSet<String>,
}

impl ReferenceIndex {
    pub fn new(state: &Arc<State>, catalogs: &Arc<Catalogs>) -> Self {
        Self {
            state: state.clone(),
            catalogs: catalogs.clone(),
            snapshot: None,
            table_prefixes: HashMap::new(),
            failed_versions: HashSet::new(),
            has_checked_symlinks: false,
        }
    }

    /// The references into `directories`, which have no symlinks.
    pub async fn collect_references(
        &mut self,
        directories: &[Location],
        options: &ReferenceScanOptions,
    ) -> Result<CompleteReferences> {
        self.scan(directories, options, ScanPurpose::Delete).await.map(CompleteReferences)
    }

    pub async fn collect_references_for_move(
        &mut self,
        directories: &[Location],
        options: &ReferenceScanOptions,
    ) -> Result<References> {
        self.scan(directories, options, ScanPurpose::Move).await
    }

    /// Makes the next scan list the catalogs again.
    pub fn invalidate(&mut self) {
        self.snapshot = None;
    }

    async fn scan(
        &mut self,
        directories: &[Location],
        options: &ReferenceScanOptions,
        purpose: ScanPurpose,
    ) -> Result<References> {
        if !self.has_checked_symlinks {
            self.discard_outdated_prefixes().await?;
            self.has_checked_symlinks = true;
        }
        let mut scan =
            Scan { directories, options, purpose, references: References::default(), visited_versions: HashSet::new() };
        for pass in 1.. {
            match self.run_pass(&mut scan).await {
                Ok(()) if self.snapshot.as_ref().is_some_and(CompleteSnapshot::is_fresh) || pass >= MAX_PASSES => break,
                // A table that was dropped or rewritten just now looks damaged until the catalogs are listed again.
                Err(error) if pass >= MAX_PASSES => return Err(error),
                _ => self.invalidate(),
            }
        }
        Ok(scan.references)
    }

    /// Prefixes are recorded with symlinks resolved, so they are wrong once a warehouse has moved behind one.
    async fn discard_outdated_prefixes(&self) -> Result<()> {
        let configs = self.catalogs.configured().values().map(|handle| &handle.config);
        let roots = configs.flat_map(|config| config.managed_locations.iter().chain([&config.warehouse]));
        let roots =
            SymlinkResolver::default().canonicalize_all(roots.filter(|root| storage::get_capabilities(root).has_links));
        self.state.set_canonical_roots(&Location::remove_nested(roots)).await
    }

    /// A dropped table has its entry before it loses its name, and a recovered one has its name before it loses its
    /// entry. So entries are read after the listing, and also before it unless none has left the bin since.
    async fn run_pass(&mut self, scan: &mut Scan<'_>) -> Result<()> {
        let mut entries = self.state.list_referencing_entries(scan.directories).await?;
        let generation = self.state.get_generation().await?;
        let snapshot = match self.snapshot.take() {
            Some(snapshot) if snapshot.is_fresh() && snapshot.generation == generation => snapshot,
            _ => {
                let snapshot = self.take_snapshot(generation).await?;
                entries.extend(self.state.list_referencing_entries(scan.directories).await?);
                snapshot
            }
        };
        self.update_table_prefixes(&snapshot.tables, scan.options).await?;
        let entries = self.select_entry_roots(entries, &snapshot.exclusions, scan).await?;
        let may_overlap = |table: &&GcRoot| {
            let prefixes = self.table_prefixes.get(&table.key).filter(|prefixes| prefixes.version == table.version);
            prefixes.is_none_or(|prefixes| overlaps_any(&prefixes.prefixes, scan.directories))
        };
        let tables: Vec<&GcRoot> =
            snapshot.tables.iter().filter(|table| !table.is_ignored(scan.options)).filter(may_overlap).collect();
        let mut new_failures = Vec::new();
        for root in tables.into_iter().chain(&entries) {
            new_failures.extend(self.visit_root(root, scan).await?.map(|error| (root.version.clone(), error)));
        }
        self.failed_versions.extend(new_failures.iter().map(|(version, _)| version.clone()));
        self.snapshot = Some(snapshot);
        new_failures.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Returns the error of a root that fails for the first time. It may have been dropped since the snapshot, so
    /// the scan goes on without it only if the next snapshot still has it.
    async fn visit_root(&self, root: &GcRoot, scan: &mut Scan<'_>) -> Result<Option<Error>> {
        if scan.visited_versions.contains(&root.version) {
            return Ok(None);
        }
        if let Err(failure) = root.collect_references(scan.directories, scan.options, &mut scan.references).await
            && !root.can_ignore(&failure, scan.purpose)
        {
            if !self.failed_versions.contains(&root.version) {
                return Ok(Some(root.build_error(&failure)));
            }
            let recorded = self.table_prefixes.get(&root.key);
            if blocks_deletion(&self.state, &self.catalogs, root, &failure, recorded, scan.directories).await? {
                return Err(root.build_error(&failure));
            }
        }
        scan.visited_versions.insert(root.version.clone());
        Ok(None)
    }

    async fn take_snapshot(&self, generation: i64) -> Result<CompleteSnapshot> {
        let exclusions = self.state.list_exclusions().await?;
        let mut tables = Vec::new();
        for (catalog, handle) in self.catalogs.configured() {
            let pointers = match handle.catalog.list_tables(None).await {
                Err(_) if is_excluded(&exclusions, catalog, catalog) => continue,
                listing => listing.map_err(|error| {
                    build_unreadable_error(Label::Catalog { catalog: catalog.to_string() }, catalog, error)
                })?,
            };
            tables
                .extend(pointers.into_iter().map(|pointer| GcRoot::from_table(pointer, &handle.storage, &exclusions)));
        }
        Ok(CompleteSnapshot { tables, exclusions, generation, completed_at: Instant::now() })
    }

    /// Indexes those of `entries` that are not indexed yet, and returns the roots that the scan must read.
    async fn select_entry_roots(
        &self,
        entries: Vec<(Entry, bool)>,
        exclusions: &BTreeSet<String>,
        scan: &Scan<'_>,
    ) -> Result<Vec<GcRoot>> {
        let latest: BTreeMap<EntryId, (Entry, bool)> = entries.into_iter().map(|row| (row.0.id.clone(), row)).collect();
        let mut dropped_tables: HashMap<TableUuid, Vec<Entry>> = HashMap::new();
        let mut selected = Vec::new();
        let is_skipped = |entry: &Entry| {
            scan.purpose == ScanPurpose::Move
                && self
                    .catalogs
                    .get_configured(entry.name.catalog())
                    .is_ok_and(|handle| has_vacated(entry, &handle.config.managed_locations, scan))
        };
        let mut unindexed = Vec::new();
        let mut databases = Vec::new();
        for (entry, is_indexed) in
            latest.values().filter(|(entry, _)| entry.state != EntryState::Deleting && !is_skipped(entry))
        {
            let catalog = entry.name.catalog();
            let Some(uuid) = entry.table_uuid() else {
                databases.push((entry, Vec::new()));
                continue;
            };
            let Some(handle) = self.catalogs.configured().get(catalog) else {
                if is_excluded(exclusions, catalog, entry.id.as_str()) {
                    continue;
                }
                return Err(build_unreadable_error(
                    entry.label(),
                    catalog,
                    Error::invalid(Reason::EntryCatalogUnknown),
                ));
            };
            if !dropped_tables.contains_key(uuid) {
                let mut same_uuid = self.state.list_table_entries(uuid).await?;
                same_uuid.retain(|other| other.as_table().is_some());
                dropped_tables.insert(uuid.to_owned(), same_uuid);
            }
            let root = GcRoot::from_entry(entry, &dropped_tables[uuid], &handle.storage, exclusions);
            if *is_indexed { &mut selected } else { &mut unindexed }
                .extend(root.filter(|root| !root.is_ignored(scan.options)));
        }

        let reads: Vec<_> = unindexed.iter().map(|root| root.list_referenced_prefixes(HashSet::new())).collect();
        let results: Vec<_> = stream::iter(reads)
            .buffered(MAX_CONCURRENT_ROOTS)
            .map_ok(|(referenced, _)| referenced.prefixes)
            .collect()
            .await;
        let mut indexed = databases;
        for (root, prefixes) in unindexed.iter().zip(&results) {
            // An entry's records are complete only once it is in the bin.
            let entry = root.as_entry().filter(|entry| entry.state == EntryState::SoftDeleted);
            indexed.extend(entry.zip(prefixes.clone().ok()));
        }
        self.state.index_references(&indexed).await?;
        // A root that failed is read in full, which reports the error.
        let may_overlap = |prefixes: &Result<Vec<Location>>| {
            prefixes.as_ref().map_or(true, |prefixes| overlaps_any(prefixes, scan.directories))
        };
        selected.extend(
            unindexed.into_iter().zip(&results).filter(|(_, prefixes)| may_overlap(prefixes)).map(|(root, _)| root),
        );
        Ok(selected)
    }

    async fn update_table_prefixes(&mut self, tables: &[GcRoot], options: &ReferenceScanOptions) -> Result<()> {
        let mut removed_keys = Vec::new();
        if self.table_prefixes.is_empty() {
            self.table_prefixes = self.state.list_referenced_prefixes().await?;
            let live_keys: HashSet<&String> = tables.iter().map(|table| &table.key).collect();
            removed_keys.extend(self.table_prefixes.keys().filter(|key| !live_keys.contains(key)).cloned());
        }
        let is_current = |table: &GcRoot| {
            self.table_prefixes.get(&table.key).is_some_and(|prefixes| prefixes.version == table.version)
        };
        let stale = tables.iter().filter(|table| !table.is_ignored(options) && !is_current(table));
        let updates: Vec<_> = stale.map(|table| self.extend_prefixes(table)).collect();
        // A table that fails here is read in full, which reports the error.
        let updates = stream::iter(updates).buffer_unordered(MAX_CONCURRENT_ROOTS);
        let changed: Vec<_> = updates.filter_map(|update| std::future::ready(update.ok())).collect().await;
        self.state.save_referenced_prefixes(&changed, &removed_keys).await?;
        self.table_prefixes.extend(changed.into_iter().map(|(key, prefixes, _)| (key, prefixes)));
        Ok(())
    }

    /// Reads only the manifests that the stored prefixes do not account for.
    async fn extend_prefixes(&self, table: &GcRoot) -> Result<(String, ReferencedPrefixes, HashSet<Digest>)> {
        let (stored, mut already_read) = self.state.get_referenced_prefixes(&table.key).await?;
        if already_read.len() >= MAX_RECORDED_MANIFESTS {
            already_read.clear();
        }
        let (mut referenced, manifests) = table.list_referenced_prefixes(already_read).await?;
        referenced.prefixes = Location::remove_nested(stored.prefixes.into_iter().chain(referenced.prefixes));
        Ok((table.key.clone(), referenced, manifests))
    }
}

impl CompleteSnapshot {
    fn is_fresh(&self) -> bool {
        self.completed_at.elapsed() < MAX_SNAPSHOT_AGE
    }
}

/// Whether `entry` has a copy of each file that it needs in the scanned directories, so that a move need not read it.
/// Its recovery waits for moves that are under way. The scanned trash directory is the moving entry's own.
fn has_vacated(entry: &Entry, managed_locations: &[Location], scan: &Scan<'_>) -> bool {
    let Some(table) = entry.as_table().filter(|table| table.all_moved) else { return false };
    let TableOwnership::Managed { managed_prefixes } = &table.ownership else { return false };
    let mut resolver = SymlinkResolver::default();
    let own = resolver.canonicalize_all(table.own_locations.iter().filter(|own| !SymlinkResolver::is_symlink(own)));
    let vacated = intersection(&intersection(&own, managed_prefixes), &resolver.canonicalize_all(managed_locations));
    let is_trash = |directory: &Location| scan.options.ignored_roots.iter().any(|id| id == directory.file_name());
    scan.directories.iter().all(|directory| directory.is_within(&vacated) || is_trash(directory))
}
