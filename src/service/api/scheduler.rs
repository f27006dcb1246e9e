//! The background work of a console or a server.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::TimeDelta;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::optimizer_runner::OptimizerRunner;
use crate::domain::{Caller, Clock, EntryId, Outcome, Result};
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::jobs::JobRunner;
use crate::service::recycle_bin::{
    Deletions, DropDetector, EntryScheduler, EntryStateMachine, Expire, RelocationReconciler,
};
use crate::service::registry::RegistryRefresher;
use crate::service::tables::{CommitMonitor, UnfinishedClones};
use crate::state::{LockKey, State};

const JOB_RETENTION: TimeDelta = TimeDelta::days(30);

/// What runs a cycle, which decides how much it does.
#[derive(Clone, Copy, PartialEq)]
pub enum CycleMode {
    /// Only a server runs optimizers and syncs.
    Server,
    Console,
    /// `bin expire`, which has started the expiry itself. Where only cron runs lakebin, nothing else runs a cycle.
    Command,
}

/// Runs one cycle of background work at a time, across all processes.
pub struct Scheduler {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub read_only: bool,
    pub jobs: Arc<JobRunner>,
    pub tasks: TaskTracker,
    pub shutdown: CancellationToken,
    pub refresher: Arc<RegistryRefresher>,
    pub commit_monitor: Arc<CommitMonitor>,
    pub unfinished_clones: Arc<UnfinishedClones>,
    pub relocation_reconciler: Arc<RelocationReconciler>,
    pub state_machine: Arc<EntryStateMachine>,
    pub drop_detector: Arc<DropDetector>,
    pub deletions: Arc<Deletions>,
    pub entry_scheduler: Arc<EntryScheduler>,
    pub optimizer_runner: Arc<OptimizerRunner>,
}

impl Scheduler {
    /// Completes or rolls back the work that a crashed process left unfinished.
    pub async fn recover_from_crashes(&self) -> Result<()> {
        if self.read_only {
            return Ok(());
        }
        self.state_machine.reconcile_interrupted_entries().await?;
        for result in [
            self.relocation_reconciler.delete_abandoned_copies().await,
            self.unfinished_clones.reconcile_interrupted_clones().await,
        ] {
            if let Err(error) = result {
                tracing::warn!(%error, "cannot reconcile an interrupted copy yet");
            }
        }
        Ok(())
    }

    /// Resumes interrupted work and starts the jobs that are due.
    pub async fn run_cycle(&self, mode: CycleMode) -> Result<()> {
        if self.read_only {
            return Ok(());
        }
        self.recover_from_crashes().await?;
        let Some(_lock) = self.state.try_lock(LockKey::Scheduler).await? else { return Ok(()) };
        let mut busy_items = HashSet::new();
        for job in self.state.list_running_jobs().await? {
            self.jobs.launch_job(job.id.clone());
            busy_items.extend(self.state.list_job_items(&job.id).await?);
        }
        if self.state.has_entries().await? {
            let occupied = self.refresher.refresh_registry().await?;
            for handle in self.catalogs.configured().values() {
                self.check_late_commits(handle, mode).await?;
                self.entry_scheduler
                    .schedule_entry_jobs(handle, &busy_items, &occupied, mode != CycleMode::Command)
                    .await?;
            }
        }
        if mode == CycleMode::Server {
            self.optimizer_runner.start_due_optimizers(&busy_items).await?;
            self.start_due_syncs().await?;
        }
        self.commit_monitor.confirm_commits().await?;
        self.state.remove_expired_throttles(self.clock.now()).await?;
        self.state.remove_jobs_before(self.clock.now() - JOB_RETENTION).await
    }

    pub async fn apply_expiry_and_run_cycle(
        &self,
        caller: &Caller,
        request: Expire,
        ids: Vec<EntryId>,
    ) -> Result<Outcome> {
        let outcome = self.deletions.apply_expiry(caller, request, ids).await?;
        self.run_cycle(CycleMode::Command).await?;
        Ok(outcome)
    }

    /// A server's sync does the same, so a server lists no Delta directories in between.
    async fn check_late_commits(&self, handle: &CatalogHandle, mode: CycleMode) -> Result<()> {
        let now = self.clock.now();
        let throttle_key = format!("late commits {}", handle.config.name);
        let is_due = match mode {
            _ if handle.capabilities().find_path_based_format().is_none() => false,
            CycleMode::Server => false,
            CycleMode::Console => {
                self.state
                    .try_acquire_throttle(&throttle_key, now, now + handle.config.sync_interval.to_delta())
                    .await?
            }
            CycleMode::Command => true,
        };
        if is_due && let Ok(pointers) = handle.catalog.list_tables_cached(None).await {
            self.state_machine.merge_all_late_commits(&pointers).await?;
        }
        Ok(())
    }

    async fn start_due_syncs(&self) -> Result<()> {
        let now = self.clock.now();
        for (catalog, handle) in self.catalogs.configured().iter() {
            if self
                .state
                .try_acquire_throttle(&format!("sync {catalog}"), now, now + handle.config.sync_interval.to_delta())
                .await?
                && let Some(lock) = self.state.try_lock(LockKey::Sync(catalog)).await?
            {
                let drop_detector = self.drop_detector.clone();
                let shutdown = self.shutdown.clone();
                let handle = handle.clone();
                self.tasks.spawn(async move {
                    let sync = drop_detector.detect_drops(Caller::system(), &handle, false);
                    if let Some(Err(error)) = shutdown.run_until_cancelled(sync).await {
                        tracing::warn!(%error, catalog = handle.config.name, "cannot look for dropped tables");
                    }
                    drop(lock);
                });
            }
        }
        Ok(())
    }
}
