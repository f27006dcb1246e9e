//! The interface from the CLI and the TUI to the service, in process or over HTTP.

mod remote;

use std::time::Duration;

pub use remote::RemoteClient;

use crate::domain::{Confirmation, JobId, JobState, Outcome, Plan, Result};
use crate::service::Session;
use crate::service::api::{Change, Destructive, Query};
use crate::service::audit_log::Page;
use crate::service::jobs::{JobReport, ShowJob};

/// Runs service operations. Both variants accept the same requests and return the same errors.
///
/// A local write runs in its own task, so dropping the caller's future does not cancel it.
#[derive(Clone)]
pub enum Client {
    Local(Session),
    Remote(RemoteClient),
}

impl Client {
    pub async fn run_query<Q: Query>(&self, query: Q) -> Result<Q::Response> {
        match self {
            Self::Local(session) => session.run_query(query).await,
            Self::Remote(remote) => remote.post_read(&query).await,
        }
    }

    pub async fn run_change<C: Change>(&self, change: C) -> Result<Outcome> {
        match self.clone() {
            Self::Local(session) => {
                session.clone().service.spawn(async move { session.run_change(change).await }).await?
            }
            Self::Remote(remote) => remote.post_write(&change, None).await,
        }
    }

    pub async fn create_plan<D: Destructive>(&self, request: D) -> Result<Plan> {
        match self {
            Self::Local(session) => session.create_plan(request).await,
            Self::Remote(remote) => remote.post_read(&request).await,
        }
    }

    pub async fn apply_plan<D: Destructive>(&self, request: D, confirmation: Confirmation) -> Result<Outcome> {
        match self.clone() {
            Self::Local(session) => {
                session.clone().service.spawn(async move { session.apply_plan(request, &confirmation).await }).await?
            }
            Self::Remote(remote) => remote.post_write(&request, Some(&confirmation)).await,
        }
    }

    /// Fetches all pages of a list. `build_query` returns the query for the page after a cursor.
    pub async fn list_all_pages<T, Q: Query<Response = Page<T>>>(
        &self,
        build_query: impl Fn(Option<String>) -> Q,
    ) -> Result<Vec<T>> {
        let mut accumulated = self.run_query(build_query(None)).await?;
        while accumulated.next.is_some() {
            let page = self.run_query(build_query(accumulated.next)).await?;
            accumulated.items.extend(page.items);
            accumulated.next = page.next;
        }
        Ok(accumulated.items)
    }

    /// Polls until job `job_id` ends. Each poll calls `on_progress` with the job's state and all results so far.
    pub async fn wait_for_job(&self, job_id: &JobId, mut on_progress: impl FnMut(&JobReport)) -> Result<JobReport> {
        let mut results = Vec::new();
        let mut poll_interval = Duration::from_millis(2);
        loop {
            let mut report = self.run_query(ShowJob { id: job_id.to_owned(), skip: results.len() as u64 }).await?;
            results.append(&mut report.results);
            report.results = results;
            on_progress(&report);
            if report.job.state != JobState::Running {
                return Ok(report);
            }
            if let Self::Local(session) = self {
                session.service.check_not_interrupted(job_id).await?;
            }
            results = report.results;
            tokio::time::sleep(poll_interval).await;
            poll_interval = poll_interval.mul_f32(1.3).min(Duration::from_millis(100));
        }
    }

    /// Returns `local` or the server's host and port, for display.
    pub fn format_endpoint(&self) -> String {
        match self {
            Self::Local(_) => "local".into(),
            Self::Remote(remote) => remote.get_authority(),
        }
    }
}
