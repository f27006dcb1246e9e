//! Google Cloud Storage: bucket settings, undelete commands and directory markers.

use http::{Method, StatusCode};
use object_store::gcp::GcpCredentialProvider;
use serde_json::Value;

use super::{BucketSettings, LifecycleRule, MissingPath, Replica, join_shell_words};
use crate::domain::{Error, Location, Period, Result};
use crate::net::{Http, HttpResponse, percent_encode};

/// A client for the JSON API of one bucket.
pub struct Gcs {
    pub credentials: GcpCredentialProvider,
    pub bucket: String,
    pub host: Option<String>,
}

impl Gcs {
    pub async fn fetch_settings(&self) -> BucketSettings {
        let bucket = self.fetch_bucket_metadata().await;
        let get_bucket = || bucket.as_ref().map_err(Error::clone);
        let get_label = |field: &str| Some(format!("Google {}", bucket.as_ref().ok()?[field].as_str()?));
        let parse_soft_delete = |bucket: &Value| {
            let seconds =
                bucket["softDeletePolicy"]["retentionDurationSeconds"].as_str().filter(|value| *value != "0")?;
            format!("{seconds}s").parse().ok()
        };
        let parse_replica = |bucket: &Value| {
            let kind = bucket["locationType"].as_str().filter(|kind| matches!(*kind, "dual-region" | "multi-region"));
            let describe = |kind| format!("the {kind} {}", bucket["location"].as_str().unwrap_or_default());
            kind.map(|kind| Replica { prefix: String::new(), destination: describe(kind), in_other_region: Some(true) })
        };
        BucketSettings {
            region: get_label("location"),
            account: get_label("projectNumber"),
            versioning: Some(get_bucket().map(|bucket| bucket["versioning"]["enabled"] == true)),
            soft_delete: Some(get_bucket().map(parse_soft_delete)),
            object_lock: Some(get_bucket().map(|bucket| bucket["retentionPolicy"].is_object())),
            replicas: Some(get_bucket().map(|bucket| parse_replica(bucket).into_iter().collect())),
            lifecycle: Some(get_bucket().map(parse_lifecycle_rules)),
            ..BucketSettings::default()
        }
    }

    /// With versioning, a deleted object is a noncurrent version rather than a soft-deleted one.
    pub async fn build_undelete_commands(&self, missing: &[MissingPath]) -> Result<Vec<String>> {
        let is_versioned =
            self.fetch_bucket_metadata().await.is_ok_and(|bucket| bucket["versioning"]["enabled"] == true);
        let build_command = |missing: &MissingPath| {
            let url = join_shell_words(&[&[missing.location().canonical()]])?;
            Ok(match (missing, is_versioned) {
                _ if missing.location().canonical().contains(['*', '?', '[', ']']) => {
                    format!("echo gcloud takes this name for a pattern, so restore it in the Cloud console: {url}")
                }
                // Copy the oldest generation first, so that the newest becomes the live version.
                (MissingPath::DirectoryContents(_), true) => format!(
                    "gcloud storage ls --all-versions {url}'/**' | sort | while read -r old; do gcloud storage cp \"$old\" \"${{old%#*}}\"; done"
                ),
                (MissingPath::DirectoryContents(_), false) => format!("gcloud storage restore {url}'/**'"),
                (MissingPath::Path(_), true) => {
                    format!("gcloud storage cp \"$(gcloud storage ls --all-versions {url} | sort | tail -n 1)\" {url}")
                }
                (MissingPath::Path(_), false) => format!("gcloud storage restore {url}"),
            })
        };
        missing.iter().map(build_command).collect()
    }

    /// `object_store` cannot address a name that ends in a slash.
    pub async fn delete_directory_marker(&self, directory: &Location) -> Result<()> {
        match self
            .send_request(Method::DELETE, &format!("/o/{}", percent_encode(&format!("{}/", directory.key()))))
            .await?
        {
            response if response.status == StatusCode::NOT_FOUND => Ok(()),
            response => response.error_for_status().map(drop),
        }
    }

    async fn fetch_bucket_metadata(&self) -> Result<Value> {
        self.send_request(Method::GET, "").await?.error_for_status()?.parse_json()
    }

    /// Calls the JSON API at `path` under the bucket.
    async fn send_request(&self, method: Method, path: &str) -> Result<HttpResponse> {
        let host = self.host.as_deref().unwrap_or("https://storage.googleapis.com").trim_end_matches('/');
        let bearer = format!("Bearer {}", self.credentials.get_credential().await.map_err(Error::failed)?.bearer);
        let url = format!("{host}/storage/v1/b/{}{path}", percent_encode(&self.bucket));
        Http::new()?.send_with_retry(Http::build_request(method, &url, &[("authorization", &bearer)], "")?, true).await
    }
}

fn parse_lifecycle_rules(bucket: &Value) -> Vec<LifecycleRule> {
    let rules = (1..).zip(bucket["lifecycle"]["rule"].as_array().into_iter().flatten());
    let mut lifecycle_rules = Vec::new();
    for (number, rule) in rules.filter(|(_, rule)| rule["action"]["type"] == "Delete") {
        let condition = &rule["condition"];
        let days = |field: &str| Period::days(condition[field].as_u64().unwrap_or(0));
        let has_any = |fields: &[&str]| fields.iter().any(|field| !condition[field].is_null());
        let is_noncurrent_only = condition["isLive"] == false
            || has_any(&["daysSinceNoncurrentTime", "noncurrentTimeBefore", "numNewerVersions"]);
        // Table files are immutable, so a deleted one has no newer version.
        let requires_newer_versions = condition["numNewerVersions"].as_u64() > Some(0);
        let prefixes = condition["matchesPrefix"].as_array().cloned().unwrap_or(vec!["".into()]);
        lifecycle_rules.extend(prefixes.iter().map(|prefix| LifecycleRule {
            name: format!("number {number}"),
            prefix: prefix.as_str().unwrap_or_default().into(),
            has_extra_filters: has_any(&[
                "matchesSuffix",
                "matchesStorageClass",
                "matchesPattern",
                "createdBefore",
                "customTimeBefore",
                "daysSinceCustomTime",
                "sizeAboveBytes",
                "sizeBelowBytes",
            ]),
            expires_after: (!is_noncurrent_only).then(|| days("age")),
            // `age` counts from the object's creation, so it guarantees no retention after its deletion.
            noncurrent_versions_expire_after:
                (condition["isLive"] != true && !requires_newer_versions).then(|| days("daysSinceNoncurrentTime")),
            ..LifecycleRule::default()
        }));
    }
    lifecycle_rules
}
