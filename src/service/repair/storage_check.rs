//! Checks the buckets that a catalog uses. It changes nothing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::bucket_rules::BucketCheck;
use crate::domain::{BucketSetting, Location, Result, Retention};
use crate::format::infer_location_from_metadata;
use crate::service::catalogs::Catalogs;
use crate::state::State;

/// Reads the settings of each bucket that a catalog uses, and says what they leave unprotected.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CheckStorage {
    pub catalog: String,
}

/// Worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// Files can be lost for good in everyday use.
    Danger,
    Warning,
    /// It could not be read.
    Unknown,
    Fine,
}

/// The assessment of one setting of one bucket.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub bucket: String,
    pub setting: String,
    #[serde(rename = "standing")]
    pub severity: Severity,
    pub detail: String,
    pub fix: Option<String>,
}

/// Reads and assesses bucket settings.
pub struct StorageChecker {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
}

impl StorageChecker {
    pub async fn check_storage(&self, request: CheckStorage) -> Result<Vec<Finding>> {
        let handle = self.catalogs.get(&request.catalog)?;
        let pointers = handle.catalog.list_tables_cached(None).await?;
        let table_locations = pointers
            .iter()
            .filter_map(|pointer| Some(infer_location_from_metadata(&pointer.parse_metadata_location().ok()?)));
        let configured = handle.config.managed_locations.iter().chain([&handle.config.warehouse]).cloned();
        let live = Location::remove_nested(table_locations.chain(configured));
        let trash = handle.config.list_trash_directories();
        let retention =
            self.state.get_retention(&request.catalog).await?.map_or(Retention::DEFAULT_PERIOD, |bin| bin.period);
        let mut findings = Vec::new();
        for bucket in Location::remove_nested(live.iter().chain(&trash).map(Location::root)) {
            let filter_to_bucket = |directories: &[Location]| {
                directories.iter().filter(|directory| bucket.contains(directory)).cloned().collect()
            };
            let mut check = BucketCheck {
                live: filter_to_bucket(&live),
                trash: filter_to_bucket(&trash),
                bucket: bucket.clone(),
                retention,
                findings: Vec::new(),
            };
            match handle.storage.fetch_bucket_settings(&bucket).await {
                Ok(settings) => check.check_settings(&settings),
                Err(error) => drop(check.read_setting::<()>(BucketSetting::Connection, &Some(Err(error)))),
            }
            findings.append(&mut check.findings);
        }
        findings.sort_by_key(|finding| finding.severity);
        Ok(findings)
    }
}
