//! Registers existing metadata under a name.

use std::sync::Arc;

use super::recover::Recover;
use super::recover_table::TableRecovery;
use crate::catalog::{Pointer, PointerSwap};
use crate::domain::{Caller, EntryKind, Error, ErrorKind, Location, Name, Result, Role};
use crate::format::iceberg::MetadataFile;
use crate::format::infer_location_from_metadata;
use crate::service::audit_log::AuditLog;
use crate::service::catalogs::{Catalogs, Database};
use crate::service::registry::{LoadTableResult, LoadedTable, TableLoader, TableRegistry};
use crate::service::tables::{LocationGuard, UpstreamForwarder, list_claimed_locations};
use crate::state::TableAttribute;

/// Registers tables and views for engines. Registering a dropped table's metadata recovers its entry.
pub struct TableRegistrar {
    pub catalogs: Arc<Catalogs>,
    pub audit_log: Arc<AuditLog>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub location_guard: Arc<LocationGuard>,
    pub forwarder: Arc<UpstreamForwarder>,
    pub table_recovery: Arc<TableRecovery>,
}

impl TableRegistrar {
    /// Registers an existing metadata file as `name`. If it belongs to a soft-deleted table, that entry is recovered.
    pub async fn register_table(
        &self,
        caller: &Caller,
        name: &Name,
        kind: EntryKind,
        metadata: &Location,
        overwrite: bool,
    ) -> Result<LoadTableResult> {
        self.audit_log
            .run_audited(caller, "table.register", &name.to_string(), async {
                match self.location_guard.ensure_name_available(caller, name).await {
                    Err(error) if error.is(ErrorKind::NameTaken) && overwrite => {
                        self.replace_pointer(caller, name, kind, metadata).await?
                    }
                    database => self.register_new_name(caller, &database?, name, kind, metadata).await?,
                }
                self.registry.invalidate_caches();
                self.forwarder.load_for_engine(caller, name, kind).await
            })
            .await
    }

    async fn register_new_name(
        &self,
        caller: &Caller,
        database: &Database,
        name: &Name,
        kind: EntryKind,
        metadata: &Location,
    ) -> Result<()> {
        let mut entries = self.registry.find_dropped_tables(std::slice::from_ref(metadata)).await?;
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.dropped_at));
        let matching_entry = entries.iter().find(|entry| {
            entry.kind == kind
                && entry.name.catalog() == name.catalog()
                && entry.as_table().is_some_and(|table| table.metadata == *metadata)
        });
        if let Some(entry) = matching_entry {
            caller.require_role(
                caller.get_entry_role(entry),
                Role::Edit,
                "the database that this table was dropped from",
            )?;
            let request =
                Recover { new_name: Some(name.clone()), allow_missing: true, no_verify: true, ..Recover::default() };
            return self.table_recovery.recover_table(caller, &entry.id, &request).await.map(drop);
        }
        let metadata_file = self.read_metadata_to_register(caller, database, name, kind, metadata).await?;
        self.location_guard.check_uuid_is_new(caller, name, &metadata_file.uuid()).await?;
        let directories: Vec<Location> = list_claimed_locations(&metadata_file)?
            .into_iter()
            .chain(metadata_file.list_previous_metadata_files().iter().map(infer_location_from_metadata))
            .collect();
        let mut conflicting_entries =
            self.location_guard.check_locations(caller, database, name, &Location::remove_nested(directories)).await?;
        conflicting_entries.retain(|entry| entry.as_table().is_some_and(|table| table.uuid != metadata_file.uuid()));
        self.location_guard.move_conflicting_entries_to_trash(caller, conflicting_entries).await?;
        self.location_guard
            .record_write(caller, name, None, (&metadata_file.uuid(), metadata_file.properties()), &[])
            .await?;
        self.catalogs.get(name.catalog())?.catalog.create_table(&Pointer::new(name, kind, metadata)).await?;
        self.registry.record_table_named(name).await;
        Ok(())
    }

    /// Accepts only another version of the same table: any other would drop this one without a soft delete.
    async fn replace_pointer(&self, caller: &Caller, name: &Name, kind: EntryKind, metadata: &Location) -> Result<()> {
        caller.require_admin("register over an existing table")?;
        let LoadedTable { database, pointer, info, attributes, .. } =
            self.loader.load_authorized(caller, name, Some(kind), Role::Admin).await?;
        if self.read_metadata_to_register(caller, &database, name, kind, metadata).await?.uuid() != info.uuid
            || attributes.has(&TableAttribute::Frozen)
        {
            return Err(Error::refused(format!(
                "{name} is frozen or is a different table; drop it first, so that it enters the bin"
            )));
        }
        let to = Pointer { metadata: metadata.to_string(), ..pointer.clone() };
        self.catalogs
            .get(name.catalog())?
            .catalog
            .commit_swaps(&[PointerSwap { from: Some(pointer.metadata), to }])
            .await
    }

    /// The directory is checked before the file is read, so that even an error tells a user nothing about files elsewhere.
    async fn read_metadata_to_register(
        &self,
        caller: &Caller,
        database: &Database,
        name: &Name,
        kind: EntryKind,
        metadata: &Location,
    ) -> Result<MetadataFile> {
        self.location_guard
            .check_locations(caller, database, name, &[infer_location_from_metadata(metadata), metadata.clone()])
            .await?;
        let metadata_file = MetadataFile::read(&self.catalogs.get(name.catalog())?.reader(), metadata).await;
        match metadata_file
            .map_err(|error| if error.is(ErrorKind::NoSuchFile) { error } else { Error::invalid(error) })?
        {
            metadata_file if metadata_file.kind() == kind => Ok(metadata_file),
            _ => Err(Error::invalid(format!("{metadata} is not the metadata of a {kind}"))),
        }
    }
}
