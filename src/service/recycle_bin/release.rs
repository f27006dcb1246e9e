//! Releases a dropped table, so that another catalog can register it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::pins::ExpiryPins;
use super::relocate::Relocator;
use super::state_machine::EntryStateMachine;
use super::store::{EntryStore, refuse_if_on_hold};
use crate::domain::{Caller, Entry, EntryKind, Error, HANDED_OVER, Outcome, Plan, Result, Role};
use crate::format;
use crate::service::catalogs::Catalogs;
use crate::service::registry::{EntryExt, EntryFinder, LateCommitDetector};
use crate::service::tables::UnfinishedClones;
use crate::state::State;
use crate::storage::SymlinkResolver;

/// Restores an entry's files and removes the entry, without registering the table anywhere.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Release {
    pub entry: String,
}

/// Plans and applies releases.
pub struct Releases {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub entries: Arc<EntryFinder>,
    pub late_commit_detector: Arc<LateCommitDetector>,
    pub unfinished_clones: Arc<UnfinishedClones>,
    pub entry_store: Arc<EntryStore>,
    pub expiry_pins: Arc<ExpiryPins>,
    pub state_machine: Arc<EntryStateMachine>,
    pub relocator: Arc<Relocator>,
}

impl Releases {
    pub async fn plan_release(&self, caller: &Caller, request: &Release) -> Result<(Plan, String)> {
        let entry = self.entries.find_entry(caller, &request.entry, Role::Admin).await?;
        refuse_if_on_hold(&entry)?;
        if entry.kind == EntryKind::Partition {
            return Err(Error::refused("a partition cannot be released; recover it, or delete it"));
        }
        self.check_location_is_free(&entry).await?;
        let mut plan = Plan::new(format!("Release {}", entry.label()));
        plan.add_note(
            "Its files go back to where they were, and lakebin forgets it: it will neither recover nor delete them.",
        );
        plan.notes
            .extend(entry.as_table().map(|table| format!("Another catalog can then register {}", table.metadata)));
        Ok((plan, entry.id))
    }

    pub async fn apply_release(&self, _request: Release, id: String) -> Result<Outcome> {
        let (mut entry, _lock) = self.state_machine.lock_intact_entry(&id).await?;
        refuse_if_on_hold(&entry)?;
        self.unfinished_clones.reconcile_interrupted_clones().await?;
        let duplicates = self.entries.list_duplicate_entries(&entry).await?;
        // Attributes are shared with a duplicate registration, live or dropped.
        let was_only_registration = duplicates.is_empty() && !entry.is_external();
        self.state_machine.convert_all_to_external(duplicates, HANDED_OVER).await?;
        if entry.as_table().is_some() && was_only_registration {
            self.entry_store.release_partial_entries(self.entries.list_child_entries(&entry).await?).await?;
        }
        // A REST catalog deletes a view's metadata with the view, so its record is dropped while the metadata is in the
        // trash directory.
        if let Some(pointer) = entry.build_pointer(&entry.name) {
            self.catalogs.get(entry.name.catalog())?.catalog.drop_hidden_table(&pointer).await?;
        }
        self.entry_store.convert_to_external(&mut entry, HANDED_OVER.into()).await?;
        self.expiry_pins.release_expiry_pins(&entry).await?;
        self.entry_store.remove_entry(&entry).await?;
        let mut message = format!("Released {}.", entry.name);
        if let Some(table) = entry.as_table() {
            if was_only_registration {
                self.state.clear_attributes(entry.name.catalog(), &table.uuid).await?;
            }
            message += &format!(" Its metadata file is {}", table.metadata);
        }
        Ok(Outcome::new(message))
    }

    /// Two Delta logs would become one, and an engine's clean-up of one Iceberg table would destroy the other.
    async fn check_location_is_free(&self, entry: &Entry) -> Result<()> {
        let handle = self.catalogs.get(entry.name.catalog())?;
        let is_taken = match (entry.as_directory_table(), entry.as_partial()) {
            (Some(table), _) => !handle.storage.list_directory(&table.metadata).await?.is_empty(),
            (_, Some(partial)) if format::is_delta_log(&partial.metadata) => {
                let moved_log_files = handle
                    .storage
                    .list(&SymlinkResolver::default().canonicalize(&partial.metadata).to_trash_location(&entry.trash))
                    .await?;
                !moved_log_files.is_empty() && !self.late_commit_detector.is_own_log(entry, &partial.metadata).await?
            }
            _ => self.relocator.find_table_at_location(entry).await?.is_some(),
        };
        let refusal = Error::refused(format!("another table lies in the directory of {} now", entry.label()));
        if is_taken {
            Err(refusal.with_hint("It stays in the bin; recover it with --as NEW-NAME, or drop that table first"))
        } else {
            Ok(())
        }
    }
}
