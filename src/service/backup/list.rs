//! Finds backups.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{
    BackupRun, Caller, Clock, EntryKind, Error, ErrorKind, Location, Name, Note, Reason, Result, Role, Size, TableUuid,
};
use crate::format;
use crate::format::PathMapping;
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::files::{head_files, list_data_files};
use crate::service::registry::{LoadedTable, TableLoader};
use crate::service::tables::BackupMetadata;
use crate::state::{Record, State};

const MAX_CONCURRENT_TABLES: usize = 16;

/// How many missing files are looked up in a backup to estimate whether it can replace them.
const MAX_CHECKED_FILES: usize = 100;

/// An index record that avoids a search of every catalog. The backup's own metadata is authoritative.
#[derive(Serialize, Deserialize)]
struct BackupRecord {
    name: Name,
    source_uuid: TableUuid,
}

impl Record for BackupRecord {
    const KIND: &str = "backup";
}

/// Lists backups with their runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListBackups {
    /// Only the backups in or of this catalog, database or table. It is searched for those that another lakebin made.
    pub within: Option<Name>,
}

/// A backup with its runs.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BackupRow {
    pub name: Name,
    pub source: Option<Name>,
    pub location: Option<Location>,
    /// Oldest first.
    pub runs: Vec<BackupRun>,
    /// Whether the latest run took the source's history.
    pub history: bool,
    /// Of the latest run.
    #[serde(flatten)]
    pub size: Size,
    /// Why it cannot be read.
    pub problem: Option<String>,
}

/// Loads and lists backups.
pub struct BackupFinder {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
}

impl BackupFinder {
    pub async fn load_backup(&self, caller: &Caller, name: &Name) -> Result<(LoadedTable, BackupMetadata)> {
        let live = self.loader.load_authorized(caller, name, Some(EntryKind::Table), Role::Admin).await?;
        match BackupMetadata::load(&*live.table).await? {
            Some(backup_metadata) => Ok((live, backup_metadata)),
            None => Err(build_not_a_backup_error(&live).await),
        }
    }

    pub async fn list_backups(&self, request: ListBackups) -> Result<Vec<BackupRow>> {
        request.within.iter().try_for_each(|within| self.catalogs.get(within.catalog()).map(drop))?;
        let recorded_names: BTreeSet<Name> =
            self.state.list_records::<BackupRecord>().await?.into_iter().map(|record| record.name).collect();
        let mut names = recorded_names.clone();
        // With no record at all this may be a new machine, and every catalog is searched.
        match &request.within {
            _ if recorded_names.is_empty() => names.extend(self.list_all_tables().await),
            Some(within) => {
                let tables = list_table_names(self.catalogs.get(within.catalog())?).await;
                names.extend(tables.into_iter().filter(|name| within.contains(name)));
            }
            None => {}
        }
        let mut rows = self.load_backup_rows(names, None).await;
        rows.retain(|row| {
            let is_within = |within: &Name| row.source.iter().chain([&row.name]).any(|name| within.contains(name));
            match row.problem {
                Some(_) => recorded_names.contains(&row.name),
                None => request.within.as_ref().is_none_or(is_within),
            }
        });
        Ok(rows)
    }

    async fn list_all_tables(&self) -> Vec<Name> {
        join_all(self.catalogs.configured().values().map(list_table_names)).await.concat()
    }

    /// Rebuilds the backup records from the catalogs, after the state database was lost.
    pub async fn rediscover_backups(&self) -> Result<()> {
        let rows = self.load_backup_rows(self.list_all_tables().await.into_iter().collect(), None).await;
        for row in rows.iter().filter(|row| row.problem.is_none()) {
            self.record_backup(&row.name, &self.load_backup(Caller::system(), &row.name).await?.1.source_uuid).await?;
        }
        Ok(())
    }

    pub async fn record_backup(&self, name: &Name, source_uuid: &TableUuid) -> Result<()> {
        let record = BackupRecord { name: name.clone(), source_uuid: source_uuid.clone() };
        self.state.save_record(&name.to_string(), self.clock.now(), &record).await
    }

    /// The readable backups of one table, most recent run first.
    pub async fn list_table_backups(&self, uuid: &TableUuid) -> Result<Vec<BackupRow>> {
        let records =
            self.state.list_records::<BackupRecord>().await?.into_iter().filter(|record| record.source_uuid == *uuid);
        let mut rows = self.load_backup_rows(records.map(|record| record.name).collect(), Some(uuid)).await;
        rows.retain(|row| !row.runs.is_empty());
        rows.sort_by_key(|row| std::cmp::Reverse(row.runs.last().map(|run| run.at)));
        Ok(rows)
    }

