//! Handlers for the table routes, which views share.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::failure::to_dotted_name;
use super::forwarding::rewrite_access_endpoints;
use super::request::PaginationParameters;
use super::{ErrorResponse, HandlerResult, IcebergRequest, respond_no_content};
use crate::domain::{EntryKind, Error, ErrorKind, Location, Name, Role};
use crate::format::iceberg::{Commit, NewTable, NewView};
use crate::service::Session;
use crate::service::recycle_bin::Rename;
use crate::service::registry::LoadTableResult;
use crate::service::tables::{Definition, ListTables};

#[derive(Deserialize)]
struct Identifier {
    namespace: Vec<String>,
    name: String,
}

impl Identifier {
    fn into_name(self, catalog: &Name) -> Name {
        Name::new(catalog.catalog(), self.namespace).child(&self.name)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct CreateRequest<T> {
    name: String,
    stage_create: Option<bool>,
    #[serde(flatten)]
    definition: T,
}

pub async fn list_tables(call: IcebergRequest, kind: EntryKind) -> HandlerResult {
    let paging: PaginationParameters = call.parse_query()?;
    let listing = call.session.run_query(ListTables {
        within: call.name.clone(),
        kind: Some(kind),
        after: paging.decode_page_token()?,
        limit: Some(paging.get_limit()),
    });
    let page = listing.await.map_err(|error| ErrorResponse::from_namespace_error(error, &call.name))?;
    let identifiers: Vec<_> = page
        .items
        .iter()
        .filter(|row| !row.is_delta)
        .map(|row| json!({"namespace": call.name.levels(), "name": row.name.leaf()}))
        .collect();
    Ok(Json(json!({"identifiers": identifiers, "next-page-token": page.next.map(hex::encode)})).into_response())
}

pub async fn create_table(mut call: IcebergRequest) -> HandlerResult {
    let request: Value = call.authorize_and_read_json("table.create", Role::Edit).await?;
    let CreateRequest::<NewTable> { name, stage_create, definition } =
        CreateRequest::deserialize(&request).map_err(Error::invalid)?;
    let definition =
        if stage_create == Some(true) { Definition::StagedTable(definition) } else { Definition::Table(definition) };
    let name = call.name.child(&name);
    build_create_response(
        &call.session,
        &name,
        EntryKind::Table,
        call.session.engine().create_table(&name, definition, &request).await,
    )
    .await
}

pub async fn create_view(mut call: IcebergRequest) -> HandlerResult {
    let request: Value = call.authorize_and_read_json("table.create", Role::Edit).await?;
    let CreateRequest::<NewView> { name, definition, .. } =
        CreateRequest::deserialize(&request).map_err(Error::invalid)?;
    let name = call.name.child(&name);
    build_create_response(
        &call.session,
        &name,
        EntryKind::View,
        call.session.engine().create_table(&name, Definition::View(definition), &request).await,
    )
    .await
}

pub async fn register_table(mut call: IcebergRequest, kind: EntryKind) -> HandlerResult {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Request {
        name: String,
        metadata_location: Location,
        overwrite: Option<bool>,
    }
    let request: Request = call.authorize_and_read_json("table.register", Role::Edit).await?;
    let name = call.name.child(&request.name);
    let registered = call
        .session
        .engine()
        .register_table(&name, kind, &request.metadata_location, request.overwrite == Some(true))
        .await;
    build_create_response(&call.session, &name, kind, registered).await
}

/// Builds the response to a request that creates or registers `name`, with Java's message for a name conflict.
async fn build_create_response(
    session: &Session,
    name: &Name,
    kind: EntryKind,
    result: Result<LoadTableResult, Error>,
) -> HandlerResult {
    match result {
        Err(error) if error.is(ErrorKind::NameTaken) => {
            let (existing_kind, kind_label) = get_existing_kind(session, name).await;
            let qualifier = if existing_kind == kind { "" } else { " with same name" };
            Err(error
                .kind
                .with_cause(format!("{kind_label}{qualifier} already exists: {}", to_dotted_name(name)))
                .into())
        }
        result => result
            .map(|served| build_load_response(served, name))
            .map_err(|error| ErrorResponse::from_table_error(error, name)),
    }
}

async fn get_existing_kind(session: &Session, name: &Name) -> (EntryKind, &'static str) {
    if session.engine().check_exists(name, EntryKind::View).await.is_ok() {
        (EntryKind::View, "View")
    } else {
        (EntryKind::Table, "Table")
    }
}

pub async fn load_table(call: IcebergRequest, kind: EntryKind) -> HandlerResult {
    let served = call
        .session
        .engine()
        .load_table(&call.name, kind)
        .await
        .map_err(|error| ErrorResponse::from_table_error(error, &call.name))?;
    let etag = compute_etag(&served);
    let if_none_match = call.headers.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok()).unwrap_or_default();
    // Vended credentials expire while the metadata stays the same.
    if served.access.is_empty()
        && if_none_match.split(',').any(|candidate| candidate.trim().trim_start_matches("W/") == etag)
    {
        return Ok((StatusCode::NOT_MODIFIED, [(ETAG, etag)]).into_response());
    }
    Ok(build_load_response(served, &call.name))
}

pub async fn check_table_exists(call: IcebergRequest, kind: EntryKind) -> HandlerResult {
    call.session
        .engine()
        .check_exists(&call.name, kind)
        .await
        .map_err(|error| ErrorResponse::from_table_error(error, &call.name))?;
    respond_no_content()
}

pub async fn commit_table(mut call: IcebergRequest, kind: EntryKind) -> HandlerResult {
    let commit: Commit = call.authorize_and_read_json("table.commit", Role::Edit).await?;
    let creates = commit.is_create();
    match call.session.engine().commit_tables(kind, &[(call.name.clone(), commit)]).await {
        Err(error) if creates && call.session.engine().check_exists(&call.name, EntryKind::View).await.is_ok() => {
            build_create_response(&call.session, &call.name, kind, Err(ErrorKind::NameTaken.with_cause(error))).await
        }
        committed => Ok(build_load_response(
            committed.map_err(|error| ErrorResponse::from_table_error(error, &call.name))?.remove(0),
            &call.name,
        )),
    }
}

pub async fn commit_transaction(mut call: IcebergRequest) -> HandlerResult {
    #[derive(Deserialize)]
    struct Change {
        identifier: Identifier,
        #[serde(flatten)]
        commit: Commit,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Request {
        table_changes: Vec<Change>,
    }
    let request: Request = call.authorize_and_read_json("table.commit", Role::Edit).await?;
    let commits: Vec<_> = request
        .table_changes
        .into_iter()
        .map(|change| (change.identifier.into_name(&call.name), change.commit))
        .collect();
    call.session.engine().commit_tables(EntryKind::Table, &commits).await?;
    respond_no_content()
}

pub async fn drop_table(call: IcebergRequest, kind: EntryKind) -> HandlerResult {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Parameters {
        purge_requested: Option<String>,
    }
    // PyIceberg capitalizes the value.
    let purge =
        call.parse_query::<Parameters>()?.purge_requested.map_or(Ok(false), |flag| flag.to_ascii_lowercase().parse());
    let purge = purge.map_err(|_| Error::invalid("purgeRequested is true or false"))?;
    call.session.engine().drop_table(call.name.clone(), kind, purge).await.map_err(|error| match error.kind {
        // Clients interpret a 404 as "the table does not exist".
        ErrorKind::NoSuchFile => Error::failed(error).into(),
        _ => ErrorResponse::from_table_error(error, &call.name),
    })?;
    respond_no_content()
}

pub async fn unregister_table(call: IcebergRequest) -> HandlerResult {
    call.session
        .engine()
        .unregister_table(&call.name)
        .await
        .map(|served| build_load_response(served, &call.name))
        .map_err(|error| ErrorResponse::from_table_error(error, &call.name))
}

pub async fn rename_table(mut call: IcebergRequest, kind: EntryKind) -> HandlerResult {
    #[derive(Deserialize)]
    struct Request {
        source: Identifier,
        destination: Identifier,
    }
    let request: Request = call.authorize_and_read_json("table.rename", Role::Edit).await?;
    let from = request.source.into_name(&call.name);
    let to = request.destination.into_name(&call.name);
    to.expect_table()?;
    match call.session.run_change(Rename { name: from.clone(), new_name: to.clone(), kind: Some(kind) }).await {
        Ok(_) => respond_no_content(),
        Err(error) if error.is(ErrorKind::NameTaken) => {
            let (_, kind_label) = get_existing_kind(&call.session, &to).await;
            Err(error
                .kind
                .with_cause(format!(
                    "Cannot rename {} to {}. {kind_label} already exists",
                    to_dotted_name(&from),
                    to_dotted_name(&to)
                ))
                .into())
        }
        Err(error) if error.is(ErrorKind::NoSuchDatabase) => Err(ErrorResponse::from_table_error(error, &to)),
        Err(error) => Err(ErrorResponse::from_table_error(error, &from)),
    }
}

/// Accepts and discards a report. Only the database is checked, since Trino reports on staged tables.
pub async fn report_metrics(mut call: IcebergRequest) -> HandlerResult {
    call.authorize_and_read_json::<serde::de::IgnoredAny>("database.load", Role::Read).await?;
    call.session
        .engine()
        .get_database_properties(&call.name.parent())
        .await
        .map_err(|error| ErrorResponse::from_table_error(error, &call.name))?;
    respond_no_content()
}

/// A metadata file is immutable, but lakebin may add `gc.enabled=false` to the response, which changes its length.
fn compute_etag(served: &LoadTableResult) -> String {
    format!(
        "\"{:032x}-{}\"",
        xxh3_128(served.location.as_ref().map_or("", Location::as_str).as_bytes()),
        served.json.len()
    )
}

/// Embeds the stored metadata JSON verbatim, so that unknown fields are preserved.
fn build_load_response(mut served: LoadTableResult, name: &Name) -> Response {
    let mut fields = rewrite_access_endpoints(std::mem::take(&mut served.access), name);
    fields.entry("config").or_insert(json!({}));
    fields.extend(served.location.as_ref().map(|location| ("metadata-location".into(), json!(location))));
    let body = [&b"{\"metadata\":"[..], &served.json, b",", &Value::from(fields).to_string().as_bytes()[1..]].concat();
    let etag = served.location.is_some().then(|| [(ETAG, compute_etag(&served))]);
    ([(CONTENT_TYPE, "application/json")], etag, body).into_response()
}
