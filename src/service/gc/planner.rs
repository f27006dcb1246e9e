//! Plans the deletion or the move of an entry's files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cleanup_planner::CleanupPlanner;
use super::plan::FilePlan;
use super::reference_index::ReferenceIndex;
use super::references::ReferenceScanOptions;
use super::table_planner::DroppedTablePlanner;
use crate::domain::{Entry, EntryId, Location, Name, Payload, Result};
use crate::service::catalogs::Catalogs;
use crate::state::{Lock, LockKey, State};
use crate::storage::SymlinkResolver;

const RECOVERY_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Builds plans, and takes the locks that keep them valid.
pub struct DeletionPlanner {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub table_planner: Arc<DroppedTablePlanner>,
    pub cleanup_planner: Arc<CleanupPlanner>,
}

impl DeletionPlanner {
    /// Classifies every file of `entry`, and changes nothing.
    pub async fn plan_files<P: FilePlan>(&self, entry: &Entry, index: &mut ReferenceIndex) -> Result<P> {
        let is_excluded = self.state.list_exclusions().await?.contains(entry.id.as_str());
        match &entry.payload {
            Payload::Table(table) | Payload::View(table) => {
                Box::pin(self.table_planner.plan_dropped_table(entry, table, index, is_excluded)).await
            }
            Payload::Partition(partial) | Payload::Files(partial) => {
                Box::pin(self.cleanup_planner.plan_cleanup(entry, partial, index, is_excluded)).await
            }
            Payload::Database { .. } => Ok(P::default()),
        }
    }

    /// Returns a plan that is valid while the returned locks are held. `earlier_plan` is reused unless it is outdated.
    pub async fn plan_and_lock<P: FilePlan>(
        &self,
        entry: &Entry,
        mut earlier_plan: Option<P>,
        index: &mut ReferenceIndex,
    ) -> Result<(P, Vec<Lock>)> {
        loop {
            let plan = if let Some(plan) = earlier_plan.take() { plan } else { self.plan_files(entry, index).await? };
            let entry_ids = plan.actions().entries_to_lock.clone();
            match self.lock_moved_entries(entry_ids).await? {
                Some(locks) => return Ok((plan, locks)),
                None => index.invalidate(),
            }
        }
    }

    /// Locks the entries `ids`. A recovery treats an identical file at the original location as its own, so none may
    /// run while the plan executes.
    /// Returns `None` if one of the entries is being or has been recovered, which makes the plan outdated.
    async fn lock_moved_entries(&self, ids: BTreeSet<EntryId>) -> Result<Option<Vec<Lock>>> {
        let mut locks = Vec::new();
        for id in ids {
            // A recovery holds the lock while it waits for this move.
            let wait_for_recovery = async {
                while self.has_moved(&id).await? {
                    tokio::time::sleep(RECOVERY_POLL_INTERVAL).await;
                }
                Ok(None)
            };
            tokio::select! {
                biased;
                lock = self.state.lock(LockKey::Entry(&id)) => locks.push(lock?),
                outdated = wait_for_recovery => return outdated,
            }
            if !self.has_moved(&id).await? {
                return Ok(None);
            }
        }
        Ok(Some(locks))
    }

    async fn has_moved(&self, id: &EntryId) -> Result<bool> {
        Ok(self.state.find_entry(id).await?.is_some_and(|entry| entry.as_table().is_some_and(|table| table.all_moved)))
    }

    /// Refuses unless lakebin can tell which files in the table's directory other tables need.
    pub async fn check_references_known(&self, name: &Name, directory: &Location) -> Result<()> {
        let directories = [SymlinkResolver::default().canonicalize(directory)];
        let mut index = ReferenceIndex::new(&self.state, &self.catalogs);
        index.collect_references(&directories, &ReferenceScanOptions::ignoring(name)).await.map(drop)
    }
}
