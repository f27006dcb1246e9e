//! Enables and disables a catalog's bin, and sets its retention.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::clock_check::ClockCheck;
use super::delete::Deletions;
use super::list::BinBrowser;
use super::sync::{DropDetector, SyncCatalog};
use crate::catalog::Pointer;
use crate::domain::{
    Caller, Effect, EntryId, EntryTask, Error, ErrorKind, Hint, Note, Outcome, Pattern, Period, Plan, PlanTitle,
    Reason, Result, Retention, Rule, TableOwnership, TableUuid,
};
use crate::format;
use crate::service::catalogs::{CatalogHandle, Catalogs, Database};
use crate::service::jobs::JobRunner;
use crate::service::tables::Databases;
use crate::state::State;
use crate::storage::PARALLEL_REQUESTS;

/// Enables a catalog's bin, or changes its retention or rules. Entries whose retention has then elapsed are deleted.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Configure {
    pub catalog: String,
    /// Turn the bin on if it is off.
    #[serde(default)]
    pub enable: bool,
    pub retention: Option<Period>,
    pub rule: Option<RuleChange>,
}

/// A change to a bin's retention rules.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleChange {
    /// Replaces a rule with the same pattern. Positions count from 1; the default is last.
    Add {
        rule: Rule,
        position: Option<usize>,
    },
    Remove {
        pattern: Pattern,
    },
}

impl RuleChange {
    fn apply(&self, retention: &mut Retention) -> Result<()> {
        let (Self::Add { rule: Rule { pattern, .. }, .. } | Self::Remove { pattern }) = self;
        let rules = &mut retention.rules;
        let old_index =
            rules.iter().position(|rule| rule.pattern == *pattern).inspect(|index| drop(rules.remove(*index)));
        match self {
            Self::Add { rule, .. } if rule.period > retention.period => {
                Err(Error::invalid(Reason::RuleTooLong { period: retention.period }))
            }
            Self::Add { rule, position } => {
                let index = position.map(|position| position.saturating_sub(1)).or(old_index).unwrap_or(usize::MAX);
                rules.insert(index.min(rules.len()), rule.clone());
                Ok(())
            }
            Self::Remove { .. } => old_index
                .map(drop)
                .ok_or_else(|| ErrorKind::NotFound.with_cause(Reason::NoSuchRule { pattern: pattern.clone() })),
        }
    }
}

/// Turns an empty bin off.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Disable {
    pub catalog: String,
}

/// Plans and applies changes to a bin's settings.
pub struct BinSettings {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub jobs: Arc<JobRunner>,
    pub databases: Arc<Databases>,
    pub clock_check: Arc<ClockCheck>,
    pub drop_detector: Arc<DropDetector>,
    pub deletions: Arc<Deletions>,
    pub bin_browser: Arc<BinBrowser>,
}

impl BinSettings {
    pub async fn plan_configuration(&self, request: &Configure) -> Result<(Plan, (Retention, Vec<EntryId>))> {
        let handle = self.catalogs.get(&request.catalog)?;
        let catalog = &request.catalog;
        let old = self.state.get_retention(catalog).await?;
        if old.is_none() && !request.enable {
            return Err(build_bin_off_error(catalog));
        }
        let mut new = old.clone().unwrap_or(Retention { period: Retention::DEFAULT_PERIOD, rules: Vec::new() });
        new.period = request.retention.unwrap_or(new.period);
        request.rule.as_ref().map_or(Ok(()), |change| change.apply(&mut new))?;
        new.validate()?;

        let period = new.period;
        let mut plan = Plan::new(match (&old, &request.rule) {
            (None, _) => PlanTitle::EnableBin { catalog: catalog.to_string(), period },
            (_, None) => PlanTitle::SetRetention { catalog: catalog.to_string(), period },
            (_, Some(RuleChange::Add { rule, .. })) => {
                PlanTitle::AddRule { catalog: catalog.to_string(), pattern: rule.pattern.clone(), period: rule.period }
            }
            (_, Some(RuleChange::Remove { pattern })) => {
                PlanTitle::RemoveRule { pattern: pattern.clone(), catalog: catalog.to_string() }
            }
        });
        if old.is_none() {
            plan.add_note(Note::BinCostsStorage);
            plan.add_note(Note::ExpiryDeletes { period });
            plan.add_note(self.describe_ownership_counts(handle).await?);
        } else {
            plan.add_note(Note::AppliesAtOnce);
        }
        let due = self.deletions.list_due_entries(catalog, Some(&new)).await?;
        self.clock_check.check_clock(catalog, &due, false).await?;
        let due = plan.add_deletions(&due);
        plan.needs_no_confirmation &= old.is_some();
        if !due.is_empty() {
            plan.add_note(Note::EntriesBecomeDue { entry_count: due.len() as u64 });
        }
        Ok((plan, (new, due)))
    }

