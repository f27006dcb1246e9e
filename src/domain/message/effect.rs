//! The effects of operations.

use crate::domain::{Access, ExternalReason, Incident, JobId, Label, Name, OptimizerKind, Period, Retention, Size};

/// What an operation has done. Each is a complete sentence.
#[derive(Debug, Clone)]
pub enum Effect {
    // Access
    AddedUser { user: String, is_admin: bool },
    ReplacedToken { user: String },
    RemovedUser { user: String },
    Granted { user: String, access: Access, database: Name },
    Revoked { user: String, database: Name },

    // Jobs
    CancellingJob { job_id: JobId },
    AlreadyLeftBin,

    // Optimizers
    OptimizerDisabledMeanwhile,
    NoTables,
    SkippedDroppedTable,
    RemovedOptimizer,
    SkippedFrozenTable,
    ScheduledBackup { interval: Period, name: Name, target: Name },
    EnabledOptimizer { name: Name, kind: OptimizerKind, interval: Period, is_default: bool },
    StoppedBackup { name: Name },
    DisabledOptimizer { name: Name, kind: Option<OptimizerKind> },
    DisabledDefault { name: Name },

    // Deletion
    Deleted { size: Size },
    MovedToTrash { size: Size },

    // Clean-ups
    InBin { label: String, period: Period },
    Purging { label: String },
    NothingToClean { name: Name },
    DeletingCleanup { description: Label, name: Name },
    CleanupInBin { description: Label, name: Name, size: Size },

    // The bin
    AllFilesPresent,
    NoEntryMatches,
    NoEntryDue,
    DeletingEntries { entry_count: u64 },
    Excluded { target: String },
    Included { target: String },
    PurgedDatabase { name: Name },
    DatabaseInBin { name: Name, table_count: u64 },
    Unregistered { name: Name, metadata: String },
    PurgedExternal { name: Name },
    RetentionExtended,
    FinishedDeleting { size: Size },
    RemovedExternalEntry { reason: ExternalReason },
    RemovedEntry,
    RemovedPartitionEntry,
    HoldSet { label: String },
    HoldLifted { label: String },
    Rebuilt { entry_count: u64, catalog: String },
    RecoveredAndRenamed { new_name: Name, name: Name },
    RecoveredDatabase { name: Name, table_count: u64 },
    RecoveredPartialEntry { name: Name, description: String },
    LiveAgain { name: Name },
    RecoveredTable { name: Name, new_name: Name },
    Renamed { new_name: Name, name: Name },
    Released { name: Name },
    Retained { size: Size },
    NothingMoved,
    ConfiguredBin { catalog: String, retention: Retention },
    DisabledBin { catalog: String },
    Synced { table_count: u64, catalog: String, dropped_count: usize },

    // Tables
    AddedTable { name: Name, is_external: bool },
    CreatedDatabase { name: Name },
    ConfirmedPaused { name: Name },
    Protected { name: Name },
    Unprotected { name: Name },
    Frozen { name: Name },
    Unfrozen { name: Name },
    ChangedProperties { name: Name, keys: Vec<String> },

    // Undo
    NoTableChanged,
    IncidentReport { incident: Incident },
    Restored { name: Name, version: String, rows: Label },

    // Backups
    BackingUp { name: Name, target: Name },
    BackedUp { size: Size, target: Name, run_count: u64 },
    NothingToPrune { name: Name, run_count: u64 },
    RestoringBackup { name: Name, backup: Name },
    RestoredBackup { name: Name, size: Size },

    // Repair
    Undeleting { name: Name },
    Undeleted { size: Size },
}
