//! Detects drops that bypass lakebin.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::TimeDelta;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::detected::DetectedDrops;
use super::state_machine::EntryStateMachine;
use crate::catalog::Pointer;
use crate::domain::{
    Caller, Clock, DroppedTable, Effect, Entry, EntryState, EntryTask, Error, Message, Name, Note, ObservedTable,
    Outcome, Recoverability, Result, TableUuid,
};
use crate::format;
use crate::service::catalogs::{CatalogHandle, Catalogs, DATABASE_ID};
use crate::service::jobs::JobRunner;
use crate::service::registry::{EntryExt, EntryFinder, Freshness, TableLoader, TableRegistry, build_observed_table};
use crate::state::{LockKey, State};

const MAX_CONCURRENT_TABLES: usize = 32;

/// Detects tables that were dropped from a catalog outside lakebin, and adds entries for them to the bin.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SyncCatalog {
    pub catalog: String,
}

/// A catalog at one moment.
struct CatalogListing {
    /// By [`ObservedTable::id`].
    tables: HashMap<String, ObservedTable>,
    unreadable: Vec<Pointer>,
}

impl CatalogListing {
    /// A table that cannot be read may be this one, under its old name or a new one.
    fn may_contain(&self, observed: &ObservedTable) -> bool {
        let may_match = |pointer: &Pointer| {
            pointer.name == observed.name
                || pointer.parse_metadata_location().is_ok_and(|metadata| observed.location.contains(&metadata))
        };
        self.tables.contains_key(&observed.id()) || self.unreadable.iter().any(may_match)
    }
}

/// Compares a catalog with the registry's record of it.
pub struct DropDetector {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub jobs: Arc<JobRunner>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub state_machine: Arc<EntryStateMachine>,
    pub detected_drops: Arc<DetectedDrops>,
}

impl DropDetector {
    pub async fn sync_catalog(&self, caller: &Caller, request: SyncCatalog) -> Result<Outcome> {
        let _lock = self.state.lock(LockKey::Sync(&request.catalog)).await?;
        let add_unchanged_hint = |error: Error| error.with_note(Note::NoDropRecorded);
        let (table_count, new_entries) =
            self.detect_drops(caller, self.catalogs.get(&request.catalog)?, true).await.map_err(add_unchanged_hint)?;
        let effect = Effect::Synced {
            table_count: table_count as u64,
            catalog: request.catalog.to_string(),
            dropped_count: new_entries.len(),
        };
        let build_note =
            |entry: &Entry| Some(Note::DetectedDrop { label: entry.label(), recoverability: entry.detected_drop()? });
        let message = Message::from(effect).with_notes(new_entries.iter().filter_map(build_note));
        Ok(Outcome { entry: new_entries.first().map(|entry| entry.id.clone()), ..Outcome::new(message) })
    }

