//! `lakebin serve`: the Iceberg REST catalog at `/v1`, lakebin's own API at `/api`, and the scheduler.

mod api;
mod auth;
mod body;
mod iceberg;
mod observability;
mod oidc;
mod openapi;
mod webhook;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
pub use iceberg::list_endpoints;

use crate::config::ServerConfig;
use crate::domain::{Error, ErrorKind, Result};
use crate::service::Service;
use crate::service::api::CycleMode;

/// How long in-flight requests may run after shutdown starts.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(20);

/// The state that all handlers share.
#[derive(Clone)]
struct AppState {
    service: Service,
    oidc: Option<Arc<oidc::Verifier>>,
    metrics: Arc<observability::Metrics>,
}

/// Serves until `shutdown` completes, then stops requests and jobs gracefully.
pub async fn serve(
    service: Service,
    config: &ServerConfig,
    listener: TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let tls = match &config.tls {
        Some(tls) => Some(RustlsConfig::from_pem_file(&tls.certificate, &tls.key).await.map_err(|error| {
            Error::invalid(format!(
                "cannot use the certificate {} with the key {}: {error}",
                tls.certificate.display(),
                tls.key.display()
            ))
        })?),
        None => None,
    };
    let app = AppState {
        service: service.clone(),
        oidc: config.oidc.clone().map(oidc::Verifier::new).transpose()?.map(Arc::new),
        metrics: Arc::default(),
    };
    let routes = Router::new()
        .merge(api::build_router())
        .merge(iceberg::build_router())
        .route("/health", get(observability::check_health))
        .route("/metrics", get(observability::export_metrics))
        .fallback(iceberg::handle_unknown_route)
        .method_not_allowed_fallback(iceberg::handle_unsupported_method)
        .layer(from_fn_with_state(app.clone(), observability::observe_request))
        .with_state(app)
        .into_make_service();

    service.initialize_catalogs().await;
    let notifying = config.webhook.clone().map(|webhook| webhook::spawn_webhook_task(webhook, &service)).transpose()?;
    service.start_scheduler(CycleMode::Server);
    let handle = Handle::<SocketAddr>::new();
    let shutdown_handle = handle.clone();
    tokio::spawn(async move {
        shutdown.await;
        shutdown_handle.graceful_shutdown(Some(SHUTDOWN_GRACE_PERIOD));
    });
    tracing::info!(address = %listener.local_addr()?, tls = tls.is_some(), "listening");
    listener.set_nonblocking(true)?;
    let server = axum_server::from_tcp(listener)?.handle(handle);
    let result = match tls {
        Some(tls) => server.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(routes).await,
        None => server.acceptor(NoDelayAcceptor).serve(routes).await,
    };
    service.shut_down().await;
    if let Some(notifying) = notifying {
        notifying.shutdown().await;
    }
    tracing::info!("stopped");
    Ok(result?)
}

fn to_status_code(kind: ErrorKind) -> StatusCode {
    use ErrorKind::*;
    match kind {
        Invalid => StatusCode::BAD_REQUEST,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Unauthenticated => StatusCode::UNAUTHORIZED,
        Forbidden | Refused | RetentionTooShort => StatusCode::FORBIDDEN,
        NameTaken | DatabaseGone | DatabaseNotEmpty | FilesMissing | Conflict => StatusCode::CONFLICT,
        NoSuchDatabase | NoSuchTable | NoSuchView | NoSuchFile | NotFound => StatusCode::NOT_FOUND,
        Damaged | Failed => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
