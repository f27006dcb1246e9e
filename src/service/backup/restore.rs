//! Restores a table from its backup, without the source.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::clone::{CloneRequest, TableCloner};
use super::list::BackupFinder;
use crate::catalog::build_already_exists_error;
use crate::domain::{Caller, Effect, ErrorKind, Hint, JobKind, Name, Outcome, Reason, Result, TableUuid};
use crate::format;
use crate::format::{NO_VERSION, Recheck};
use crate::service::catalogs::Catalogs;
use crate::service::files::{Point, TableReader};
use crate::service::jobs::{ItemOutput, JobContext, JobRequest, JobRunner};
use crate::service::tables::{BackupMetadata, Databases, Source, TableOpener, UnfinishedClones};

/// Copies a backup to a new table. It never writes over one that exists.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RestoreBackup {
    /// The backup.
    pub name: Name,
    /// By default the name of the table that it was made of.
    pub new_name: Option<Name>,
    /// A version of the backup, or its last run before a time. By default its latest run.
    pub at: Option<Point>,
    /// With the backup's earlier versions too.
    #[serde(default)]
    pub history: bool,
}

impl JobRequest for RestoreBackup {
    const KIND: JobKind = JobKind::Restore;
}

/// Copies a backup's run to a new table.
pub struct BackupRestorer {
    pub catalogs: Arc<Catalogs>,
    pub jobs: Arc<JobRunner>,
    pub databases: Arc<Databases>,
    pub opener: Arc<TableOpener>,
    pub unfinished_clones: Arc<UnfinishedClones>,
    pub backup_finder: Arc<BackupFinder>,
    pub cloner: Arc<TableCloner>,
}

impl BackupRestorer {
    pub async fn start_backup_restore(&self, caller: &Caller, request: RestoreBackup) -> Result<Outcome> {
        let (_, _, name) = self.prepare_backup_restore(caller, &request).await?;
        let message = Effect::RestoringBackup { name: name.clone(), backup: request.name.clone() };
        Ok(Outcome { job: self.jobs.start_request_job(caller, &[request]).await?, ..Outcome::new(message) })
    }

    async fn prepare_backup_restore(
        &self,
        caller: &Caller,
        request: &RestoreBackup,
    ) -> Result<(TableReader, BackupMetadata, Name)> {
        let (backup, backup_metadata) = self.backup_finder.load_backup(caller, &request.name).await?;
        let name = match &request.new_name {
            Some(new_name)
                if new_name.levels().len() > 1 && self.catalogs.configured().contains_key(new_name.catalog()) =>
            {
                new_name.clone()
            }
            Some(new_name) => backup_metadata.source.complete(new_name),
            None => backup_metadata.source.clone(),
        };
        let hint = Hint::RestoreAs;
        self.cloner.check_format(&backup.info.metadata, &name).map_err(|error| error.with_hint(hint))?;
        self.databases.initialize_catalog(name.catalog()).await?;
        if self.catalogs.get(name.catalog())?.catalog.load_table(&name).await?.is_some() {
            return Err(build_already_exists_error(&name).with_hint(Hint::RestoreAsOrFreeName));
        }
        let run = match &request.at {
            // Not `head`, which may be an intermediate version of an interrupted run.
            None => backup_metadata.runs.last(),
            Some(Point::Version(version)) => {
                backup_metadata.runs.iter().rfind(|run| run.version.as_ref() == Some(version))
            }
            Some(Point::Time(time)) => {
                let message = Reason::NoSuchRun { name: request.name.clone(), time: *time };
                let run = backup_metadata.runs.iter().rfind(|run| run.at <= *time);
                Some(run.ok_or(ErrorKind::NotFound.with_cause(message))?)
            }
        };
        let version = match &request.at {
            Some(Point::Version(version)) => Some(version),
            _ => run.map_or(backup_metadata.head.as_ref(), |run| run.version.as_ref()),
        };
        let reader = self.opener.open_source(caller, &Source::Table(request.name.clone())).await?;
        let table = backup.table.load_version(version.map_or(NO_VERSION, String::as_str)).await?;
        let table = format::apply_metadata_ids(table, run.and_then(|run| run.metadata_ids))?;
        Ok((reader.with_table(table), backup_metadata, name))
    }

    pub async fn run_backup_restore(
        &self,
        caller: &Caller,
        request: &RestoreBackup,
        job: &mut JobContext,
    ) -> Result<ItemOutput> {
        let (source, backup_metadata, name) = self.prepare_backup_restore(caller, request).await?;
        let _lock = self.unfinished_clones.lock_clone(&name).await?;

        let clone_request = CloneRequest {
            source: &source,
            target: &name,
            uuid: TableUuid::new(uuid::Uuid::new_v4()),
            previous: None,
            with_history: request.history,
            recheck: Recheck::Nothing,
            tag: None,
            map_properties: &|properties, _| {
                backup_metadata.to_source_properties(properties, source.table.info().format())
            },
        };
        let size = self.cloner.clone_table(caller, clone_request, job).await?;
        Ok(ItemOutput::new(size, Effect::RestoredBackup { name: name.clone(), size }))
    }
}
