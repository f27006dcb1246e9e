//! Labels.

use chrono::TimeDelta;

use super::impl_text_serde;
use crate::domain::{EntryId, EntryKind, Location, Name, Period, Recoverability, Time};

/// A phrase that is part of a sentence or a cell of a plan.
#[derive(Debug, Clone)]
pub enum Label {
    // Parsed from JSON, or written outside the service.
    Text(String),

    // Access
    RedactedError,
    EntryDetail { is_external: bool, kind: EntryKind, time: Time, user: String },
    Database { name: Name },
    AnyDatabase,

    // Deletion
    SizeMismatch { bytes: u64, file: Location, actual_bytes: u64 },
    Faults { fault_count: u64, examples: Vec<String> },
    Catalog { catalog: String },

    // Clean-ups
    VacuumedFiles,
    OrphanFiles,
    ExpiredSnapshots { version_count: u64 },
    OldVersions { version_count: u64 },
    ModifiedAt { time: Time },
    VersionDetail { time: Time, operation: String, row_count: Option<u64> },
    Version { version: String },
    DeletedAt { time: Time },

    // The bin
    EventDamaged { faults: Box<Label> },
    SizeChanged { file: Location, bytes: u64, expected_bytes: u64 },
    StateDatabase,
    Bucket,
    EventDetectedDrop { recoverability: Recoverability },
    TableDetail { format: String, row_count: Option<u64> },
    EventAboutToExpire { remaining: TimeDelta },
    HeldFiles,
    AnotherTable,
    SourceDatabase,
    EventDropped { user: String },
    EntryDatabase,
    Entry { id: EntryId },
    Table,

    // Undo
    LostVersions { versions: Vec<String>, entry_ids: Vec<EntryId>, undelete_source: Option<String> },
    RowCounts { from_rows: Option<u64>, to_rows: Option<u64> },
    RestoreDetail { rows: Box<Label>, from_version: String, to_version: String },

    // Backups
    OverwrittenFile { file: Location },
    OldRuns { run_count: u64 },
    LostRuns { log: Location, run_count: u64 },
    FileOutsideBackup { file: Location },
    MissingFile { file: Location },
    WrongFileSize { file: Location, bytes: u64, expected_bytes: u64 },

    // Repair
    ForEver,
    ForPeriod { period: Period },
    ForUnknownTime,
    ThisMachine,
}

impl_text_serde!(Label);
