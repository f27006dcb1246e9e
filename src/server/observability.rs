//! The health check, Prometheus metrics and the request log.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde_json::json;

use super::AppState;
use crate::domain::{Error, Result};
use crate::service::api::ListCatalogs;
use crate::service::jobs::ListJobs;

type Labels = Vec<(&'static str, String)>;

/// Request counts and latencies by route.
pub struct Metrics {
    requests: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 3.0, 10))),
        }
    }
}

/// Logs and counts each request. It runs in its own task, so that a client disconnect cannot cancel a drop midway.
pub async fn observe_request(State(app): State<AppState>, request: Request, next: Next) -> Response {
    // Unmatched requests share one label, to bound the label cardinality.
    let route: Arc<str> = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).into();
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    let start = Instant::now();
    let response = app
        .service
        .spawn(next.run(request))
        .await
        .unwrap_or_else(|panic| super::iceberg::ErrorResponse::from(Error::from(panic)).into_response());
    let status = response.status().as_u16();
    let seconds = start.elapsed().as_secs_f64();
    app.metrics.seconds.get_or_create(&vec![("route", route.to_string())]).observe(seconds);
    app.metrics.requests.get_or_create(&vec![("route", route.to_string()), ("status", status.to_string())]).inc();
    match response.extensions().get::<Error>() {
        Some(error) if status >= 500 => tracing::error!(%method, path, status, seconds, %error, "request"),
        _ if &*route == "/health" => {}
        _ => tracing::info!(%method, path, status, seconds, "request"),
    }
    response
}

/// Unauthenticated, so it reveals only whether the state database is reachable.
pub async fn check_health(State(app): State<AppState>) -> Response {
    match app.service.check_health().await {
        Ok(()) => Json(json!({"status": "ok"})).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, axum::Extension(error), Json(json!({"status": "unavailable"})))
            .into_response(),
    }
}

/// The bin metrics cover only what the authenticated user can see.
pub async fn export_metrics(State(app): State<AppState>, headers: HeaderMap) -> Result<Response> {
    let session = app.authenticate_request(&headers).await?;
    let [enabled, entries, bytes, jobs] = std::array::from_fn(|_| Family::<Labels, Gauge>::default());
    for row in session.run_query(ListCatalogs::default()).await? {
        for (gauge, value) in
            [(&enabled, u64::from(row.bin.enabled)), (&entries, row.bin.entries), (&bytes, row.bin.size.bytes)]
        {
            gauge.get_or_create(&vec![("catalog", row.bin.catalog.escape_default().to_string())]).set(value as i64);
        }
    }
    for job in session.run_query(ListJobs {}).await? {
        jobs.get_or_create(&vec![("work", job.kind.to_string()), ("state", job.state.to_string())]).inc();
    }
    let mut registry = Registry::with_prefix("lakebin");
    registry.register("requests", "Requests answered", app.metrics.requests.clone());
    registry.register("request_seconds", "Time to answer a request", app.metrics.seconds.clone());
    registry.register("bin_enabled", "Whether the catalog has a bin", enabled);
    registry.register("bin_entries", "Entries in the bin", entries);
    registry.register("bin_bytes", "Bytes that the bin holds", bytes);
    registry.register("recent_jobs", "The last 500 jobs", jobs);
    let mut text = String::new();
    encode(&mut text, &registry).map_err(Error::failed)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
