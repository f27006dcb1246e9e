//! Background loading, so that rendering never blocks on the service.

use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::ui::UiContext;
use crate::domain::Result;

/// At most one background task and its results. Dropping or restarting it aborts the task.
pub struct Fetch<T>(Option<(UnboundedReceiver<Result<T>>, AbortOnDropHandle<()>)>);

impl<T> Default for Fetch<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Fetch<T> {
    /// Spawns `future`, aborting any running fetch.
    pub fn start<A: Into<T>>(&mut self, ui: &UiContext, future: impl Future<Output = Result<A>> + Send + 'static) {
        self.start_stream(ui, futures::stream::once(future));
    }

    /// Spawns `updates`, a stream in which each item supersedes the previous one.
    pub fn start_stream<A: Into<T>>(
        &mut self,
        ui: &UiContext,
        updates: impl Stream<Item = Result<A>> + Send + 'static,
    ) {
        let (sender, receiver) = unbounded_channel();
        let ui = ui.clone();
        let task = tokio::spawn(updates.for_each(move |update| {
            let _ = sender.send(update.map(A::into));
            ui.request_redraw();
            std::future::ready(())
        }));
        self.0 = Some((receiver, AbortOnDropHandle::new(task)));
    }

    pub fn is_running(&self) -> bool {
        self.0.as_ref().is_some_and(|(receiver, task)| !task.is_finished() || !receiver.is_empty())
    }

    pub fn take_latest_result(&mut self) -> Option<Result<T>> {
        let (receiver, _) = self.0.as_mut()?;
        std::iter::from_fn(|| receiver.try_recv().ok()).last()
    }
}

/// A cached value for the selected row, refetched when `cache_key` or the UI's epoch changes.
pub struct DetailCache<T> {
    cache_key: String,
    epoch: u64,
    fetch: Fetch<T>,
    pub value: Option<Result<T>>,
}

impl<T> Default for DetailCache<T> {
    fn default() -> Self {
        Self { cache_key: String::new(), epoch: 0, fetch: Fetch::default(), value: None }
    }
}

impl<T: Send + 'static> DetailCache<T> {
    /// Delays each fetch, so that scrolling past a row sends no request.
    const DEBOUNCE_DELAY: Duration = Duration::from_millis(40);

    /// Starts `load` if the cached value is stale. Returns `true` if this call received a new value.
    pub fn refresh_if_stale<F: Future<Output = Result<T>> + Send + 'static>(
        &mut self,
        ui: &UiContext,
        cache_key: &str,
        load: impl FnOnce(UiContext) -> F,
    ) -> bool {
        if self.cache_key != cache_key {
            self.value = None;
        }
        if self.cache_key != cache_key || self.epoch != ui.epoch {
            self.cache_key = cache_key.to_owned();
            self.epoch = ui.epoch;
            let future = load(ui.clone());
            self.fetch.start(ui, async move {
                tokio::time::sleep(Self::DEBOUNCE_DELAY).await;
                future.await
            });
        }
        self.fetch.take_latest_result().map(|value| self.value = Some(value)).is_some()
    }

    pub fn get_loaded_value(&self) -> Option<&T> {
        self.value.as_ref()?.as_ref().ok()
    }
}
