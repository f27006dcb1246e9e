//! The findings of a storage check.

use crate::domain::{Error, Location, Period, Time};

/// A bucket setting that a storage check assesses.
#[derive(Debug, Clone, Copy)]
pub enum BucketSetting {
    LocalDisk,
    ObjectLock,
    Connection,
    Replication,
    Lifecycle,
    Policy,
    Versioning,
    SoftDelete,
    ContainerSoftDelete,
    PointInTimeRestore,
    HierarchicalNamespace,
}

/// What a storage check has found.
#[derive(Debug, Clone)]
pub enum FindingDetail {
    Unreadable { error: Error },
    LocalDisk,
    Locked,
    NotLocked,
    Versioned,
    NotVersioned,
    SoftDelete { period: Option<Period>, is_container: bool, is_long_enough: bool },
    HierarchicalNamespace,
    RestoreWindow { period: Period },
    Off,
    Replicated { destination: String, in_other_region: Option<bool> },
    NotReplicated,
    HarmfulRule { rule: String, has_filters: bool, directory: Location, action: RuleAction },
    ShortVersionRetention { rule: String, period: Period },
    VersionsNeverExpire,
    HarmlessRules,
    DeletePolicy { principals: Vec<String>, is_denied: bool },
}

/// How to fix a finding: advice, or a command of the provider.
#[derive(Debug, Clone)]
pub enum FindingFix {
    AllowReading,
    ProtectDisk,
    EnableObjectLock,
    EnableVersioning { bucket: Location, endpoint: Option<String> },
    EnableSoftDelete { bucket: Location, days: i64, is_container: bool },
    UseSoftDelete,
    EnableRestore { bucket: Location, days: i64 },
    Replicate,
    RemoveRule,
    KeepVersionsLonger { period: Period },
    ExpireVersions { period: Period },
    DenyDeletes,
}

/// What a lifecycle rule does to files that are needed.
#[derive(Debug, Clone, Copy)]
pub enum RuleAction {
    DeletesLiveFiles(RuleExpiry),
    DeletesTrashFiles(RuleExpiry),
    /// Deletes files in the trash directory only after the bin's retention.
    DeletesHeldFiles(RuleExpiry),
    Archives,
}

/// When a lifecycle rule deletes a file.
#[derive(Debug, Clone, Copy)]
pub enum RuleExpiry {
    After(Period),
    From(Time),
}
