//! Builds each component from those that it depends on.

use std::sync::Arc;

use super::optimizer_runner::OptimizerRunner;
use super::overview::Overview;
use super::rebuild::StateRebuilder;
use super::scheduler::Scheduler;
use super::service::Shared;
use crate::service::audit_log::AuditLog;
use crate::service::auth::{Authorizer, Users};
use crate::service::backup::{
    BackupCreator, BackupFinder, BackupMetadataCleaner, BackupPruner, BackupRestorer, BackupVerifier, TableCloner,
};
use crate::service::catalogs::Catalogs;
use crate::service::gc::{CleanupPlanner, DeletionPlanner, DroppedTablePlanner, FileDeleter, OrphanFinder};
use crate::service::jobs::JobMonitor;
use crate::service::maintenance::{Cleaner, PartitionDropper, UsageReporter};
use crate::service::optimizers::Optimizers;
use crate::service::recycle_bin::{
    BinBrowser, BinRebuilder, BinSettings, CleanupEntries, ClockCheck, DatabaseDropper, Deletions, DetectedDrops,
    DirectoryMover, DropDetector, DropPolicy, DroppedPartitions, EntryChecker, EntryDeleter, EntryScheduler,
    EntryStateMachine, EntryStore, ExpiryPins, FileRetainer, Holds, PartialRecovery, Recovery, Releases,
    RelocationReconciler, Relocator, TableDropper, TableRecovery, TableRegistrar, UnretainedFiles,
};
use crate::service::registry::{EntryFinder, LateCommitDetector, RegistryRefresher, TableLoader, TableRegistry};
use crate::service::repair::{ProtectionReporter, StorageChecker, TableVerifier, UndeleteTargetFinder, Undeleter};
use crate::service::tables::{
    CommitMonitor, Committer, Databases, LocationGuard, MetadataServer, OptimizerDefaults, PauseConfirmations,
    RowReader, TableBrowser, TableCreator, TableOpener, TableSettings, UnfinishedClones, UpstreamForwarder,
};
use crate::service::undo::{HistoryReader, Incidents, Restorer};

/// Binds each `name` to an `Arc` of its component, whose fields are clones of the variables of the same names.
macro_rules! build_components {
    ($($name:ident: $component:ident { $($dependency:ident),* })*) => {
        $(let $name = Arc::new($component { $($dependency: $dependency.to_owned()),* });)*
    };
}

/// The entry points of the features, for one view of the catalogs.
pub struct Components {
    pub catalogs: Arc<Catalogs>,
    pub audit_log: Arc<AuditLog>,
    pub authorizer: Arc<Authorizer>,
    pub users: Arc<Users>,
    pub job_monitor: Arc<JobMonitor>,
    pub databases: Arc<Databases>,
    pub row_reader: Arc<RowReader>,
    pub browser: Arc<TableBrowser>,
    pub metadata_server: Arc<MetadataServer>,
    pub forwarder: Arc<UpstreamForwarder>,
    pub pause_confirmations: Arc<PauseConfirmations>,
    pub committer: Arc<Committer>,
    pub creator: Arc<TableCreator>,
    pub table_settings: Arc<TableSettings>,
    pub retainer: Arc<FileRetainer>,
    pub checker: Arc<EntryChecker>,
    pub drop_detector: Arc<DropDetector>,
    pub table_dropper: Arc<TableDropper>,
    pub database_dropper: Arc<DatabaseDropper>,
    pub holds: Arc<Holds>,
    pub table_recovery: Arc<TableRecovery>,
    pub recovery: Arc<Recovery>,
    pub registrar: Arc<TableRegistrar>,
    pub entry_deleter: Arc<EntryDeleter>,
    pub deletions: Arc<Deletions>,
    pub releases: Arc<Releases>,
    pub bin_browser: Arc<BinBrowser>,
    pub bin_settings: Arc<BinSettings>,
    pub cleaner: Arc<Cleaner>,
    pub partition_dropper: Arc<PartitionDropper>,
    pub usage_reporter: Arc<UsageReporter>,
    pub history_reader: Arc<HistoryReader>,
    pub restorer: Arc<Restorer>,
    pub incidents: Arc<Incidents>,
    pub backup_finder: Arc<BackupFinder>,
    pub backup_creator: Arc<BackupCreator>,
    pub backup_restorer: Arc<BackupRestorer>,
    pub backup_pruner: Arc<BackupPruner>,
    pub backup_verifier: Arc<BackupVerifier>,
    pub storage_checker: Arc<StorageChecker>,
    pub protection_reporter: Arc<ProtectionReporter>,
    pub undeleter: Arc<Undeleter>,
    pub table_verifier: Arc<TableVerifier>,
    pub optimizers: Arc<Optimizers>,
    pub optimizer_runner: Arc<OptimizerRunner>,
    pub overview: Arc<Overview>,
    pub scheduler: Arc<Scheduler>,
    pub state_rebuilder: Arc<StateRebuilder>,
}

