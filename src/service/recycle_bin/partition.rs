//! Frees a dropped partition's files, which its table's history still references.

use std::sync::Arc;

use super::cleanup::build_version_item;
use crate::domain::{Clock, Entry, EntryState, Location, Plan, Result, TableOwnership, text};
use crate::format::{ExpireSnapshotsOptions, Expiry, Table};
use crate::service::files::list_data_files;
use crate::service::registry::{EntryFinder, Freshness, LoadedTable, ParentTableState, TableRegistry};

/// Finds a dropped partition's files, and the versions that reference them.
pub struct DroppedPartitions {
    pub clock: Clock,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
}

impl DroppedPartitions {
    /// A dropped partition's files, at the locations by which its table references them.
    pub async fn list_partition_files(&self, entry: &Entry, live: &LoadedTable) -> Result<Vec<Location>> {
        let detached_table = self.entries.open_entry(entry).await?.table;
        let directory = entry.get_extract_directory();
        let to_original_location = |file: Location| {
            directory.get_relative_path(&file).map(|path| live.info.location.join(path)).unwrap_or(file)
        };
        Ok(list_data_files(&*detached_table).await?.into_iter().map(to_original_location).collect())
    }

    /// Plans the expiry of the versions that reference `files`, and returns it with the managed prefixes. `None` for an
    /// external table.
    pub async fn plan_expiry_to_free(
        &self,
        live: &LoadedTable,
        files: &[Location],
        unpin_entry_id: Option<&str>,
    ) -> Result<Option<(Expiry, Vec<Location>)>> {
        let TableOwnership::Managed { managed_prefixes } =
            self.registry.get_ownership(live, Freshness::Current).await?
        else {
            return Ok(None);
        };
        let options = ExpireSnapshotsOptions {
            files_to_free: Some(files.iter().map(Location::digest).collect()),
            unpin_entry_id: unpin_entry_id.map(str::to_owned),
            ..ExpireSnapshotsOptions::default()
        };
        let table: &dyn Table = &*live.table;
        Ok(Some((table.plan_expiry(&options, self.clock.now()).await?, managed_prefixes)))
    }

    /// Adds to `plan` the versions that must expire to free `files` now.
    pub async fn describe_freeing(
        &self,
        plan: &mut Plan,
        live: &LoadedTable,
        files: &[Location],
        unpin_entry_id: Option<&str>,
    ) -> Result<()> {
        let Some((mut expiry, _)) = self.plan_expiry_to_free(live, files, unpin_entry_id).await? else {
            plan.add_note(format!("{} is external, so the files stay.", live.pointer.name));
            return Ok(());
        };
        plan.notes.append(&mut expiry.notes);
        if !expiry.versions.is_empty() {
            plan.add_note(format!(
                "To free the files, {} of {} must go too; they are listed.",
                text::format_count(expiry.versions.len() as u64, "version"),
                live.pointer.name
            ));
        }
        plan.items.extend(expiry.versions.iter().map(build_version_item));
        Ok(())
    }

    pub async fn describe_partition_deletion(&self, plan: &mut Plan, entry: &Entry) -> Result<()> {
        match self.entries.find_parent_table(entry).await? {
            ParentTableState::Live(live) if entry.state == EntryState::SoftDeleted => {
                self.describe_freeing(plan, &live, &self.list_partition_files(entry, &live).await?, Some(&entry.id))
                    .await
            }
            _ => Ok(()),
        }
    }
}
