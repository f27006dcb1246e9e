//! Optimizers: scheduled clean-ups and backups.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{EntryId, Location, Name, OperationStatus, Period, Size, TableUuid, Time};

/// The task that an optimizer runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OptimizerKind {
    /// For Delta, a vacuum.
    Orphans,
    /// For Delta, log clean-up.
    Snapshots,
    Backup,
}

/// The storage credentials to use instead of the catalog's own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum StorageIdentity {
    /// One of the catalog's `identities` in the configuration.
    #[strum(to_string = "{0}")]
    Named(String),
    /// An IAM role to assume.
    #[strum(to_string = "{0}")]
    Role(String),
}

/// The settings of an optimizer. Unset values come from the table properties or the clean-up's defaults.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct OptimizerSettings {
    pub older_than: Option<Period>,
    /// The number of versions or, for a backup, runs to retain.
    pub retain_last: Option<u32>,
    pub location: Option<Location>,
    /// The interval between runs; one day by default.
    pub every: Option<Period>,
    pub identity: Option<StorageIdentity>,
    /// The destination of a backup.
    pub target: Option<Name>,
    /// Whether a backup includes every version.
    #[serde(default)]
    pub history: bool,
}

/// A clean-up or backup that the server runs, or a default for the new tables of a database or catalog.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Optimizer {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: OptimizerKind,
    /// The table's UUID; absent for a default.
    pub table: Option<TableUuid>,
    pub database_id: String,
    pub enabled: bool,
    #[serde(flatten)]
    pub settings: OptimizerSettings,
    /// The number of consecutive failed runs.
    pub failures: u32,
    pub suspended: bool,
    #[schema(value_type = String, format = DateTime)]
    pub next_run: Time,
}

impl Optimizer {
    pub const MAX_FAILURES: u32 = 4;

    /// Creates an enabled optimizer with default settings that is due at `now`.
    pub fn new(name: &Name, kind: OptimizerKind, table: Option<TableUuid>, database_id: String, now: Time) -> Self {
        let name = name.clone();
        let settings = OptimizerSettings::default();
        Self { name, kind, table, database_id, enabled: true, settings, failures: 0, suspended: false, next_run: now }
    }

    pub fn key(&self) -> String {
        format!(
            "{} {} {}",
            self.kind,
            self.name.catalog(),
            self.table.as_ref().map_or(self.database_id.as_str(), TableUuid::as_str)
        )
    }

    /// Whether it is only a template for new tables and never runs. A database's backup does run, for all its tables.
    pub fn is_default(&self) -> bool {
        self.table.is_none() && self.kind != OptimizerKind::Backup
    }

    pub fn interval(&self) -> Period {
        self.settings.every.unwrap_or(Period::days(1))
    }

    pub fn state(&self) -> &'static str {
        match self.table {
            _ if !self.enabled => "off",
            _ if self.suspended => "suspended",
            None if self.is_default() => "for new tables",
            _ => "on",
        }
    }
}

/// The record of one optimizer run.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct OptimizerRun {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: OptimizerKind,
    pub database_id: String,
    pub status: OperationStatus,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub ended_at: Time,
    #[serde(flatten)]
    pub size: Size,
    /// The id of the bin entry that the run created.
    pub entry: Option<EntryId>,
    pub error: Option<String>,
}
