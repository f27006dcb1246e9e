//! Notes.

use super::impl_text_serde;
use crate::domain::{
    EntryId, EntryKind, Error, ExternalReason, Incident, JobId, JobKind, Label, Location, Message, Name, Period,
    ProtectionDetail, Reason, Recoverability, Size, Time, UndoPoint,
};

/// A consequence or a caveat, in a plan, an outcome or an error. Each is a complete sentence.
#[derive(Debug, Clone)]
pub enum Note {
    // Parsed from JSON, or written outside the service.
    Text(String),

    // Catalogs
    EntryEvent { kind: EntryKind, label: String, predicate: Label },

    // Jobs
    JobFailed { job_id: JobId, kind: JobKind, item: String, message: String },

    // Optimizers
    OptimizerSuspended,

    // Deletion
    DeletionResumes,
    OriginalsStay,
    NothingCleaned,
    SharedDirectorySkipped { directory: Location },
    NothingExpires,
    KeptFiles { file_count: u64, reason: KeepReason },

    // Clean-ups
    Overridden { reason: Box<Reason> },
    CommitRemoves { size: Size, row_count: Option<u64> },
    FilesRecoverable { period: Period },
    Permanent { cause: PurgeCause },
    TableUnchanged,
    NothingToClean,
    CleanupRecoverable { period: Period },
    CleanupPermanent,
    FilesTruncated { shown_count: usize },
    RefExpires { name: String, kind: String },
    FlinkCheckpointStays { snapshot_id: i64, key: String },
    PinnedSnapshotStays { entry_id: String, snapshot_id: i64 },
    NoOldCheckpoint,
    FilesStayReferenced { file_count: u64 },

    // The bin
    HasFaults { faults: Label },
    UnrecoverableWithoutFile,
    FilesUnchecked,
    RecoverLaterCleanup,
    EntryStays,
    HoldStays { label: String },
    Undeleted { size: Size },
    FileTimesReset,
    DatabaseRecoverable { period: Period },
    TableBypassesBin { name: Name },
    ShorterRule { name: Name, period: Period },
    DatabaseStays { table_count: u64 },
    Recoverable { period: Period },
    UnregisterKeepsFiles,
    External { reason: ExternalReason },
    NotDropped { name: Name },
    VersionsLost { version_count: u64 },
    DueForDeletion,
    TablesStillOnHold,
    ExternalFilesStay { name: Name },
    VersionsMustExpire { version_count: u64, name: Name },
    ReceiptSkipped { directory: Location, error: Error },
    BinOff,
    DatabaseNotRecovered,
    ChildReport { message: Message },
    KeepsName,
    NowProtected,
    ExistingRenamed { new_name: Name },
    Relocated { other: Label, directory: Location },
    SharesDirectory { other: Label },
    ReleaseRestoresFiles,
    CanRegister { metadata: Location },
    MetadataFile { metadata: Location },
    BinCostsStorage,
    ExpiryDeletes { period: Period },
    AppliesAtOnce,
    EntriesBecomeDue { entry_count: u64 },
    NewCatalog { error: Error },
    OwnershipCounts { catalog: String, managed_count: u64, external_count: u64, unreadable_count: u64 },
    PurgesBecomePermanent,
    PlainDropsLeaveFiles,
    InBinWithAllFiles { name: Name },
    NoDropRecorded,
    DetectedDrop { label: String, recoverability: Recoverability },
    StaleFormats { formats: String },

    // Tables
    CommitOverwritten { file: Location, name: Name },

    // Undo
    SchemaChange { change: String },
    PartitioningChange { change: String },
    VersionDifference { rows: Label, added_count: u64, removed_count: u64 },
    SchemaRestored,
    SchemaKept,
    RestoreTime { time: Time },
    TablesFrozen,
    TableToRerun { name: Name },
    IncidentReport { incident: Incident },
    RevertEffect,
    NoTableChanged,
    AlreadyAtVersion { name: Name },
    EarlierSchema { name: Name, change: String },
    AboutTable { name: Name, note: Box<Note> },
    TableNeedsEntry { name: Name, id: EntryId },
    NothingChanged,
    VersionTime { time: Time },
    EntryRecoveredFirst { id: EntryId },
    RestoreIsReversible { undo_point: UndoPoint },
    ReadableAtTag { tag: String },
    PauseWriters,
    SourceDamaged,

    // Backups
    BackupRisk { risk: ProtectionDetail },
    BackupResumes,
    BackupHadLostFiles { file_count: u64 },
    ChooseBackupName,
    BackupRemedy { backup: Name, time: Time, coverage: Option<(u64, u64)> },

    // Repair
    RunUndeleteCommands { name: Name, file_count: u64 },
    FilesLost { file: Location, file_count: u64 },
    OlderFilesStayDeleted { file_count: u64 },
    EarlierTableStaysDeleted { time: Time },
    LifecycleRuleMayDelete { rule: String },
    RegisteredAgain { name: Name },
    CurrentVersionComplete { name: Name, lost: Label },
    TableComplete { name: Name },
    LostHistory { lost: Label },
    UndeleteRemedy { source: String },
    KeptAsVersions { bucket: Location, duration: Label },
    KeptBySoftDelete { bucket: Location, period: Period },
}

impl_text_serde!(Note);

/// Why a deletion keeps a file. A `String` is the label of a GC root.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeepReason {
    ReferencedBy(String),
    ReferencedInTrashBy(String),
    ReachableAgain,
    PendingCommit,
    Modified,
    Unreachable,
    Unmanaged,
}

/// Why a drop bypasses the bin.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PurgeCause {
    Requested,
    BinOff,
    HonorPurge,
    TableProperty,
}