impl Components {
    pub fn new(shared: &Shared, catalogs: Catalogs) -> Self {
        let Shared { state, clock, read_only, events, jobs, tasks, shutdown, load_cache, search_cache, commit_locks } =
            shared;
        let catalogs = Arc::new(catalogs);
        build_components! {
            audit_log: AuditLog { state, clock, read_only }
            authorizer: Authorizer { catalogs, audit_log }
            users: Users { state, catalogs, authorizer }
            job_monitor: JobMonitor { state, jobs }
            loader: TableLoader { state, catalogs, authorizer }
            registry: TableRegistry { state, catalogs, load_cache, search_cache, loader }
            refresher: RegistryRefresher { state, catalogs, search_cache, loader }
            entries: EntryFinder { state, catalogs, loader, registry }
            late_commit_detector: LateCommitDetector { state, catalogs }
            table_planner: DroppedTablePlanner { state, catalogs, entries }
            cleanup_planner: CleanupPlanner { state, catalogs, entries }
            planner: DeletionPlanner { state, catalogs, table_planner, cleanup_planner }
            deleter: FileDeleter { state, catalogs }
            orphan_finder: OrphanFinder { state, catalogs }
            databases: Databases { state, catalogs, read_only, audit_log, authorizer }
            opener: TableOpener { state, catalogs, authorizer, registry, entries }
            row_reader: RowReader { clock, opener }
            browser: TableBrowser { authorizer, loader, registry, late_commit_detector }
            location_guard: LocationGuard { state, catalogs, jobs, authorizer, registry, refresher }
            optimizer_defaults: OptimizerDefaults { state, catalogs, clock, loader, registry }
            metadata_server: MetadataServer { catalogs, load_cache, audit_log, authorizer, loader, registry }
            forwarder: UpstreamForwarder {
                state, catalogs, clock, audit_log, authorizer, loader, location_guard, optimizer_defaults,
                metadata_server
            }
            pause_confirmations: PauseConfirmations { state, clock, loader }
            commit_monitor: CommitMonitor { state, catalogs, clock, events, audit_log, loader }
            committer: Committer {
                state, catalogs, clock, commit_locks, audit_log, loader, registry, entries, deleter, location_guard,
                optimizer_defaults, metadata_server, forwarder, pause_confirmations, commit_monitor
            }
            creator: TableCreator {
                catalogs, clock, audit_log, registry, location_guard, metadata_server, forwarder, committer
            }
            table_settings: TableSettings { state, clock, commit_locks, loader, location_guard, committer }
            unfinished_clones: UnfinishedClones { state, catalogs, clock, registry }
            clock_check: ClockCheck { state, catalogs, clock, read_only }
            entry_store: EntryStore { state, catalogs, clock, entries, clock_check }
            directory_mover: DirectoryMover {
                state, catalogs, registry, entries, late_commit_detector, optimizer_defaults, entry_store
            }
            expiry_pins: ExpiryPins { state, loader, entries, committer }
            unretained_files: UnretainedFiles { catalogs, entries }
            relocation_reconciler: RelocationReconciler {
                state, catalogs, clock, jobs, registry, entry_store, unretained_files
            }
            state_machine: EntryStateMachine {
                state, catalogs, read_only, loader, registry, entries, late_commit_detector, entry_store,
                directory_mover, relocation_reconciler
            }
            retainer: FileRetainer { state, catalogs, events, jobs, planner, deleter, unretained_files, state_machine }
            checker: EntryChecker { state, catalogs, events, entries, opener, retainer }
            detected_drops: DetectedDrops { state, catalogs, events, audit_log, entries, entry_store, state_machine }
            drop_detector: DropDetector {
                state, catalogs, clock, jobs, loader, registry, entries, state_machine, detected_drops
            }
            drop_policy: DropPolicy { state, catalogs }
            table_dropper: TableDropper {
                state, catalogs, jobs, commit_locks, audit_log, authorizer, loader, registry, entries,
                unfinished_clones, entry_store, state_machine, retainer, drop_policy
            }
            database_dropper: DatabaseDropper {
                state, catalogs, clock, authorizer, entry_store, state_machine, retainer, table_dropper
            }
            cleanup_entries: CleanupEntries {
                state, catalogs, loader, registry, entries, orphan_finder, committer, clock_check, entry_store, retainer
            }
            dropped_partitions: DroppedPartitions { clock, registry, entries }
            holds: Holds { state, catalogs, clock, registry, entries, entry_store, state_machine, dropped_partitions }
            relocator: Relocator {
                state, catalogs, clock, authorizer, loader, registry, entries, opener, optimizer_defaults,
                relocation_reconciler, state_machine
            }
            table_recovery: TableRecovery {
                state, catalogs, authorizer, loader, registry, entries, late_commit_detector, planner, databases,
                location_guard, entry_store, directory_mover, expiry_pins, state_machine, checker, detected_drops,
                table_dropper, holds, relocator
            }
            partial_recovery: PartialRecovery {
                catalogs, clock, loader, entries, opener, committer, entry_store, expiry_pins, state_machine, checker,
                holds
            }
            recovery: Recovery { state, catalogs, entries, state_machine, checker, table_recovery, partial_recovery }
            registrar: TableRegistrar {
                catalogs, audit_log, loader, registry, location_guard, forwarder, table_recovery
            }
            entry_deleter: EntryDeleter {
                state, catalogs, clock, jobs, loader, entries, planner, deleter, committer, entry_store,
                directory_mover, expiry_pins, state_machine, cleanup_entries, dropped_partitions
            }
            deletions: Deletions { state, catalogs, clock, jobs, entries, clock_check, dropped_partitions }
            releases: Releases {
                state, catalogs, entries, late_commit_detector, unfinished_clones, entry_store, expiry_pins,
                state_machine, relocator
            }
            bin_browser: BinBrowser { state, catalogs, authorizer, entries, late_commit_detector, opener }
            bin_settings: BinSettings {
                state, catalogs, jobs, databases, clock_check, drop_detector, deletions, bin_browser
            }
            rebuilder: BinRebuilder { state, catalogs, clock, state_machine }
            entry_scheduler: EntryScheduler {
                state, catalogs, clock, events, jobs, registry, clock_check, state_machine, deletions
            }
            cleaner: Cleaner { state, catalogs, clock, orphan_finder, cleanup_entries }
            partition_dropper: PartitionDropper {
                clock, loader, opener, retainer, drop_policy, cleanup_entries, dropped_partitions
            }
            usage_reporter: UsageReporter { state, catalogs }
            history_reader: HistoryReader { clock, entries, opener, browser }
            restorer: Restorer { catalogs, clock, loader, entries, opener, committer, partial_recovery }
            incidents: Incidents { state, clock, authorizer, loader, table_settings, restorer }
            backup_finder: BackupFinder { state, catalogs, clock, loader }
            cloner: TableCloner {
                catalogs, clock, registry, entries, databases, location_guard, committer, unfinished_clones
            }
            metadata_cleaner: BackupMetadataCleaner { catalogs, clock, loader, registry, entries, deleter, committer }
            backup_creator: BackupCreator {
                catalogs, clock, jobs, loader, databases, opener, unfinished_clones, backup_finder, cloner,
                metadata_cleaner
            }
            backup_restorer: BackupRestorer {
                catalogs, jobs, databases, opener, unfinished_clones, backup_finder, cloner
            }
            backup_pruner: BackupPruner {
                clock, loader, orphan_finder, unfinished_clones, cleanup_entries, partial_recovery, backup_finder,
                metadata_cleaner
            }
            backup_verifier: BackupVerifier { catalogs, loader, backup_finder }
            storage_checker: StorageChecker { state, catalogs }
            protection_reporter: ProtectionReporter {
                catalogs, loader, registry, drop_policy, history_reader, backup_finder, backup_creator
            }
            target_finder: UndeleteTargetFinder { state, catalogs, registry, entries }
            undeleter: Undeleter {
                catalogs, jobs, registry, entries, databases, state_machine, checker, detected_drops, history_reader,
                backup_finder, target_finder
            }
            table_verifier: TableVerifier { entries, opener, history_reader, backup_finder }
            optimizers: Optimizers {
                state, catalogs, clock, authorizer, loader, optimizer_defaults, cleanup_entries, backup_creator
            }
            optimizer_runner: OptimizerRunner {
                state, catalogs, clock, jobs, loader, registry, optimizer_defaults, backup_creator
            }
            overview: Overview { catalogs, clock, read_only, bin_browser }
            scheduler: Scheduler {
                state, catalogs, clock, read_only, jobs, tasks, shutdown, refresher, commit_monitor, unfinished_clones,
                relocation_reconciler, state_machine, drop_detector, deletions, entry_scheduler, optimizer_runner
            }
            state_rebuilder: StateRebuilder { rebuilder, backup_finder }
        }
        Self {
            catalogs,
            audit_log,
            authorizer,
            users,
            job_monitor,
            databases,
            row_reader,
            browser,
            metadata_server,
            forwarder,
            pause_confirmations,
            committer,
            creator,
            table_settings,
            retainer,
            checker,
            drop_detector,
            table_dropper,
            database_dropper,
            holds,
            table_recovery,
            recovery,
            registrar,
            entry_deleter,
            deletions,
            releases,
            bin_browser,
            bin_settings,
            cleaner,
            partition_dropper,
            usage_reporter,
            history_reader,
            restorer,
            incidents,
            backup_finder,
            backup_creator,
            backup_restorer,
            backup_pruner,
            backup_verifier,
            storage_checker,
            protection_reporter,
            undeleter,
            table_verifier,
            optimizers,
            optimizer_runner,
            overview,
            scheduler,
            state_rebuilder,
        }
    }
}
