//! Entries for tables that were dropped without lakebin.

use std::sync::Arc;

use super::state_machine::EntryStateMachine;
use super::store::EntryStore;
use crate::domain::{
    Caller, DroppedTable, Entry, EntryId, EntryState, Error, ErrorKind, ExternalReason, Label, Note, ObservedTable,
    OperationStatus, Payload, Reason, Recoverability, Result, ResultExt, TableOwnership, intersection,
};
use crate::format;
use crate::format::{ReachabilityOptions, TableInfo, infer_location_from_metadata};
use crate::service::audit_log::AuditLog;
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::events::{EventBus, EventKind};
use crate::service::files::{UndeleteTarget, plan_undelete_files};
use crate::service::gc::restore_from_trash;
use crate::service::registry::{EntryFinder, build_placeholder_info, write_receipt};
use crate::state::State;
use crate::storage::VersionListing;

/// Creates and checks detected drops. They never expire, since the table may be live in an unknown catalog.
pub struct DetectedDrops {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub events: Arc<EventBus>,
    pub audit_log: Arc<AuditLog>,
    pub entries: Arc<EntryFinder>,
    pub entry_store: Arc<EntryStore>,
    pub state_machine: Arc<EntryStateMachine>,
}

impl DetectedDrops {
    pub async fn insert_detected_drop(
        &self,
        caller: &Caller,
        handle: &CatalogHandle,
        observed: &ObservedTable,
    ) -> Result<Entry> {
        let ObservedTable { name, kind, uuid, location, own_locations, gc_disabled, record, .. } = observed.clone();
        let mut metadata = observed.metadata.clone();
        let ownership = if format::is_path_based(&metadata) {
            TableOwnership::External { reason: ExternalReason::ReusableDirectory }
        } else {
            // Without permission to list versions, only the current objects are searched.
            let directory = metadata.parent();
            let mut versions = VersionListing::default();
            let _ = handle.storage.list_versions(&directory, &mut versions).await;
            let newest = format::find_latest_metadata_file(
                &handle.storage.with_deleted_versions(versions.deleted),
                &directory,
                Some((&uuid, &metadata)),
            )
            .await?;
            metadata = newest.unwrap_or(metadata);
            let info =
                TableInfo { location: location.clone(), gc_disabled, ..build_placeholder_info(metadata.clone()) };
            let database = self.catalogs.get_database_or_empty(name.parent()).await?;
            handle.get_ownership(
                &name,
                &database,
                &info,
                &self.state.get_attributes(name.catalog(), &uuid).await?,
                None,
            )
        };
        let detected_drop = Some(Recoverability::Unchecked);
        let table = DroppedTable {
            uuid,
            metadata,
            location,
            own_locations,
            ownership,
            all_moved: false,
            catalog_record: record,
            detected_drop,
            past_locations: Vec::new(),
            retainable_prefixes: Vec::new(),
        };
        let entry = self
            .entry_store
            .build_entry(caller, &name, observed.database_id.clone(), Payload::from_table(kind, table), None)
            .await?;
        let entry = Entry {
            state: EntryState::SoftDeleted,
            dropped_by: "unknown".into(),
            size: observed.size,
            measured: true,
            ..entry
        };
        self.state.insert_entry(&entry).await?;
        let (mut entry, _lock) = self.state_machine.lock_entry(&entry.id).await?;
        self.check_recoverability(&mut entry).await?;
        let recoverability = entry.detected_drop().unwrap_or(Recoverability::Unchecked);
        self.audit_log
            .append_record("lakebin", "entry.found", &entry.label(), OperationStatus::Done, &recoverability.to_string())
            .await;
        self.events.publish_entry_event(EventKind::Dropped, &entry, Label::EventDetectedDrop { recoverability });
        Ok(entry)
    }

    /// Undeletes the files that a locked entry needs from its bucket's old versions. Returns notes for the user.
    pub async fn undelete_entry_files(&self, caller: &Caller, entry: &Entry) -> Result<Option<Note>> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        let Some(table) = entry.as_table() else {
            return Ok(None);
        };
        if self.is_intact(entry).await? {
            return Ok(None);
        }
        // Its manifests can reference any file, and a regular user must not undelete another table's.
        let list_own_directories =
            || intersection(&table.own_locations, &[infer_location_from_metadata(&table.metadata)]);
        let target = UndeleteTarget {
            confined_to: (!caller.is_admin()).then(list_own_directories),
            ..self.entries.build_undelete_target(entry).await?
        };
        let plan = plan_undelete_files(&handle.storage, &target).await?;
        if plan.uuid.as_ref().is_some_and(|uuid| *uuid != table.uuid) {
            return Err(Error::refused(Reason::DirectoryTaken { location: table.location.clone() }));
        }
        for files in &plan.groups {
            handle.storage.undelete_files(files).await?;
        }
        Ok((!plan.groups.is_empty()).then(|| Note::Undeleted { size: plan.size() }))
    }

    async fn is_intact(&self, entry: &Entry) -> Result<bool> {
        let Some(reader) = self.entries.open_entry(entry).await.ignore_kind(ErrorKind::NoSuchFile)? else {
            return Ok(false);
        };
        let report = reader.verify(&ReachabilityOptions::default()).await?;
        let is_same_table = Some(&reader.table.info().uuid) == entry.table_uuid();
        if is_same_table && report.fault_count() == 0 {
            self.state.save_measurement(&entry.id, report.size, 0).await?;
        }
        Ok(is_same_table && report.fault_count() == 0)
    }

    /// Checks the files of a locked entry, and saves its recoverability.
    pub async fn check_recoverability(&self, entry: &mut Entry) -> Result<()> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        let check = async {
            if self.is_intact(entry).await? {
                return Ok(Recoverability::Intact);
            }
            let plan = plan_undelete_files(&handle.storage, &self.entries.build_undelete_target(entry).await?).await?;
            self.state.save_measurement(&entry.id, entry.size, plan.size().files + plan.lost.len() as u64).await?;
            let is_repairable =
                plan.lost.is_empty() && !plan.groups.is_empty() && plan.uuid.as_ref() == entry.table_uuid();
            Ok::<_, Error>(if is_repairable { Recoverability::Repairable } else { Recoverability::Lost })
        };
        // A storage error is no evidence of loss, so the previous result stays.
        let recoverability =
            check.await.inspect_err(|error| tracing::warn!(%error, entry = %entry.id, "cannot check a detected drop"));
        entry
            .as_table_mut()
            .into_iter()
            .for_each(|table| table.detected_drop = recoverability.clone().ok().or(table.detected_drop));
        self.state.save_entry(entry).await?;
        // The bucket may have been deleted with the table.
        let _ = write_receipt(&handle.storage, entry).await;
        Ok(())
    }

    /// Removes the entry of a table that is live again.
    pub async fn remove_detected_drop(&self, id: &EntryId) -> Result<()> {
        let (entry, _lock) = self.state_machine.lock_entry(id).await?;
        restore_from_trash(&self.catalogs.get(entry.name.catalog())?.storage, &entry.trash, None).await?;
        self.entry_store.remove_entry(&entry).await
    }
}