    async fn load_backup_rows(&self, names: BTreeSet<Name>, source_uuid: Option<&TableUuid>) -> Vec<BackupRow> {
        let load_table = async |name: &Name| {
            let live = self.loader.load_authorized(Caller::system(), name, Some(EntryKind::Table), Role::Admin).await?;
            Ok::<_, Error>((BackupMetadata::load(&*live.table).await?, live))
        };
        let load_row = async |name: Name| match load_table(&name).await {
            Ok((backup_metadata, live)) => {
                let backup_metadata =
                    backup_metadata.filter(|metadata| source_uuid.is_none_or(|uuid| *uuid == metadata.source_uuid))?;
                let source = Some(backup_metadata.source);
                let location = Some(live.info.location);
                Some(BackupRow {
                    name,
                    source,
                    location,
                    runs: backup_metadata.runs,
                    history: backup_metadata.history,
                    size: live.info.summary.size,
                    problem: None,
                })
            }
            Err(error) if error.is(ErrorKind::NoSuchTable) => None,
            Err(error) => Some(BackupRow {
                name,
                source: None,
                location: None,
                runs: Vec::new(),
                history: false,
                size: Size::default(),
                problem: Some(error.to_string()),
            }),
        };
        let rows: Vec<_> = names.into_iter().map(load_row).collect();
        stream::iter(rows).buffered(MAX_CONCURRENT_TABLES).filter_map(std::future::ready).collect().await
    }

    /// Describes the backups that can replace `missing`. Without a `uuid`, as when the metadata is lost, it matches by
    /// `name`.
    pub async fn list_backup_remedies(
        &self,
        name: &Name,
        uuid: Option<&TableUuid>,
        missing: &[Location],
    ) -> Result<Vec<Note>> {
        let backups = match uuid {
            Some(uuid) => self.list_table_backups(uuid).await?,
            None => self.list_backups(ListBackups { within: Some(name.clone()) }).await?,
        };
        let entries = self.state.list_table_entries(&uuid.cloned().unwrap_or_default()).await?;
        let dropped_location = entries.iter().find_map(|entry| Some(entry.as_table()?.location.clone()));
        let live = self.loader.load_table(name).await.ok().map(|live| live.info);
        let directory = live.filter(|info| Some(&info.uuid) == uuid).map(|info| info.location).or(dropped_location);
        let mut remedies = Vec::new();
        for backup in backups.iter().filter(|backup| backup.name != *name) {
            let Some((run, backup_location)) = backup.runs.last().zip(backup.location.clone()) else { continue };
            let mut coverage = None;
            if let Some(source_location) = directory.clone().filter(|_| !missing.is_empty()) {
                let path_mapping = PathMapping::new(source_location, backup_location);
                let data_files = missing.iter().filter(|file| format::detect_table_location(file).is_none());
                let copies: Vec<Location> =
                    data_files.take(MAX_CHECKED_FILES).map(|file| path_mapping.map_path(file)).collect();
                let checked_count = copies.len();
                let found_count =
                    head_files(&self.catalogs.get(backup.name.catalog())?.reader(), copies).await?.0.len();
                if found_count == 0 && checked_count > 0 {
                    continue;
                }
                coverage = Some((found_count as u64, checked_count as u64));
            }
            remedies.push(Note::BackupRemedy { backup: backup.name.clone(), time: run.at, coverage });
        }
        Ok(remedies)
    }
}

async fn build_not_a_backup_error(live: &LoadedTable) -> Error {
    let name = &live.pointer.name;
    let files = list_data_files(&*live.table).await.unwrap_or_default();
    let outside_files: Vec<&Location> = files.iter().filter(|file| !file.is_within(&live.info.own_locations)).collect();
    Error::refused(match outside_files.first().copied() {
        Some(file) => {
            Reason::ShallowClone { name: name.clone(), file: file.clone(), file_count: outside_files.len() as u64 }
        }
        None => Reason::NotABackup { name: name.clone() },
    })
}

/// Empty if the catalog is unreachable: that is when its backups are needed, so the listing must not fail.
async fn list_table_names(handle: &CatalogHandle) -> Vec<Name> {
    handle.catalog.list_tables_cached(None).await.unwrap_or_default().into_iter().map(|pointer| pointer.name).collect()
}
