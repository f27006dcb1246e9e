//! Commits to one table or several.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::commit_locks::CommitLocks;
use super::locations::{LocationGuard, list_claimed_locations};
use super::optimizer_defaults::OptimizerDefaults;
use super::paused_writers::PauseConfirmations;
use super::serve::MetadataServer;
use super::unconfirmed_commits::CommitMonitor;
use super::upstream::UpstreamForwarder;
use crate::catalog::{CommitResult, Pointer, PointerSwap};
use crate::domain::{
    Caller, Clock, EntryKind, Error, ErrorKind, Location, Name, Reason, Result, ResultExt, Retention, Role,
    TableOwnership,
};
use crate::format::TableCommit;
use crate::format::iceberg::{Commit, MetadataFile, Requirement};
use crate::service::audit_log::{AuditDetail, AuditLog};
use crate::service::catalogs::{Catalogs, Database};
use crate::service::gc::{FileDeleter, delete_unchecked, regenerate_derived_files};
use crate::service::registry::{EntryFinder, Freshness, LoadTableResult, LoadedTable, TableLoader, TableRegistry};
use crate::state::{State, TableAttribute};
use crate::storage::SymlinkResolver;

/// How many times a commit is attempted when other processes commit first.
const MAX_COMMIT_ATTEMPTS: u32 = 10;

/// A table's next version, not yet written.
pub struct StagedCommit {
    pub database: Database,
    pub name: Name,
    pub base: Option<Pointer>,
    pub metadata_file: MetadataFile,
}

impl AuditDetail for Vec<LoadTableResult> {
    fn describe(&self) -> String {
        self.iter().map(LoadTableResult::describe).collect::<Vec<_>>().join(", ")
    }
}

/// Checks a commit's requirements, writes the next metadata file and swaps the pointer.
pub struct Committer {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub commit_locks: Arc<CommitLocks>,
    pub audit_log: Arc<AuditLog>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub deleter: Arc<FileDeleter>,
    pub location_guard: Arc<LocationGuard>,
    pub optimizer_defaults: Arc<OptimizerDefaults>,
    pub metadata_server: Arc<MetadataServer>,
    pub forwarder: Arc<UpstreamForwarder>,
    pub pause_confirmations: Arc<PauseConfirmations>,
    pub commit_monitor: Arc<CommitMonitor>,
}

impl Committer {
    /// Commits to all of the tables, which are in one catalog, or to none.
    pub async fn commit_for_engine(
        &self,
        caller: &Caller,
        kind: EntryKind,
        commits: &[(Name, Commit)],
    ) -> Result<Vec<LoadTableResult>> {
        let names: Vec<String> = commits.iter().map(|(name, _)| name.to_string()).collect();
        self.audit_log
            .run_audited(caller, "table.commit", &names.join(" "), async {
                let mut results = Vec::new();
                for live in self.commit_all(caller, Some(kind), commits).await? {
                    results.push(self.metadata_server.build_load_result(live).await?);
                }
                Ok(results)
            })
            .await
    }

