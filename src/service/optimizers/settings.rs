//! Enables, disables and lists scheduled clean-ups and backups.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{
    Caller, Clock, EntryKind, Error, ErrorKind, Name, Optimizer, OptimizerKind, OptimizerRun, OptimizerSettings,
    Outcome, Period, Result, ResultExt, Role,
};
use crate::service::auth::Authorizer;
use crate::service::backup::{BackupCreator, CreateBackup};
use crate::service::catalogs::Catalogs;
use crate::service::maintenance::MIN_ORPHAN_AGE;
use crate::service::recycle_bin::CleanupEntries;
use crate::service::registry::TableLoader;
use crate::service::tables::OptimizerDefaults;
use crate::state::{State, TableAttribute};

const MAX_LISTED_RUNS: usize = 2_000;

/// Enables a clean-up for a table, or for the tables that a database or catalog gets from now on. It also resumes a suspended one.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EnableOptimizer {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: OptimizerKind,
    #[serde(flatten)]
    pub settings: OptimizerSettings,
}

/// Disables one kind of optimizer, or both kinds of clean-up.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DisableOptimizer {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: Option<OptimizerKind>,
}

/// Lists optimizers and defaults.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListOptimizers {
    pub within: Option<Name>,
}

/// Lists the runs of the last 90 days, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListRuns {
    pub within: Option<Name>,
}

/// Manages optimizers.
pub struct Optimizers {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub optimizer_defaults: Arc<OptimizerDefaults>,
    pub cleanup_entries: Arc<CleanupEntries>,
    pub backup_creator: Arc<BackupCreator>,
}

impl Optimizers {
    pub async fn enable_optimizer(&self, caller: &Caller, request: EnableOptimizer) -> Result<Outcome> {
        let mut optimizer = Optimizer {
            settings: request.settings,
            ..self.build_optimizer(caller, &request.name, request.kind).await?
        };
        let settings = &optimizer.settings;
        let is_orphans = request.kind == OptimizerKind::Orphans;
        let is_backup = request.kind == OptimizerKind::Backup;
        let problems = [
            (is_backup != settings.target.is_some(), "a backup needs a target, and nothing else takes one"),
            (
                is_backup && (settings.older_than.is_some() || settings.identity.is_some()),
                "a backup takes neither an age nor a storage identity",
            ),
            (optimizer.interval() < Period::MINUTE, "an optimizer runs at most once a minute"),
            (
                is_orphans && settings.older_than.is_some_and(|age| age < MIN_ORPHAN_AGE),
                "an orphan must be at least 1 day old",
            ),
            (
                settings.retain_last.is_some_and(|count| is_orphans || count == 0),
                "retain-last is for snapshots and backups, and is at least 1",
            ),
            (
                settings.location.is_some() && !(is_orphans && optimizer.table.is_some()),
                "a location is for the orphans of one table",
            ),
        ];
        problems
            .into_iter()
            .find(|(applies, _)| *applies)
            .map_or(Ok(()), |(_, problem)| Err(Error::invalid(problem)))?;
        if let Some(identity) = &settings.identity {
            caller.require_admin("pick a storage identity")?;
            self.catalogs.with_identity(request.name.catalog(), identity)?;
        }
        if is_backup {
            caller.require_admin("schedule a backup")?;
            let request = CreateBackup::from_optimizer(&optimizer)?;
            let warnings = self.backup_creator.check_backup(caller, &request).await?.1;
            let interval = optimizer.interval();
            self.optimizer_defaults.save_optimizer(&optimizer).await?;
            return Ok(Outcome::new(format!(
                "`lakebin serve` now backs up {} to {} every {interval}.{warnings}",
                request.name, request.target
            )));
        }
        match &optimizer.table {
            Some(uuid) => {
                let own_locations =
                    self.cleanup_entries.load_managed(caller, &request.name).await?.0.info.own_locations;
                if let Some(location) =
                    settings.location.as_ref().filter(|location| !location.is_within(&own_locations))
                {
                    return Err(Error::invalid(format!(
                        "{location} is not inside the directories of {}",
                        request.name
                    )));
                }
                if !caller.is_admin() {
                    self.state
                        .set_attribute(request.name.catalog(), uuid, &TableAttribute::WrittenByUser, true)
                        .await?;
                    // A regular user's change keeps the storage identity that an administrator chose.
                    optimizer.settings.identity = self
                        .state
                        .find_record::<Optimizer>(&optimizer.key())
                        .await?
                        .and_then(|old| old.settings.identity);
                }
            }
            None => self.optimizer_defaults.record_existing_tables(&optimizer).await?,
        }
        self.optimizer_defaults.save_optimizer(&optimizer).await?;
        let subject = if optimizer.table.is_some() {
            request.name.to_string()
        } else {
            format!("new tables in {}", request.name)
        };
        Ok(Outcome::new(format!(
            "`lakebin serve` now cleans the {} of {subject} every {}.",
            request.kind,
            optimizer.interval()
        )))
    }

