//! Value types that all layers share. This module performs no I/O.

mod access;
mod backup;
mod clock;
mod entry;
mod error;
mod id;
mod incident;
mod job;
mod location;
mod message;
mod name;
mod observed_table;
mod optimizer;
mod period;
mod plan;
mod retention;
pub mod text;

pub use access::{Access, AuditRecord, Caller, Grant, OperationStatus, Role, User};
pub use backup::{BackupRun, MetadataIds};
pub use clock::{Clock, Time, parse_time};
pub use entry::{
    DropRoute, DroppedTable, Entry, EntryKind, EntryState, ExternalReason, PartialEntry, Payload, Recoverability, Size,
    StoredPayload, TableOwnership,
};
pub use error::{Error, ErrorJson, ErrorKind, Result, ResultExt, root_cause};
pub use id::{EntryId, JobId, TableUuid, generate_short_id, is_short_id};
pub use incident::{Incident, IncidentState, RestoredTable};
pub use job::{EntryTask, ItemResult, Job, JobKind, JobState};
pub use location::{Digest, Location, Scheme, intersection};
pub use message::{
    BucketSetting, Effect, FailureDomain, FindingDetail, FindingFix, Hint, KeepReason, Label, Message, Note, PlanTitle,
    Privilege, Progress, ProtectionDetail, PurgeCause, Reason, RuleAction, RuleExpiry, UndoPoint,
};
pub use name::{Name, Pattern};
pub use observed_table::ObservedTable;
pub use optimizer::{Optimizer, OptimizerKind, OptimizerRun, OptimizerSettings, StorageIdentity};
pub use period::Period;
pub use plan::{Confirmation, Outcome, Plan, PlanItem};
pub use retention::{Retention, Rule};

/// String key-value properties of a catalog, database or table.
pub type Properties = std::collections::BTreeMap<String, String>;

/// Implements serde and the OpenAPI schema for a type through its `Display` and `FromStr`.
macro_rules! impl_string_serde {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                <String as utoipa::PartialSchema>::schema()
            }
        }
        impl utoipa::ToSchema for $type {}
    };
}
use impl_string_serde;
