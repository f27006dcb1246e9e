//! Records the Iceberg tables that other programs have created or changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::loader::TableLoader;
use super::table_registry::SearchCache;
use crate::catalog::Pointer;
use crate::domain::{Location, Name, ObservedTable, Result};
use crate::format::{TableInfo, infer_location_from_metadata};
use crate::service::catalogs::Catalogs;
use crate::state::State;
use crate::storage::SymlinkResolver;

const MAX_CONCURRENT_TABLES: usize = 32;

/// The locations of the live Iceberg tables, with symlinks resolved.
#[derive(Default)]
pub struct OccupiedLocations {
    pub locations: HashSet<Location>,
    /// Those that are inferred from the path of a metadata file that cannot be read, and so are not in the index.
    pub inferred: Vec<Location>,
}

/// Updates the registry between syncs.
pub struct RegistryRefresher {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub search_cache: SearchCache,
    pub loader: Arc<TableLoader>,
}

impl RegistryRefresher {
    /// Lists every catalog that holds Iceberg tables, and reads only the tables that have changed.
    /// It detects no drops, and skips catalogs that do not answer.
    pub async fn refresh_registry(&self) -> Result<OccupiedLocations> {
        let mut occupied = OccupiedLocations::default();
        for (catalog, handle) in self.catalogs.configured() {
            if !handle.config.kind.supports_iceberg() {
                // Listing Delta directories takes a request for each table, so the last sync's records must do.
                let tables = self.state.list_tables(catalog).await?;
                occupied
                    .locations
                    .extend(SymlinkResolver::default().canonicalize_all(tables.iter().map(|table| &table.location)));
            } else if let Ok(pointers) = handle.catalog.list_tables_cached(None).await {
                self.refresh_catalog(catalog, &pointers, &mut occupied).await?;
            }
        }
        // A cached search may be from an outage that has ended.
        self.search_cache.invalidate_all();
        Ok(occupied)
    }

    async fn refresh_catalog(
        &self,
        catalog: &str,
        pointers: &[Pointer],
        occupied: &mut OccupiedLocations,
    ) -> Result<()> {
        let recorded = self.state.list_tables(catalog).await?;
        let by_pointer: HashMap<(&Name, &str), &ObservedTable> =
            recorded.iter().map(|table| ((&table.name, table.metadata.as_str()), table)).collect();
        let mut resolver = SymlinkResolver::default();
        let mut loads = Vec::new();
        for pointer in pointers {
            match by_pointer.get(&(&pointer.name, pointer.metadata.as_str())) {
                Some(table) => occupied
                    .locations
                    .extend(resolver.canonicalize_all(table.own_locations.iter().chain([&table.location]))),
                None => loads.push(async move { (pointer, self.loader.load_table(&pointer.name).await) }),
            }
        }
        let mut changed = Vec::new();
        let mut loads = stream::iter(loads).buffer_unordered(MAX_CONCURRENT_TABLES);
        while let Some((pointer, loaded)) = loads.next().await {
            match loaded {
                Ok(live) => changed.push(live.to_observed()),
                Err(_) => occupied.inferred.extend(
                    pointer
                        .parse_metadata_location()
                        .map(|metadata| resolver.canonicalize(&infer_location_from_metadata(&metadata))),
                ),
            }
        }
        occupied.locations.extend(occupied.inferred.iter().cloned());
        for table in &changed {
            occupied.locations.extend(resolver.canonicalize_all(table.own_locations.iter().chain([&table.location])));
        }
        self.save_changes(&recorded, &changed, pointers).await
    }

    async fn save_changes(
        &self,
        recorded: &[ObservedTable],
        changed: &[ObservedTable],
        pointers: &[Pointer],
    ) -> Result<()> {
        if changed.is_empty() {
            return Ok(());
        }
        let recorded_ids: HashSet<String> = recorded.iter().map(ObservedTable::id).collect();
        let (updated, added): (Vec<_>, Vec<_>) = changed.iter().partition(|table| recorded_ids.contains(&table.id()));
        self.state.update_existing_tables(&updated).await?;
        let added_by_uuid: HashMap<&str, &ObservedTable> = added.iter().map(|table| (&*table.uuid, *table)).collect();
        // A table with a new location has a new id, and a sync must not take the old one for a drop.
        let listed_names: HashSet<&Name> = pointers.iter().map(|pointer| &pointer.name).collect();
        let has_moved = |old: &&ObservedTable| {
            added_by_uuid.get(&*old.uuid).is_some_and(|new| new.name == old.name || !listed_names.contains(&old.name))
        };
        let old_ids: Vec<String> = recorded.iter().filter(has_moved).map(ObservedTable::id).collect();
        self.state.update_tables(&added, &old_ids).await?;

        // A sync must not find the record of a table that lakebin has dropped since it was loaded here.
        let mut dropped_ids = Vec::new();
        for table in added {
            let catalog = &self.catalogs.get_configured(table.name.catalog())?.catalog;
            if catalog.load_table(&table.name).await.is_ok_and(|pointer| pointer.is_none()) {
                dropped_ids.push(table.id());
            }
        }
        self.state.update_tables(&[], &dropped_ids).await
    }
}

pub fn build_observed_table(pointer: &Pointer, info: &TableInfo, database_id: &str) -> ObservedTable {
    ObservedTable {
        name: pointer.name.clone(),
        kind: pointer.kind,
        uuid: info.uuid.clone(),
        metadata: info.metadata.clone(),
        location: info.location.clone(),
        own_locations: info.own_locations.clone(),
        gc_disabled: info.gc_disabled || pointer.gc_disabled,
        size: info.summary.size,
        version_token: pointer.version_token.clone(),
        record: pointer.catalog_record.clone(),
        database_id: database_id.into(),
    }
}