    pub async fn disable_optimizer(&self, caller: &Caller, request: DisableOptimizer) -> Result<Outcome> {
        let mut message = String::new();
        for kind in request.kind.map_or(vec![OptimizerKind::Orphans, OptimizerKind::Snapshots], |kind| vec![kind]) {
            if kind == OptimizerKind::Backup {
                caller.require_admin("stop a backup")?;
            }
            let new_optimizer = self.build_optimizer(caller, &request.name, kind).await?;
            let stored = self.state.find_record::<Optimizer>(&new_optimizer.key()).await?;
            message = match new_optimizer.table {
                _ if kind == OptimizerKind::Backup => {
                    format!("{} is no longer backed up on a schedule. Its backups stay.", request.name)
                }
                Some(_) => format!(
                    "Disabled {} for {}.",
                    request.kind.map_or("the optimizers".into(), |kind| format!("the {kind} optimizer")),
                    request.name
                ),
                None => format!("New tables in {} no longer inherit it; those that have it keep it.", request.name),
            };
            // The record stays, so that a default does not switch it on again.
            self.optimizer_defaults
                .save_optimizer(&Optimizer { enabled: false, ..stored.unwrap_or(new_optimizer) })
                .await?;
        }
        Ok(Outcome::new(message))
    }

    pub async fn list_optimizers(&self, caller: &Caller, request: ListOptimizers) -> Result<Vec<Optimizer>> {
        let mut optimizers = self.state.list_records::<Optimizer>().await?;
        optimizers.retain(|optimizer| {
            optimizer.enabled && self.is_visible(caller, &request.within, &optimizer.name, &optimizer.database_id)
        });
        optimizers.sort_by_key(|optimizer| (optimizer.name.clone(), optimizer.kind.to_string()));
        Ok(optimizers)
    }

    pub async fn list_runs(&self, caller: &Caller, request: ListRuns) -> Result<Vec<OptimizerRun>> {
        let runs = self
            .state
            .list_records::<OptimizerRun>()
            .await?
            .into_iter()
            .filter(|run| self.is_visible(caller, &request.within, &run.name, &run.database_id));
        let redact = |run: OptimizerRun| OptimizerRun { error: caller.redact_error(run.error.clone()), ..run };
        Ok(runs.take(MAX_LISTED_RUNS).map(redact).collect())
    }

    /// A new optimizer for the table, database or catalog `name`, if the caller may manage it.
    async fn build_optimizer(&self, caller: &Caller, name: &Name, kind: OptimizerKind) -> Result<Optimizer> {
        let is_table = name.levels().len() > 1
            && self.authorizer.authorize_catalog(caller, name.catalog())?.catalog.load_table(name).await?.is_some();
        let (table, database_id) = if is_table {
            let live = self.loader.load_authorized(caller, name, Some(EntryKind::Table), Role::Edit).await?;
            (Some(live.info.uuid), self.catalogs.ensure_database_id(&live.database).await?)
        } else if name.levels().is_empty() {
            caller.require_admin("set a default for a catalog")?;
            (None, self.catalogs.get(name.catalog()).map(|_| String::new())?)
        } else {
            let not_found = |error: Error| error.kind.with_message(format!("there is no table or database {name}"));
            let database = self
                .authorizer
                .authorize_database(caller, name, Role::Edit)
                .await
                .map_err_kind(ErrorKind::NoSuchDatabase, not_found)?;
            caller.require_admin("set a default for a database")?;
            (None, self.catalogs.ensure_database_id(&database).await?)
        };
        Ok(Optimizer::new(name, kind, table, database_id, self.clock.now()))
    }

    fn is_visible(&self, caller: &Caller, within: &Option<Name>, name: &Name, database_id: &str) -> bool {
        within.as_ref().is_none_or(|within| within.contains(name))
            && caller.get_role(name.catalog(), database_id) >= Role::Read
    }
}
