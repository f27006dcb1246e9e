//! Runs the optimizers that are due.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::TimeDelta;

use super::session::Session;
use crate::domain::{
    Caller, Clock, Confirmation, Effect, EntryId, Error, ErrorKind, ItemResult, Message, Name, Note, OperationStatus,
    Optimizer, OptimizerKind, OptimizerRun, OptimizerSettings, Outcome, Progress, Reason, Result, generate_short_id,
};
use crate::service::audit_log::get_error_status;
use crate::service::backup::{BackupCreator, CreateBackup, PruneBackup};
use crate::service::catalogs::Catalogs;
use crate::service::jobs::{JobContext, JobRunner};
use crate::service::maintenance::{CleanOrphans, CleanSnapshots};
use crate::service::registry::{TableLoader, TableRegistry};
use crate::service::tables::OptimizerDefaults;
use crate::state::State;

const RUN_RETENTION: TimeDelta = TimeDelta::days(90);

/// The result of one run for each of its tables.
type TableResults = Vec<(Name, Result<Outcome>)>;

/// Starts optimizer jobs, and runs their items as audited operations.
pub struct OptimizerRunner {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub jobs: Arc<JobRunner>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub optimizer_defaults: Arc<OptimizerDefaults>,
    pub backup_creator: Arc<BackupCreator>,
}

impl OptimizerRunner {
    /// Saves `next_run` before the job starts, so that no other cycle starts the same optimizer.
    pub async fn start_due_optimizers(&self, busy_items: &HashSet<String>) -> Result<()> {
        for default in self
            .state
            .list_records::<Optimizer>()
            .await?
            .iter()
            .filter(|optimizer| optimizer.enabled && optimizer.is_default())
        {
            if let Err(error) = self.optimizer_defaults.apply_default_to_new_tables(default).await {
                tracing::warn!(%error, "cannot look for new tables");
            }
        }
        let now = self.clock.now();
        let mut due_keys = Vec::new();
        for optimizer in self.state.list_records::<Optimizer>().await? {
            if !optimizer.is_default()
                && optimizer.enabled
                && !optimizer.suspended
                && optimizer.next_run <= now
                && !busy_items.contains(&optimizer.key())
            {
                due_keys.push(optimizer.key());
                self.optimizer_defaults
                    .save_optimizer(&Optimizer { next_run: now + optimizer.interval().to_delta(), ..optimizer })
                    .await?;
            }
        }
        self.jobs.start_optimizer_job(due_keys).await?;
        self.state.remove_records_before::<OptimizerRun>(now - RUN_RETENTION).await
    }

    pub async fn run_optimizer(&self, system: &Session, key: &str, job: &mut JobContext) -> Result<ItemResult> {
        let build_skipped_result = |name: String, effect: Effect| ItemResult {
            entry: EntryId::default(),
            name,
            status: OperationStatus::Done,
            size: Default::default(),
            message: effect.to_string(),
        };
        let Some(mut optimizer) = self.state.find_record::<Optimizer>(key).await?.filter(|optimizer| optimizer.enabled)
        else {
            return Ok(build_skipped_result(key.into(), Effect::OptimizerDisabledMeanwhile));
        };
        job.report_progress(|| Progress::Started { name: optimizer.name.clone() }).await?;
        let started_at = self.clock.now();
        let table_results = match self.run_optimizer_tables(system, &mut optimizer, job).await {
            Ok(Ok(table_results)) => table_results,
            Ok(Err(reason)) => return Ok(build_skipped_result(optimizer.name.to_string(), reason)),
            Err(error) => vec![(optimizer.name.clone(), Err(error))],
        };
        if job.is_shutting_down()
            && let Some((_, Err(error))) = table_results.last()
        {
            return Err(error.clone());
        }
        // Neither one broken table nor a damaged source, whose new files are still copied, may suspend the backup of a
        // whole database.
        let is_failure = |error: &Error| {
            !(optimizer.kind == OptimizerKind::Backup && error.is(ErrorKind::Damaged)
                || matches!(error.reason(), Some(Reason::Cancelled)))
        };
        let has_failed = !table_results.is_empty()
            && table_results.iter().all(|(_, table_result)| table_result.as_ref().is_err_and(is_failure));
        let mut suspension = Message::default();
        // Someone may have changed its settings during the run.
        if let Some(latest) = self.state.find_record::<Optimizer>(key).await? {
            let failures = if has_failed { latest.failures + 1 } else { 0 };
            let suspended = failures >= Optimizer::MAX_FAILURES;
            let name = optimizer.name.clone();
            let database_id = optimizer.database_id.clone();
            suspension.notes.extend(suspended.then_some(Note::OptimizerSuspended));
            self.optimizer_defaults
                .save_optimizer(&Optimizer { name, database_id, failures, suspended, ..latest })
                .await?;
        }
        let mut result = build_skipped_result(optimizer.name.to_string(), Effect::NoTables);
        for (name, table_result) in table_results {
            let (status, outcome) = table_result.map_or_else(
                |error| {
                    (
                        get_error_status(&error),
                        Outcome::new(Note::Text(error.with_details(suspension.clone()).to_string())),
                    )
                },
                |outcome| (OperationStatus::Done, outcome),
            );
            let kind = optimizer.kind;
            let database_id = optimizer.database_id.clone();
            let error = (status != OperationStatus::Done).then(|| outcome.message.to_string());
            let run = OptimizerRun {
                name,
                kind,
                database_id,
                status,
                started_at,
                ended_at: self.clock.now(),
                size: outcome.size,
                entry: outcome.entry.clone(),
                error,
            };
            self.state.save_record(&generate_short_id(), started_at, &run).await?;
            result.size += outcome.size;
            if result.status == OperationStatus::Done {
                result.status = status;
                result.message = outcome.message.to_string();
                result.entry = outcome.entry.unwrap_or_default();
            }
        }
        Ok(result)
    }

