//! Handlers for the namespace routes.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use super::request::{NAMESPACE_SEPARATOR, PaginationParameters};
use super::{ErrorResponse, HandlerResult, IcebergRequest, respond_no_content};
use crate::domain::{Confirmation, Name, Properties, Role};
use crate::service::Session;
use crate::service::recycle_bin::DropDatabase;
use crate::service::tables::{CreateDatabase, ListDatabases};

pub async fn list_namespaces(call: IcebergRequest) -> HandlerResult {
    #[derive(Deserialize)]
    struct Parameters {
        parent: Option<String>,
    }
    // Some clients encode the separator twice.
    let parent = call
        .parse_query::<Parameters>()?
        .parent
        .filter(|parent| !parent.is_empty())
        .map(|parent| parent.replace("%1F", "\u{1f}"));
    let parent = Name::new(call.name.catalog(), parent.iter().flat_map(|levels| levels.split(NAMESPACE_SEPARATOR)));
    let paging = call.parse_query::<PaginationParameters>()?;
    let depth = parent.levels().len();

    // The ancestors of a database that the caller can see are also visible.
    let visible = call.session.run_query(ListDatabases { catalog: parent.catalog().to_owned() }).await?;
    let children: BTreeSet<&String> = visible
        .iter()
        .filter(|row| parent.contains(&row.name))
        .filter_map(|row| row.name.levels().get(depth))
        .collect();
    if children.is_empty() && depth > 0 {
        load_properties(&call.session, &parent).await?;
    }
    let after = paging.decode_page_token()?;
    let mut remaining = children.into_iter().filter(|child| after.as_ref().is_none_or(|after| *child > after));
    let page: Vec<&String> = remaining.by_ref().take(paging.get_limit() as usize).collect();
    let namespaces: Vec<Vec<String>> = page.iter().map(|child| parent.child(child).levels().to_vec()).collect();
    Ok(Json(json!({"namespaces": namespaces, "next-page-token": remaining.next().and(page.last()).map(hex::encode)}))
        .into_response())
}

pub async fn create_namespace(mut call: IcebergRequest) -> HandlerResult {
    #[derive(Deserialize)]
    struct Request {
        namespace: Vec<String>,
        properties: Option<Properties>,
    }
    let request: Request = call.authorize_and_read_json("database.create", Role::Admin).await?;
    let name = Name::new(call.name.catalog(), request.namespace);
    let session = call.session.to_namespace_session();
    let creating =
        session.run_change(CreateDatabase { name: name.clone(), properties: request.properties.unwrap_or_default() });
    creating.await.map_err(|error| ErrorResponse::from_namespace_error(error, &name))?;
    load_namespace(IcebergRequest { name, ..call }).await
}

pub async fn load_namespace(call: IcebergRequest) -> HandlerResult {
    let properties = load_properties(&call.session, &call.name).await?;
    Ok(Json(json!({"namespace": call.name.levels(), "properties": properties})).into_response())
}

pub async fn check_namespace_exists(call: IcebergRequest) -> HandlerResult {
    load_properties(&call.session, &call.name).await?;
    respond_no_content()
}

pub async fn drop_namespace(call: IcebergRequest) -> HandlerResult {
    let session = call.session.to_namespace_session();
    let dropping = session.apply_plan(DropDatabase { name: call.name.clone(), cascade: false }, &Confirmation::Force);
    dropping.await.map_err(|error| ErrorResponse::from_namespace_error(error, &call.name))?;
    respond_no_content()
}

pub async fn update_properties(mut call: IcebergRequest) -> HandlerResult {
    #[derive(Deserialize)]
    struct Request {
        removals: Option<Vec<String>>,
        updates: Option<Properties>,
    }
    let request: Request = call.authorize_and_read_json("database.update", Role::Admin).await?;
    let removals = request.removals.unwrap_or_default();
    let updates = request.updates.unwrap_or_default();
    if let Some(key) = removals.iter().find(|key| updates.contains_key(*key)) {
        return Err(ErrorResponse::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "UnprocessableEntityException",
            &format!("{key} is both updated and removed"),
        ));
    }
    let missing = call
        .session
        .to_namespace_session()
        .engine()
        .update_database(&call.name, &updates, &removals)
        .await
        .map_err(|error| ErrorResponse::from_namespace_error(error, &call.name))?;
    let removed: Vec<&String> = removals.iter().filter(|key| !missing.contains(key)).collect();
    Ok(Json(json!({"updated": updates.keys().collect::<Vec<_>>(), "removed": removed, "missing": missing}))
        .into_response())
}

async fn load_properties(session: &Session, name: &Name) -> Result<Properties, ErrorResponse> {
    session
        .engine()
        .get_database_properties(name)
        .await
        .map_err(|error| ErrorResponse::from_namespace_error(error, name))
}
