//! Routes that are forwarded to an upstream REST catalog, and the endpoint properties that point engines to them.

use axum::Json;
use axum::http::Method;
use axum::response::IntoResponse;
use serde_json::{Map, Value};

use super::request::NAMESPACE_SEPARATOR;
use super::{ErrorResponse, HandlerResult, IcebergRequest, respond_no_content};
use crate::domain::{Name, Role};
use crate::net::percent_encode;

/// Forwards credential and scan planning requests.
pub async fn forward_request(mut call: IcebergRequest) -> HandlerResult {
    let body: Option<Value> = if call.method == Method::POST {
        Some(call.authorize_and_read_json("table.load", Role::Read).await?)
    } else {
        None
    };
    let answer = call
        .session
        .engine()
        .forward_request(&call.name, call.method.clone(), &call.trailing_segments, body.as_ref())
        .await;
    match answer.map_err(|error| ErrorResponse::from_table_error(error, &call.name))? {
        Value::Object(fields) => Ok(Json(rewrite_access_endpoints(fields, &call.name)).into_response()),
        _ => respond_no_content(),
    }
}

pub async fn sign_request(mut call: IcebergRequest) -> HandlerResult {
    let request: Value = call.authorize_and_read_json("table.sign", Role::Read).await?;
    Ok(Json(call.session.engine().forward_signing(&call.name, &request).await?).into_response())
}

/// Points the signer and credential endpoints at lakebin: the engine sends them its token, which only lakebin accepts.
pub fn rewrite_access_endpoints(mut access: Map<String, Value>, table: &Name) -> Map<String, Value> {
    let namespace = percent_encode(&table.parent().levels().join(&NAMESPACE_SEPARATOR.to_string()));
    let route = format!(
        "v1/{}/namespaces/{namespace}/tables/{}",
        percent_encode(table.catalog()),
        percent_encode(table.leaf())
    );
    let rewrite_config = |config: Option<&mut Value>| {
        let Some(Value::Object(config)) = config else { return };
        config.retain(|key, _| !key.ends_with("signer.uri"));
        for (_, endpoint) in config.iter_mut().filter(|(key, _)| key.ends_with("refresh-credentials-endpoint")) {
            *endpoint = format!("{route}/credentials").into();
        }
        config
            .extend(["s3.signer.endpoint", "signer.endpoint"].map(|key| (key.into(), format!("{route}/sign").into())));
    };
    rewrite_config(access.get_mut("config"));
    let vended = access.get_mut("storage-credentials").and_then(Value::as_array_mut);
    vended.into_iter().flatten().for_each(|credential| rewrite_config(credential.get_mut("config")));
    access
}
