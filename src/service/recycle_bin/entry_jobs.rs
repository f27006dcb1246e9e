//! Decides which entries need a job.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::TimeDelta;

use super::clock_check::{ClockCheck, ClockStatus};
use super::delete::Deletions;
use super::state_machine::EntryStateMachine;
use crate::config::TrashMode;
use crate::domain::{Caller, Clock, Entry, EntryKind, EntryState, JobKind, Location, Result, Retention, Time, text};
use crate::format;
use crate::format::infer_location_from_metadata;
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::events::{EventBus, EventKind};
use crate::service::jobs::JobRunner;
use crate::service::registry::{OccupiedLocations, TableRegistry};
use crate::state::State;
use crate::storage::SymlinkResolver;

const RETRY_DELAY: TimeDelta = TimeDelta::hours(1);

/// How often each entry's files are checked.
const CHECK_INTERVAL: TimeDelta = TimeDelta::days(1);

/// How often an entry that needs no job is visited.
const VISIT_INTERVAL: TimeDelta = TimeDelta::hours(1);

/// Starts the jobs that expire, move and check entries.
pub struct EntryScheduler {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub events: Arc<EventBus>,
    pub jobs: Arc<JobRunner>,
    pub registry: Arc<TableRegistry>,
    pub clock_check: Arc<ClockCheck>,
    pub state_machine: Arc<EntryStateMachine>,
    pub deletions: Arc<Deletions>,
}

impl EntryScheduler {
    /// The entries of `catalog` that may need a job, oldest first.
    async fn list_candidates(
        &self,
        catalog: &str,
        retention: Option<&Retention>,
        occupied: &OccupiedLocations,
    ) -> Result<Vec<Entry>> {
        let now = self.clock.now();
        let mut entries = self.state.list_entries_to_visit(catalog, now, now + VISIT_INTERVAL * 2).await?;
        entries.extend(self.deletions.list_due_entries(catalog, retention).await?);
        entries.extend(self.registry.find_dropped_tables(&occupied.inferred).await?);
        entries.retain(|entry| entry.name.catalog() == catalog);
        entries.sort_by(|a, b| (a.dropped_at, &a.id).cmp(&(b.dropped_at, &b.id)));
        entries.dedup_by(|a, b| a.id == b.id);
        Ok(entries)
    }

    pub async fn schedule_entry_jobs(
        &self,
        handle: &CatalogHandle,
        busy_items: &HashSet<String>,
        occupied: &OccupiedLocations,
        with_expiry: bool,
    ) -> Result<()> {
        let catalog = &handle.config.name;
        let retention = self.state.get_retention(catalog).await?;
        let entries = self.list_candidates(catalog, retention.as_ref(), occupied).await?;
        let next_visit = self.clock.now() + VISIT_INTERVAL;
        let mut clock_status = None;
        let mut resolver = SymlinkResolver::default();
        let mut jobs = [JobKind::Expire, JobKind::MoveToTrash, JobKind::Measure].map(|kind| (kind, Vec::new()));
        let mut idle_ids = Vec::new();
        for entry in entries.iter().filter(|entry| !busy_items.contains(&entry.id)) {
            let now = self.clock.now();
            let kind = self.choose_job_kind(entry, retention.as_ref(), &occupied.locations, &mut resolver).await?;
            let is_routine = kind.is_none_or(|kind| kind == JobKind::Measure && entry.measured);
            if is_routine
                && get_warning_time(entry, retention.as_ref()).is_none_or(|time| time > next_visit || time <= now)
            {
                idle_ids.push(entry.id.as_str());
            }
            let Some(kind) = kind.filter(|kind| with_expiry || *kind != JobKind::Expire) else { continue };
            if kind == JobKind::Expire && entry.expires_by_clock() {
                if clock_status.is_none() {
                    clock_status =
                        Some(self.clock_check.get_clock_status(handle).await.unwrap_or_else(ClockStatus::Skewed));
                }
                if let Some(Err(error)) = clock_status.as_ref().map(|status| status.check_expiry(entry)) {
                    if self.state.try_acquire_throttle(&format!("clock {catalog}"), now, now + RETRY_DELAY).await? {
                        tracing::warn!(%error, catalog, "entries do not expire");
                    }
                    continue;
                }
            }
            // A job that failed is retried after a delay, not in every cycle.
            let delay = if is_routine { CHECK_INTERVAL } else { RETRY_DELAY };
            if let Some((_, ids)) = jobs.iter_mut().find(|(other, _)| *other == kind)
                && self.state.try_acquire_throttle(&format!("{kind} {}", entry.id), now, now + delay).await?
            {
                ids.push(entry.id.clone());
            }
        }
        self.state.postpone_visits(&idle_ids, next_visit).await?;
        for (kind, ids) in jobs {
            self.jobs.start_job(kind, ids, &Caller::system().actor()).await?;
        }
        Ok(())
    }

