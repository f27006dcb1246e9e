//! An entry's transitions, and their reconciliation after a crash.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::directories::DirectoryMover;
use super::relocation::{Relocation, RelocationReconciler};
use super::store::EntryStore;
use crate::catalog::{Pointer, RemovalResult};
use crate::domain::{
    Entry, EntryId, EntryState, Error, ErrorKind, ExternalReason, Name, Note, ObservedTable, Payload, Reason, Result,
    ResultExt, TableOwnership, TableUuid,
};
use crate::format;
use crate::service::catalogs::Catalogs;
use crate::service::files::FileListing;
use crate::service::gc::{move_metadata_to_trash, restore_from_trash};
use crate::service::registry::{
    EntryExt, EntryFinder, Freshness, LateCommitDetector, TableLoader, TableRegistry, write_receipt,
};
use crate::state::{Lock, LockKey, State};
use crate::storage::SymlinkResolver;

/// Moves entries between their states. A drop records the entry, writes its receipt, removes the name from the
/// catalog and moves the metadata. Reconciliation undoes it until the name is removed, and completes it from then on.
pub struct EntryStateMachine {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub read_only: bool,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub late_commit_detector: Arc<LateCommitDetector>,
    pub entry_store: Arc<EntryStore>,
    pub directory_mover: Arc<DirectoryMover>,
    pub relocation_reconciler: Arc<RelocationReconciler>,
}

impl EntryStateMachine {
    /// Soft-deletes a table, or a database if `pointer` is `None`. `Conflict` means that a commit came first.
    pub fn soft_delete<'a>(&'a self, entry: Entry, pointer: Option<&'a Pointer>) -> BoxFuture<'a, Result<Entry>> {
        Box::pin(async move {
            let handle = self.catalogs.get(entry.name.catalog())?;
            let _lock = self.state.lock(LockKey::Entry(&entry.id)).await?;
            self.state.insert_entry(&entry).await?;
            if let Err(error) = write_receipt(&handle.storage, &entry).await {
                self.state.remove_entry(&entry.id).await?;
                return Err(error.with_note(Note::NotDropped { name: entry.name }));
            }
            let removed = match pointer {
                Some(pointer) => handle.catalog.remove_if_unchanged(pointer).await,
                None => handle.catalog.remove_database(&entry.name).await.map(|()| RemovalResult::Removed),
            };
            match removed {
                Ok(RemovalResult::Removed) => {}
                Ok(RemovalResult::Conflict) => {
                    self.entry_store.remove_entry(&entry).await?;
                    return Err(ErrorKind::Conflict.with_cause(Reason::ChangedDuringDrop { name: entry.name.clone() }));
                }
                // The catalog may have applied the removal despite the error, which reconciliation checks.
                Err(error) => {
                    self.reconcile_entry(entry.clone()).await?;
                    // It may also apply it later, and then a sync detects the drop.
                    if let (Some(table), None) = (entry.as_table(), self.state.find_entry(&entry.id).await?) {
                        self.registry.record_table(&ObservedTable::from_entry(&entry, table, &entry.name)).await?;
                    }
                    return Err(error);
                }
            }
            let entry = match self.complete_soft_delete(entry.clone()).await {
                Ok(entry) => entry,
                Err(error) => return Err(self.roll_back_soft_delete(entry, error).await),
            };

            Ok(entry)
        })
    }

    /// A drop that cannot move the metadata is not safe from Spark's purge, so it is rolled back.
    async fn roll_back_soft_delete(&self, entry: Entry, cause: Error) -> Error {
        let name = entry.name.clone();
        Error::failed(match self.restore_entry(entry, &name).await {
            Ok(()) => cause.with_note(Note::NotDropped { name }),
            Err(_) => cause.with_note(Note::InBinWithAllFiles { name: name.clone() }),
        })
    }