    pub async fn apply_configuration(
        &self,
        caller: &Caller,
        request: Configure,
        (retention, due): (Retention, Vec<EntryId>),
    ) -> Result<Outcome> {
        self.databases.initialize_catalog(&request.catalog).await?;
        self.state.set_retention(&request.catalog, &retention).await?;
        if request.enable {
            // Record the tables, so that later drops that bypass lakebin are detected. On failure, the scheduler syncs
            // later.
            let _ = self.drop_detector.sync_catalog(caller, SyncCatalog { catalog: request.catalog.clone() }).await;
        }
        let message = Effect::ConfiguredBin { catalog: request.catalog, retention };
        Ok(Outcome { job: self.jobs.start_entry_job(caller, EntryTask::Expire, due).await?, ..Outcome::new(message) })
    }

    /// Describes how many tables are managed and how many are external.
    async fn describe_ownership_counts(&self, handle: &CatalogHandle) -> Result<Note> {
        let pointers = match handle.catalog.list_tables(None).await {
            Ok(pointers) => pointers,
            Err(error) if self.state.was_bin_ever_enabled(&handle.config.name).await? => return Err(error),
            Err(error) => return Ok(Note::NewCatalog { error: error.clone() }),
        };
        let databases: HashMap<_, _> = handle.catalog.list_databases().await?.into_iter().collect();
        let load_ownership = async |pointer: &Pointer| -> Result<(TableUuid, TableOwnership)> {
            let table = format::open_table(handle.reader(), &pointer.parse_metadata_location()?).await?;
            let info = table.info();
            let name = pointer.name.parent();
            let database = Database { properties: databases.get(&name).cloned().unwrap_or_default(), name };
            Ok((
                info.uuid.clone(),
                handle.get_ownership(
                    &pointer.name,
                    &database,
                    info,
                    &self.state.get_attributes(&handle.config.name, &info.uuid).await?,
                    None,
                ),
            ))
        };
        let loads: Vec<_> = pointers.iter().map(load_ownership).collect();
        let ownerships: Vec<_> = stream::iter(loads)
            .buffer_unordered(PARALLEL_REQUESTS)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .flatten()
            .collect();
        let mut name_counts = HashMap::<&TableUuid, u32>::new();
        ownerships.iter().for_each(|(uuid, _)| *name_counts.entry(uuid).or_default() += 1);
        let managed_count = ownerships
            .iter()
            .filter(|(uuid, ownership)| ownership.external_reason().is_none() && name_counts[uuid] == 1)
            .count();
        Ok(Note::OwnershipCounts {
            catalog: handle.config.name.clone(),
            managed_count: managed_count as u64,
            external_count: (ownerships.len() - managed_count) as u64,
            unreadable_count: (pointers.len() - ownerships.len()) as u64,
        })
    }

    pub async fn plan_disabling(&self, caller: &Caller, request: &Disable) -> Result<(Plan, ())> {
        let status = self.bin_browser.build_status(caller, self.catalogs.get(&request.catalog)?).await?;
        if !status.enabled {
            return Err(build_bin_off_error(&request.catalog));
        }
        if status.entries > 0 {
            return Err(build_not_empty_error(&request.catalog));
        }
        let mut plan = Plan::new(PlanTitle::DisableBin { catalog: request.catalog.to_string() });
        plan.add_note(Note::PurgesBecomePermanent);
        plan.add_note(Note::PlainDropsLeaveFiles);
        Ok((plan, ()))
    }

    pub async fn apply_disabling(&self, request: Disable, (): ()) -> Result<Outcome> {
        if !self.state.disable_bin(&request.catalog).await? {
            return Err(build_not_empty_error(&request.catalog));
        }
        Ok(Outcome::new(Effect::DisabledBin { catalog: request.catalog.to_string() }))
    }
}

fn build_bin_off_error(catalog: &str) -> Error {
    Error::refused(Reason::BinOff { catalog: catalog.to_string() })
        .with_hint(Hint::EnableBin { catalog: catalog.into() })
}

fn build_not_empty_error(catalog: &str) -> Error {
    Error::refused(Reason::BinNotEmpty { catalog: catalog.to_string() })
}