    async fn choose_job_kind(
        &self,
        entry: &Entry,
        retention: Option<&Retention>,
        occupied: &HashSet<Location>,
        resolver: &mut SymlinkResolver,
    ) -> Result<Option<JobKind>> {
        let unmoved_table = entry.as_table().filter(|table| !table.all_moved && !entry.is_external());
        let needs_move = unmoved_table.is_some_and(|table| {
            format::is_delta_log(&table.metadata)
                || table.own_locations.iter().any(|own| occupied.contains(&resolver.canonicalize(own)))
        });
        if entry.as_table().is_some_and(|table| {
            occupied.contains(&resolver.canonicalize(&infer_location_from_metadata(&table.metadata)))
        }) && self.state_machine.release_if_registered_elsewhere(entry).await.unwrap_or(false)
        {
            return Ok(None);
        }
        self.publish_expiry_warning(entry, retention).await?;
        // A sync checks the detected drops.
        let is_check_due = entry.kind != EntryKind::Database
            && entry.detected_drop().is_none()
            && self.clock.now() - entry.dropped_at >= CHECK_INTERVAL;
        Ok(Some(match entry.state {
            _ if entry.is_due_for_deletion(retention, self.clock.now()) => JobKind::Expire,
            EntryState::SoftDeleted if needs_move || self.may_be_needed_again(entry) => JobKind::MoveToTrash,
            EntryState::SoftDeleted if !entry.measured || is_check_due => JobKind::Measure,
            _ => return Ok(None),
        }))
    }

    /// A slow writer may yet commit an orphan that has moved to the trash directory, and its table needs that back soon.
    fn may_be_needed_again(&self, entry: &Entry) -> bool {
        let is_move_mode =
            self.catalogs.get(entry.name.catalog()).is_ok_and(|handle| handle.config.trash == TrashMode::Move);
        is_move_mode
            && entry.as_partial().is_some_and(|partial| partial.since.is_some())
            && self.clock.now() - entry.dropped_at < TimeDelta::days(1)
    }

    /// Publishes the warning once for each entry.
    async fn publish_expiry_warning(&self, entry: &Entry, retention: Option<&Retention>) -> Result<()> {
        let Some((warning_time, expiry)) = get_warning_time(entry, retention).zip(entry.expires_at(retention)) else {
            return Ok(());
        };
        let now = self.clock.now();
        if self.events.has_subscribers()
            && !entry.on_hold
            && (warning_time..expiry).contains(&now)
            && self.state.try_acquire_throttle(&format!("warn {}", entry.id), now, expiry).await?
        {
            self.events.publish_entry_event(
                EventKind::AboutToExpire,
                entry,
                &format!("leaves the bin for good in {}.", text::format_duration(expiry - now)),
            );
        }
        Ok(())
    }
}

/// One day before the expiry, or a quarter of the retention before it if that is less.
fn get_warning_time(entry: &Entry, retention: Option<&Retention>) -> Option<Time> {
    entry.expires_at(retention).map(|expiry| expiry - TimeDelta::days(1).min((expiry - entry.dropped_at) / 4))
}
