//! HTTP requests with retries and the same timeouts as `object_store`.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use object_store::client::{HttpClient, HttpErrorKind, HttpRequest};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::domain::{Error, Result, root_cause};

const MAX_RETRIES: u32 = 4;
/// About ten seconds of backoff in total.
const MAX_THROTTLED_RETRIES: u32 = 7;
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Percent-encodes `text` for use as one path segment or query value.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

/// An HTTP client that retries transient failures and never follows redirects.
#[derive(Clone)]
pub struct Http(HttpClient);

/// An HTTP response with its body fully read.
pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl HttpResponse {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    pub fn error_for_status(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.to_error()) }
    }

    /// Includes only the status and the error code, because the body may echo the request's credentials.
    pub fn to_error(&self) -> Error {
        #[derive(serde::Deserialize)]
        struct ErrorBody {
            /// `Code` in S3 and Azure, `error` in OAuth.
            #[serde(rename = "Code", alias = "error")]
            code: String,
        }
        let code = self
            .parse_xml::<ErrorBody>()
            .or_else(|_| self.parse_json())
            .map(|error| format!(" ({})", error.code))
            .unwrap_or_default();
        Error::failed(format!("the answer was {}{code}", self.status))
    }

    pub fn parse_xml<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        quick_xml::de::from_reader(&*self.body).map_err(Error::failed)
    }

    pub fn parse_json<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_slice(&self.body)?)
    }
}

impl Http {
    pub fn new() -> Result<Self> {
        let client = reqwest::Client::builder()
            .user_agent(concat!("lakebin/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(30))
            // A redirect turns a POST into a GET, whose success would be mistaken for a successful commit.
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self(HttpClient::new(client.build().map_err(Error::failed)?)))
    }

    pub fn build_request(
        method: Method,
        url: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Result<HttpRequest> {
        let builder = http::Request::builder().method(method).uri(url);
        let builder = headers.iter().fold(builder, |builder, (name, value)| builder.header(*name, *value));
        builder.body(body.into().into()).map_err(Error::invalid)
    }

    pub fn build_form_request(url: &str, fields: &[(&str, &str)]) -> Result<HttpRequest> {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Self::build_request(Method::POST, url, &[("content-type", "application/x-www-form-urlencoded")], body)
    }

    /// A request that may already have been executed is retried only if `is_idempotent`.
    pub async fn send_with_retry(&self, request: HttpRequest, is_idempotent: bool) -> Result<HttpResponse> {
        let attempt = async || {
            let (head, body) = self.0.execute(request.clone()).await.map_err(Err)?.into_parts();
            let response =
                HttpResponse { status: head.status, headers: head.headers, body: body.bytes().await.map_err(Err)? };
            if response.status.is_success() { Ok(response) } else { Err(Ok(response)) }
        };
        let mut failure_count = 0;
        let should_retry = |failure: &Result<HttpResponse, object_store::client::HttpError>| {
            let (is_throttled, may_retry) = match failure {
                Ok(response) => match response.status.as_u16() {
                    429 => (true, true),
                    400 => (true, response.text().contains("ThrottlingException")),
                    status @ (500 | 502 | 503 | 504) => {
                        (status == 503 && response.text().contains("SlowDown"), is_idempotent)
                    }
                    _ => (false, false),
                },
                Err(error) => (false, is_idempotent || error.kind() == HttpErrorKind::Connect),
            };
            failure_count += 1;
            may_retry && failure_count <= if is_throttled { MAX_THROTTLED_RETRIES } else { MAX_RETRIES }
        };
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_jitter();
        attempt.retry(backoff.without_max_times()).when(should_retry).await.or_else(|failure| failure).map_err(
            |error| {
                Error::failed(format!(
                    "no answer from {}: {}",
                    request.uri().host().unwrap_or_default(),
                    root_cause(&error)
                ))
            },
        )
    }
}
