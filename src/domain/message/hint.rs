//! Hints.

use serde::{Deserialize, Serialize};

use crate::domain::{EntryId, JobId, Name};

/// What the user can do next. The command line shows a command, and the console a key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Hint {
    ResumeJob,
    ExcludeEntry { id: EntryId },
    ExcludeRoot { key: String },
    RecoverEntry { id: EntryId },
    UndoCleanup { id: EntryId },
    VerifyTable,
    SkipVerification,
    AllowMissing,
    TrustClock,
    DropNestedDatabase { nested: Name },
    Cascade { table_count: u64 },
    Unprotect,
    Unregister,
    HoldTransferred { id: EntryId },
    EnableBin { catalog: String },
    RecoverAs,
    RecoverDatabaseAs,
    ReleaseEntry,
    HoldKept { id: EntryId },
    ResolveNameConflict,
    RecoverElsewhere { is_database_in_bin: bool, is_admin: bool },
    RecoverOrDropOther,
    LiftHold { id: EntryId },
    ListEntries,
    Unfreeze { name: Name },
    CreateDatabase,
    ConfirmPaused { name: Name },
    RecoverFiles,
    UndoRestore { name: Name, undo_point: UndoPoint },
    NameVersion { version: String },
    ForceVacuum { name: Name },
    ShowJob { job_id: JobId },
    VerifyBackup,
    DropBackup,
    RestoreAs,
    RestoreAsOrFreeName,
    NameLocation,
    RecoverTable { id: EntryId },
}

/// The version to which a table must be restored to undo a restore.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UndoPoint {
    pub version: String,
    pub with_schema: bool,
}
