//! Reports whether a bad write, a drop, lost files or a lost region can be undone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::bucket_rules::{applies_to_all, applies_to_some};
use crate::domain::{Caller, EntryKind, ErrorKind, Location, Name, Result, Role, text};
use crate::format::Version;
use crate::service::backup::{BackupCreator, BackupFinder, assess_exposure};
use crate::service::catalogs::Catalogs;
use crate::service::recycle_bin::{DropAction, DropMode, DropPolicy};
use crate::service::registry::{Freshness, LoadedTable, TableLoader, TableRegistry};
use crate::service::tables::Source;
use crate::service::undo::{History, HistoryReader, ShowHistory};
use crate::storage::provider::BucketSettings;

const MAX_CONCURRENT_TABLES: usize = 8;

/// Tells what can be undone for a table, or for each table of a database or catalog.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShowProtection {
    pub within: Name,
}

/// Whether each kind of loss can be undone for one table.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Protection {
    pub name: Name,
    pub bad_write: Window,
    pub drop: Window,
    pub lost_files: Window,
    pub lost_region: Window,
}

/// Whether one kind of loss can be undone, and how far back.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Window {
    /// Absent if that is not known.
    pub can: Option<bool>,
    /// How far back, or why not.
    pub detail: String,
}

impl Window {
    fn new(can: impl Into<Option<bool>>, detail: impl Into<String>) -> Self {
        Self { can: can.into(), detail: detail.into() }
    }

    /// Joins the `windows` with the best answer: yes, then unknown, then no. `fallback` is the detail if there are
    /// none.
    fn combine(mut windows: Vec<Self>, fallback: &str) -> Self {
        let best = windows.iter().map(|window| window.can).max_by_key(|can| can.map_or(1, |can| u8::from(can) * 2));
        windows.retain(|window| Some(window.can) == best);
        let details: Vec<String> = windows.into_iter().map(|window| window.detail).collect();
        best.map_or(Self::new(false, fallback), |can| Self::new(can, details.join("; ")))
    }

    pub fn word(&self) -> &'static str {
        self.can.map_or("unknown", |can| if can { "yes" } else { "no" })
    }
}

impl Protection {
    pub const QUESTIONS: [&str; 4] = ["A bad write", "A drop", "Lost files", "A lost region"];

    pub fn answers(&self) -> [&Window; 4] {
        [&self.bad_write, &self.drop, &self.lost_files, &self.lost_region]
    }
}

/// Assesses each table's protection.
pub struct ProtectionReporter {
    pub catalogs: Arc<Catalogs>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub drop_policy: Arc<DropPolicy>,
    pub history_reader: Arc<HistoryReader>,
    pub backup_finder: Arc<BackupFinder>,
    pub backup_creator: Arc<BackupCreator>,
}

impl ProtectionReporter {
    pub async fn show_protection(&self, caller: &Caller, request: ShowProtection) -> Result<Vec<Protection>> {
        let mut tables = self.catalogs.get(request.within.catalog())?.catalog.list_tables_cached(None).await?;
        tables.retain(|pointer| pointer.kind == EntryKind::Table && request.within.contains(&pointer.name));
        if tables.is_empty()
            && !request.within.levels().is_empty()
            && self.catalogs.find_database(&request.within).await?.is_none()
        {
            return Err(ErrorKind::NotFound.with_message(format!("there is no table or database {}", request.within)));
        }
        let settings_cache = Mutex::default();
        let build_row = async |name: Name| {
            self.assess_table(caller, &name, &settings_cache).await.unwrap_or_else(|error| {
                let [bad_write, drop, lost_files, lost_region] = [(); 4].map(|()| Window::new(None, &error.message));
                Protection { name, bad_write, drop, lost_files, lost_region }
            })
        };
        let rows: Vec<_> = tables.into_iter().map(|pointer| build_row(pointer.name)).collect();
        Ok(stream::iter(rows).buffered(MAX_CONCURRENT_TABLES).collect().await)
    }

