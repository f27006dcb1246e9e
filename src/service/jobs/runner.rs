//! Starts, resumes and finishes jobs.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::context::JobContext;
use crate::domain::{
    Caller, Clock, EntryId, EntryTask, Error, Hint, ItemResult, Job, JobId, JobKind, JobState, Note, OperationStatus,
    Progress, Reason, Result, Size, generate_short_id,
};
use crate::service::events::{EventBus, EventKind};
use crate::state::{LockKey, State};

/// Each running job holds up to three locks (a move four), and on PostgreSQL each lock is a connection.
const MAX_CONCURRENT_JOBS: usize = 6;

/// Moves have their own slots: a commit waits for one while it holds a lock that the other jobs may wait for.
const MAX_CONCURRENT_MOVES: usize = 3;

/// Runs the items of one job, in order. It may keep caches from one item to the next.
#[async_trait]
pub trait JobHandler: Send {
    /// An error interrupts the job, and the process that resumes it runs the item again.
    async fn run_item(&mut self, item: &str, job: &mut JobContext) -> Result<ItemResult>;
}

/// A request that is stored as one item of a job.
pub trait JobRequest: Serialize {
    const KIND: JobKind;
}

/// Creates one handler for each run of a job.
pub trait JobHandlerFactory: Send + Sync {
    fn create_handler(self: Arc<Self>) -> Box<dyn JobHandler>;
}

/// Starts and resumes jobs. Only the holder of a job's lock runs it, so processes can share jobs through the state
/// database.
pub struct JobRunner {
    state: Arc<State>,
    clock: Clock,
    events: Arc<EventBus>,
    tasks: TaskTracker,
    shutdown: CancellationToken,
    slots: Semaphore,
    move_slots: Semaphore,
    /// Weak, because the handlers start jobs too.
    handler_factory: OnceLock<Weak<dyn JobHandlerFactory>>,
    /// The jobs that run or wait for a slot in this process.
    launched_ids: Mutex<HashSet<JobId>>,
    /// A job that stopped in this process, and the cause, which may also keep it from being recorded.
    last_interruption: Mutex<Option<(JobId, Error)>>,
}

impl JobRunner {
    pub fn new(
        state: Arc<State>,
        clock: Clock,
        events: Arc<EventBus>,
        tasks: TaskTracker,
        shutdown: CancellationToken,
    ) -> Self {
        Self {
            state,
            clock,
            events,
            tasks,
            shutdown,
            slots: Semaphore::new(MAX_CONCURRENT_JOBS),
            move_slots: Semaphore::new(MAX_CONCURRENT_MOVES),
            handler_factory: OnceLock::new(),
            launched_ids: Mutex::default(),
            last_interruption: Mutex::default(),
        }
    }

    /// Until this is called, jobs are recorded and not run.
    pub fn set_handler_factory(&self, handler_factory: Weak<dyn JobHandlerFactory>) {
        self.handler_factory.get_or_init(|| handler_factory);
    }

    async fn start_job(self: &Arc<Self>, caller: &Caller, kind: JobKind, items: Vec<String>) -> Result<Option<JobId>> {
        if items.is_empty() {
            return Ok(None);
        }
        let job = Job {
            id: JobId::new(generate_short_id()),
            kind,
            state: JobState::Running,
            started_by: caller.actor(),
            started_at: self.clock.now(),
            done: 0,
            total: items.len() as u64,
            note: String::new(),
        };
        self.state.insert_job(&job, &items).await?;
        self.launch_job(job.id.clone());
        Ok(Some(job.id))
    }

    /// Starts a job in the background and returns its id, unless `ids` is empty.
    pub async fn start_entry_job(
        self: &Arc<Self>,
        caller: &Caller,
        task: EntryTask,
        ids: Vec<EntryId>,
    ) -> Result<Option<JobId>> {
        self.start_job(caller, task.into(), ids.iter().map(EntryId::to_string).collect()).await
    }

    pub async fn start_optimizer_job(self: &Arc<Self>, optimizer_keys: Vec<String>) -> Result<Option<JobId>> {
        self.start_job(Caller::system(), JobKind::Optimize, optimizer_keys).await
    }

