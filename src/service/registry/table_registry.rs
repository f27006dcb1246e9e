//! Finds live and dropped tables by location, name or UUID.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};

use super::loader::{LoadCache, LoadedTable, TableLoader};
use crate::catalog::Pointer;
use crate::domain::{Digest, DroppedTable, Entry, Location, Name, ObservedTable, Result, Scheme, TableOwnership};
use crate::format;
use crate::format::{TableInfo, infer_location_from_metadata};
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::state::State;
use crate::storage::{PARALLEL_REQUESTS, SymlinkResolver};

const SEARCH_CACHE_TTL: Duration = Duration::from_secs(10);

const SEARCH_CACHE_CAPACITY: u64 = 10_000;

/// The maximum age of the catalog responses that a lookup adds to the stored index.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// Up to 10 seconds, for reads.
    Recent,
    Current,
}

/// Tables with their inferred, canonical locations, by catalog and search. `None` is a listing of all tables.
pub type SearchCache = moka::sync::Cache<(String, Option<Digest>), Arc<Vec<(Location, Pointer)>>>;

/// The index of live and dropped tables. A lookup reads only the tables that it finds, and revalidates them.
/// It serves reversible operations: a deletion relies on a complete listing instead.
pub struct TableRegistry {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub load_cache: LoadCache,
    pub search_cache: SearchCache,
    pub loader: Arc<TableLoader>,
}

impl TableRegistry {
    /// The live tables that may own a prefix that overlaps one of `locations`, and whose name is selected.
    ///
    /// Catalogs that do not answer are skipped. That can only make files move, which is reversible.
    async fn find_tables(
        &self,
        locations: &[Location],
        is_selected: impl Fn(&Name) -> bool,
        freshness: Freshness,
    ) -> Result<Vec<Pointer>> {
        let canonical = SymlinkResolver::default().canonicalize_all(locations);
        let spellings = [locations, &canonical].concat();
        let searches =
            self.catalogs.configured().values().map(|handle| self.search_tables(handle, &spellings, freshness));
        let results = join_all(searches).await;
        let mut pointers = BTreeMap::new();
        for (location, pointer) in results.iter().flat_map(|result| result.iter()) {
            if canonical.iter().any(|other| other.overlaps(location)) && is_selected(&pointer.name) {
                pointers.insert(pointer.name.clone(), pointer.clone());
            }
        }
        for ObservedTable { name, .. } in self.state.list_tables_near(locations).await? {
            if is_selected(&name)
                && !pointers.contains_key(&name)
                && let Ok(handle) = self.catalogs.get_configured(name.catalog())
                && let Ok(Some(pointer)) = handle.catalog.load_table(&name).await
            {
                pointers.insert(name, pointer);
            }
        }
        Ok(pointers.into_values().collect())
    }

    /// Finds the tables that other programs have created or registered since the last sync.
    async fn search_tables(
        &self,
        handle: &CatalogHandle,
        locations: &[Location],
        freshness: Freshness,
    ) -> Arc<Vec<(Location, Pointer)>> {
        let digest = locations.iter().map(Location::digest).fold(0, Digest::wrapping_add);
        let search_key = (handle.config.name.clone(), Some(digest));
        let listing_key = (handle.config.name.clone(), None);
        if freshness == Freshness::Recent
            && let Some(cached) = self.search_cache.get(&search_key).or_else(|| self.search_cache.get(&listing_key))
        {
            return cached;
        }
        let (key, pointers) = match handle.catalog.search_tables(locations).await {
            Ok(Some(pointers)) => (search_key, pointers),
            Ok(None) => (listing_key, handle.catalog.list_tables_cached(None).await.unwrap_or_default()),
            Err(_) => (search_key, Vec::new()),
        };
        let mut resolver = SymlinkResolver::default();
        let pair_with_location = |pointer: Pointer| {
            Some((
                infer_location_from_metadata(&resolver.canonicalize(&pointer.parse_metadata_location().ok()?)),
                pointer,
            ))
        };
        let tables: Arc<Vec<_>> = Arc::new(pointers.into_iter().filter_map(pair_with_location).collect());
        self.search_cache.insert(key, tables.clone());
        tables
    }

