//! Removes the metadata that none of a backup's runs needs.

use std::collections::HashSet;
use std::sync::Arc;

use crate::domain::{Clock, ErrorKind, Name, Result, ResultExt, TableOwnership};
use crate::service::catalogs::Catalogs;
use crate::service::gc::{FileDeleter, read_file_list};
use crate::service::recycle_bin::Cleanup;
use crate::service::registry::{EntryFinder, Freshness, LoadedTable, TableLoader, TableRegistry};
use crate::service::tables::{Committer, StagedCommit};
use crate::storage::{FileInfo, SymlinkResolver};

/// Deletes a backup's superseded metadata files, and selects the log files of its pruned runs.
pub struct BackupMetadataCleaner {
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub deleter: Arc<FileDeleter>,
    pub committer: Arc<Committer>,
}

impl BackupMetadataCleaner {
    /// The log files before `first_retained_version` that are in none of the backup's entries. Entries that list the same
    /// file would keep it for each other.
    pub async fn list_pruned_log_files(
        &self,
        cleanup: &Cleanup,
        first_retained_version: &str,
    ) -> Result<Vec<FileInfo>> {
        let LoadedTable { table, info, .. } = &cleanup.live;
        let mut files_in_bin = HashSet::new();
        for entry in self.entries.list_partial_entries(&info.uuid, &info.location).await? {
            let storage = self.catalogs.get_entry_storage(&entry)?;
            let files = read_file_list(&storage, &entry.trash).await.ignore_kind(ErrorKind::NoSuchFile)?;
            files_in_bin.extend(files.into_iter().flatten().map(|file| file.digest()));
        }
        let mut resolver = SymlinkResolver::default();
        let mut files = table.list_log_files_before(first_retained_version).await?;
        for file in &mut files {
            file.location = resolver.canonicalize_parent(&file.location).unwrap_or_else(|| file.location.clone());
        }
        files.retain(|file| {
            file.location.is_within(&cleanup.directories) && !files_in_bin.contains(&file.location.digest())
        });
        Ok(files)
    }

    /// Call it after a run or a prune has committed, with the lock of the clone `name`. A failure is only logged, and
    /// the next call deletes the remaining files.
    pub async fn delete_superseded_metadata(&self, name: &Name) {
        if let Err(error) = self.try_delete_superseded_metadata(name).await {
            tracing::warn!(%error, table = %name, "cannot delete the backup's superseded metadata files");
        }
    }

    async fn try_delete_superseded_metadata(&self, name: &Name) -> Result<()> {
        let live = self.truncate_metadata_log(self.loader.load_table(name).await?).await?;
        let mut files = live.table.list_superseded_metadata_files(None).await?;
        if files.is_empty() {
            return Ok(());
        }
        let TableOwnership::Managed { managed_prefixes } =
            self.registry.get_ownership(&live, Freshness::Current).await?
        else {
            return Ok(());
        };
        // Corrupt metadata logs can form a cycle.
        let mut visited = HashSet::new();
        while let Some(oldest) = files.first().filter(|oldest| visited.insert(oldest.digest())) {
            let earlier_files = live.table.list_superseded_metadata_files(Some(oldest)).await?;
            self.deleter.delete_retired_versions(&live, files, &managed_prefixes).await?;
            files = earlier_files;
        }
        Ok(())
    }

    /// A prune's commits leave the files that list the pruned runs in the metadata log.
    async fn truncate_metadata_log(&self, live: LoadedTable) -> Result<LoadedTable> {
        let name = live.pointer.name.clone();
        // The REST protocol cannot express this commit, so the table would have to be registered again.
        if self.catalogs.get_upstream(&name).is_some() {
            return Ok(live);
        }
        let Some(metadata_file) = live.table.truncate_metadata_log(self.clock.now()).await? else { return Ok(live) };
        let base = Some(live.pointer.clone());
        let staged = StagedCommit { database: live.database.clone(), name, base, metadata_file };
        Ok(self.committer.commit_staged(vec![staged]).await?.pop().unwrap_or(live))
    }
}