    /// Returns the number of listed tables, and the new entries. `recheck_all` also checks the files of every earlier
    /// detected drop.
    pub async fn detect_drops(
        &self,
        caller: &Caller,
        handle: &CatalogHandle,
        recheck_all: bool,
    ) -> Result<(usize, Vec<Entry>)> {
        let catalog = &handle.config.name;
        let known = self.state.list_tables(catalog).await?;
        let mut listing = self.scan_catalog(handle, &known).await?;

        let mut missing_tables: Vec<&ObservedTable> =
            known.iter().filter(|observed| !listing.may_contain(observed)).collect();
        let entries = self.state.list_detected_drops(catalog).await?;
        if !missing_tables.is_empty() {
            // A table that is being recovered is briefly in neither the catalog nor the bin.
            listing = self.scan_catalog(handle, &listing.tables.into_values().collect::<Vec<_>>()).await?;
            missing_tables.retain(|observed| !listing.may_contain(observed));
        }

        let known_by_id: HashMap<String, &ObservedTable> =
            known.iter().map(|observed| (observed.id(), observed)).collect();
        let changed = listing.tables.iter().filter(|(id, observed)| known_by_id.get(*id) != Some(observed));
        self.state.update_tables(&changed.map(|(_, observed)| observed).collect::<Vec<_>>(), &[]).await?;
        self.state_machine.merge_all_late_commits(&listing.unreadable).await?;
        let added_uuids: HashSet<&TableUuid> = listing
            .tables
            .iter()
            .filter(|(id, _)| !known_by_id.contains_key(*id))
            .map(|(_, observed)| &observed.uuid)
            .collect();

        let mut new_entries = Vec::new();
        for observed in missing_tables {
            if !added_uuids.contains(&observed.uuid) {
                if self.loader.may_be_live(&observed.name, &observed.uuid).await
                    || self
                        .state
                        .list_tables_with_uuid(&observed.uuid)
                        .await?
                        .iter()
                        .all(|table| table.id() != observed.id())
                {
                    continue;
                }
                let has_duplicate_registration = self
                    .registry
                    .find_duplicate_registration(
                        &observed.uuid,
                        &observed.metadata,
                        &[observed.metadata.parent()],
                        None,
                        Freshness::Current,
                    )
                    .await?
                    .is_some();
                // The entry of a duplicate registration lacks the commits made under this name.
                let dropped_tables = self.entries.list_dropped_tables_at(&observed.uuid, &observed.location).await?;
                if !has_duplicate_registration && dropped_tables.iter().all(|entry| entry.name != observed.name) {
                    new_entries.push(self.detected_drops.insert_detected_drop(caller, handle, observed).await?);
                }
            }
            self.state.update_tables(&[], &[observed.id()]).await?;
        }
        for entry in entries
            .iter()
            .filter(|entry| entry.detected_drop().is_some() && entry.state == EntryState::SoftDeleted && !entry.purge)
        {
            let is_live_again = |table: &DroppedTable| {
                listing.tables.contains_key(&ObservedTable::build_id(catalog, &table.uuid, &table.location))
            };
            // A purge may have been in progress at the last check, and old object versions expire.
            let now = self.clock.now();
            let next_check = now + (now - entry.dropped_at).clamp(TimeDelta::minutes(1), TimeDelta::days(1));
            if entry.as_table().is_some_and(is_live_again) {
                self.detected_drops.remove_detected_drop(&entry.id).await?;
            } else if self.state.try_acquire_throttle(&format!("check {}", entry.id), now, next_check).await?
                || recheck_all
            {
                let (mut entry, _lock) = self.state_machine.lock_entry(&entry.id).await?;
                self.detected_drops.check_recoverability(&mut entry).await?;
            }
        }
        let to_retain = new_entries
            .iter()
            .filter(|entry| entry.detected_drop() == Some(Recoverability::Intact) && entry.needs_retention());
        self.jobs.start_entry_job(caller, EntryTask::Retain, to_retain.map(|entry| entry.id.clone()).collect()).await?;
        Ok((listing.tables.len() + listing.unreadable.len(), new_entries))
    }

    /// Reads only the tables that differ from what is `known`.
    async fn scan_catalog(&self, handle: &CatalogHandle, known: &[ObservedTable]) -> Result<CatalogListing> {
        let pointers = handle.catalog.list_tables(None).await?;
        let databases = handle.catalog.list_databases().await?;
        let database_ids: HashMap<Name, String> = databases
            .into_iter()
            .filter_map(|(name, mut properties)| Some((name, properties.remove(DATABASE_ID)?)))
            .collect();
        let known: HashMap<(&str, &str), &ObservedTable> = known
            .iter()
            .map(|observed| ((observed.metadata.as_str(), observed.version_token.as_str()), observed))
            .collect();
        let observe_table = async |pointer: Pointer| {
            let database_id = database_ids.get(&pointer.name.parent()).cloned().unwrap_or_default();
            if let Some(observed) = known.get(&(pointer.metadata.as_str(), pointer.version_token.as_str())) {
                return Ok(ObservedTable {
                    name: pointer.name,
                    record: pointer.catalog_record,
                    database_id,
                    ..(*observed).clone()
                });
            }
            let table = async { format::open_table(handle.reader(), &pointer.parse_metadata_location()?).await }.await;
            table.map(|table| build_observed_table(&pointer, table.info(), &database_id)).map_err(|_| pointer)
        };
        let observations: Vec<_> = pointers.into_iter().map(observe_table).collect();
        let mut observations = stream::iter(observations).buffered(MAX_CONCURRENT_TABLES);
        let mut listing = CatalogListing { tables: HashMap::new(), unreadable: Vec::new() };
        while let Some(observation) = observations.next().await {
            match observation {
                Ok(observed) => drop(listing.tables.insert(observed.id(), observed)),
                Err(pointer) => listing.unreadable.push(pointer),
            }
        }
        Ok(listing)
    }
}
