//! The request extractor for the Iceberg routes: authentication, path parsing and pagination.

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ErrorResponse;
use crate::domain::{Error, Name, Result, Role};
use crate::server::{AppState, body};
use crate::service::Session;

/// The ASCII unit separator, which delimits the levels of a namespace.
pub const NAMESPACE_SEPARATOR: char = '\u{1f}';

/// An authenticated request to an Iceberg route. Its body has not been read yet.
pub struct IcebergRequest {
    pub session: Session,
    pub headers: HeaderMap,
    /// The catalog, namespace or table that the path identifies.
    pub name: Name,
    /// The path segments after the table name.
    pub trailing_segments: Vec<String>,
    pub method: Method,
    pub uri: Uri,
    pub body: Body,
}

/// The `pageToken` and `pageSize` query parameters.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PaginationParameters {
    pub page_token: Option<String>,
    pub page_size: Option<std::num::NonZeroU32>,
}

impl PaginationParameters {
    /// The spec requires an unpaginated response unless the client sends `pageToken`, even an empty one.
    pub fn get_limit(&self) -> u32 {
        self.page_token.as_ref().and(self.page_size).map_or(u32::MAX, Into::into)
    }

    /// A token is the hex-encoded last name of the previous page, so that no client alters it by URL encoding.
    pub fn decode_page_token(&self) -> Result<Option<String>> {
        let decode = |token: &String| String::from_utf8(hex::decode(token).ok()?).ok();
        let token = self.page_token.as_ref().filter(|token| !token.is_empty());
        token
            .map(|token| decode(token).ok_or_else(|| Error::invalid("the pageToken is not from an earlier page")))
            .transpose()
    }
}

impl FromRequest<AppState> for IcebergRequest {
    type Rejection = ErrorResponse;

    async fn from_request(request: Request, app: &AppState) -> Result<Self, ErrorResponse> {
        let (parts, content) = request.into_parts();

        // `/v1/{prefix}/namespaces/{namespace}/tables/{table}`
        let segments: Vec<String> = parts.uri.path().split('/').map(decode_path_segment).collect::<Result<_>>()?;
        let namespace = segments
            .get(4)
            .filter(|_| segments[3] == "namespaces")
            .into_iter()
            .flat_map(|levels| levels.split(NAMESPACE_SEPARATOR));
        let name = Name::new(&segments[2], namespace.chain(segments.get(6).map(String::as_str)));
        let is_config = parts.uri.path() == "/v1/config";
        let catalog = if is_config { parse_warehouse(&parts.uri)? } else { Some(name.catalog().to_owned()) };
        let session = app.authenticate_engine_request(&parts.headers, catalog.as_deref()).await?;
        if !is_config {
            session.engine().expect_iceberg(name.catalog())?;
        }
        let rest = segments.get(7..).unwrap_or_default().to_vec();
        Ok(Self {
            session,
            headers: parts.headers,
            name,
            trailing_segments: rest,
            method: parts.method,
            uri: parts.uri,
            body: content,
        })
    }
}

/// The `warehouse` parameter of `GET /v1/config`, which names the catalog.
pub fn parse_warehouse(uri: &Uri) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Parameters {
        warehouse: Option<String>,
    }
    Ok(body::parse_query::<Parameters>(uri)?.warehouse.filter(|name| !name.is_empty()))
}

/// Java sends a space in a path as `+`, and a plus as `%2B`.
fn decode_path_segment(segment: &str) -> Result<String> {
    Ok(percent_decode_str(&segment.replace('+', " "))
        .decode_utf8()
        .map_err(|_| Error::invalid("the path is not UTF-8"))?
        .into_owned())
}

impl IcebergRequest {
    pub fn parse_query<T: DeserializeOwned>(&self) -> Result<T> {
        body::parse_query(&self.uri)
    }

    /// Checks that the caller has `role` on the database or catalog in the path, and only then parses the body.
    /// `action` names the operation if it is denied.
    pub async fn authorize_and_read_json<T: DeserializeOwned>(&mut self, action: &str, role: Role) -> Result<T> {
        let is_table_route = self.uri.path().split('/').count() > 6;
        let scope = if is_table_route { self.name.parent() } else { self.name.clone() };
        let session = if role == Role::Admin { self.session.to_namespace_session() } else { self.session.clone() };
        session.engine().authorize_route(action, &scope, role).await?;
        body::read_json(std::mem::take(&mut self.body)).await
    }
}
