//! The operations on jobs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::runner::JobRunner;
use crate::domain::{Caller, Error, ItemResult, Job, JobState, OperationStatus, Outcome, Result};
use crate::state::State;

const MAX_LISTED_JOBS: u32 = 500;

/// Lists recent jobs, newest first: all for an administrator, else the caller's own.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListJobs {}

/// Shows a job with what it did to each entry.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShowJob {
    pub id: String,
    /// Results that the caller has already.
    #[serde(default)]
    pub skip: u64,
}

/// A job with the results of its items.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct JobReport {
    #[serde(flatten)]
    pub job: Job,
    pub results: Vec<ItemResult>,
}

/// Stops a job after the entry that it is working on.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CancelJob {
    pub id: String,
}

/// Lists, shows and cancels jobs.
pub struct JobMonitor {
    pub state: Arc<State>,
    pub jobs: Arc<JobRunner>,
}

impl JobMonitor {
    pub async fn list_jobs(&self, caller: &Caller, _request: ListJobs) -> Result<Vec<Job>> {
        Ok(self
            .state
            .list_recent_jobs(MAX_LISTED_JOBS)
            .await?
            .into_iter()
            .filter(|job| self.is_visible_job(caller, job))
            .collect())
    }

    pub async fn show_job(&self, caller: &Caller, request: ShowJob) -> Result<JobReport> {
        let job = self.state.get_job(&request.id).await?;
        if !self.is_visible_job(caller, &job) {
            caller.require_admin("see other people's jobs")?;
        }
        let mut results = self.state.list_job_results(&job.id, request.skip).await?;
        for result in results.iter_mut().filter(|result| result.status != OperationStatus::Done) {
            result.message = caller.redact_error(Some(std::mem::take(&mut result.message))).unwrap_or_default();
        }
        Ok(JobReport { results, job })
    }

    pub async fn cancel_job(&self, request: CancelJob) -> Result<Outcome> {
        let job = self.state.get_job(&request.id).await?;
        if job.state != JobState::Running {
            return Err(Error::refused(format!("the job {} has ended already", job.id)));
        }
        self.state.request_cancel(&job.id).await?;
        self.jobs.launch_job(job.id.clone());
        Ok(Outcome::new(format!("The job {} stops after its current entry.", job.id)))
    }

    fn is_visible_job(&self, caller: &Caller, job: &Job) -> bool {
        caller.is_admin() || job.started_by == caller.actor()
    }
}
