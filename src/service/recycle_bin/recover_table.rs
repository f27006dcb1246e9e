//! Recovers and renames tables. A Delta rename is a drop and a recovery.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::check::EntryChecker;
use super::detected::DetectedDrops;
use super::directories::{DirectoryMover, FILE_TIMES_RESET_NOTE};
use super::drop_policy::DropMode;
use super::drop_table::{DropTable, TableDropper};
use super::hold::Holds;
use super::pins::ExpiryPins;
use super::recover::Recover;
use super::relocate::Relocator;
use super::state_machine::EntryStateMachine;
use super::store::EntryStore;
use crate::catalog::build_already_exists_error;
use crate::domain::{
    Caller, DroppedTable, Entry, EntryKind, EntryState, Error, ErrorKind, Name, Outcome, Result, ResultExt, Role,
    Scheme,
};
use crate::service::auth::Authorizer;
use crate::service::catalogs::Catalogs;
use crate::service::gc::DeletionPlanner;
use crate::service::registry::{EntryExt, EntryFinder, LateCommitDetector, TableLoader, TableRegistry};
use crate::service::tables::{Databases, LocationGuard};
use crate::state::{State, TableAttribute};

/// Renames a table or a view within its catalog. Its files stay where they are.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Rename {
    pub name: Name,
    /// `table`, `database.table` or the full name.
    pub new_name: Name,
    /// Rename it only if it is of this kind.
    pub kind: Option<EntryKind>,
}

/// Recovers dropped tables, and renames live ones.
pub struct TableRecovery {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub late_commit_detector: Arc<LateCommitDetector>,
    pub planner: Arc<DeletionPlanner>,
    pub databases: Arc<Databases>,
    pub location_guard: Arc<LocationGuard>,
    pub entry_store: Arc<EntryStore>,
    pub directory_mover: Arc<DirectoryMover>,
    pub expiry_pins: Arc<ExpiryPins>,
    pub state_machine: Arc<EntryStateMachine>,
    pub checker: Arc<EntryChecker>,
    pub detected_drops: Arc<DetectedDrops>,
    pub table_dropper: Arc<TableDropper>,
    pub holds: Arc<Holds>,
    pub relocator: Arc<Relocator>,
}

impl TableRecovery {
    /// Fails, before anything moves, if [`DirectoryMover::restore_directory`] would.
    async fn check_directory_recovery(&self, entry: &Entry, dropped: &DroppedTable, name: &Name) -> Result<()> {
        let log = self.catalogs.get(name.catalog())?.catalog.resolve_metadata_location(name)?;
        // A drop in progress at that location checks again for late commits, and would mistake this log for them.
        for other in self.state.list_entries_in_transition().await? {
            let is_at_destination = |table: &DroppedTable| table.metadata == *log.as_ref().unwrap_or(&dropped.metadata);
            if other.id != entry.id
                && other.state == EntryState::Dropping
                && other.as_directory_table().is_some_and(is_at_destination)
            {
                self.state_machine.lock_entry(&other.id).await.ignore_kind(ErrorKind::NotFound)?;
            }
        }
        if log.is_none() && !self.late_commit_detector.is_own_log(entry, &dropped.metadata).await? {
            return Err(Error::refused(format!("another table lies in {} now; drop that one first", dropped.location)));
        }
        if log.is_some_and(|log| log != dropped.metadata)
            && self.entries.open_entry(entry).await?.table.info().has_absolute_paths
        {
            return Err(Error::refused(format!(
                "{} names its files by their full paths, so it cannot move to another name",
                entry.name
            )));
        }
        Ok(())
    }

