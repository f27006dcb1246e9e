//! The one list of operations. The API's routes, its OpenAPI description and the role test all come from it.

use super::operation::{Change, Destructive, Operation, Query};
use super::overview::{CatalogRow, Identity, ListCatalogs, WhoAmI};
use super::session::Session;
use crate::domain::{
    AuditRecord, Incident, Job, Optimizer, OptimizerRun, Outcome, Plan, Result, Retention, Role, User,
};
use crate::format::Rows;
use crate::service::audit_log::{ListAudit, Page};
use crate::service::auth::{AddUser, GrantAccess, ListUsers, RemoveUser, ReplaceToken, RevokeAccess};
use crate::service::backup::{
    BackupReport, BackupRow, CreateBackup, ListBackups, PreparedPrune, PruneBackup, RestoreBackup, VerifyBackup,
};
use crate::service::files::Verification;
use crate::service::jobs::{CancelJob, JobReport, ListJobs, ShowJob};
use crate::service::maintenance::{
    CleanOrphans, CleanSnapshots, DropPartition, PreparedPartitionDrop, ShowUsage, Usage,
};
use crate::service::optimizers::{DisableOptimizer, EnableOptimizer, ListOptimizers, ListRuns};
use crate::service::recycle_bin::{
    BinStatus, Cleanup, Configure, Delete, Disable, DropDatabase, DropTable, EntryDetail, EntryRow, Exclude, Expire,
    Hold, ListEntries, PreparedDrop, Rebuild, Recover, Release, Rename, ShowEntry, Status, SyncCatalog,
};
use crate::service::repair::{CheckStorage, Finding, Protection, ShowProtection, Undelete, Verify};
use crate::service::tables::{
    AddTable, ConfirmPaused, CountRows, CreateDatabase, DatabaseRow, Freeze, ListDatabases, ListTables, Preview,
    Protect, RowCount, SetProperties, ShowTable, TableDetail, TableRow, Unprotect,
};
use crate::service::undo::{
    Changed, Compare, Difference, FinishIncident, History, ListChanges, ListIncidents, PreparedRestore, Restore,
    Restores, RevertIncident, ShowHistory, UndoLoad,
};

/// Receives each operation's type from [`visit`].
pub trait Visitor {
    fn query<Q: Query>(&mut self);
    fn change<C: Change>(&mut self);
    fn destructive<D: Destructive>(&mut self);
}

/// Each item has the operation's name, kind, role, request type and subject field, and then the components' methods
/// that run it. A method with `(caller)` gets the caller before the request.
macro_rules! operations {
    ($($name:literal $kind:ident $role:ident $type:ty $(, $subject:ident)? { $($handlers:tt)* })*) => {
        $(
            impl Operation for $type {
                const NAME: &str = $name;
                const ROLE: Role = Role::$role;

                fn subject(&self) -> String {
                    String::new() $(+ &self.$subject.to_string())?
                }
            }
            $kind!($type, $($handlers)*);
        )*

        /// Calls `visitor` once for each operation.
        pub fn visit(visitor: &mut impl Visitor) {
            $(visitor.$kind::<$type>();)*
        }
    };
}

macro_rules! query {
    ($type:ty, $component:ident.$method:ident($($caller:ident)?) -> $response:ty) => {
        impl Query for $type {
            type Response = $response;

            async fn run(self, session: &Session) -> Result<$response> {
                session.components.$component.$method($(&session.$caller,)? self).await
            }
        }
    };
}

macro_rules! change {
    ($type:ty, $component:ident.$method:ident($($caller:ident)?)) => {
        impl Change for $type {
            async fn run(self, session: &Session) -> Result<Outcome> {
                session.components.$component.$method($(&session.$caller,)? self).await
            }
        }
    };
}

macro_rules! destructive {
    ($type:ty, $planner:ident.$plan:ident($($plan_caller:ident)?), $applier:ident.$apply:ident($($apply_caller:ident)?) -> $prepared:ty) => {
        impl Destructive for $type {
            type Prepared = $prepared;

            async fn plan(&self, session: &Session) -> Result<(Plan, $prepared)> {
                session.components.$planner.$plan($(&session.$plan_caller,)? self).await
            }

            async fn apply(self, prepared: $prepared, session: &Session) -> Result<Outcome> {
                session.components.$applier.$apply($(&session.$apply_caller,)? self, prepared).await
            }
        }
    };
}

