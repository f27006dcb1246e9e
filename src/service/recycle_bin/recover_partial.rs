//! Recovers a dropped partition or a clean-up.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::check::EntryChecker;
use super::hold::Holds;
use super::pins::ExpiryPins;
use super::recover::Recover;
use super::state_machine::EntryStateMachine;
use super::store::EntryStore;
use crate::domain::{
    BackupRun, Caller, Clock, Effect, Entry, EntryId, EntryKind, Error, Hint, Message, Name, Note, Privilege,
    Properties, Reason, Result, Role,
};
use crate::service::catalogs::Catalogs;
use crate::service::files::head_files;
use crate::service::gc::{read_file_list, restore_from_trash, retain_files};
use crate::service::registry::{EntryFinder, LoadedTable, ParentTableState, TableLoader};
use crate::service::tables::{BackupMetadata, Committer, Source, TableOpener};

/// Returns a partial entry's files and versions to its table.
pub struct PartialRecovery {
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
    pub entries: Arc<EntryFinder>,
    pub opener: Arc<TableOpener>,
    pub committer: Arc<Committer>,
    pub entry_store: Arc<EntryStore>,
    pub expiry_pins: Arc<ExpiryPins>,
    pub state_machine: Arc<EntryStateMachine>,
    pub checker: Arc<EntryChecker>,
    pub holds: Arc<Holds>,
}

impl PartialRecovery {
    pub async fn save_backup_metadata(
        &self,
        caller: &Caller,
        live: &LoadedTable,
        backup_metadata: &BackupMetadata,
    ) -> Result<()> {
        let commit = live.table.set_properties(
            Properties::from([backup_metadata.to_property()]),
            Vec::new(),
            self.clock.now(),
        )?;
        self.committer.apply_commit(caller, live, commit).await
    }

    /// Fails if a later prune is in the bin, since it has files that the runs of `prune` also need.
    async fn refuse_if_pruned_since(&self, prune: &Entry) -> Result<()> {
        let Some(partial) = prune.as_partial().filter(|partial| !partial.runs.is_empty()) else { return Ok(()) };
        let is_later = |other: &Entry| {
            other.dropped_at > prune.dropped_at && other.as_partial().is_some_and(|partial| !partial.runs.is_empty())
        };
        let later =
            self.entries.list_partial_entries(&partial.uuid, &partial.location).await?.into_iter().rfind(is_later);
        later.map_or(Ok(()), |later| Err(Error::refused(Reason::LaterPruneInBin { label: later.label() })))
    }

    /// Adds the `runs` of a recovered prune back to the backup's metadata, except those with missing files.
    async fn restore_backup_runs(&self, caller: &Caller, name: &Name, runs: &[BackupRun]) -> Result<()> {
        let live = self.loader.load_authorized(caller, name, None, Role::Edit).await?;
        let Some(mut backup_metadata) = BackupMetadata::load(&*live.table).await? else { return Ok(()) };
        let unreadable_versions =
            self.opener.open_source(caller, &Source::Table(name.clone())).await?.list_unreadable_versions().await?;
        // A later prune's entry may have had log files that these runs need.
        let mut readable_versions = live.table.list_history(self.clock.now()).await?;
        readable_versions.retain(|version| version.readable && !unreadable_versions.contains(&version.version));
        let is_readable = |id: &String| readable_versions.iter().any(|version| version.version == *id);
        backup_metadata.runs.extend(runs.iter().filter(|run| run.version.as_ref().is_none_or(is_readable)).cloned());
        backup_metadata.runs.sort_by_key(|run| run.at);
        backup_metadata.runs.dedup_by_key(|run| run.at);
        self.save_backup_metadata(caller, &live, &backup_metadata).await
    }

    pub fn recover_partial_entry<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a EntryId,
        request: &'a Recover,
    ) -> BoxFuture<'a, Result<Message>> {
        Box::pin(async move {
            if request.new_name.is_some() || request.rename_existing.is_some() {
                return Err(Error::invalid(Reason::PartialEntryRenamed));
            }
            let (entry, _lock) = self.state_machine.lock_intact_entry(id).await?;
            let Some(partial) = entry.as_partial() else {
                return Err(Error::invalid(Reason::NotPartialEntry));
            };
            let name = match self.entries.find_parent_table(&entry).await? {
                ParentTableState::Live(live) => live.pointer.name,
                ParentTableState::Dropped => {
                    return Err(Error::refused(Reason::ParentTableInBin { name: entry.name.clone() }));
                }
                ParentTableState::Unknown => {
                    return Err(Error::refused(Reason::ParentTableGone { name: entry.name.clone() })
                        .with_hint(Hint::ReleaseEntry));
                }
            };
            let live = self.loader.load_authorized(caller, &name, None, Role::Edit).await?;
            if entry.kind() == EntryKind::Partition {
                live.refuse_if_frozen()?;

                if entry.on_hold {
                    caller.require_admin(Privilege::RecoverHeldPartition)?;
                }
            }
            self.refuse_if_pruned_since(&entry).await?;
            let _cleanup_locks = self.entries.lock_cleanups(&live.info, Some(&entry.id)).await?;
            let table = self.opener.open_source(caller, &Source::Table(name.clone())).await?.table;
            let mut message = self.checker.check_files(caller, &entry, request).await?;
            let commit = match partial.detached_metadata {
                None => None,
                Some(_) => {
                    let detached = self.opener.open_source(caller, &Source::Entry(entry.id.to_string())).await?;
                    Some(
                        table
                            .reattach(&*detached.table, &entry.id, self.clock.now())
                            .await
                            .map_err(|error| error.with_note(Note::EntryStays))?,
                    )
                }
            };
            let storage = &self.catalogs.get_entry_storage(&entry)?;
            restore_from_trash(storage, &entry.trash, None).await?;
            if let Some(commit) = commit {
                self.committer.apply_commit(caller, &live, commit).await?;
                message.notes.extend(live.describe_stale_formats());
            }
            if !partial.runs.is_empty() {
                self.restore_backup_runs(caller, &name, &partial.runs).await?;
            }
            match self.holds.has_lasting_hold(&entry).await? {
                true if entry.kind() == EntryKind::Files => {
                    message.append(Hint::HoldKept { id: id.clone() });
                    let handle = self.catalogs.get(name.catalog())?;
                    let mut files = read_file_list(&handle.storage, &entry.trash).await?;
                    files.retain(|file| file.is_within(&partial.managed_prefixes));
                    retain_files(&handle.storage, &head_files(&handle.reader(), files).await?.0, &entry.trash).await?;
                }
                has_lasting_hold => {
                    if has_lasting_hold {
                        message.hints.extend(self.holds.transfer_partition_hold(caller, &entry, &live).await?);
                    }
                    self.expiry_pins.release_expiry_pins(&entry).await?;
                    self.entry_store.remove_entry(&entry).await?;
                }
            }
            message.append(Effect::RecoveredPartialEntry {
                name: name.clone(),
                description: partial.description.to_string(),
            });
            Ok(message)
        })
    }
}