    /// Renames by a drop and a recovery, which are crash-safe: at worst the table is left in the bin.
    async fn rename_directory_table(&self, caller: &Caller, name: &Name, new_name: &Name) -> Result<()> {
        let catalog = &self.catalogs.get(name.catalog())?.catalog;
        if catalog.resolve_metadata_location(new_name).and(catalog.load_table(new_name).await)?.is_some() {
            return Err(build_already_exists_error(new_name));
        }
        // Otherwise the files would be copied, and no entry would account for the originals.
        if let Some(log) = catalog.resolve_metadata_location(name)? {
            self.planner
                .check_references_known(name, &log.parent())
                .await
                .map_err(|error| error.with_hint("It keeps its name"))?;
        }
        let request = DropTable { name: name.clone(), mode: DropMode::Rename, kind: None };
        let Some(entry) = self
            .table_dropper
            .execute_drop(caller, &request, self.table_dropper.prepare_drop(caller, &request).await?)
            .await?
        else {
            return Ok(());
        };
        let build_request = |new_name: &Name| Recover {
            new_name: Some(new_name.clone()),
            allow_missing: true,
            no_verify: true,
            ..Recover::default()
        };
        let move_table = async {
            self.location_guard.move_conflicting_entries_to_trash(caller, vec![entry.clone()]).await?;
            self.recover_table(caller, &entry.id, &build_request(new_name)).await
        };
        match move_table.await {
            Ok(_) => Ok(()),
            Err(error) => self
                .recover_table(caller, &entry.id, &build_request(name))
                .await
                .and(Err(error.with_hint("It keeps its name"))),
        }
    }

