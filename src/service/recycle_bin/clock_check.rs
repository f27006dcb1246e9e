//! Keeps a wrong clock from expiring entries.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::domain::{Clock, Entry, Error, Hint, Label, Reason, Result, TableUuid, Time, generate_short_id};
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::gc::delete_unchecked;
use crate::state::State;
use crate::storage;

const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::minutes(15);

/// Without a second clock, a longer time without any audit record counts as a jump of the clock.
const MAX_ACTIVITY_GAP: TimeDelta = TimeDelta::days(366);

/// How far the clock can be trusted.
pub enum ClockStatus {
    /// A second clock agrees.
    Confirmed,
    /// There is no second clock. The audit log has no long gap after this time.
    ContinuousSince(Time),
    /// A second clock disagrees.
    Skewed(Error),
}

impl ClockStatus {
    pub fn check_expiry(&self, entry: &Entry) -> Result<()> {
        match self {
            Self::Skewed(error) => Err(error.clone()),
            Self::ContinuousSince(since) if entry.dropped_at < *since - MAX_ACTIVITY_GAP => {
                let reason = Reason::ClockJumped { label: entry.label(), time: *since };
                Err(Error::refused(reason).with_hint(Hint::TrustClock))
            }
            _ => Ok(()),
        }
    }
}

/// Compares the clock with a second one, and dates new entries.
pub struct ClockCheck {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub read_only: bool,
}

impl ClockCheck {
    pub async fn get_clock_status(&self, handle: &CatalogHandle) -> Result<ClockStatus> {
        let (source, second_clock) = match self.state.read_server_clock().await? {
            Some(time) => (Label::StateDatabase, Some(time)),
            // Reading a bucket's clock takes a write.
            None if self.read_only => (Label::Bucket, None),
            None => match read_bucket_clock(handle).await {
                // S3 rejects a signature that is dated over 15 minutes from its own time.
                Err(error) if error.to_string().contains("RequestTimeTooSkewed") => {
                    return Ok(ClockStatus::Skewed(Error::refused(Reason::ClockRejected { time: self.clock.now() })));
                }
                time => (Label::Bucket, time?),
            },
        };
        let now = self.clock.now();
        if let Some(time) = second_clock {
            return Ok(match (time - now).abs() > MAX_CLOCK_SKEW {
                true => ClockStatus::Skewed(Error::refused(Reason::ClocksDisagree {
                    local_time: now,
                    source,
                    second_time: time,
                })),
                false => ClockStatus::Confirmed,
            });
        }
        // Records that were written under the wrong clock do not close the gap before them.
        let mut since = now;
        while let Some(earlier) = self.state.find_first_audit_time(since - MAX_ACTIVITY_GAP, since).await? {
            since = earlier;
        }
        Ok(ClockStatus::ContinuousSince(since))
    }

    /// Refuses if any of the `due` entries of `catalog` may be due only by a wrong clock.
    pub async fn check_clock(&self, catalog: &str, due: &[Entry], trusts_clock: bool) -> Result<()> {
        let Some(oldest) = due.iter().filter(|entry| entry.expires_by_clock()).min_by_key(|entry| entry.dropped_at)
        else {
            return Ok(());
        };
        match self.get_clock_status(self.catalogs.get(catalog)?).await? {
            ClockStatus::ContinuousSince(_) if trusts_clock => Ok(()),
            status => status.check_expiry(oldest),
        }
    }

    /// The time for a new entry. A clock that is behind would make it expire early.
    pub async fn get_entry_time(
        &self,
        now: Time,
        table_uuid: Option<&TableUuid>,
        last_commit: Option<Time>,
    ) -> Result<Time> {
        let related = if let Some(uuid) = table_uuid { self.state.list_table_entries(uuid).await? } else { Vec::new() };
        // A table's entries are ordered by time, so they must not share a postdated one.
        let postdated = related.first().map(|entry| entry.dropped_at).filter(|time| *time > now);
        let after_related = postdated.map(|time| time + TimeDelta::milliseconds(1));
        let mut last_change = self.state.get_last_change_time().await?;
        if last_change.is_some_and(|time| time > now + MAX_ACTIVITY_GAP) {
            // Background work under a clock far ahead must not date later entries where that clock would expire them.
            last_change = self.state.get_last_attended_change_time(MAX_ACTIVITY_GAP).await?.or(last_change);
        }
        let lower_bounds = [last_commit, last_change, after_related];
        Ok(lower_bounds.into_iter().flatten().fold(now, Time::max))
    }
}

/// Reads the modification time of a probe object. `None` on local disk.
async fn read_bucket_clock(handle: &CatalogHandle) -> Result<Option<Time>> {
    let probe = handle
        .config
        .get_trash_directory(&handle.config.warehouse)
        .join(&format!("clock-{}.probe", generate_short_id()));
    if !storage::get_capabilities(&probe).has_clock {
        return Ok(None);
    }
    handle.storage.write(&probe, "clock").await?;
    let file = handle.storage.head(&probe).await;
    delete_unchecked(&handle.storage, vec![probe]).await?;
    Ok(file?.map(|file| file.modified))
}