    /// The live tables, other than `excluded_name`, whose metadata file lies directly in one of `directories`.
    /// `metadata` helps to find one that reaches the directory through a symlink.
    pub async fn find_tables_with_metadata_in(
        &self,
        directories: &[Location],
        metadata: &Location,
        excluded_name: Option<&Name>,
        freshness: Freshness,
    ) -> Result<Vec<Pointer>> {
        let mut locations: Vec<Location> = directories.iter().map(format::infer_table_location).collect();
        locations
            .extend((metadata.scheme() == Scheme::File && !format::is_delta_log(metadata)).then(|| metadata.clone()));
        let mut pointers = self.find_tables(&locations, |name| Some(name) != excluded_name, freshness).await?;
        let mut resolver = SymlinkResolver::default();
        let directories = resolver.canonicalize_all(directories);
        pointers.retain(|pointer| {
            pointer
                .parse_metadata_location()
                .is_ok_and(|other| directories.contains(&resolver.canonicalize(&other.parent())))
        });
        Ok(pointers)
    }

    /// A live name other than `excluded_name` for the table with `uuid` whose metadata files lie in `directories`.
    pub async fn find_duplicate_registration(
        &self,
        uuid: &str,
        metadata: &Location,
        directories: &[Location],
        excluded_name: Option<&Name>,
        freshness: Freshness,
    ) -> Result<Option<Name>> {
        for Pointer { name, .. } in
            self.find_tables_with_metadata_in(directories, metadata, excluded_name, freshness).await?
        {
            if self.loader.load_uuid(&name).await?.is_some_and(|other| other == uuid) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Each canonical location or write path of a selected live table that overlaps one of `locations`, with that table.
    pub async fn find_owned_locations(
        &self,
        locations: &[Location],
        is_selected: impl Fn(&Name) -> bool,
        freshness: Freshness,
    ) -> Result<Vec<(Location, Name)>> {
        let mut resolver = SymlinkResolver::default();
        let canonical = resolver.canonicalize_all(locations);
        let mut owned_locations = Vec::new();
        for pointer in self.find_tables(locations, is_selected, freshness).await? {
            let Ok(metadata) = pointer.parse_metadata_location() else { continue };
            // The path of its metadata is the only evidence for a table that cannot be read.
            let own_locations =
                match format::open_table(self.catalogs.get(pointer.name.catalog())?.reader(), &metadata).await {
                    Ok(table) => [vec![table.info().location.clone()], table.info().own_locations.clone()].concat(),
                    Err(_) => vec![infer_location_from_metadata(&metadata)],
                };
            for location in resolver.canonicalize_all(&own_locations) {
                if canonical.iter().any(|other| other.overlaps(&location)) {
                    owned_locations.push((location, pointer.name.clone()));
                }
            }
        }
        Ok(owned_locations)
    }

    /// The dropped tables that own a prefix which overlaps one of `locations`.
    pub async fn find_dropped_tables(&self, locations: &[Location]) -> Result<Vec<Entry>> {
        let mut resolver = SymlinkResolver::default();
        let canonical = resolver.canonicalize_all(locations);
        let mut overlaps = |own: &Location| {
            let own = resolver.canonicalize(own);
            canonical.iter().any(|location| location.overlaps(&own))
        };
        let mut entries = self.state.list_entries_near(locations).await?;
        entries.retain(|entry| {
            entry.as_table().is_some_and(|table| table.list_owned_prefixes().iter().any(&mut overlaps))
        });
        Ok(entries)
    }

    /// Whether a table, live or in the bin, lies in `directory`. The catalog of `name` must answer.
    pub async fn is_location_in_use(&self, name: &Name, directory: &Location) -> Result<bool> {
        let mut resolver = SymlinkResolver::default();
        let canonical = resolver.canonicalize(directory);
        let mut contains = |metadata: &Location| canonical.contains(&resolver.canonicalize(metadata));
        let directories = std::slice::from_ref(directory);
        let mut pointers = self.catalogs.get(name.catalog())?.catalog.list_tables(None).await?;
        pointers.extend(self.find_tables(directories, |_| true, Freshness::Current).await?);
        let entries = self.find_dropped_tables(directories).await?;
        Ok(pointers
            .iter()
            .any(|table| table.parse_metadata_location().map_or(table.name == *name, |metadata| contains(&metadata)))
            || entries.iter().filter_map(Entry::as_table).any(|table| contains(&table.metadata)))
    }

    /// The table with `uuid` in `catalog`. Unless the index has it, this reads every table of the catalog.
    pub async fn find_table_by_uuid(&self, catalog: &str, uuid: &str) -> Result<Option<Name>> {
        let check_uuid = async |name: Name| {
            self.loader.load_uuid(&name).await.is_ok_and(|live_uuid| live_uuid.as_deref() == Some(uuid)).then_some(name)
        };
        for table in self.state.list_tables_with_uuid(uuid).await? {
            if table.name.catalog() == catalog
                && let Some(name) = check_uuid(table.name).await
            {
                return Ok(Some(name));
            }
        }
        let checks: Vec<_> = self
            .catalogs
            .get(catalog)?
            .catalog
            .list_tables(None)
            .await?
            .into_iter()
            .map(|pointer| check_uuid(pointer.name))
            .collect();
        Ok(stream::iter(checks).buffer_unordered(PARALLEL_REQUESTS).filter_map(std::future::ready).next().await)
    }

    /// The metadata of the table that last had `name`.
    pub async fn find_last_metadata(&self, name: &Name) -> Result<Option<Location>> {
        Ok(self.state.list_tables_named(name).await?.pop().map(|table| table.metadata))
    }

    /// Call this when a table is registered, since the name may be a duplicate registration.
    pub fn invalidate_caches(&self) {
        self.search_cache.invalidate_all();
        self.load_cache.invalidate_all();
    }

    pub async fn record_table(&self, table: &ObservedTable) -> Result<()> {
        self.state.update_tables(&[table], &[]).await
    }

    /// Records a table that was just registered as `name`. If that fails, the next sync records it.
    pub async fn record_table_named(&self, name: &Name) {
        if let Ok(live) = self.loader.load_table(name).await {
            let _ = self.record_table(&live.to_observed()).await;
        }
    }

    /// Records a commit that has changed the table's location or write paths.
    pub async fn record_location_change(&self, before: &LoadedTable, after: &LoadedTable) -> Result<()> {
        let table = after.to_observed();
        let old_ids = Vec::from_iter(Some(before.to_observed().id()).filter(|id| *id != table.id()));
        self.state.update_tables(&[&table], &old_ids).await
    }

    /// Removes a table that lakebin is dropping, so that a sync does not detect its absence as a drop.
    pub async fn remove_table(&self, name: &Name, table: &DroppedTable) -> Result<()> {
        self.state.update_tables(&[], &[ObservedTable::build_id(name.catalog(), &table.uuid, &table.location)]).await
    }

    pub async fn get_ownership(&self, live: &LoadedTable, freshness: Freshness) -> Result<TableOwnership> {
        let name = &live.pointer.name;
        let TableInfo { uuid, metadata, .. } = &live.info;
        let directories = live.table.list_metadata_directories();
        let duplicate = self.find_duplicate_registration(uuid, metadata, &directories, Some(name), freshness).await?;
        // A forwarded reply is served with its own properties, which do not include the catalog's `config`.
        let info = TableInfo { gc_disabled: live.info.gc_disabled || live.pointer.gc_disabled, ..live.info.clone() };
        Ok(self.catalogs.get(name.catalog())?.get_ownership(
            name,
            &live.database,
            &info,
            &live.attributes,
            duplicate.as_ref(),
        ))
    }
}

pub fn build_search_cache() -> SearchCache {
    SearchCache::builder().time_to_live(SEARCH_CACHE_TTL).max_capacity(SEARCH_CACHE_CAPACITY).build()
}
