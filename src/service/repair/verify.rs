//! Verifies a table's files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{Caller, Error, ErrorKind, Location, Name, Result, Role, Scheme};
use crate::format::ReachabilityOptions;
use crate::service::backup::BackupFinder;
use crate::service::files::Verification;
use crate::service::registry::EntryFinder;
use crate::service::tables::{Source, TableOpener};
use crate::service::undo::{HistoryReader, ShowHistory};

/// Checks that every file of every snapshot is there.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Verify {
    pub source: Source,
}

/// Reports missing files, with the ways to get them back.
pub struct TableVerifier {
    pub entries: Arc<EntryFinder>,
    pub opener: Arc<TableOpener>,
    pub history_reader: Arc<HistoryReader>,
    pub backup_finder: Arc<BackupFinder>,
}

impl TableVerifier {
    pub async fn verify_table(&self, caller: &Caller, request: Verify) -> Result<Verification> {
        let get_name = async || match &request.source {
            Source::Table(name) => Ok(name.clone()),
            Source::Entry(id) => self.entries.find_entry(caller, id, Role::Read).await.map(|entry| entry.name),
        };
        let reader = match self.opener.open_source(caller, &request.source).await {
            Err(error) if error.is(ErrorKind::NoSuchFile) => {
                return Err(self
                    .list_remedies(caller, &request.source, &get_name().await?, None, &[])
                    .await?
                    .into_iter()
                    .fold(error, Error::with_hint));
            }
            reader => reader?,
        };
        let mut report = reader.verify(&ReachabilityOptions::default()).await?;
        if report.missing_count > 0 {
            let missing: Vec<Location> = report.missing.iter().filter_map(|file| file.parse().ok()).collect();
            report.remedies = self
                .list_remedies(caller, &request.source, &get_name().await?, Some(&reader.table.info().uuid), &missing)
                .await?;
        }
        if report.fault_count() == 0 && reader.table.info().summary.snapshots > 0 {
            let history =
                self.history_reader.get_history(caller, ShowHistory { source: request.source.clone() }).await?;
            report
                .remedies
                .extend(history.describe_lost_versions(&request.source).map(|lost| format!("Of its history, {lost}.")));
            report.lost_versions = history.lost_versions;
        }
        Ok(report)
    }

    /// The ways to get a table's missing files back, for an administrator.
    async fn list_remedies(
        &self,
        caller: &Caller,
        source: &Source,
        name: &Name,
        uuid: Option<&str>,
        missing: &[Location],
    ) -> Result<Vec<String>> {
        let is_on_bucket = missing.is_empty() || missing.iter().any(|file| file.scheme() != Scheme::File);
        let undelete_remedy =
            format!("If the bucket keeps deleted files, `lakebin storage undelete {source}` brings them back.");
        let backup_remedies = if caller.is_admin() {
            self.backup_finder.list_backup_remedies(name, uuid, missing).await?
        } else {
            Vec::new()
        };
        Ok(is_on_bucket.then_some(undelete_remedy).into_iter().chain(backup_remedies).collect())
    }
}