    async fn assess_table(
        &self,
        caller: &Caller,
        name: &Name,
        settings_cache: &Mutex<HashMap<Location, BucketSettings>>,
    ) -> Result<Protection> {
        let live = self.loader.load_authorized(caller, name, None, Role::Admin).await?;
        let handle = self.catalogs.get(name.catalog())?;
        let directory = &live.info.location;
        let cached = settings_cache.lock().get(&directory.root()).cloned();
        let settings = if let Some(settings) = cached {
            settings
        } else {
            handle.storage.fetch_bucket_settings(directory).await?
        };
        settings_cache.lock().insert(directory.root(), settings.clone());
        let mut file_windows = assess_bucket_retention(&settings, directory);
        let mut region_windows = assess_replication(&settings, directory);
        for backup in self.backup_finder.list_table_backups(&live.info.uuid).await? {
            let Some((run, backup_location)) = backup.runs.last().zip(backup.location.as_ref()) else { continue };
            let lost_count = self
                .backup_creator
                .count_lost_files(&self.loader.load_authorized(caller, &backup.name, None, Role::Admin).await?)
                .await?;
            if lost_count > 0 {
                let damage = format!("the backup {} has lost {}", backup.name, text::format_count(lost_count, "file"));
                file_windows.push(Window::new(false, &damage));
                region_windows.push(Window::new(false, damage));
                continue;
            }
            let detail = format!("as of {}, from the backup {}", text::format_local_time(run.at), backup.name);
            file_windows.push(Window::new(true, &detail));
            region_windows.push(
                match assess_exposure(handle, directory, self.catalogs.get(backup.name.catalog())?, backup_location)
                    .await?
                    .in_other_region
                {
                    Some(true) => Window::new(true, detail),
                    Some(false) => Window::new(false, format!("the backup {} is in the same region", backup.name)),
                    None => Window::new(None, format!("the region of the backup {} cannot be read", backup.name)),
                },
            );
        }
        let source = Source::Table(name.clone());
        let history = self.history_reader.get_history(caller, ShowHistory { source: source.clone() }).await?;
        let is_damaged = history.versions.iter().any(|version| version.current && !version.readable);
        Ok(Protection {
            name: name.clone(),
            bad_write: assess_history(&history, &source),
            drop: match is_damaged {
                true => {
                    Window::new(false, "its current version has missing or damaged files; see `lakebin table verify`")
                }
                false => self.assess_drop(caller, &live).await?,
            },
            lost_files: Window::combine(file_windows, "deleted files are not kept, and there is no backup"),
            lost_region: Window::combine(region_windows, "there is no replica and no backup"),
        })
    }

    /// Describes how long each bucket of `locations` retains permanently deleted files.
    pub async fn describe_retained_versions(&self, locations: &[(String, Location)]) -> Vec<String> {
        let mut notes = Vec::new();
        let mut seen_buckets = HashSet::new();
        for (catalog, location) in locations {
            let Some(handle) = self.catalogs.get(catalog).ok().filter(|_| seen_buckets.insert(location.root())) else {
                continue;
            };
            let Ok(settings) = handle.storage.fetch_bucket_settings(location).await else { continue };
            let bucket = location.root();
            if matches!(settings.versioning, Some(Ok(true))) {
                let time = match &settings.lifecycle {
                    Some(Ok(rules)) => {
                        let applicable = rules
                            .iter()
                            .filter(|rule| applies_to_all(&rule.prefix, location) && !rule.has_extra_filters);
                        let limit = applicable.filter_map(|rule| rule.noncurrent_versions_expire_after).min();
                        limit.map_or("for ever, since no lifecycle rule removes them".into(), |limit| {
                            format!("for {}", limit.to_long_string())
                        })
                    }
                    _ => "for a time that cannot be read".into(),
                };
                notes.push(format!("{bucket} keeps the deleted files as old versions {time}."));
            }
            if let Some(Ok(Some(period))) = settings.soft_delete {
                notes
                    .push(format!("{bucket} keeps the deleted files for {}, by soft delete.", period.to_long_string()));
            }
        }
        notes
    }

