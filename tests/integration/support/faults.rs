use async_trait::async_trait;
use lakebin::domain::{Error, Location, Result};
use lakebin::storage::{Interceptor, RequestKind};
use parking_lot::Mutex;

type RequestPredicate = Box<dyn FnMut(RequestKind, &Location) -> bool + Send>;

/// Records every storage request, and injects failures or a crash.
#[derive(Default)]
pub struct FaultInjector {
    pub requests: Mutex<Vec<(RequestKind, Location)>>,
    failure_predicate: Mutex<Option<RequestPredicate>>,
    crash_index: Mutex<Option<usize>>,
}

impl FaultInjector {
    pub fn clear(&self) {
        self.requests.lock().clear();
        *self.failure_predicate.lock() = None;
        *self.crash_index.lock() = None;
    }

    pub fn fail_when(&self, predicate: impl FnMut(RequestKind, &Location) -> bool + Send + 'static) {
        *self.failure_predicate.lock() = Some(Box::new(predicate));
    }

    /// Unwinds the task at request `index`. Like SIGKILL, this skips error handling and releases the task's locks.
    pub fn crash_at(&self, index: usize) {
        self.clear();
        *self.crash_index.lock() = Some(index);
    }

    pub fn has_crashed(&self) -> bool {
        self.crash_index.lock().is_some_and(|index| self.requests.lock().len() > index)
    }
}

#[async_trait]
impl Interceptor for FaultInjector {
    async fn before_request(&self, request: RequestKind, location: &Location) -> Result<()> {
        self.requests.lock().push((request, location.clone()));
        if self.has_crashed() {
            std::panic::resume_unwind(Box::new("crash"));
        }
        match self.failure_predicate.lock().as_mut().is_some_and(|predicate| predicate(request, location)) {
            true => Err(Error::failed(format!("cannot {request} {location}: SlowDown"))),
            false => Ok(()),
        }
    }
}
