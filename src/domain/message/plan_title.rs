//! The titles of plans.

use super::impl_text_serde;
use crate::domain::{EntryKind, Label, Name, Pattern, Period};

/// What a plan does. Its text is part of the plan's digest.
#[derive(Debug, Clone)]
pub enum PlanTitle {
    // Parsed from JSON, or written outside the service.
    Text(String),

    Vacuum { name: Name, period: Period },
    RemoveOrphans { name: Name, period: Period },
    ExpireVersions { version_count: u64, name: Name },
    DropPartition { partition: String, name: Name },
    DeleteEntries { entry_count: u64 },
    ExpireEntries { entry_count: u64 },
    Drop { kind: EntryKind, name: Name, is_permanent: bool },
    Unregister { kind: EntryKind, name: Name },
    Release { label: String },
    EnableBin { catalog: String, period: Period },
    SetRetention { catalog: String, period: Period },
    AddRule { catalog: String, pattern: Pattern, period: Period },
    RemoveRule { pattern: Pattern, catalog: String },
    DisableBin { catalog: String },
    UndoLoad { table_count: u64 },
    RevertIncident { id: String },
    Restore { name: Name, from_version: String, to_version: String },
    Prune { description: Label, name: Name, kept_count: usize },
    Undelete { name: Name, file_count: u64 },
}

impl_text_serde!(PlanTitle);
