//! The Iceberg REST catalog protocol. The `prefix` in each path is the catalog's name.

mod failure;
mod forwarding;
mod namespaces;
mod request;
mod tables;

use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on, post};
use axum::{Json, Router};
pub use failure::ErrorResponse;
use request::IcebergRequest;
use serde_json::json;

use super::{AppState, auth};
use crate::domain::EntryKind::{Table, View};
use crate::net::percent_encode;

const TABLE: &str = "/v1/{prefix}/namespaces/{namespace}/tables/{table}";

type HandlerResult = Result<Response, ErrorResponse>;

/// The single source of both the router and the `endpoints` that are advertised to clients.
fn build_route_table() -> Vec<(Method, &'static str, MethodRouter<AppState>)> {
    macro_rules! routes {
        ($($method:ident $path:literal $handler:expr;)*) => {
            vec![$((Method::$method, concat!("/v1/{prefix}", $path), on(MethodFilter::$method, $handler))),*]
        };
    }
    routes! {
        GET    "/namespaces"                                       namespaces::list_namespaces;
        POST   "/namespaces"                                       namespaces::create_namespace;
        GET    "/namespaces/{namespace}"                           namespaces::load_namespace;
        HEAD   "/namespaces/{namespace}"                           namespaces::check_namespace_exists;
        DELETE "/namespaces/{namespace}"                           namespaces::drop_namespace;
        POST   "/namespaces/{namespace}/properties"                namespaces::update_properties;
        GET    "/namespaces/{namespace}/tables"                    |call| tables::list_tables(call, Table);
        POST   "/namespaces/{namespace}/tables"                    tables::create_table;
        POST   "/namespaces/{namespace}/register"                  |call| tables::register_table(call, Table);
        GET    "/namespaces/{namespace}/tables/{table}"            |call| tables::load_table(call, Table);
        HEAD   "/namespaces/{namespace}/tables/{table}"            |call| tables::check_table_exists(call, Table);
        POST   "/namespaces/{namespace}/tables/{table}"            |call| tables::commit_table(call, Table);
        DELETE "/namespaces/{namespace}/tables/{table}"            |call| tables::drop_table(call, Table);
        POST   "/namespaces/{namespace}/tables/{table}/unregister" tables::unregister_table;
        POST   "/namespaces/{namespace}/tables/{table}/metrics"    tables::report_metrics;
        POST   "/tables/rename"                                    |call| tables::rename_table(call, Table);
        POST   "/transactions/commit"                              tables::commit_transaction;
        GET    "/namespaces/{namespace}/views"                     |call| tables::list_tables(call, View);
        POST   "/namespaces/{namespace}/views"                     tables::create_view;
        POST   "/namespaces/{namespace}/register-view"             |call| tables::register_table(call, View);
        GET    "/namespaces/{namespace}/views/{view}"              |call| tables::load_table(call, View);
        HEAD   "/namespaces/{namespace}/views/{view}"              |call| tables::check_table_exists(call, View);
        POST   "/namespaces/{namespace}/views/{view}"              |call| tables::commit_table(call, View);
        DELETE "/namespaces/{namespace}/views/{view}"              |call| tables::drop_table(call, View);
        POST   "/views/rename"                                     |call| tables::rename_table(call, View);
    }
}

pub fn build_router() -> Router<AppState> {
    let router = Router::new()
        .route("/v1/config", get(get_config))
        .route("/v1/oauth/tokens", post(auth::issue_token))
        .route(&format!("{TABLE}/sign"), post(forwarding::sign_request))
        .route(&format!("{TABLE}/credentials"), get(forwarding::forward_request))
        .route(&format!("{TABLE}/plan"), post(forwarding::forward_request))
        .route(&format!("{TABLE}/plan/{{id}}"), get(forwarding::forward_request).delete(forwarding::forward_request))
        .route(&format!("{TABLE}/tasks"), post(forwarding::forward_request));
    build_route_table().into_iter().fold(router, |router, (_, path, handler)| router.route(path, handler))
}

/// The advertised endpoints, such as `GET /v1/{prefix}/namespaces`.
pub fn list_endpoints() -> Vec<String> {
    build_route_table().into_iter().map(|(method, path, _)| format!("{method} {path}")).collect()
}

async fn get_config(call: IcebergRequest) -> HandlerResult {
    let catalog = call.session.engine().choose_catalog(request::parse_warehouse(&call.uri)?.as_deref())?;
    let mut defaults = Default::default();
    let mut endpoints = list_endpoints();
    if let Some((settings, routes)) = call.session.engine().get_upstream_config(&catalog).await? {
        endpoints
            .extend(routes.into_iter().chain(["POST /sign"]).map(|route| route.replacen(' ', &format!(" {TABLE}"), 1)));
        defaults = settings;
    }
    Ok(Json(json!({"defaults": defaults, "overrides": {"prefix": percent_encode(&catalog)}, "endpoints": endpoints}))
        .into_response())
}

pub async fn handle_unknown_route() -> ErrorResponse {
    ErrorResponse::new(StatusCode::NOT_FOUND, "NotFoundException", "there is no such route")
}

pub async fn handle_unsupported_method() -> ErrorResponse {
    ErrorResponse::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "UnsupportedOperationException",
        "this route does not take that method",
    )
}

fn respond_no_content() -> HandlerResult {
    Ok(StatusCode::NO_CONTENT.into_response())
}
