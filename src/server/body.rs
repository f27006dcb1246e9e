//! Reads request bodies and query strings, with size and time limits.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::Query;
use axum::http::Uri;
use serde::de::DeserializeOwned;

use crate::domain::{Error, ErrorKind, Result, text};

pub const MAX_BYTES: usize = 16 << 20;
/// A parsed JSON object takes about 650 bytes regardless of its text length, so `MAX_BYTES` does not bound memory.
const MAX_CONTAINERS: usize = 100_000;
const MAX_VALUES: usize = 1_000_000;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn read_bytes(body: Body, limit: usize) -> Result<Bytes> {
    let too_large_error = || {
        ErrorKind::TooLarge.with_cause(format!(
            "the request's body is cut short or over the limit of {}",
            text::format_bytes(limit as u64)
        ))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large_error());
    }
    let read_result = tokio::time::timeout(READ_TIMEOUT, to_bytes(body, limit)).await;
    read_result
        .map_err(|_| Error::invalid("the request's body took over a minute to arrive"))?
        .map_err(|_| too_large_error())
}

pub async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T> {
    let bytes = read_bytes(body, MAX_BYTES).await?;
    check_node_counts(&bytes)?;
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
        .map_err(|error| Error::invalid(error).context("the request is malformed"))
}

/// Counts without allocating. Malformed JSON is left for the parser to report.
fn check_node_counts(json: &[u8]) -> Result<()> {
    let mut container_count = 0;
    let mut comma_count = 0;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            b'{' | b'[' if !is_in_string => container_count += 1,
            b',' if !is_in_string => comma_count += 1,
            _ => {}
        }
    }
    if container_count > MAX_CONTAINERS || container_count + comma_count > MAX_VALUES {
        let [containers, values] = [MAX_CONTAINERS, MAX_VALUES].map(|limit| text::format_number(limit as u64));
        return Err(ErrorKind::TooLarge.with_cause(format!(
            "the request is over the limit of {containers} JSON objects and arrays or {values} values"
        )));
    }
    Ok(())
}

pub fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri).map(|query| query.0).map_err(|error| Error::invalid(error.body_text()))
}
