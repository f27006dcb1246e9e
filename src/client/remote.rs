//! The HTTP transport of [`Client`](super::Client).

use std::time::Duration;

use reqwest::redirect::Policy;
use serde::de::DeserializeOwned;
use url::Url;

use crate::domain::{Confirmation, Error, Note, Outcome, Result, root_cause};
use crate::service::api::Operation;
use crate::service::audit_log::build_read_only_error;

/// A client for the `/api/` routes of a lakebin server.
///
/// It follows no redirects, so the token is sent only to `base_url`. With `read_only`, a write fails before it is sent.
#[derive(Clone)]
pub struct RemoteClient {
    http: reqwest::Client,
    base_url: Url,
    token: String,
    pub read_only: bool,
}

impl RemoteClient {
    pub fn new(address: &str, token: &str, read_only: bool) -> Result<Self> {
        let address_with_scheme =
            if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        let base_url = Url::parse(&format!("{}/api/", address_with_scheme.trim_end_matches('/')))
            .map_err(|error| Error::invalid(error).context("--server is not a URL"))?;
        let http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .redirect(Policy::none())
            .build()
            .map_err(Error::failed)?;
        Ok(Self { http, base_url, token: token.trim().to_owned(), read_only })
    }

    pub fn get_authority(&self) -> String {
        self.base_url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
    }

    pub(super) async fn post_read<O: Operation, A: DeserializeOwned>(&self, request: &O) -> Result<A> {
        self.post_operation(request, None).await
    }

    pub(super) async fn post_write<O: Operation>(
        &self,
        request: &O,
        confirmation: Option<&Confirmation>,
    ) -> Result<Outcome> {
        if self.read_only { Err(build_read_only_error()) } else { self.post_operation(request, confirmation).await }
    }

    async fn post_operation<O: Operation, A: DeserializeOwned>(
        &self,
        request: &O,
        confirmation: Option<&Confirmation>,
    ) -> Result<A> {
        let mut url = self.base_url.join(O::NAME).map_err(Error::failed)?;
        if let Some(confirmation) = confirmation {
            url.query_pairs_mut().append_pair(
                "confirm",
                if let Confirmation::Digest(digest) = confirmation { digest } else { Confirmation::FORCE },
            );
        }
        let to_transport_error = |error: reqwest::Error| {
            Error::failed(format!("no answer from the server at {}: {}", self.get_authority(), root_cause(&error)))
        };
        let response =
            self.http.post(url).bearer_auth(&self.token).json(request).send().await.map_err(to_transport_error)?;
        let status = response.status();
        let body = response.bytes().await.map_err(to_transport_error)?;
        let to_decode_error = |error| {
            Error::failed(format!(
                "{} answered {status}, and not as lakebin's API does ({error})",
                &self.base_url[url::Position::BeforeHost..]
            ))
            .with_note(Note::Text(
                "Give the server's address without /v1, and use the same version on both sides".into(),
            ))
        };
        if status.is_success() {
            serde_json::from_slice(&body).map_err(to_decode_error)
        } else {
            Err(serde_json::from_slice(&body).unwrap_or_else(to_decode_error))
        }
    }
}