    /// The inner `Err` is the reason for skipping the run, which is not a failure.
    async fn run_optimizer_tables(
        &self,
        system: &Session,
        optimizer: &mut Optimizer,
        job: &mut JobContext,
    ) -> Result<Result<TableResults, Effect>> {
        if optimizer.table.is_none() {
            return self.run_scheduled_backup(system, optimizer, job).await.map(Ok);
        }
        let catalog = optimizer.name.catalog().to_owned();
        let uuid = optimizer.table.clone().unwrap_or_default();
        if self.loader.load_uuid(&optimizer.name).await?.as_ref() != Some(&uuid) {
            if self.state.list_table_entries(&uuid).await?.iter().any(|entry| entry.as_table().is_some()) {
                return Ok(Err(Effect::SkippedDroppedTable));
            }
            let Some(name) = self.registry.find_table_by_uuid(&catalog, &uuid).await? else {
                return match self.catalogs.get(&catalog)?.catalog.load_table(&optimizer.name).await?.is_some()
                    && self.loader.load_uuid(&optimizer.name).await?.is_none()
                {
                    true => Err(Error::failed(Reason::MetadataFileMissing)),
                    false => {
                        self.state.remove_record::<Optimizer>(&optimizer.key()).await?;
                        Ok(Err(Effect::RemovedOptimizer))
                    }
                };
            };
            optimizer.name = name;
        }
        let live = self.loader.load_table(&optimizer.name).await?;
        optimizer.database_id = self.catalogs.ensure_database_id(&live.database).await?;
        if live.refuse_if_frozen().is_err() && optimizer.kind != OptimizerKind::Backup {
            return Ok(Err(Effect::SkippedFrozenTable));
        }
        let system = &system.with_identity(&catalog, optimizer.settings.identity.as_ref())?;
        let name = optimizer.name.clone();
        let OptimizerSettings { older_than, retain_last, location, .. } = optimizer.settings.clone();
        let outcome = match optimizer.kind {
            OptimizerKind::Backup => return self.run_scheduled_backup(system, optimizer, job).await.map(Ok),
            OptimizerKind::Orphans => {
                system
                    .apply_plan(
                        CleanOrphans { name, older_than, location, force: None, list: false },
                        &Confirmation::Force,
                    )
                    .await
            }
            OptimizerKind::Snapshots => {
                system
                    .apply_plan(CleanSnapshots { name, older_than, retain_last, list: false }, &Confirmation::Force)
                    .await
            }
        };
        Ok(Ok(vec![(optimizer.name.clone(), outcome)]))
    }

    /// A table that fails does not prevent the backup of the others.
    async fn run_scheduled_backup(
        &self,
        system: &Session,
        optimizer: &Optimizer,
        job: &mut JobContext,
    ) -> Result<TableResults> {
        let mut results = Vec::new();
        let request = CreateBackup::from_optimizer(optimizer)?;
        for request in self.backup_creator.split_backup_request(Caller::system(), &request).await? {
            if job.is_cancel_requested().await? {
                break;
            }
            job.report_progress(|| Progress::Started { name: request.name.clone() }).await?;
            let back_up = async {
                let output = self.backup_creator.run_backup(Caller::system(), &request, job).await?;
                let mut outcome = Outcome { size: output.size, ..Outcome::new(output.message) };
                if let Some(keep) = optimizer.settings.retain_last {
                    outcome.entry = system
                        .apply_plan(PruneBackup { name: request.target.clone(), keep }, &Confirmation::Force)
                        .await?
                        .entry;
                }
                Ok(outcome)
            };
            results.push((request.name.clone(), back_up.await));
        }
        Ok(results)
    }
}
