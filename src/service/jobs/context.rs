//! What a job's handler sees of its job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::domain::{Error, Job, Result, Size};
use crate::state::{Lock, State};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// A job that this process runs. It holds the job's lock.
pub struct JobContext {
    pub job: Job,
    state: Arc<State>,
    shutdown: CancellationToken,
    lock: Lock,
    last_saved: Instant,
}

/// The result of one item that has succeeded.
pub struct ItemOutput {
    pub size: Size,
    pub message: String,
}

impl ItemOutput {
    pub fn without_files(message: &str) -> Self {
        Self { size: Size::default(), message: message.into() }
    }
}

impl JobContext {
    pub fn new(state: Arc<State>, shutdown: CancellationToken, job: Job, lock: Lock) -> Self {
        Self { job, state, shutdown, lock, last_saved: Instant::now() }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.is_cancelled()
    }

    /// Fails if another process may have taken the job over.
    pub async fn confirm_lock(&mut self) -> Result<()> {
        self.lock.check_still_held().await
    }

    /// Runs `work`, which must be safe to drop at any point, reports its progress, and stops it if the job is cancelled.
    pub async fn run_cancellable<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
        describe_progress: impl Fn() -> String,
    ) -> Result<T> {
        let monitor = async {
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                self.report_progress(&describe_progress).await?;
                if self.state.is_cancel_requested(&self.job.id).await? {
                    return Err(Error::refused("it was cancelled"));
                }
            }
        };
        tokio::select! { result = work => result, stopped = monitor => stopped }
    }

    /// Fails when the job must stop, so call it only where stopping is safe.
    pub async fn report_progress(&mut self, describe_progress: impl FnOnce() -> String) -> Result<()> {
        if self.is_shutting_down() {
            return Err(Error::failed("lakebin is shutting down"));
        }
        self.confirm_lock().await?;
        if self.last_saved.elapsed() > PROGRESS_INTERVAL {
            self.job.note = describe_progress();
            self.last_saved = Instant::now();
            self.state.save_job(&self.job).await?;
        }
        Ok(())
    }
}
