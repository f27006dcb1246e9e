//! The service of one process: its shared state, its background work and sign-in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::broadcast::Receiver;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::components::Components;
use super::job_dispatcher::JobDispatcher;
use super::scheduler::CycleMode;
use super::session::Session;
use crate::config::Config;
use crate::domain::{Access, Caller, Clock, Name, Result};
use crate::service::catalogs::Catalogs;
use crate::service::events::{Event, EventBus};
use crate::service::gc::ReferenceIndex;
use crate::service::jobs::{JobHandler, JobHandlerFactory, JobRunner};
use crate::service::registry::{LoadCache, SearchCache, build_load_cache, build_search_cache};
use crate::service::tables::CommitLocks;
use crate::state::State;
use crate::storage::Interceptor;

const MIN_CYCLE_INTERVAL: Duration = Duration::from_secs(10);
const MAX_CYCLE_INTERVAL: Duration = Duration::from_secs(120);

/// How to open a [`Service`].
#[derive(Clone, Default)]
pub struct Options {
    pub clock: Clock,
    pub read_only: bool,
    pub interceptor: Option<Arc<dyn Interceptor>>,
}

/// What exists once in a process, whichever view of the catalogs a component has.
pub struct Shared {
    pub state: Arc<State>,
    pub clock: Clock,
    pub read_only: bool,
    pub events: Arc<EventBus>,
    pub jobs: Arc<JobRunner>,
    pub tasks: TaskTracker,
    pub shutdown: CancellationToken,
    pub load_cache: LoadCache,
    pub search_cache: SearchCache,
    pub commit_locks: Arc<CommitLocks>,
}

/// A handle to the running service. Clones share everything.
#[derive(Clone)]
pub struct Service {
    inner: Arc<ServiceInner>,
}

struct ServiceInner {
    shared: Shared,
    /// For the catalogs as they are configured.
    components: Arc<Components>,
}

impl JobHandlerFactory for ServiceInner {
    fn create_handler(self: Arc<Self>) -> Box<dyn JobHandler> {
        let index = ReferenceIndex::new(&self.shared.state, &self.components.catalogs);
        Box::new(JobDispatcher::new(Service { inner: self }.session(Caller::system().clone()), index))
    }
}

impl Service {
    /// Also completes or rolls back the work that an earlier process left unfinished.
    pub async fn open(config: &Config, options: Options) -> Result<Self> {
        let Options { clock, read_only, interceptor } = options;
        let state = Arc::new(State::open(&config.state).await?);
        let events = Arc::new(EventBus::new(clock.clone()));
        let tasks = TaskTracker::new();
        let shutdown = CancellationToken::new();
        let shared = Shared {
            jobs: Arc::new(JobRunner::new(
                state.clone(),
                clock.clone(),
                events.clone(),
                tasks.clone(),
                shutdown.clone(),
            )),
            load_cache: build_load_cache(),
            search_cache: build_search_cache(),
            commit_locks: Arc::default(),
            state,
            clock,
            read_only,
            events,
            tasks,
            shutdown,
        };
        let components = Arc::new(Components::new(&shared, Catalogs::new(config, interceptor)));
        let inner = Arc::new(ServiceInner { shared, components });
        inner.shared.jobs.set_handler_factory(Arc::<ServiceInner>::downgrade(&inner));
        inner.components.scheduler.recover_from_crashes().await?;
        Ok(Self { inner })
    }

    pub fn session(&self, caller: Caller) -> Session {
        Session { service: self.clone(), components: self.inner.components.clone(), caller }
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.inner.shared
    }

    pub fn clock(&self) -> &Clock {
        &self.shared().clock
    }

    pub fn subscribe(&self) -> Receiver<Event> {
        self.shared().events.subscribe()
    }

    pub async fn check_health(&self) -> Result<()> {
        self.shared().state.ping().await
    }

    /// Spawns a task that runs to completion even if its client disconnects.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.shared().tasks.spawn(task)
    }

    pub async fn wait_for_tasks(&self) {
        let tasks = &self.shared().tasks;
        tasks.close();
        tasks.wait().await;
        tasks.reopen();
    }

    /// Stops jobs at their next safe point, and waits for them. The next process resumes them.
    pub async fn shut_down(&self) {
        self.shared().shutdown.cancel();
        self.wait_for_tasks().await;
    }

    pub async fn check_not_interrupted(&self, job_id: &str) -> Result<()> {
        self.shared().jobs.check_not_interrupted(job_id).await
    }

    /// Runs cycles of background work until the service shuts down.
    pub fn start_scheduler(&self, mode: CycleMode) {
        let service = self.clone();
        self.spawn(async move {
            let shutdown = &service.shared().shutdown;
            while !shutdown.is_cancelled() {
                let started = Instant::now();
                if let Err(error) = service.run_cycle(mode).await {
                    tracing::warn!(%error, "a scheduler cycle failed");
                }
                // A long cycle must not keep a core busy.
                let interval = (started.elapsed() * 20).clamp(MIN_CYCLE_INTERVAL, MAX_CYCLE_INTERVAL);
                shutdown.run_until_cancelled(tokio::time::sleep(interval)).await;
            }
        });
    }

    pub async fn run_cycle(&self, mode: CycleMode) -> Result<()> {
        self.inner.components.scheduler.run_cycle(mode).await
    }

    pub async fn initialize_catalog(&self, catalog: &str) -> Result<()> {
        self.inner.components.databases.initialize_catalog(catalog).await
    }

    pub async fn initialize_catalogs(&self) {
        self.inner.components.databases.initialize_catalogs().await
    }

    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        self.inner.components.users.authenticate(token).await
    }

    pub async fn authenticate_upstream(&self, catalog: Option<&str>, token: &str) -> Result<Option<Caller>> {
        self.inner.components.forwarder.authenticate_upstream(catalog, token).await
    }

    pub async fn get_local_caller(&self, acting_as: Option<&str>) -> Result<Caller> {
        self.inner.components.users.get_local_caller(acting_as).await
    }

    pub async fn build_external_caller(
        &self,
        name: String,
        admin: bool,
        access: Vec<(&Name, Access)>,
    ) -> Result<Caller> {
        self.inner.components.users.build_external_caller(name, admin, access).await
    }
}