    pub fn recover_table<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
        request: &'a Recover,
    ) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let (mut entry, lock) = self.state_machine.lock_intact_entry(id).await?;
            self.directory_mover.merge_late_commits(&mut entry).await?;
            let name = request
                .new_name
                .as_ref()
                .map_or_else(|| entry.name.clone(), |requested| entry.name.complete(requested));
            name.expect_table()?;
            match self.authorizer.authorize_database(caller, &name.parent(), Role::Edit).await {
                // Its database was also dropped outside lakebin, and has no entry to be recovered from.
                Err(error)
                    if error.is(ErrorKind::NoSuchDatabase)
                        && entry.detected_drop().is_some()
                        && name == entry.name
                        && caller.is_admin() =>
                {
                    drop(self.databases.ensure_database(caller, &name.parent()).await?)
                }
                Err(error) if error.is(ErrorKind::NoSuchDatabase) => {
                    return Err(self.build_database_gone_error(caller, &entry, &name).await?);
                }
                database => drop(database?),
            }
            let existing = self.catalogs.get(name.catalog())?.catalog.load_table(&name).await?;
            if entry.detected_drop().is_some()
                && existing.is_some()
                && self.loader.load_uuid(&name).await?.as_deref() == entry.table_uuid()
            {
                let notes = self.detected_drops.undelete_entry_files(caller, &entry).await?;
                return self.entry_store.remove_entry(&entry).await.map(|()| format!("{name} is live again.{notes}"));
            }
            if existing.is_some() && request.rename_existing.is_none() {
                return Err(build_already_exists_error(&name).with_hint("The entry stays in the bin; recover it with --as NEW-NAME, or move the live one with --rename-existing NEW-NAME"));
            }
            if let Some(dropped) = entry.as_directory_table() {
                self.check_directory_recovery(&entry, dropped, &name).await?;
            }
            let mut notes = if entry.detected_drop().is_some() {
                Box::pin(self.detected_drops.undelete_entry_files(caller, &entry)).await?
            } else {
                String::new()
            };
            notes += &self.checker.check_files(caller, &entry, request).await?;

            if let Some(table) = entry.as_table().filter(|_| entry.on_hold && !caller.is_admin()) {
                self.state.set_attribute(name.catalog(), &table.uuid, &TableAttribute::Protected, true).await?;
                notes += " It is now protected from drops.";
            }
            let mut existing_renamed_to = None;
            let mut lock = Some(lock);
            if let (Some(_), Some(requested)) = (existing, &request.rename_existing) {
                // Moving a Delta table's directory may depend on this entry's trash copies, and then locks it.
                lock = None;
                let new_existing_name = existing_renamed_to.insert(name.complete(requested));
                self.rename_table(caller, &name, None, new_existing_name).await?;
                notes += &format!(" The table that had its name is now {new_existing_name}.");
            }
            let old_name_prefix = if name == entry.name { String::new() } else { format!("{} as ", entry.name) };
            let log = entry.as_directory_table().map(|table| table.metadata.clone());
            let dropped_at = entry.get_clock_time();
            let can_have_pins = entry.kind == EntryKind::Table && log.is_none();
            let restore = async {
                let (entry, _lock) = if let Some(lock) = lock {
                    (entry, lock)
                } else {
                    self.state_machine.lock_intact_entry(id).await?
                };
                notes += &self.holds.transfer_table_hold(caller, &entry).await?;
                let Some(other) = self.relocator.find_table_at_location(&entry).await? else {
                    return self.state_machine.restore_entry(entry, &name).await;
                };
                let is_visible = self.authorizer.authorize_table(caller, &other, None, Role::Read).await.is_ok();
                let other = if is_visible { other.to_string() } else { "another table".into() };
                match Box::pin(self.relocator.relocate_entry(caller, entry.clone(), &name)).await {
                    Ok(directory) => {
                        notes += &format!(" {other} lives in its old directory, so it was copied to {directory}.")
                    }
                    Err(error) if error.is(ErrorKind::NoSuchFile) && request.allow_missing => {
                        self.state_machine.restore_entry(entry, &name).await?;
                        notes += &format!(
                            " It could not be copied whole, and shares its directory with {other}: an engine's orphan removal on either would destroy the other."
                        );
                    }
                    Err(error) => return Err(error.with_hint("It stays in the bin")),
                }
                Ok(())
            };
            if let Err(error) = restore.await {
                if let Some(new_existing_name) = existing_renamed_to {
                    // If this fails too, the recovered table or another one has the name.
                    let _ = self.rename_table(caller, &new_existing_name, None, &name).await;
                }
                return Err(error);
            }
            if let Some(old_log) = log {
                notes += self.directory_mover.complete_directory_recovery(&name, &old_log, dropped_at).await?;
            }
            if can_have_pins && let Err(error) = Box::pin(self.expiry_pins.release_stale_pins(&name)).await {
                tracing::debug!(%error, %name, "cannot remove the tags of expiry entries that left the bin");
            }
            Ok(format!("Recovered {old_name_prefix}{name}.{notes}"))
        })
    }

    async fn build_database_gone_error(&self, caller: &Caller, entry: &Entry, name: &Name) -> Result<Error> {
        let is_database_in_bin =
            name.parent() == entry.database() && self.entries.find_database_entry(entry).await?.is_some();
        let alternative = match (is_database_in_bin, caller.is_admin()) {
            (true, true) => ", or recover the dropped database first with --with-database",
            (true, false) => ", or ask an administrator to recover the dropped database",
            (false, _) => "",
        };
        let hint = format!(
            "The entry stays in the bin; recover it into another database with --as DATABASE.TABLE{alternative}"
        );
        Ok(ErrorKind::DatabaseGone
            .with_message(format!("the database {} does not exist", name.parent()))
            .with_hint(hint))
    }

    pub async fn run_rename(&self, caller: &Caller, request: Rename) -> Result<Outcome> {
        let new_name = request.name.complete(&request.new_name);
        self.rename_table(caller, &request.name, request.kind, &new_name).await?;
        let new_log = self.catalogs.get(new_name.catalog())?.catalog.resolve_metadata_location(&new_name)?;
        let note = if new_log.is_some_and(|log| log.scheme() != Scheme::File) { FILE_TIMES_RESET_NOTE } else { "" };
        Ok(Outcome::new(format!("Renamed {} to {new_name}.{note}", request.name)))
    }

    pub async fn rename_table(
        &self,
        caller: &Caller,
        name: &Name,
        kind: Option<EntryKind>,
        new_name: &Name,
    ) -> Result<()> {
        new_name.expect_table()?;
        let (database, pointer) = self.authorizer.authorize_table(caller, name, kind, Role::Edit).await?;
        self.authorizer.authorize_database(caller, &new_name.parent(), Role::Edit).await?;
        if new_name == name {
            return Err(build_already_exists_error(name));
        }
        // An id also keeps a database in existence that only its last table implied.
        self.catalogs.ensure_database_id(&database).await?;
        let catalog = &self.catalogs.get(name.catalog())?.catalog;
        if catalog.resolve_metadata_location(name)?.is_some_and(|log| log.as_str() == pointer.metadata) {
            self.rename_directory_table(caller, name, new_name).await
        } else {
            catalog.rename_table(&pointer, new_name).await?;
            self.registry.record_table_named(new_name).await;
            Ok(())
        }
    }
}