operations! {
    "whoami"               query       User  WhoAmI
        { overview.get_identity(caller) -> Identity }
    "catalog.list"         query       User  ListCatalogs
        { overview.list_catalogs(caller) -> Vec<CatalogRow> }

    "bin.status"           query       User  Status, catalog
        { bin_browser.get_status(caller) -> BinStatus }
    "bin.list"             query       User  ListEntries
        { bin_browser.list_entries(caller) -> Page<EntryRow> }
    "bin.show"             query       Read  ShowEntry, entry
        { bin_browser.show_entry(caller) -> EntryDetail }
    "bin.recover"          change      Edit  Recover, entry
        { recovery.recover_entry(caller) }
    "bin.configure"        destructive Admin Configure, catalog
        { bin_settings.plan_configuration(),
          bin_settings.apply_configuration(caller) -> (Retention, Vec<String>) }
    "bin.disable"          destructive Admin Disable, catalog
        { bin_settings.plan_disabling(caller),
          bin_settings.apply_disabling() -> () }
    "bin.delete"           destructive Admin Delete, selection
        { deletions.plan_deletion(caller),
          deletions.apply_deletion(caller) -> Vec<String> }
    "bin.expire"           destructive Admin Expire
        { deletions.plan_expiry(),
          scheduler.apply_expiry_and_run_cycle(caller) -> Vec<String> }
    "bin.release"          destructive Admin Release, entry
        { releases.plan_release(caller),
          releases.apply_release() -> String }
    "bin.hold"             change      Admin Hold, entry
        { holds.set_hold(caller) }
    "bin.exclude"          change      Admin Exclude, target
        { deletions.set_exclusion() }
    "bin.sync"             change      Admin SyncCatalog, catalog
        { drop_detector.sync_catalog(caller) }
    "bin.rebuild"          change      Admin Rebuild, catalog
        { state_rebuilder.rebuild_state() }

    "database.list"        query       User  ListDatabases, catalog
        { databases.list_databases(caller) -> Vec<DatabaseRow> }
    "database.create"      change      Admin CreateDatabase, name
        { databases.create_database() }
    "database.drop"        destructive Admin DropDatabase, name
        { database_dropper.plan_database_drop(caller),
          database_dropper.apply_database_drop(caller) -> Vec<(DropTable, PreparedDrop)> }

    "table.list"           query       Read  ListTables, within
        { browser.list_tables(caller) -> Page<TableRow> }
    "table.show"           query       Read  ShowTable, name
        { browser.show_table(caller) -> TableDetail }
    "table.preview"        query       Read  Preview, source
        { row_reader.preview_rows(caller) -> Rows }
    "table.count"          query       Read  CountRows, source
        { row_reader.count_rows(caller) -> RowCount }
    "table.verify"         query       Read  Verify, source
        { table_verifier.verify_table(caller) -> Verification }
    "table.rename"         change      Edit  Rename, name
        { table_recovery.run_rename(caller) }
    "table.set"            change      Edit  SetProperties, name
        { table_settings.set_properties(caller) }
    "table.freeze"         change      Edit  Freeze, name
        { table_settings.freeze_table(caller) }
    "table.protect"        change      Edit  Protect, name
        { table_settings.protect_table(caller) }
    "table.unprotect"      change      Admin Unprotect, name
        { table_settings.unprotect_table(caller) }
    "table.confirm_paused" change      Edit  ConfirmPaused, name
        { pause_confirmations.confirm_paused(caller) }
    "table.drop"           destructive Edit  DropTable, name
        { table_dropper.plan_table_drop(caller),
          table_dropper.apply_table_drop(caller) -> PreparedDrop }
    "table.add"            change      Admin AddTable, name
        { creator.add_table(caller) }

    "table.history"        query       Read  ShowHistory, source
        { history_reader.get_history(caller) -> History }
    "table.diff"           query       Read  Compare, name
        { history_reader.compare_versions(caller) -> Difference }
    "table.changes"        query       Read  ListChanges, within
        { history_reader.list_changes(caller) -> Vec<Changed> }
    "table.restore"        destructive Edit  Restore, name
        { restorer.plan_restore(caller),
          restorer.apply_restore(caller) -> PreparedRestore }
    "incident.open"        destructive Edit  UndoLoad, at
        { incidents.plan_undo_load(caller),
          incidents.apply_undo_load(caller) -> Restores }
    "incident.list"        query       User  ListIncidents
        { incidents.list_incidents(caller) -> Vec<Incident> }
    "incident.finish"      change      Edit  FinishIncident, incident
        { incidents.finish_incident(caller) }
    "incident.revert"      destructive Edit  RevertIncident, incident
        { incidents.plan_revert(caller),
          incidents.apply_revert(caller) -> (Incident, Restores) }

    "partition.drop"       destructive Edit  DropPartition, name
        { partition_dropper.plan_partition_drop(caller),
          partition_dropper.apply_partition_drop(caller) -> PreparedPartitionDrop }
    "clean.orphans"        destructive Admin CleanOrphans, name
        { cleaner.plan_orphan_removal(caller),
          cleaner.apply_orphan_removal(caller) -> Cleanup }
    "clean.snapshots"      destructive Admin CleanSnapshots, name
        { cleaner.plan_snapshot_expiry(caller),
          cleaner.apply_snapshot_expiry(caller) -> Cleanup }
    "optimizer.enable"     change      Edit  EnableOptimizer, name
        { optimizers.enable_optimizer(caller) }
    "optimizer.disable"    change      Edit  DisableOptimizer, name
        { optimizers.disable_optimizer(caller) }
    "optimizer.list"       query       User  ListOptimizers
        { optimizers.list_optimizers(caller) -> Vec<Optimizer> }
    "optimizer.runs"       query       User  ListRuns
        { optimizers.list_runs(caller) -> Vec<OptimizerRun> }
    "storage.usage"        query       Admin ShowUsage, catalog
        { usage_reporter.measure_usage() -> Usage }

    "backup.create"        change      Admin CreateBackup, name
        { backup_creator.start_backup(caller) }
    "backup.list"          query       Admin ListBackups
        { backup_finder.list_backups() -> Vec<BackupRow> }
    "backup.verify"        query       Admin VerifyBackup, name
        { backup_verifier.verify_backup(caller) -> BackupReport }
    "backup.restore"       change      Admin RestoreBackup, name
        { backup_restorer.start_backup_restore(caller) }
    "backup.prune"         destructive Admin PruneBackup, name
        { backup_pruner.plan_prune(caller),
          backup_pruner.apply_prune(caller) -> PreparedPrune }
    "storage.check"        query       Admin CheckStorage, catalog
        { storage_checker.check_storage() -> Vec<Finding> }
    "storage.undelete"     destructive Admin Undelete, name
        { undeleter.plan_undelete(caller),
          undeleter.apply_undelete(caller) -> Result<(), String> }
    "table.protection"     query       Admin ShowProtection, within
        { protection_reporter.show_protection(caller) -> Vec<Protection> }

    "user.list"            query       Admin ListUsers
        { users.list_users() -> Vec<User> }
    "user.add"             change      Admin AddUser, user
        { users.add_user() }
    "user.token"           change      Admin ReplaceToken, user
        { users.replace_token() }
    "user.remove"          change      Admin RemoveUser, user
        { users.remove_user(caller) }
    "user.grant"           change      Admin GrantAccess, user
        { users.grant_access(caller) }
    "user.revoke"          change      Admin RevokeAccess, user
        { users.revoke_access() }

    "job.list"             query       User  ListJobs
        { job_monitor.list_jobs(caller) -> Vec<Job> }
    "job.show"             query       User  ShowJob, id
        { job_monitor.show_job(caller) -> JobReport }
    "job.cancel"           change      Admin CancelJob, id
        { job_monitor.cancel_job() }
    "audit.list"           query       Admin ListAudit
        { audit_log.list_records() -> Page<AuditRecord> }
}
