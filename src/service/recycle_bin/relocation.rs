//! Completes or undoes a relocation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::store::EntryStore;
use super::unretained::UnretainedFiles;
use crate::domain::{
    Caller, Clock, Entry, EntryState, ErrorKind, JobKind, Location, Name, PartialEntry, Payload, Result, ResultExt,
};
use crate::service::catalogs::Catalogs;
use crate::service::gc::{delete_listed_unchecked, rebase_file_list, retain_files};
use crate::service::jobs::JobRunner;
use crate::service::registry::{EntryExt, TableRegistry, write_receipt};
use crate::state::{Record, State};

/// A relocation in progress, stored by its entry's id so that a crash leaves the table either live or soft-deleted.
#[derive(Serialize, Deserialize)]
pub struct Relocation {
    #[serde(rename = "folder")]
    pub directory: Location,
    /// The new payloads of the table's partial entries, by entry id. `None` until the copy is complete.
    #[serde(rename = "parts")]
    pub partial_entries: Option<Vec<(String, PartialEntry)>>,
}

impl Record for Relocation {
    const KIND: &str = "relocation";
}

/// The directory of a failed relocation. Writes in flight may complete after it has been emptied.
#[derive(Serialize, Deserialize)]
struct AbandonedCopy {
    name: Name,
    #[serde(rename = "folder")]
    directory: Location,
}

impl Record for AbandonedCopy {
    const KIND: &str = "abandoned copy";
}

/// Leaves a relocated table either live at its new location or in the bin.
pub struct RelocationReconciler {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub jobs: Arc<JobRunner>,
    pub registry: Arc<TableRegistry>,
    pub entry_store: Arc<EntryStore>,
    pub unretained_files: Arc<UnretainedFiles>,
}

impl RelocationReconciler {
    pub async fn delete_abandoned_copies(&self) -> Result<()> {
        for AbandonedCopy { name, directory } in self.state.list_records::<AbandonedCopy>().await? {
            if !self.registry.is_location_in_use(&name, &directory).await? {
                self.delete_copy(&name, &directory).await?;
            }
            self.state.remove_record::<AbandonedCopy>(directory.as_str()).await?;
        }
        Ok(())
    }

    async fn delete_copy(&self, name: &Name, directory: &Location) -> Result<()> {
        let handle = self.catalogs.get(name.catalog())?;
        delete_listed_unchecked(&handle.storage, handle.storage.list(directory).await?).await
    }

    /// Reconciles the relocation of a locked entry: deletes the entry if the copy is registered, and otherwise the
    /// copy.
    pub async fn reconcile_relocation(&self, entry: Entry, relocation: Relocation) -> Result<()> {
        let id = entry.id.clone();
        let name = entry.recovering_as.clone().unwrap_or(entry.name.clone());
        let handle = self.catalogs.get(name.catalog())?;
        let soft_deleted = Entry { state: EntryState::SoftDeleted, recovering_as: None, ..entry };
        let partial_entries = match relocation.partial_entries {
            Some(partial_entries) if self.registry.is_location_in_use(&name, &relocation.directory).await? => {
                partial_entries
            }
            _ => {
                self.delete_copy(&name, &relocation.directory).await?;
                let abandoned = AbandonedCopy { name, directory: relocation.directory };
                self.state.save_record(abandoned.directory.as_str(), self.clock.now(), &abandoned).await?;
                self.state.save_entry(&soft_deleted).await?;
                return self.state.remove_record::<Relocation>(&id).await;
            }
        };
        self.registry.invalidate_caches();
        self.registry.record_table_named(&name).await;
        for (id, partial) in partial_entries {
            let Some((entry, _lock)) =
                self.entry_store.lock_partial_entry(&id).await.ignore_kind(ErrorKind::NotFound)?
            else {
                continue;
            };
            if let Some(old) = entry.as_partial().filter(|_| entry.on_hold && entry.metadata().is_none()) {
                rebase_file_list(&handle.storage, &entry.trash, &old.location, &partial.location).await?;
            }
            let entry = Entry { payload: Payload::Part(partial), ..entry };
            self.state.save_entry(&entry).await?;
            write_receipt(&handle.storage, &entry).await?;
            if entry.needs_retention() && entry.metadata().is_some() {
                retain_files(
                    &handle.storage,
                    &Box::pin(self.unretained_files.list_unretained_files(&entry)).await?,
                    &entry.trash,
                )
                .await?;
            }
        }
        let entry_to_purge = Entry { purge: true, on_hold: false, ..soft_deleted };
        write_receipt(&handle.storage, &entry_to_purge).await?;
        self.state.save_entry(&entry_to_purge).await?;
        self.state.remove_record::<Relocation>(&id).await?;
        self.jobs.start_job(JobKind::Delete, vec![id], &Caller::system().actor()).await.map(drop)
    }
}
