//! Posts events to the configured URL.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::config::WebhookConfig;
use crate::domain::{Error, Result};
use crate::service::{Event, Service};

const MAX_RETRIES: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(5);

/// A handle to the task that delivers events.
pub struct WebhookTask {
    task: JoinHandle<()>,
    stop: CancellationToken,
}

impl WebhookTask {
    /// Stops the task, waiting up to `TIMEOUT` for queued events to be sent.
    pub async fn shutdown(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(TIMEOUT, self.task).await;
    }
}

pub fn spawn_webhook_task(config: WebhookConfig, service: &Service) -> Result<WebhookTask> {
    let url =
        Url::parse(&config.url).map_err(|error| Error::invalid(error).context("server.webhook.url is not a URL"))?;
    let http = reqwest::Client::builder().timeout(TIMEOUT).build().map_err(Error::failed)?;
    let (mut events, stop) = (service.subscribe(), CancellationToken::new());
    let stopped = stop.clone();
    let task = tokio::spawn(async move {
        loop {
            let received = tokio::select! {
                biased;
                received = events.recv() => received,
                () = stopped.cancelled() => return,
            };
            match received {
                Ok(event)
                    if event
                        .name
                        .as_ref()
                        .is_some_and(|name| config.mute.iter().any(|pattern| pattern.matches(name))) => {}
                Ok(event) => post_event(&http, &url, &event).await,
                Err(RecvError::Lagged(missed)) => {
                    tracing::warn!(missed, "the webhook is too slow, and events were skipped")
                }
                Err(RecvError::Closed) => return,
            }
        }
    });
    Ok(WebhookTask { task, stop })
}

async fn post_event(http: &reqwest::Client, url: &Url, event: &Event) {
    let post = async || http.post(url.clone()).json(event).send().await?.error_for_status();
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(MAX_RETRIES);
    if let Err(error) = post.retry(backoff).await {
        // The URL is omitted because it contains the webhook's secret.
        tracing::warn!(error = %error.without_url(), event = %event.event, "the webhook failed");
    }
}