    pub async fn start_request_job<R: JobRequest>(
        self: &Arc<Self>,
        caller: &Caller,
        requests: &[R],
    ) -> Result<Option<JobId>> {
        let items = requests.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        self.start_job(caller, R::KIND, items).await
    }

    /// Runs the job in the background, unless another task or process does.
    pub fn launch_job(self: &Arc<Self>, id: JobId) {
        let Some(handler_factory) = self.handler_factory.get().and_then(Weak::upgrade) else { return };
        if !self.launched_ids.lock().insert(id.clone()) {
            return;
        }
        let runner = self.clone();
        self.tasks.spawn(async move {
            if let Err(error) = runner.run_if_unlocked(&id, handler_factory.create_handler()).await {
                tracing::warn!(job = %id, %error, "a job was interrupted and will be resumed");
                *runner.last_interruption.lock() = Some((id.clone(), error));
            }
            runner.launched_ids.lock().remove(&id);
        });
    }

    /// An interrupted job stays in the state `running`, without a runner, until the scheduler resumes it.
    async fn has_runner(&self, id: &JobId) -> Result<bool> {
        let is_launched = self.launched_ids.lock().contains(id);
        Ok(is_launched || self.state.try_lock(LockKey::Job(id)).await?.is_none())
    }

    /// Returns once no process runs the job, or this one is shutting down.
    pub async fn wait_for_job(&self, id: &JobId) -> Result<()> {
        while self.has_runner(id).await? && !self.shutdown.is_cancelled() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// Fails if the job was interrupted, since a command that waits for it has no scheduler to resume it.
    pub async fn check_not_interrupted(&self, id: &JobId) -> Result<()> {
        if self.has_runner(id).await? || self.state.get_job(id).await?.state != JobState::Running {
            return Ok(());
        }
        let interruption = self.last_interruption.lock().clone().filter(|(job_id, _)| job_id == id);
        let reason = Reason::JobInterrupted { job_id: id.clone() };
        let error = match interruption {
            Some((_, cause)) => Error::failed(cause).with_reason(reason),
            None => Error::failed(reason),
        };
        Err(error.with_hint(Hint::ResumeJob))
    }

    async fn run_if_unlocked(&self, id: &JobId, mut handler: Box<dyn JobHandler>) -> Result<()> {
        let is_move = self.state.get_job(id).await?.kind == JobKind::MoveToTrash;
        let _slot = if is_move { &self.move_slots } else { &self.slots }.acquire().await.map_err(Error::failed)?;
        let Some(lock) = self.state.try_lock(LockKey::Job(id)).await? else { return Ok(()) };
        let job = self.state.get_job(id).await?;
        if job.state != JobState::Running {
            return Ok(());
        }
        let remaining_items = self.state.list_job_items(id).await?.into_iter().skip(job.done as usize);
        let mut context = JobContext::new(self.state.clone(), self.shutdown.clone(), job, lock);
        for item in remaining_items {
            if self.state.is_cancel_requested(id).await? {
                break;
            }
            let result = handler.run_item(&item, &mut context).await?;
            self.state.add_job_result(&context.job, &result).await?;
            context.job.done += 1;
        }
        self.finish_job(&mut context.job).await
    }

    async fn finish_job(&self, job: &mut Job) -> Result<()> {
        let results = self.state.list_job_results(&job.id, 0).await?.into_iter();
        let (succeeded, failed): (Vec<_>, Vec<_>) = results.partition(|result| result.status == OperationStatus::Done);
        job.state = match failed.is_empty() {
            _ if job.done < job.total => JobState::Cancelled,
            true => JobState::Done,
            false => JobState::Failed,
        };
        let size: Size = succeeded.iter().map(|result| result.size).sum();
        job.note =
            Progress::Finished { kind: job.kind, done_count: succeeded.len() as u64, total_count: job.total, size }
                .to_string();
        self.state.save_job(job).await?;
        for result in failed {
            let text = Note::JobFailed {
                job_id: job.id.clone(),
                kind: job.kind,
                item: result.name.to_string(),
                message: result.message.to_string(),
            };
            self.events.publish(EventKind::JobFailed, job.id.as_str(), result.name.parse().ok().as_ref(), text);
        }
        Ok(())
    }
}
