//! Dispatches each item of a job to the component for the job's kind.

use async_trait::async_trait;

use super::session::Session;
use crate::domain::{Caller, ItemResult, Job, JobKind, Name, OperationStatus, Result, Size};
use crate::service::audit_log::get_error_status;
use crate::service::backup::{CreateBackup, RestoreBackup};
use crate::service::gc::ReferenceIndex;
use crate::service::jobs::{ItemOutput, JobContext, JobHandler};
use crate::service::repair::Undelete;

/// The handler of one job.
pub struct JobDispatcher {
    system_session: Session,
    reference_index: ReferenceIndex,
}

impl JobDispatcher {
    pub fn new(system_session: Session, reference_index: ReferenceIndex) -> Self {
        Self { system_session, reference_index }
    }

    async fn run_entry_item(&mut self, id: &str, job: &mut JobContext) -> Result<ItemResult> {
        let Some(entry) = self.system_session.service.shared().state.find_entry(id).await? else {
            let message = "It had left the bin already.".into();
            return Ok(ItemResult {
                name: String::new(),
                entry: id.into(),
                status: OperationStatus::Done,
                size: Size::default(),
                message,
            });
        };
        job.report_progress(|| entry.name.to_string()).await?;
        let run = async {
            let identity = entry.as_partial().and_then(|partial| partial.identity.as_ref());
            let components = self.system_session.with_identity(entry.name.catalog(), identity)?.components;
            match job.job.kind {
                kind @ (JobKind::Delete | JobKind::Expire) => {
                    components.entry_deleter.delete_entry(&entry, kind, &mut self.reference_index, job).await
                }
                JobKind::MoveToTrash => {
                    components.retainer.move_to_trash(&entry.id, &mut self.reference_index, job).await
                }
                JobKind::Retain => components.retainer.retain_entry_files(&entry, job).await,
                _ => components.checker.check_entry(&entry, job).await,
            }
        };
        let result = run.await;
        let item_result = self.record_item_result(result, &entry.name, &entry.label(), job).await?;
        Ok(ItemResult { entry: entry.id, ..item_result })
    }

    /// The caller was authorized when the job started.
    async fn run_request_item(&self, json: &str, job: &mut JobContext) -> Result<ItemResult> {
        let caller = &Caller::administrator(&job.job.started_by);
        let components = &self.system_session.components;
        let (result, name) = match job.job.kind {
            JobKind::Backup => {
                let request: CreateBackup = serde_json::from_str(json)?;
                (components.backup_creator.run_backup(caller, &request, job).await, request.name)
            }
            JobKind::Restore => {
                let request: RestoreBackup = serde_json::from_str(json)?;
                (components.backup_restorer.run_backup_restore(caller, &request, job).await, request.name)
            }
            _ => {
                let request: Undelete = serde_json::from_str(json)?;
                (components.undeleter.run_undelete(caller, &request, job).await, request.name)
            }
        };
        self.record_item_result(result, &name, &name.to_string(), job).await
    }

    /// Fails if the process that resumes the job must run the item again.
    async fn record_item_result(
        &self,
        result: Result<ItemOutput>,
        name: &Name,
        label: &str,
        job: &mut JobContext,
    ) -> Result<ItemResult> {
        let (status, ItemOutput { size, message }) = match result {
            Ok(output) => (OperationStatus::Done, output),
            Err(error) if job.is_shutting_down() => return Err(error),
            Err(error) => (get_error_status(&error), ItemOutput::without_files(&error.message)),
        };
        job.confirm_lock().await?;
        let Job { kind, started_by, .. } = &job.job;
        if !matches!(kind, JobKind::Measure | JobKind::Retain) {
            self.system_session
                .components
                .audit_log
                .append_record(started_by, &format!("entry.{kind}"), label, status, &message)
                .await;
        }
        Ok(ItemResult { entry: String::new(), name: name.to_string(), status, size, message })
    }
}

#[async_trait]
impl JobHandler for JobDispatcher {
    async fn run_item(&mut self, item: &str, job: &mut JobContext) -> Result<ItemResult> {
        match job.job.kind {
            JobKind::Backup | JobKind::Restore | JobKind::Undelete => Box::pin(self.run_request_item(item, job)).await,
            JobKind::Optimize => {
                job.report_progress(|| item.to_owned()).await?;
                Box::pin(self.system_session.components.optimizer_runner.run_optimizer(&self.system_session, item, job))
                    .await
            }
            JobKind::Delete | JobKind::Expire | JobKind::MoveToTrash | JobKind::Retain | JobKind::Measure => {
                self.run_entry_item(item, job).await
            }
        }
    }
}