    /// Moves the metadata files to `entry.trash` and marks the entry soft-deleted. The name must already be removed
    /// from the catalog.
    async fn complete_soft_delete(&self, mut entry: Entry) -> Result<Entry> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        if entry.detected_drop().is_some() {
            // No engine is about to purge it, and it may be live in a catalog that lakebin does not know.
        } else if let Some(dropped) = entry.as_directory_table() {
            self.directory_mover.move_log(dropped, &entry).await?;
        } else if let Some(dropped) = entry.as_table()
            && let TableOwnership::Managed { managed_prefixes } = &dropped.ownership
        {
            let table = format::open_table(self.entries.build_entry_reader(&entry).await?, &dropped.metadata).await?;
            match self
                .registry
                .find_duplicate_registration(
                    &dropped.uuid,
                    &dropped.metadata,
                    &table.list_metadata_directories(),
                    None,
                    Freshness::Current,
                )
                .await?
            {
                None => {
                    // Another writer's newer versions stay, and remain readable without the older metadata files.
                    let attributes = self.state.get_attributes(entry.name.catalog(), &dropped.uuid).await?;
                    let newer_versions = attributes
                        .select_foreign_versions(&entry.name, table.list_newer_versions(managed_prefixes).await?);
                    move_metadata_to_trash(&handle.storage, &*table, managed_prefixes, &newer_versions, &entry.trash)
                        .await?;
                    if let Some(table) = entry.as_table_mut().filter(|_| !newer_versions.is_empty()) {
                        table.mark_newer_metadata();
                        write_receipt(&handle.storage, &entry).await?;
                    }
                }
                Some(other) => {
                    self.entry_store
                        .convert_to_external(&mut entry, ExternalReason::AlsoRegisteredAs(other.to_string()))
                        .await?
                }
            }
        }
        entry.state = EntryState::SoftDeleted;
        entry.recovering_as = None;
        self.state.save_entry(&entry).await?;
        Ok(entry)
    }

    /// Records that a table was dropped along with a database.
    pub async fn set_parent(&self, child_id: &EntryId, database_entry_id: &EntryId) -> Result<()> {
        let (child, _lock) = self.lock_entry(child_id).await?;
        let child = Entry { parent: Some(database_entry_id.to_owned()), ..child };
        self.state.save_entry(&child).await?;
        write_receipt(&self.catalogs.get(child.name.catalog())?.storage, &child).await
    }

    /// Completes or undoes a locked entry's transition, depending on whether the catalog has its name.
    fn reconcile_entry<'a>(&'a self, entry: Entry) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if let Some(relocation) = self.state.find_record::<Relocation>(entry.id.as_str()).await? {
                return self.relocation_reconciler.reconcile_relocation(entry, relocation).await;
            }
            let name = entry.recovering_as.as_ref().unwrap_or(&entry.name);
            if entry.as_directory_table().is_some()
                && self.catalogs.get(name.catalog())?.catalog.resolve_metadata_location(name)?.is_some()
            {
                return self.reconcile_directory(entry).await;
            }
            if entry.as_partial().is_some() {
                return self.entry_store.reconcile_partial_entry(entry).await;
            }
            let is_live = match entry.as_table() {
                Some(table) => {
                    let pointer = self.catalogs.get(name.catalog())?.catalog.load_table(name).await?;
                    pointer.is_some_and(|pointer| pointer.metadata == table.metadata.as_str())
                        || self.loader.load_uuid(name).await?.is_some_and(|uuid| uuid == table.uuid)
                }
                None => self
                    .catalogs
                    .find_database(name)
                    .await?
                    .is_some_and(|database| database.id() == Some(&entry.database_id)),
            };
            if !is_live {
                return self.complete_soft_delete(entry).await.map(drop);
            }
            restore_from_trash(&self.catalogs.get(name.catalog())?.storage, &entry.trash, None).await?;
            self.entry_store.remove_entry(&entry).await
        })
    }

    /// Waits for each of the table's entries that is in transition, and reconciles it if it was interrupted.
    pub async fn reconcile_table_entries(&self, uuid: &TableUuid) -> Result<()> {
        for entry in self.state.list_table_entries(uuid).await? {
            if entry.as_table().is_some() && matches!(entry.state, EntryState::Dropping | EntryState::Recovering) {
                self.lock_entry(&entry.id).await.ignore_kind(ErrorKind::NotFound)?;
            }
        }
        Ok(())
    }

    pub async fn reconcile_interrupted_entries(&self) -> Result<()> {
        if self.read_only {
            return Ok(());
        }
        for entry in self.state.list_entries_in_transition().await? {
            if let Some(_lock) = self.state.try_lock(LockKey::Entry(&entry.id)).await?
                && let Some(entry) = self.state.find_entry(&entry.id).await?
                && matches!(entry.state, EntryState::Dropping | EntryState::Recovering)
                && let Err(error) = self.reconcile_entry(entry).await
            {
                tracing::warn!(%error, "cannot reconcile an interrupted entry yet");
            }
        }
        Ok(())
    }

    pub async fn merge_all_late_commits(&self, pointers: &[Pointer]) -> Result<()> {
        for pointer in pointers {
            if let Some(entry) = self.late_commit_detector.find_entry_for_late_commit(pointer).await?
                && let Some((mut entry, _lock)) = self.lock_entry(&entry.id).await.ignore_kind(ErrorKind::NotFound)?
            {
                self.directory_mover.merge_late_commits(&mut entry).await?;
            }
        }
        Ok(())
    }

    /// A drop is undone only if none of the log has moved. A recovery is always finished.
    async fn reconcile_directory(&self, entry: Entry) -> Result<()> {
        if let Some(name) = entry.recovering_as.as_ref().filter(|_| entry.state == EntryState::Recovering) {
            self.entry_store.wait_for_moves(&entry).await?;
            self.directory_mover.restore_directory(&entry, name).await?;
            return self.entry_store.remove_entry(&entry).await;
        }
        match FileListing::list(&self.entries.build_entry_reader(&entry).await?, &[]).await?.files.is_empty() {
            true => self.entry_store.remove_entry(&entry).await,
            false => self.complete_soft_delete(entry).await.map(drop),
        }
    }

    /// Locks an entry and reads it again. An interrupted transition is reconciled first.
    pub fn lock_entry<'a>(&'a self, id: &'a EntryId) -> BoxFuture<'a, Result<(Entry, Lock)>> {
        Box::pin(self.entry_store.lock_and_reconcile(id, |entry| self.reconcile_entry(entry)))
    }

    /// Like [`Self::lock_entry`], but fails if the entry's deletion has begun.
    pub async fn lock_intact_entry(&self, id: &EntryId) -> Result<(Entry, Lock)> {
        let refuse_if_deleting = |entry: &Entry| match entry.state {
            EntryState::Deleting => Err(Error::refused(Reason::DeletionBegun { label: entry.label() })),
            _ => Ok(()),
        };
        self.state.find_entry(id).await?.as_ref().map_or(Ok(()), refuse_if_deleting)?;
        let (entry, lock) = self.lock_entry(id).await?;
        refuse_if_deleting(&entry).map(|()| (entry, lock))
    }

    /// Moves a locked entry's files back and gives it `name` in the catalog. If that fails, it stays in the bin.
    pub fn restore_entry<'a>(&'a self, mut entry: Entry, name: &'a Name) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let handle = self.catalogs.get(name.catalog())?;
            let before = entry.clone();
            entry.state = EntryState::Recovering;
            entry.recovering_as = Some(name.clone());
            if entry.as_table_mut().is_some_and(|table| std::mem::take(&mut table.all_moved)) {
                write_receipt(&handle.storage, &entry).await?;
            }
            // The record of a relocation that never began would make this recovery reconcile as a relocation.
            self.state.remove_record::<Relocation>(entry.id.as_str()).await?;
            self.state.save_entry(&entry).await?;
            if let Err(error) = self.entry_store.wait_for_moves(&entry).await {
                self.state.save_entry(&before).await?;
                return write_receipt(&handle.storage, &before).await.and(Err(error));
            }
            let register = async {
                match &entry.payload {
                    Payload::Database { properties } => handle.catalog.create_database(name, properties).await,
                    Payload::Partition(_) | Payload::Files(_) => Ok(()),
                    Payload::Table(_) | Payload::View(_) if entry.as_directory_table().is_some() => {
                        self.directory_mover.restore_directory(&entry, name).await
                    }
                    Payload::Table(table) | Payload::View(table) => {
                        self.convert_all_to_external(
                            self.entries.list_duplicate_entries(&entry).await?,
                            ExternalReason::AlsoRegisteredAs(name.to_string()),
                        )
                        .await?;
                        restore_from_trash(&handle.storage, &entry.trash, None).await?;
                        handle
                            .catalog
                            .create_table(&Pointer {
                                catalog_record: table.catalog_record.clone(),
                                ..Pointer::new(name, entry.kind(), &table.metadata)
                            })
                            .await
                    }
                }
            };
            match register.await {
                Ok(()) => {
                    self.registry.invalidate_caches();
                    if let Some(table) =
                        entry.as_table().filter(|table| *name == entry.name || !format::is_path_based(&table.metadata))
                    {
                        self.registry.record_table(&ObservedTable::from_entry(&entry, table, name)).await?;
                    }
                    self.entry_store.remove_entry(&entry).await
                }
                Err(error) => self.reconcile_entry(entry).await.and(Err(error)),
            }
        })
    }

    /// Makes `entries` external, so that they never delete the files of a table that is registered elsewhere.
    pub async fn convert_all_to_external(&self, entries: Vec<Entry>, reason: ExternalReason) -> Result<()> {
        for entry in entries.iter().filter(|entry| !entry.is_external()) {
            let (mut entry, _lock) = self.lock_intact_entry(&entry.id).await?;
            self.entry_store.convert_to_external(&mut entry, reason.clone()).await?;
        }
        Ok(())
    }

    /// Makes `entry` external if its table has a duplicate registration, such as in a catalog that was down during the
    /// drop. Returns whether it did.
    pub async fn release_if_registered_elsewhere(&self, entry: &Entry) -> Result<bool> {
        let Some(table) =
            entry.as_table().filter(|table| !entry.is_external() && !format::is_path_based(&table.metadata))
        else {
            return Ok(false);
        };
        let storage = &self.catalogs.get(entry.name.catalog())?.storage;
        for pointer in self
            .registry
            .find_tables_with_metadata_in(&[table.metadata.parent()], &table.metadata, None, Freshness::Recent)
            .await?
        {
            let metadata = SymlinkResolver::default().canonicalize(&pointer.parse_metadata_location()?);
            if storage.head(&metadata.to_trash_location(&entry.trash)).await?.is_some()
                && storage.head(&metadata).await?.is_none()
                && self
                    .catalogs
                    .get(pointer.name.catalog())?
                    .catalog
                    .load_table(&pointer.name)
                    .await?
                    .is_some_and(|current| current.metadata == pointer.metadata)
            {
                return self
                    .convert_all_to_external(
                        vec![entry.clone()],
                        ExternalReason::AlsoRegisteredAs(pointer.name.to_string()),
                    )
                    .await
                    .map(|()| true);
            }
        }
        Ok(false)
    }
}
