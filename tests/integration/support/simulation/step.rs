//! The operations that a simulation can run.

use serde::{Deserialize, Serialize};

/// The row id follows it in the name of a branch.
pub const BRANCH_PREFIX: &str = "branch_";

/// Tables are identified by name, and entries by their key in `Model::bin`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Create {
        name: String,
        directory: String,
        format_version: u8,
    },
    Write {
        table: String,
        id: u32,
        day: u32,
        mode: WriteMode,
    },
    /// Deletes the row with this id by an Iceberg position delete.
    DeleteRow(String, u32),
    Checkpoint(String),
    Rename(String, String),
    Drop(String),
    Purge(String),
    DropPartition(String, u32),
    CleanOrphans(String),
    CleanSnapshots(String),
    /// Restores the table's version at this index.
    Restore(String, usize),
    Recover(usize, Option<String>),
    Delete(usize),
    Hold(usize, bool),
    BackUp {
        table: String,
        history: bool,
    },
    /// Restores the latest backup run of `Model::tables[table_index]`.
    RestoreBackup {
        table_index: usize,
        name: String,
        history: bool,
    },
    SetRetentionDays(u32),
    AdvanceDays(u32),
    /// Runs a scheduler cycle in a second process, whose clock is ten years ahead.
    SkewClock,
    /// Runs the step in a second process, whose clock is 30 days behind, just after another change.
    WithClockBehind(Box<Step>),
    /// Starts or ends an outage of the catalog `other` that lasts for several steps.
    SetOutage(bool),
    /// Keeps only the latest backup run of `Model::tables[table_index]`.
    PruneBackup {
        table_index: usize,
    },
    SetLocation {
        table: String,
        directory: String,
    },
    /// An engine's orphan removal or `VACUUM`, which bypasses lakebin.
    EngineRemoveOrphans(String),
    /// An engine's snapshot expiry, which bypasses lakebin.
    EngineExpireSnapshots(String),
    /// Registers a metadata file of `table` as `name`, directly in another catalog.
    RegisterDuplicate {
        table: String,
        name: String,
        commits_ago: usize,
    },
    /// Registers `table` in a catalog that lakebin does not know, and appends the row `id` there.
    AppendInUnconfiguredCatalog {
        table: String,
        id: u32,
    },
    UnregisterDuplicate(String),
    Unprotect(String),
    /// Removes every branch that `WriteMode::Branch` created.
    RemoveBranches(String),
    /// Removes an Iceberg table's `main` ref, as `CREATE OR REPLACE` without a query does.
    Replace(String),
    /// Drops the table's database with all its tables.
    DropDatabase(String),
    /// Recovers the named database, or creates it again if its entry has expired.
    RecoverDatabase(String),
    /// Runs the step as a regular user who may edit the database.
    AsEditor(Box<Step>),
}

/// Each write has one row, in a file of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum WriteMode {
    Append,
    Overwrite,
    /// Commits to the catalog, bypassing lakebin.
    DirectAppend,
    DirectOverwrite,
    /// Appends to a new Iceberg branch that starts at `main`, bypassing lakebin.
    Branch,
    /// Adds a file located outside every table's directory.
    Import,
    /// Adds the named table's data file for this row.
    AddSharedFile(String),
    /// Writes the file and never commits.
    Uncommitted,
}

impl Step {
    /// Returns the wrapped step of `AsEditor` or `WithClockBehind`, and otherwise `self`.
    pub fn get_operation(&self) -> &Self {
        if let Self::AsEditor(step) | Self::WithClockBehind(step) = self { step } else { self }
    }
}