    async fn assess_drop(&self, caller: &Caller, live: &LoadedTable) -> Result<Window> {
        let is_external = self.registry.get_ownership(live, Freshness::Recent).await?.external_reason().is_some();
        Ok(
            match self
                .drop_policy
                .get_drop_action(caller, &live.pointer.name, DropMode::Normal, &live.info, &live.attributes)
                .await
            {
                Ok(DropAction::Bin(period)) if is_external => {
                    Window::new(true, format!("for {}, unless its owner deletes the files", period.to_long_string()))
                }
                Ok(DropAction::Bin(period)) => {
                    Window::new(true, format!("for {}, if it goes through lakebin", period.to_long_string()))
                }
                Ok(DropAction::Purge { because: reason }) => Window::new(false, reason.to_lowercase()),
                Err(error) if error.is(ErrorKind::Refused) => {
                    Window::new(true, "it is protected, so lakebin refuses a drop")
                }
                other => other.map(|_| Window::new(false, "it would not enter the bin"))?,
            },
        )
    }
}

fn assess_history(history: &History, source: &Source) -> Window {
    // A vacuum adds versions of its own, which have the same files as the current one.
    let get_totals = |version: &Version| (version.rows, version.files, version.bytes);
    let current = history.versions.iter().find(|version| version.current).map(get_totals);
    let has_earlier_version =
        history.versions.iter().any(|version| version.readable && Some(get_totals(version)) != current);
    let range = history.restorable_since.map(|since| format!("back to {}", text::format_local_time(since)));
    match (range, history.describe_lost_versions(source)) {
        (Some(range), None) => Window::new(true, range),
        (Some(range), Some(lost)) if has_earlier_version => Window::new(true, format!("{range}; {lost}")),
        (_, Some(lost)) => Window::new(has_earlier_version, lost),
        (None, None) => Window::new(false, "no version can be restored"),
    }
}

fn assess_bucket_retention(settings: &BucketSettings, directory: &Location) -> Vec<Window> {
    let versions = settings.versioning.as_ref().and_then(|versioning| match (versioning, &settings.lifecycle) {
        (Ok(false), _) => None,
        (Err(_), _) => Some(Window::new(None, "the bucket's versioning cannot be read")),
        (_, Some(Ok(rules))) => {
            let limit = rules
                .iter()
                .filter(|rule| applies_to_some(&rule.prefix, directory))
                .filter_map(|rule| rule.noncurrent_versions_expire_after)
                .min();
            let time = limit.map_or("at any time".into(), |limit| format!("for {}", limit.to_long_string()));
            Some(Window::new(
                limit.is_none_or(|limit| !limit.to_delta().is_zero()),
                format!("{time}, from old versions"),
            ))
        }
        _ => Some(Window::new(None, "the bucket has versions, but how long it keeps them cannot be read")),
    });
    let soft_delete = settings.soft_delete.as_ref().and_then(|setting| match setting {
        Ok(period) => {
            period.map(|period| Window::new(true, format!("for {}, by soft delete", period.to_long_string())))
        }
        Err(_) => Some(Window::new(None, "soft delete cannot be read")),
    });
    versions.into_iter().chain(soft_delete).collect()
}

fn assess_replication(settings: &BucketSettings, directory: &Location) -> Vec<Window> {
    match &settings.replicas {
        None => Vec::new(),
        Some(Err(_)) => vec![Window::new(None, "the bucket's replication cannot be read")],
        Some(Ok(replicas)) => {
            let applicable = replicas.iter().filter(|replica| applies_to_all(&replica.prefix, directory));
            applicable
                .map(|replica| {
                    let caveat = replica.in_other_region.map_or(", whose region cannot be read", |is_other| {
                        if is_other { "" } else { ", in the same region" }
                    });
                    Window::new(
                        replica.in_other_region,
                        format!("its files are copied to {}{caveat}", replica.destination),
                    )
                })
                .collect()
        }
    }
}
