//! Authentication: resolves a request's token to a session.

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::json;

use super::{AppState, body};
use crate::domain::{Caller, ErrorKind, Result};
use crate::service::Session;

const MAX_FORM_BYTES: usize = 64 << 10;

impl AppState {
    pub async fn authenticate_request(&self, headers: &HeaderMap) -> Result<Session> {
        let missing =
            || ErrorKind::Unauthenticated.with_cause("this needs a token, sent as `Authorization: Bearer TOKEN`");
        Ok(self
            .service
            .session(self.authenticate_token(get_credentials(headers, "bearer").ok_or_else(missing)?).await?))
    }

    /// For the Iceberg routes, where an upstream REST catalog may authenticate the token instead of lakebin.
    pub async fn authenticate_engine_request(&self, headers: &HeaderMap, catalog: Option<&str>) -> Result<Session> {
        let token = get_credentials(headers, "bearer").unwrap_or_default();
        let judged = if token.is_empty() { None } else { self.service.authenticate_upstream(catalog, token).await? };
        let session = if let Some(caller) = judged {
            self.service.session(caller)
        } else {
            self.authenticate_request(headers).await?
        };
        let delegation = headers.get("x-iceberg-access-delegation").and_then(|value| value.to_str().ok());
        Ok(session.with_engine_token(catalog.unwrap_or_default(), token, delegation))
    }

    async fn authenticate_token(&self, token: &str) -> Result<Caller> {
        match &self.oidc {
            Some(oidc) if !crate::service::auth::is_own_token(token) => oidc.verify_token(token, &self.service).await,
            _ => self.service.authenticate(token).await,
        }
    }
}

fn get_credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (actual, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    actual.eq_ignore_ascii_case(scheme).then(|| value.trim())
}

#[derive(Deserialize)]
struct TokenRequest {
    grant_type: String,
    client_id: Option<String>,
    client_secret: Option<String>,
    subject_token: Option<String>,
}

/// The OAuth2 token endpoint for engines. It returns the user's own token, so revoking that ends all their sessions
/// immediately.
pub async fn issue_token(State(app): State<AppState>, request: Request) -> Response {
    let error_response = |status, error: &str, description: &str| {
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Basic realm=\"lakebin\"")]);
        (status, challenge, Json(json!({"error": error, "error_description": description}))).into_response()
    };
    let (parts, request_body) = request.into_parts();
    let basic = get_credentials(&parts.headers, "basic")
        .and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
    let request_body = body::read_bytes(request_body, MAX_FORM_BYTES).await.unwrap_or_default();
    let Ok(axum::Form(form)) =
        axum::Form::<TokenRequest>::from_request(Request::from_parts(parts, request_body.into()), &()).await
    else {
        return error_response(
            StatusCode::BAD_REQUEST,
            "invalid_request",
            "send a form with grant_type, client_id and client_secret",
        );
    };
    let (user, token) = match (form.grant_type.as_str(), basic.as_ref().and_then(|pair| pair.split_once(':'))) {
        ("client_credentials", Some((user, token))) => (Some(user.to_owned()), Some(token.to_owned())),
        ("client_credentials", None) => (form.client_id, form.client_secret),
        ("urn:ietf:params:oauth:grant-type:token-exchange", _) => (None, form.subject_token),
        _ => return error_response(StatusCode::BAD_REQUEST, "unsupported_grant_type", "use client_credentials"),
    };
    let token = token.unwrap_or_default();
    match app.authenticate_token(&token).await {
        Ok(caller) if user.is_none_or(|user| matches_user_name(&user, &caller)) => {
            let token_response = json!({"access_token": token, "token_type": "bearer", "issued_token_type": "urn:ietf:params:oauth:token-type:access_token"});
            ([(CACHE_CONTROL, "no-store")], Json(token_response)).into_response()
        }
        Err(error) if error.is(ErrorKind::Failed) => {
            error_response(StatusCode::INTERNAL_SERVER_ERROR, "server_error", "the server cannot check credentials now")
        }
        _ => error_response(
            StatusCode::UNAUTHORIZED,
            "invalid_client",
            "the credential is not a user's name and their current token",
        ),
    }
}

/// RFC 6749 requires a percent-encoded name in a Basic header, but Java sends it unencoded.
fn matches_user_name(actual: &str, caller: &Caller) -> bool {
    actual.is_empty() || actual == caller.user.name || percent_decode_str(actual).eq(caller.user.name.bytes())
}
