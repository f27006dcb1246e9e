//! Selects the entries to delete, on request or by their retention.

use std::collections::HashSet;
use std::fmt;
use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::clock_check::ClockCheck;
use super::partition::DroppedPartitions;
use super::store::refuse_if_on_hold;
use crate::domain::{
    Caller, Clock, Effect, Entry, EntryId, EntryKind, EntryTask, ErrorKind, Name, Note, Outcome, Pattern, Plan,
    PlanTitle, Reason, Result, Retention, Role, TableUuid,
};
use crate::service::catalogs::Catalogs;
use crate::service::jobs::JobRunner;
use crate::service::registry::EntryFinder;
use crate::state::State;

/// Permanently deletes entries and their files.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Delete {
    pub selection: Selection,
}

/// The entries to delete.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    /// Ids, or names that have one entry each.
    Entries(Vec<String>),
    Matching {
        catalog: String,
        pattern: Pattern,
    },
}

impl Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entries(ids) => f.write_str(&ids.join(" ")),
            Self::Matching { catalog, pattern } => write!(f, "{catalog} matching {pattern}"),
        }
    }
}

/// Deletes the entries whose retention has elapsed, and finishes interrupted deletions.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Expire {
    pub catalog: Option<String>,
    /// Proceed although the clock has jumped by over a year and no second clock can confirm it.
    #[serde(default)]
    pub trust_clock: bool,
}

/// Sets whether deletions ignore a catalog, table or entry that cannot be read.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Exclude {
    /// A catalog, a table, or an entry's id.
    pub target: Name,
    pub on: bool,
}

/// Plans deletions and expiries, and starts their jobs.
pub struct Deletions {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub jobs: Arc<JobRunner>,
    pub entries: Arc<EntryFinder>,
    pub clock_check: Arc<ClockCheck>,
    pub dropped_partitions: Arc<DroppedPartitions>,
}

impl Deletions {
    pub async fn plan_deletion(&self, caller: &Caller, request: &Delete) -> Result<(Plan, Vec<EntryId>)> {
        let mut entries = Vec::new();
        match &request.selection {
            Selection::Entries(ids) => {
                for id in ids {
                    entries.push(self.entries.find_entry(caller, id, Role::Admin).await?);
                }
            }
            Selection::Matching { catalog, pattern } => {
                entries = self.state.list_entries(&self.catalogs.get(catalog)?.config.name).await?;
                entries.retain(|entry| pattern.matches(&entry.name));
            }
        }
        let mut selected = Vec::new();
        let mut partial_child_ids = HashSet::new();
        while let Some(entry) = entries.pop() {
            let children = if entry.on_hold { Vec::new() } else { self.entries.list_child_entries(&entry).await? };
            partial_child_ids
                .extend(children.iter().filter(|child| child.as_partial().is_some()).map(|child| child.id.clone()));
            entries.extend(children);
            selected.push(entry);
        }
        // A later clean-up's files are free only once the earlier ones are gone.
        selected.sort_by_key(|entry| entry.dropped_at);
        // A partition's pin stays while its table is in the bin.
        let table_uuids: HashSet<TableUuid> =
            selected.iter().filter_map(|entry| Some(entry.as_table()?.uuid.clone())).collect();
        selected.sort_by_key(|entry| {
            entry.kind() == EntryKind::Partition && entry.table_uuid().is_some_and(|uuid| table_uuids.contains(uuid))
        });
        let mut seen_ids = HashSet::new();
        selected.retain(|entry| seen_ids.insert(entry.id.clone()));
        if selected.iter().all(|entry| entry.on_hold) {
            selected.first().map_or(Ok(()), refuse_if_on_hold)?;
        }

        let (on_hold, to_delete): (Vec<_>, Vec<_>) = selected.into_iter().partition(|entry| entry.on_hold);
        let mut plan = Plan::new(PlanTitle::DeleteEntries { entry_count: to_delete.len() as u64 });
        let mut ids = plan.add_deletions(&to_delete);
        ids.retain(|id| !partial_child_ids.contains(id));
        for partition in
            to_delete.iter().filter(|entry| entry.kind() == EntryKind::Partition && ids.contains(&entry.id))
        {
            self.dropped_partitions.describe_partition_deletion(&mut plan, partition).await?;
        }
        plan.notes.extend(on_hold.iter().map(|entry| Note::HoldStays { label: entry.label() }));
        Ok((plan, ids))
    }

    pub async fn apply_deletion(&self, caller: &Caller, _request: Delete, ids: Vec<EntryId>) -> Result<Outcome> {
        self.start_deletion(caller, EntryTask::Delete, ids, Effect::NoEntryMatches).await
    }

    pub async fn plan_expiry(&self, request: &Expire) -> Result<(Plan, Vec<EntryId>)> {
        let mut due = Vec::new();
        request.catalog.as_ref().map(|catalog| self.catalogs.get(catalog)).transpose()?;
        for catalog in self
            .catalogs
            .configured()
            .keys()
            .filter(|catalog| request.catalog.as_ref().is_none_or(|requested| requested == *catalog))
        {
            let entries = self.list_due_entries(catalog, self.state.get_retention(catalog).await?.as_ref()).await?;
            self.clock_check.check_clock(catalog, &entries, request.trust_clock).await?;
            due.extend(entries);
        }
        let mut plan = Plan::new(PlanTitle::ExpireEntries { entry_count: due.len() as u64 });
        let ids = plan.add_deletions(&due);
        Ok((plan, ids))
    }

    pub async fn apply_expiry(&self, caller: &Caller, _request: Expire, ids: Vec<EntryId>) -> Result<Outcome> {
        self.start_deletion(caller, EntryTask::Expire, ids, Effect::NoEntryDue).await
    }

    async fn start_deletion(
        &self,
        caller: &Caller,
        task: EntryTask,
        ids: Vec<EntryId>,
        empty_effect: Effect,
    ) -> Result<Outcome> {
        let message =
            if ids.is_empty() { empty_effect } else { Effect::DeletingEntries { entry_count: ids.len() as u64 } };
        Ok(Outcome { job: self.jobs.start_entry_job(caller, task, ids).await?, ..Outcome::new(message) })
    }

    /// Oldest first.
    pub async fn list_due_entries(&self, catalog: &str, retention: Option<&Retention>) -> Result<Vec<Entry>> {
        let now = self.clock.now();
        let cutoff = retention.map(|retention| now - retention.get_min_period().to_delta());
        let mut entries = self.state.list_expiry_candidates(catalog, cutoff).await?;
        entries.retain(|entry| entry.is_due_for_deletion(retention, now));
        Ok(entries)
    }

    pub async fn set_exclusion(&self, request: Exclude) -> Result<Outcome> {
        let target = request.target.to_string();
        let catalog = request.target.catalog();
        let is_known = match request.target.levels() {
            [] => {
                self.catalogs.get(catalog).is_ok()
                    || self.state.was_bin_ever_enabled(catalog).await?
                    || self.state.find_entry(&EntryId::new(&target)).await?.is_some()
            }
            _ => self.catalogs.get(catalog)?.catalog.load_table(&request.target).await?.is_some(),
        };
        if request.on && !is_known {
            return Err(ErrorKind::NotFound.with_cause(Reason::NoSuchExclusionTarget { target: target.to_string() }));
        }
        self.state.set_excluded(&target, request.on).await?;
        Ok(Outcome::new(match request.on {
            true => Effect::Excluded { target: target.to_string() },
            false => Effect::Included { target: target.to_string() },
        }))
    }
}
