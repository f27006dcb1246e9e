//! Tracks the first deep clone to a name until it is committed to the catalog.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::{Clock, Location, Name, Result};
use crate::format::{delta, detect_table_location, iceberg};
use crate::service::catalogs::Catalogs;
use crate::service::gc::delete_listed_unchecked;
use crate::service::registry::TableRegistry;
use crate::state::{Lock, LockKey, Record, State};
use crate::storage::FileInfo;

/// Stored by the clone's name.
#[derive(Serialize, Deserialize)]
pub struct UnfinishedClone {
    pub name: Name,
    #[serde(rename = "folder")]
    pub directory: Location,
    pub source_uuid: String,
    /// Its metadata is being written. Metadata is deleted only in this state, since the directory may later hold
    /// another table.
    #[serde(rename = "is_naming")]
    pub is_committing: bool,
}

impl Record for UnfinishedClone {
    const KIND: &str = "unfinished clone";
}

/// Lets the next attempt reuse an interrupted copy's data files, but not its metadata.
pub struct UnfinishedClones {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub registry: Arc<TableRegistry>,
}

impl UnfinishedClones {
    /// Acquires the lock for writing to `target`, and reconciles the previous attempt.
    pub async fn lock_clone(&self, target: &Name) -> Result<Lock> {
        let lock = self.state.lock(LockKey::Clone(target), &target.to_string()).await?;
        self.reconcile_clone(target).await.map(|()| lock)
    }

    pub async fn reconcile_interrupted_clones(&self) -> Result<()> {
        for UnfinishedClone { name, .. } in
            self.state.list_records::<UnfinishedClone>().await?.iter().filter(|unfinished| unfinished.is_committing)
        {
            if let Some(_lock) = self.state.try_lock(LockKey::Clone(name)).await? {
                self.reconcile_clone(name).await?;
            }
        }
        Ok(())
    }

    /// Removes the record of a committed clone, or else deletes the clone's metadata. The caller must hold its lock.
    pub async fn reconcile_clone(&self, name: &Name) -> Result<()> {
        let unfinished = self.state.find_record::<UnfinishedClone>(&name.to_string()).await?;
        let Some(unfinished) = unfinished.filter(|unfinished| unfinished.is_committing) else { return Ok(()) };
        let handle = self.catalogs.get(name.catalog())?;
        let mut written_files = handle.storage.list_directory(&unfinished.directory.join(delta::LOG)).await?;
        if !lacks_version_zero(&written_files) && self.registry.is_location_in_use(name, &unfinished.directory).await? {
            return self.remove_unfinished_clone(name).await;
        }
        let metadata = handle.storage.list_directory(&unfinished.directory.join("metadata")).await?;
        written_files.extend(metadata.into_iter().filter(|file| iceberg::is_metadata_file(&file.location)));
        delete_listed_unchecked(&handle.storage, written_files).await?;
        self.record_unfinished_clone(&UnfinishedClone { is_committing: false, ..unfinished }).await
    }

    pub async fn find_directory_to_resume(&self, name: &Name, source_uuid: &str) -> Result<Option<Location>> {
        let unfinished = self.state.find_record::<UnfinishedClone>(&name.to_string()).await?;
        let Some(UnfinishedClone { directory, .. }) =
            unfinished.filter(|unfinished| unfinished.source_uuid == source_uuid)
        else {
            return Ok(None);
        };
        let files = self.catalogs.get(name.catalog())?.storage.list(&directory).await?;
        let is_taken = files.iter().any(|file| detect_table_location(&file.location).is_some())
            || self.registry.is_location_in_use(name, &directory).await?;
        Ok((!is_taken).then_some(directory))
    }

    pub async fn record_unfinished_clone(&self, unfinished: &UnfinishedClone) -> Result<()> {
        self.state.save_record(&unfinished.name.to_string(), self.clock.now(), unfinished).await
    }

    pub async fn remove_unfinished_clone(&self, name: &Name) -> Result<()> {
        self.state.remove_record::<UnfinishedClone>(&name.to_string()).await
    }
}

/// A clone's Delta log is written in reverse order, and contains only commits.
fn lacks_version_zero(log: &[FileInfo]) -> bool {
    let parse_version = |file: &FileInfo| file.location.file_name().strip_suffix(".json")?.parse::<u64>().ok();
    !log.is_empty() && log.iter().all(|file| parse_version(file) > Some(0))
}