    /// Commits a change that lakebin itself has built. Unlike an engine's, it may move pins and ignores a freeze.
    pub fn apply_commit<'a>(
        &'a self,
        caller: &'a Caller,
        live: &'a LoadedTable,
        table_commit: TableCommit,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            match table_commit {
                TableCommit::Log(commit) => {
                    let handle = self.catalogs.get(live.pointer.name.catalog())?;
                    self.pause_confirmations.check_writers_are_paused(live).await?;
                    commit.write(&handle.storage).await?;
                    commit.check_not_overwritten(&handle.storage).await?;
                    self.commit_monitor.record_unconfirmed_commit(live, &commit).await;
                    regenerate_derived_files(&handle.storage, &live.info.metadata).await
                }
                TableCommit::Catalog(mut commit) => {
                    commit.requirements.push(Requirement::Uuid { uuid: live.info.uuid.to_string() });
                    self.commit_all(caller, None, &[(live.pointer.name.clone(), commit)]).await.map(drop)
                }
            }
        })
    }

    /// `kind` is `Some` for an engine's commit and `None` for lakebin's own.
    async fn commit_all(
        &self,
        caller: &Caller,
        kind: Option<EntryKind>,
        commits: &[(Name, Commit)],
    ) -> Result<Vec<LoadedTable>> {
        let names: HashSet<&Name> = commits.iter().map(|(name, _)| name).collect();
        if names.len() < commits.len() {
            return Err(Error::invalid(Reason::TableRepeatedInTransaction));
        }
        let _commit_locks = self.commit_locks.lock_tables(names).await;
        let mut attempt = 1;
        loop {
            let mut staged = Vec::new();
            let mut bases = Vec::new();
            for (name, commit) in commits {
                let (next, base) = self.stage_commit(caller, name, kind, commit).await?;
                staged.push(next);
                bases.extend(base);
            }
            if bases.len() == staged.len()
                && staged.iter().zip(&bases).all(|(next, base)| {
                    base.metadata_file().is_ok_and(|metadata_file| next.metadata_file == *metadata_file)
                })
            {
                return Ok(bases);
            }
            let upstream = self
                .catalogs
                .get_upstream(&staged[0].name)
                .filter(|_| commits.iter().all(|(_, commit)| commit.is_standard()));
            let result = if let Some(upstream) = upstream {
                self.forwarder.forward_commit(upstream, &staged[0], commits).await
            } else {
                self.commit_staged(staged).await
            };
            if let Ok(committed) = &result {
                self.record_location_changes(&bases, committed).await;
            }
            match result {
                // A REST catalog deletes old metadata files itself.
                Ok(committed) if upstream.is_some() => return Ok(committed),
                Err(error)
                    if matches!(error.kind, ErrorKind::Conflict | ErrorKind::NameTaken)
                        && attempt < MAX_COMMIT_ATTEMPTS =>
                {
                    attempt += 1
                }
                Err(error) => return Err(error),
                Ok(committed) => {
                    for (base, live) in bases.iter().filter_map(|base| {
                        Some((base, committed.iter().find(|live| live.pointer.name == base.pointer.name)?))
                    }) {
                        if let Err(error) = self.delete_old_metadata(base, live).await {
                            tracing::warn!(%error, table = %live.pointer.name, "old metadata files stay");
                        }
                    }
                    return Ok(committed);
                }
            }
        }
    }

    async fn stage_commit(
        &self,
        caller: &Caller,
        name: &Name,
        kind: Option<EntryKind>,
        commit: &Commit,
    ) -> Result<(StagedCommit, Option<LoadedTable>)> {
        let now = self.clock.now();
        let (database, base, metadata_file) = if commit.is_create() && kind == Some(EntryKind::Table) {
            let already_exists = |_| ErrorKind::Conflict.with_cause(Reason::TableAlreadyExists);
            let database = self
                .location_guard
                .ensure_name_available(caller, name)
                .await
                .map_err_kind(ErrorKind::NameTaken, already_exists)?;
            let metadata_file = commit.build_initial_metadata(now)?;
            self.location_guard.check_uuid_is_new(caller, name, &metadata_file.uuid()).await?;
            (database, None, metadata_file)
        } else {
            let live = self.loader.load_authorized(caller, name, kind, Role::Edit).await?;
            kind.map_or(Ok(()), |_| live.refuse_if_frozen())?;
            let metadata_file = commit.apply(live.metadata_file()?, &live.info.metadata, now)?;
            if let Some(pin) = live.metadata_file()?.find_changed_pin(&metadata_file).filter(|_| kind.is_some()) {
                return Err(Error::refused(Reason::PinChanged { pin: pin.to_string() }));
            }
            if kind.is_some() && live.attributes.has(&TableAttribute::Protected) {
                self.check_history_is_kept(&live, &metadata_file).await?;
            }
            (live.database.clone(), Some(live), metadata_file)
        };
        let old_directories =
            base.as_ref().map(|live| list_claimed_locations(live.metadata_file()?)).transpose()?.unwrap_or_default();
        let is_new = |directory: &Location| !directory.is_within(&old_directories);
        let new_directories: Vec<Location> = metadata_file.own_locations()?.into_iter().filter(is_new).collect();
        let requested_locations: Vec<Location> = list_claimed_locations(&metadata_file)?
            .into_iter()
            .filter(|directory| is_new(directory) && (!caller.is_admin() || new_directories.contains(directory)))
            .collect();
        let staged_locations = if base.is_none() {
            self.location_guard.list_staged_locations(name, &metadata_file.uuid()).await?
        } else {
            Vec::new()
        };
        let (assigned_locations, requested_locations): (Vec<_>, Vec<_>) =
            requested_locations.into_iter().partition(|directory| directory.is_within(&staged_locations));
        let conflicting_entries =
            self.location_guard.check_locations(caller, &database, name, &requested_locations).await?;
        self.location_guard.move_conflicting_entries_to_trash(caller, conflicting_entries).await?;
        let conflicting_entries =
            self.location_guard.check_locations(Caller::system(), &database, name, &assigned_locations).await?;
        self.location_guard.move_conflicting_entries_to_trash(caller, conflicting_entries).await?;

        if !caller.is_admin()
            && let Some(live) = &base
        {
            // The stored metadata may have been rewritten to make the server write elsewhere.
            let trusted = self.catalogs.get(name.catalog())?.list_trusted_prefixes(
                Some(&database),
                &live.info.metadata,
                &live.attributes,
            );
            if !SymlinkResolver::default().canonicalize(&metadata_file.get_metadata_directory()?).is_within(&trusted) {
                return Err(Error::forbidden(Reason::ForeignMetadataDirectory { name: name.clone() }));
            }
        }
        self.location_guard
            .record_write(
                caller,
                name,
                base.as_ref(),
                (&metadata_file.uuid(), metadata_file.properties()),
                &new_directories,
            )
            .await?;
        Ok((
            StagedCommit {
                database,
                name: name.clone(),
                base: base.as_ref().map(|live| live.pointer.clone()),
                metadata_file,
            },
            base,
        ))
    }

    /// The commit has succeeded, so a failure is only logged. A sync and a drop repeat these steps.
    async fn record_location_changes(&self, bases: &[LoadedTable], committed: &[LoadedTable]) {
        for before in bases {
            let name = &before.pointer.name;
            let has_moved = |after: &&LoadedTable| {
                after.info.location != before.info.location || after.info.own_locations != before.info.own_locations
            };
            let Some(after) = committed.iter().find(|after| after.pointer.name == *name).filter(has_moved) else {
                continue;
            };
            let record = async {
                let trusted = self.catalogs.get(name.catalog())?.list_trusted_prefixes(
                    Some(&before.database),
                    &before.info.metadata,
                    &before.attributes,
                );
                for from in before.info.own_locations.iter().filter(|old| !old.is_within(&after.info.own_locations)) {
                    let was_trusted = SymlinkResolver::default().canonicalize(from).is_within(&trusted);
                    let attribute =
                        TableAttribute::Moved { from: from.clone(), to: after.info.location.clone(), was_trusted };
                    self.state.set_attribute(name.catalog(), &after.info.uuid, &attribute, true).await?;
                }
                self.registry.record_location_change(before, after).await?;
                self.entries.update_entry_locations(name, &after.info.uuid, &after.info.location).await
            };
            if let Err(error) = record.await {
                tracing::warn!(%error, table = %name, "cannot record the table's new location");
            }
        }
    }

    /// An engine's expiry does not go to the bin, so on a protected table it would be a permanent drop by other means.
    async fn check_history_is_kept(&self, live: &LoadedTable, next: &MetadataFile) -> Result<()> {
        let name = &live.pointer.name;
        let period = self
            .state
            .get_retention(name.catalog())
            .await?
            .map_or(Retention::DEFAULT_PERIOD, |retention| retention.period);
        let Some(snapshot_id) =
            live.metadata_file()?.find_recent_removed_snapshot(next, self.clock.now() - period.to_delta())
        else {
            return Ok(());
        };
        Err(Error::refused(Reason::ProtectedHistory { name: name.clone(), snapshot_id, period }))
    }

    /// Writes the metadata files and swaps all pointers at once.
    pub async fn commit_staged(&self, staged: Vec<StagedCommit>) -> Result<Vec<LoadedTable>> {
        let Some(first) = staged.first() else { return Ok(Vec::new()) };
        let handle = self.catalogs.get(first.name.catalog())?;
        let mut committed = Vec::new();
        let mut swaps = Vec::new();
        for StagedCommit { database, name, base, metadata_file } in staged {
            let (location, json) = metadata_file
                .write(&handle.storage, base.as_ref().map(Pointer::parse_metadata_location).transpose()?.as_ref())
                .await?;
            let pointer = Pointer::new(&name, metadata_file.kind(), &location);
            swaps.push(PointerSwap { from: base.map(|base| base.metadata), to: pointer.clone() });
            committed.push(self.loader.build_loaded_table(database, pointer, metadata_file, json).await?);
        }
        match CommitResult::from(handle.catalog.commit_swaps(&swaps).await) {
            CommitResult::Committed => {
                for (live, _) in committed.iter().zip(&swaps).filter(|(_, swap)| swap.from.is_none()) {
                    self.optimizer_defaults.run_post_create_hooks(live).await;
                }
                Ok(committed)
            }
            CommitResult::StateUnknown(error) => {
                for (live, _) in committed.iter().zip(&swaps).filter(|(_, swap)| swap.from.is_some()) {
                    self.record_failed_commit(live).await;
                }
                Err(error)
            }
            CommitResult::Rejected(error) => {
                let _ =
                    delete_unchecked(&handle.storage, committed.into_iter().map(|live| live.info.metadata).collect())
                        .await;
                Err(error)
            }
        }
    }

    /// The metadata file stays, and must not make the table look as if another writer owned it.
    async fn record_failed_commit(&self, staged: &LoadedTable) {
        let name = &staged.pointer.name;
        let pointer = async { self.catalogs.get(name.catalog())?.catalog.load_table(name).await }.await;
        if pointer.is_ok_and(|pointer| pointer.is_some_and(|pointer| pointer.metadata == staged.pointer.metadata)) {
            return;
        }
        let file = SymlinkResolver::default().canonicalize(&staged.info.metadata);
        let attribute = TableAttribute::FailedCommit(name.clone(), file);
        if let Err(error) = self.state.set_attribute(name.catalog(), &staged.info.uuid, &attribute, true).await {
            tracing::warn!(%error, table = %name, "cannot record a failed commit");
        }
    }

    /// Applies `write.metadata.delete-after-commit.enabled`, but only to a managed table without entries.
    async fn delete_old_metadata(&self, before: &LoadedTable, after: &LoadedTable) -> Result<()> {
        if !after.metadata_file()?.is_delete_after_commit_enabled() {
            return Ok(());
        }
        let logged_files = after.metadata_file()?.list_previous_metadata_files();
        let mut obsolete_files = before.metadata_file()?.list_previous_metadata_files();
        obsolete_files.retain(|file| !logged_files.contains(file) && *file != after.info.metadata);
        if obsolete_files.is_empty() || !self.state.list_table_entries(&after.info.uuid).await?.is_empty() {
            return Ok(());
        }
        let TableOwnership::Managed { managed_prefixes } =
            self.registry.get_ownership(after, Freshness::Current).await?
        else {
            return Ok(());
        };
        self.deleter.delete_retired_versions(after, obsolete_files, &managed_prefixes).await
    }
}
