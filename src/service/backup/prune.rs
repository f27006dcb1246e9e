//! Moves a backup's oldest runs to its catalog's bin.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::list::BackupFinder;
use super::old_metadata::BackupMetadataCleaner;
use crate::domain::{
    BackupRun, Caller, Clock, Effect, Error, ErrorKind, Hint, Label, Name, Outcome, Plan, PlanTitle, Reason, Result,
    Role,
};
use crate::format::{ExpireSnapshotsOptions, Version};
use crate::service::gc::OrphanFinder;
use crate::service::recycle_bin::{Cleanup, CleanupEntries, PartialRecovery};
use crate::service::registry::TableLoader;
use crate::service::tables::{BackupMetadata, UnfinishedClones, build_run_tag};

/// Keeps a backup's newest runs, and puts the files that only older ones need in the bin.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PruneBackup {
    pub name: Name,
    pub keep: u32,
}

/// What planning a prune passes to applying it.
pub struct PreparedPrune {
    cleanup: Cleanup,
    /// Without the pruned runs.
    backup_metadata: BackupMetadata,
    pruned_count: usize,
    /// Set if the clean-up has log files, which a checkpoint at this version must replace.
    checkpoint_version: Option<String>,
}

/// Plans and applies prunes.
pub struct BackupPruner {
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
    pub orphan_finder: Arc<OrphanFinder>,
    pub unfinished_clones: Arc<UnfinishedClones>,
    pub cleanup_entries: Arc<CleanupEntries>,
    pub partial_recovery: Arc<PartialRecovery>,
    pub backup_finder: Arc<BackupFinder>,
    pub metadata_cleaner: Arc<BackupMetadataCleaner>,
}

impl BackupPruner {
    pub async fn plan_prune(&self, caller: &Caller, request: &PruneBackup) -> Result<(Plan, PreparedPrune)> {
        if request.keep == 0 {
            return Err(Error::invalid(Reason::NoRunKept).with_hint(Hint::DropBackup));
        }
        let mut backup_metadata = self.backup_finder.load_backup(caller, &request.name).await?.1;
        let (live, managed_prefixes) = self.cleanup_entries.load_managed(caller, &request.name).await?;
        live.refuse_if_frozen()?;
        let pruned_runs: Vec<_> =
            backup_metadata.runs.drain(..backup_metadata.runs.len().saturating_sub(request.keep as usize)).collect();
        let description = Label::OldRuns { run_count: pruned_runs.len() as u64 };
        let plan = Plan::new(PlanTitle::Prune {
            description: description.clone(),
            name: request.name.clone(),
            kept_count: backup_metadata.runs.len(),
        });
        let mut checkpoint_version = None;
        let mut cleanup = match live.info.file_retention {
            None => {
                let options = ExpireSnapshotsOptions {
                    retained_run_tags: Some(backup_metadata.runs.iter().map(|run| build_run_tag(run.at)).collect()),
                    ..ExpireSnapshotsOptions::default()
                };
                let expiry = live.table.plan_expiry(&options, self.clock.now()).await?;
                self.cleanup_entries.prepare_expiry(live, managed_prefixes, expiry).await?
            }
            Some(_) => {
                // Finds the first version of the oldest retained run, which may have copied several versions.
                let last_pruned_version = pruned_runs.last().and_then(|run| run.version.as_ref());
                let versions = live.table.list_history(self.clock.now()).await?;
                let mut later_versions =
                    versions.iter().rev().skip_while(|version| Some(&version.version) != last_pruned_version).skip(1);
                let first_retained = later_versions.find(|version| version.operation == "CLONE");
                let since = first_retained.map(|version| version.timestamp);
                let mut cleanup = Cleanup::new(live, managed_prefixes, Label::default());
                cleanup.since = since;
                if let Some(since) = since {
                    cleanup.files = self
                        .orphan_finder
                        .find_orphans(&cleanup.live, &cleanup.directories, &cleanup.directories, since)
                        .await?
                        .files;
                }
                if let Some(Version { version, .. }) = first_retained {
                    let log_files = self.metadata_cleaner.list_pruned_log_files(&cleanup, version).await?;
                    checkpoint_version = (!log_files.is_empty()).then(|| version.clone());
                    cleanup.files.extend(log_files);
                }
                cleanup
            }
        };
        cleanup.description = description;
        cleanup.runs = pruned_runs.clone();
        let to_version = |run: &BackupRun| Version {
            version: run.version.clone().unwrap_or_default(),
            timestamp: run.at,
            operation: "backup".into(),
            ..Version::default()
        };
        let plan = self
            .cleanup_entries
            .complete_cleanup_plan(&mut cleanup, plan, &pruned_runs.iter().map(to_version).collect::<Vec<_>>(), false)
            .await?;
        Ok((plan, PreparedPrune { cleanup, backup_metadata, pruned_count: pruned_runs.len(), checkpoint_version }))
    }

    pub async fn apply_prune(
        &self,
        caller: &Caller,
        request: PruneBackup,
        PreparedPrune { cleanup, backup_metadata, pruned_count, checkpoint_version }: PreparedPrune,
    ) -> Result<Outcome> {
        let _lock = self.unfinished_clones.lock_clone(&request.name).await?;
        let live = self.loader.load_authorized(caller, &request.name, None, Role::Admin).await?;
        if BackupMetadata::load(&*live.table)
            .await?
            .is_none_or(|current| current.runs.len() != backup_metadata.runs.len() + pruned_count)
        {
            return Err(ErrorKind::Conflict.with_cause(Reason::NewRunMeanwhile { name: request.name.clone() }));
        }
        if let Some(version) = &checkpoint_version {
            live.table.write_checkpoint(version).await?;
        }
        // Saved first, so that a listed run never lacks its files.
        if pruned_count > 0 {
            self.partial_recovery.save_backup_metadata(caller, &live, &backup_metadata).await?;
        }
        let outcome = match cleanup.is_empty() {
            true => Ok(Outcome::new(Effect::NothingToPrune {
                name: request.name.clone(),
                run_count: backup_metadata.runs.len() as u64,
            })),
            false => self.cleanup_entries.apply_cleanup(caller, cleanup).await,
        }?;
        Box::pin(self.metadata_cleaner.delete_superseded_metadata(&request.name)).await;
        Ok(outcome)
    }
}
