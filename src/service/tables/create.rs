//! Creates and adds tables and views.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::commit::{Committer, StagedCommit};
use super::locations::{LocationGuard, build_staged_uuid, list_claimed_locations};
use super::serve::MetadataServer;
use super::upstream::UpstreamForwarder;
use crate::catalog::Pointer;
use crate::domain::{Caller, Clock, EntryKind, Error, ErrorKind, Location, Name, Outcome, Result, ResultExt};
use crate::format;
use crate::format::iceberg::{NewTable, NewView};
use crate::service::audit_log::AuditLog;
use crate::service::catalogs::Catalogs;
use crate::service::registry::{Freshness, LoadTableResult, TableRegistry};

/// Adds a Delta table that lies elsewhere to a Delta catalog. It is external: lakebin never moves or deletes its files.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct AddTable {
    pub name: Name,
    /// The directory that holds its `_delta_log`.
    pub location: Location,
}

/// What an engine asks to create.
pub enum Definition {
    Table(NewTable),
    /// Only returned to the engine; a later commit creates it.
    StagedTable(NewTable),
    View(NewView),
}

/// Creates tables and views, and registers Delta tables by their path.
pub struct TableCreator {
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub audit_log: Arc<AuditLog>,
    pub registry: Arc<TableRegistry>,
    pub location_guard: Arc<LocationGuard>,
    pub metadata_server: Arc<MetadataServer>,
    pub forwarder: Arc<UpstreamForwarder>,
    pub committer: Arc<Committer>,
}

impl TableCreator {
    pub async fn add_table(&self, caller: &Caller, request: AddTable) -> Result<Outcome> {
        let name = &request.name;
        let handle = self.catalogs.get(request.name.catalog())?;
        self.location_guard
            .ensure_name_available(caller, name)
            .await
            .map_err_kind(ErrorKind::NoSuchDatabase, |error| error.with_hint("`lakebin database create` makes one"))?;
        if !handle.config.kind.supports_delta() {
            return Err(Error::invalid(
                "only a Delta or Glue catalog takes tables by their path; an engine registers Iceberg tables",
            ));
        }
        let log = if format::is_delta_log(&request.location) {
            request.location
        } else {
            request.location.join(format::delta::LOG)
        };
        let uuid = format::open_table(handle.reader(), &log).await?.info().uuid.clone();
        if let Some(other) =
            self.registry.find_duplicate_registration(&uuid, &log, &[log.parent()], None, Freshness::Current).await?
        {
            return Err(ErrorKind::NameTaken.with_message(format!("that table is {other} already")));
        }
        handle.catalog.create_table(&Pointer::new(name, EntryKind::Table, &log)).await?;
        self.registry.invalidate_caches();
        self.registry.record_table_named(name).await;
        let ownership_note = if handle.config.kind.supports_iceberg() { "" } else { ", as an external table" };
        Ok(Outcome::new(format!("Added {name}{ownership_note}.")))
    }

    /// `request` is the engine's original JSON, which is forwarded to an upstream catalog.
    pub async fn create_for_engine(
        &self,
        caller: &Caller,
        name: &Name,
        definition: Definition,
        request: &Value,
    ) -> Result<LoadTableResult> {
        self.audit_log
            .run_audited(caller, "table.create", &name.to_string(), async {
                let database = self.location_guard.ensure_name_available(caller, name).await?;
                let default_location = self.catalogs.get(name.catalog())?.generate_table_location(&database, name)?;
                let now = self.clock.now();
                let (metadata_file, is_staged) = match definition {
                    Definition::Table(table) => (table.into_metadata(&default_location, now)?, false),
                    Definition::StagedTable(table) => (
                        NewTable { uuid: Some(build_staged_uuid(name, rand::random())), ..table }
                            .into_metadata(&default_location, now)?,
                        true,
                    ),
                    Definition::View(view) => (view.into_metadata(&default_location, now)?, false),
                };
                let directories = metadata_file.own_locations()?;
                let requested_locations: Vec<Location> = list_claimed_locations(&metadata_file)?
                    .into_iter()
                    .filter(|directory| *directory != default_location)
                    .collect();
                let conflicting_entries =
                    self.location_guard.check_locations(caller, &database, name, &requested_locations).await?;
                self.location_guard.move_conflicting_entries_to_trash(caller, conflicting_entries).await?;
                if let Some(upstream) = self.catalogs.get_upstream(name) {
                    return self
                        .forwarder
                        .forward_create(caller, upstream, database, name, metadata_file.kind(), request)
                        .await;
                }
                if is_staged {
                    return Ok(LoadTableResult::new(None, serde_json::to_vec(&metadata_file)?.into()));
                }
                self.location_guard
                    .record_write(caller, name, None, (&metadata_file.uuid(), metadata_file.properties()), &directories)
                    .await?;
                let mut created = self
                    .committer
                    .commit_staged(vec![StagedCommit { database, name: name.clone(), base: None, metadata_file }])
                    .await?;
                self.metadata_server.build_load_result(created.remove(0)).await
            })
            .await
    }
}
