//! Signed requests to one S3 bucket, and its object versions.

use std::sync::OnceLock;

use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{CopySource, Encryption};
use crate::domain::{Error, Location, Result, Time};
use crate::net::{Aws, Http, HttpResponse, percent_encode};

/// A client for the S3 APIs of one bucket that `object_store` does not cover.
pub struct S3 {
    pub aws: Aws,
    pub bucket: String,
    /// Absent for AWS itself.
    pub endpoint: Option<String>,
    pub sts_endpoint: Option<String>,
    pub uses_virtual_hosts: bool,
    pub encryption: Encryption,
    /// Whether the first cross-bucket copy succeeded. If not, this identity presumably cannot read the source bucket.
    pub can_copy_across_buckets: OnceLock<bool>,
}

/// A version of an object or, without a size, a delete marker.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ObjectVersion {
    pub key: String,
    pub version_id: String,
    pub is_latest: bool,
    pub last_modified: Time,
    pub size: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VersionPage {
    is_truncated: bool,
    encoding_type: Option<String>,
    next_key_marker: Option<String>,
    next_version_id_marker: Option<String>,
    #[serde(rename = "$value", default)]
    elements: Vec<Element>,
}

/// Versions and delete markers are interleaved, newest first for each key.
#[derive(Deserialize)]
enum Element {
    Version(ObjectVersion),
    DeleteMarker(ObjectVersion),
    #[serde(other)]
    Other,
}

pub(super) fn percent_encode_key(key: &str) -> String {
    key.split('/').map(percent_encode).collect::<Vec<_>>().join("/")
}

impl S3 {
    pub fn build_bucket_url(&self, bucket: &str) -> String {
        let endpoint = self.endpoint.clone().unwrap_or_else(|| self.aws.build_endpoint_url("s3"));
        match self.uses_virtual_hosts {
            true => endpoint.replacen("://", &format!("://{bucket}."), 1),
            false => format!("{endpoint}/{bucket}"),
        }
    }

    pub(super) async fn send_request(
        &self,
        method: Method,
        target: &str,
        headers: &[(&str, &str)],
    ) -> Result<HttpResponse> {
        self.aws
            .send_signed(
                "s3",
                Http::build_request(method, &format!("{}/{target}", self.build_bucket_url(&self.bucket)), headers, "")?,
                true,
            )
            .await
    }

    /// Calls `visit` for every version and delete marker under `directory`, ordered by key and then newest first.
    pub async fn visit_versions(&self, directory: &Location, mut visit: impl FnMut(ObjectVersion)) -> Result<()> {
        let prefix =
            directory.root().get_relative_path(directory).filter(|key| !key.is_empty()).map(|key| format!("{key}/"));
        let base_query = format!("?versions=&encoding-type=url&prefix={}", percent_encode(&prefix.unwrap_or_default()));
        let mut query = base_query.clone();
        loop {
            let page: VersionPage =
                self.send_request(Method::GET, &query, &[]).await?.error_for_status()?.parse_xml()?;
            let decode_key = |key: String| match page.encoding_type {
                Some(_) => percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned(),
                None => key,
            };
            for element in page.elements {
                match element {
                    Element::Version(version) => visit(ObjectVersion { key: decode_key(version.key), ..version }),
                    Element::DeleteMarker(version) => {
                        visit(ObjectVersion { key: decode_key(version.key), size: None, ..version })
                    }
                    Element::Other => {}
                }
            }
            if !page.is_truncated {
                return Ok(());
            }
            let key = page.next_key_marker.ok_or_else(|| Error::failed("a page of versions names no next one"))?;
            query = format!("{base_query}&key-marker={}", percent_encode(&decode_key(key)));
            let version = page.next_version_id_marker.filter(|id| !id.is_empty());
            query.extend(version.map(|id| format!("&version-id-marker={}", percent_encode(&id))));
        }
    }

    /// Removes the delete `markers`, which uses no storage and preserves the modification time. If that is forbidden,
    /// copies `version` instead.
    pub async fn undelete_object(&self, file: &Location, version: &str, markers: &[String]) -> Result<()> {
        // While versioning is suspended, a new object would reuse the version id `null`.
        let mut must_copy = markers.iter().any(|id| id == "null");
        for marker in markers.iter().rev() {
            if !must_copy {
                let target = format!("{}?versionId={}", percent_encode_key(file.key()), percent_encode(marker));
                match self.send_request(Method::DELETE, &target, &[]).await? {
                    response if response.status == StatusCode::FORBIDDEN => must_copy = true,
                    response => drop(response.error_for_status()?),
                }
            }
        }
        if must_copy {
            let source =
                CopySource { bucket: self, key: file.key(), version: Some(version), preserves_attributes: true };
            self.copy_object(&source, file).await?;
        }
        Ok(())
    }

    /// `object_store` cannot address a key that ends in a slash.
    pub async fn delete_directory_marker(&self, directory: &Location) -> Result<()> {
        self.send_request(Method::DELETE, &format!("{}/", percent_encode_key(directory.key())), &[])
            .await?
            .error_for_status()
            .map(drop)
    }

    /// S3 returns the bucket's region even when it denies or redirects the request.
    pub async fn find_region(&self, bucket: &str) -> Option<String> {
        let request = Http::build_request(Method::HEAD, &self.build_bucket_url(bucket), &[], "").ok()?;
        let region =
            self.aws.send_signed("s3", request, false).await.ok()?.get_header("x-amz-bucket-region")?.to_owned();
        // Validated because it becomes part of a host name.
        (!region.is_empty() && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')).then_some(region)
    }
}
