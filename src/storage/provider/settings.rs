//! A provider-neutral model of a bucket's data protection settings.

use crate::domain::{Period, Result, Time};

/// A setting, or the error from reading it.
pub type SettingResult<T> = Result<T>;

/// The data protection settings of a bucket. A setting is `None` if the provider does not have it.
#[derive(Clone, Default)]
pub struct BucketSettings {
    /// The endpoint of an S3-compatible store other than AWS.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub account: Option<String>,
    pub versioning: Option<SettingResult<bool>>,
    pub soft_delete: Option<SettingResult<Option<Period>>>,
    pub container_soft_delete: Option<SettingResult<Option<Period>>>,
    pub point_in_time_restore: Option<SettingResult<Option<Period>>>,
    /// Azure's hierarchical namespace, which supports neither versioning nor point-in-time restore.
    pub is_hierarchical: Option<SettingResult<bool>>,
    /// Whether a default retention period protects new objects from deletion.
    pub object_lock: Option<SettingResult<bool>>,
    pub replicas: Option<SettingResult<Vec<Replica>>>,
    pub lifecycle: Option<SettingResult<Vec<LifecycleRule>>>,
    pub delete_policy: Option<SettingResult<DeletePolicy>>,
}

/// A replication destination for the objects under `prefix`.
#[derive(Clone)]
pub struct Replica {
    pub prefix: String,
    pub destination: String,
    /// `None` if unknown.
    pub in_other_region: Option<bool>,
}

/// A lifecycle rule for the objects under `prefix`.
#[derive(Clone, Default)]
pub struct LifecycleRule {
    pub name: String,
    pub prefix: String,
    /// The rule applies only to some objects under `prefix`, for example by tag or size.
    pub has_extra_filters: bool,
    pub expires_after: Option<Period>,
    pub expires_on: Option<Time>,
    /// Objects transition to a storage class that requires a restore before reading.
    pub transitions_to_archive: bool,
    pub noncurrent_versions_expire_after: Option<Period>,
}

/// The effect of a bucket policy on object deletion.
#[derive(Clone, Default)]
pub struct DeletePolicy {
    /// Each (prefix, principal) for which the policy allows deletion, excluding lakebin's own identity.
    pub allowed_principals: Vec<(String, String)>,
    /// The prefixes under which the policy denies deletion to all but named identities.
    pub denied_prefixes: Vec<String>,
}
