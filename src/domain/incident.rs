//! Incidents: restores of several tables to one point in time.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Name, TableUuid, Time};

/// The lifecycle state of an incident.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum IncidentState {
    /// Its tables are frozen until the job is fixed.
    Open,
    Finished,
    Reverted,
}

/// The record of rolling back a bad load.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Incident {
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub opened_at: Time,
    pub opened_by: String,
    /// The point in time that the tables were restored to.
    #[schema(value_type = String, format = DateTime)]
    pub moment: Time,
    pub state: IncidentState,
    pub tables: Vec<RestoredTable>,
    /// Tables whose jobs must be rerun instead of being restored.
    pub rerun: Vec<Name>,
}

/// The restore of one table in an incident.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RestoredTable {
    pub name: Name,
    pub uuid: TableUuid,
    pub from_version: String,
    pub to_version: String,
    /// The state id before the restore, which includes the schema. Absent in incidents of lakebin 0.1.0.
    #[serde(default)]
    pub from_state: Option<String>,
    pub rows_before: Option<u64>,
    pub rows_after: Option<u64>,
    pub restored: bool,
    /// Its restore has begun and has not been seen to fail, so it may have committed even if `restored` is not set.
    #[serde(default)]
    pub attempted: bool,
    /// Whether this incident froze the table, and must therefore unfreeze it.
    pub froze: bool,
}
