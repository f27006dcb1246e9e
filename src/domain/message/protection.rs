//! The details of a protection report.

use crate::domain::{DropRoute, Name, Period, PurgeCause, Time};

/// How far a loss can be undone, or why it cannot.
#[derive(Debug, Clone)]
pub enum ProtectionDetail {
    CaughtDrops { is_served_to_engines: bool },
    DetectedDrops { route: DropRoute, sync_interval: Period },
    CoverageAdvice { route: DropRoute, catalog: String },
    SharesFailureDomain { domain: FailureDomain },
    UnknownFailureDomain { domain: FailureDomain },
    NoObjectLock,
    NoObjectLockOnDisk,
    UnknownObjectLock,
    DamagedBackup { name: Name, file_count: u64 },
    FromBackup { time: Time, name: Name },
    BackupInSameRegion { name: Name },
    UnknownBackupRegion { name: Name },
    DamagedTable,
    NoCopies,
    NoReplica,
    ExternalInBin { period: Period },
    InBin { period: Period },
    BypassesBin { cause: PurgeCause },
    DropRefused,
    NotInBin,
    RestorableSince { time: Time },
    NoVersion,
    UnknownVersioning,
    FromVersions { limit: Option<Period> },
    UnknownVersionRetention,
    FromSoftDelete { period: Period },
    UnknownSoftDelete,
    UnknownReplication,
    Replicated { destination: String, in_other_region: Option<bool> },
}

/// What a backup may share with its source, and be lost with.
#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum FailureDomain {
    Machine,
    Bucket,
    Account,
    Region,
}
