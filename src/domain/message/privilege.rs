//! The privileges of administrators.

/// An action that only an administrator may take. Its text completes "only an administrator can …".
#[derive(Debug, Clone)]
pub enum Privilege {
    RunOperation { operation: String },
    SeeOtherJobs,
    PickIdentity,
    ScheduleBackup,
    StopBackup,
    SetCatalogDefault,
    SetDatabaseDefault,
    Purge,
    Unregister,
    RecoverDatabase,
    RecoverHeldPartition,
    RegisterOver,
    CreateDatabase,
    UpdateDatabase,
}
