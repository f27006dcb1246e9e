//! A table's versions, and the differences between them.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{Caller, Clock, Digest, EntryKind, Location, Name, Result, Role, Time, text};
use crate::format::{Column, Table, Version};
use crate::service::files::{Point, list_data_files};
use crate::service::registry::EntryFinder;
use crate::service::tables::{ListTables, Source, TableBrowser, TableOpener};

const MAX_CONCURRENT_TABLES: usize = 16;

/// Lists a table's versions, newest first, and checks which can still be read.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShowHistory {
    pub source: Source,
}

/// A table's versions, and which of them can be restored.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct History {
    pub versions: Vec<Version>,
    /// Every version from this time on can be restored today.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub restorable_since: Option<Time>,
    /// Entries in the bin that hold older versions or their files.
    pub in_bin: Vec<String>,
    /// Versions that were expired or have lost files, oldest first.
    #[serde(default)]
    pub lost_versions: Vec<String>,
    pub is_delta: bool,
}

impl History {
    /// Names the lost versions and the ways to get them back. `None` if no version is lost.
    pub fn describe_lost_versions(&self, source: &Source) -> Option<String> {
        let subject = match &self.lost_versions[..] {
            [] => return None,
            [only] => format!("version {only} is"),
            [first, second] => format!("versions {first} and {second} are"),
            [first, .., last] => format!("{} versions, from {first} to {last}, are", self.lost_versions.len()),
        };
        let mut remedies: Vec<String> = self.in_bin.iter().map(|id| format!("`lakebin bin recover {id}`")).collect();
        if self.is_delta {
            remedies.push(format!("`lakebin storage undelete {source} --since TIME` on a versioned bucket"));
        }
        remedies.push("`lakebin backup restore` if a backup has them".into());
        Some(format!("{subject} gone; try {}", remedies.join(", or ")))
    }
}

/// Compares two versions of a table in rows, files and schema.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Compare {
    pub name: Name,
    /// The current version by default.
    pub from: Option<Point>,
    /// The current version by default.
    pub to: Option<Point>,
}

/// The differences between two versions of a table.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub from_version: String,
    pub to_version: String,
    /// With deletes applied; absent if they cannot be counted.
    pub from_rows: Option<u64>,
    pub to_rows: Option<u64>,
    pub files_added: u64,
    pub files_removed: u64,
    /// One line for each column that differs.
    pub schema: Vec<String>,
    /// Set if the partitioning differs.
    #[serde(default)]
    pub partitioning: Option<String>,
}

impl Difference {
    pub async fn between(from: &dyn Table, to: &dyn Table) -> Result<Self> {
        // `from` may be the damaged version, so its read errors are ignored.
        let to_digests = |files: Vec<Location>| files.iter().map(Location::digest).collect::<HashSet<Digest>>();
        let old_files = to_digests(list_data_files(from).await.unwrap_or_default());
        let new_files = to_digests(list_data_files(to).await?);
        let old_columns = &from.info().summary.columns;
        let new_columns = &to.info().summary.columns;
        let describe = |column: &Column| format!("{}{}", column.kind, if column.required { " required" } else { "" });
        let mut schema: Vec<String> = old_columns
            .iter()
            .filter(|old| new_columns.iter().all(|new| new.name != old.name))
            .map(|old| format!("- {} {}", old.name, describe(old)))
            .collect();
        schema.extend(new_columns.iter().filter_map(|new| match old_columns.iter().find(|old| old.name == new.name) {
            None => Some(format!("+ {} {}", new.name, describe(new))),
            Some(old) => (old != new).then(|| format!("~ {} {} → {}", new.name, describe(old), describe(new))),
        }));
        let [old_partitioning, new_partitioning] =
            [from, to].map(|table| format!("({})", table.info().summary.partitioning.join(", ")));
        Ok(Self {
            from_version: from.info().version_name(),
            to_version: to.info().version_name(),
            from_rows: from.count_rows().await.ok(),
            to_rows: to.count_rows().await.ok(),
            files_added: new_files.difference(&old_files).count() as u64,
            files_removed: old_files.difference(&new_files).count() as u64,
            schema,
            partitioning: (old_partitioning != new_partitioning)
                .then(|| format!("{old_partitioning} → {new_partitioning}")),
        })
    }

    pub(super) fn describe_row_counts(&self) -> String {
        format!("{} → {}", self.from_rows.map_or("?".into(), text::format_number), text::format_rows(self.to_rows))
    }

    pub fn lines(&self) -> Vec<String> {
        let counts = format!(
            "{}; {} added, {} removed.",
            self.describe_row_counts(),
            text::format_count(self.files_added, "file"),
            text::format_number(self.files_removed)
        );
        let schema = self.schema.iter().map(|change| format!("Schema: {change}"));
        let partitioning = self.partitioning.iter().map(|change| format!("Partitioning: {change}"));
        [counts].into_iter().chain(schema).chain(partitioning).collect()
    }

    /// What a restore does about the differences in schema and partitioning. `None` if there are none.
    pub fn describe_schema_effect(&self, restores_schema: bool) -> Option<&'static str> {
        (!self.schema.is_empty() || self.partitioning.is_some()).then_some(match restores_schema {
            true => "The schema goes back too, with its partitioning and sort order.",
            false => "The schema stays as it is now, unless you restore it too (--with-schema).",
        })
    }
}

/// Lists the tables that changed since a time, or that a job changed.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ListChanges {
    pub within: Name,
    #[schema(value_type = String, format = DateTime)]
    pub since: Time,
    /// Only tables with a commit whose engine or job id has this text; that commit and those after it count.
    pub by: Option<String>,
}

/// A table with its matching commits.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Changed {
    pub name: Name,
    /// Newest first.
    pub commits: Vec<Version>,
    /// The version before them, if the table had one.
    pub before: Option<Version>,
    /// Why its history could not be read.
    pub problem: Option<String>,
}

/// Answers the queries about history.
pub struct HistoryReader {
    pub clock: Clock,
    pub entries: Arc<EntryFinder>,
    pub opener: Arc<TableOpener>,
    pub browser: Arc<TableBrowser>,
}

impl HistoryReader {
    pub async fn get_history(&self, caller: &Caller, request: ShowHistory) -> Result<History> {
        let reader = self.opener.open_source(caller, &request.source).await?;
        let table = &reader.table;
        let unreadable_versions = reader.list_unreadable_versions().await?;
        let mut versions = table.list_history(self.clock.now()).await?;
        table.recount_rows(&mut versions).await;
        versions.iter_mut().for_each(|version| version.readable &= !unreadable_versions.contains(&version.version));
        let mut lost_versions = table.list_expired_versions(self.clock.now()).await?;
        lost_versions
            .extend(versions.iter().rev().filter(|version| !version.readable).map(|version| version.version.clone()));
        let mut in_bin = self.entries.list_partial_entries(&table.info().uuid, &table.info().location).await?;
        in_bin.retain(|entry| entry.kind == EntryKind::Files && caller.get_entry_role(entry) >= Role::Read);
        // Iceberg keeps a tagged snapshot after those around it have expired, and time travel cannot reach it.
        let oldest = versions.iter().take_while(|version| version.readable).map(|version| version.timestamp).min();
        let restorable_since = oldest.map(|oldest| oldest.max(table.get_history_start_time().unwrap_or(oldest)));
        Ok(History {
            versions,
            restorable_since,
            lost_versions,
            in_bin: in_bin.into_iter().map(|entry| entry.id).collect(),
            is_delta: table.info().is_delta(),
        })
    }

    pub async fn compare_versions(&self, caller: &Caller, request: Compare) -> Result<Difference> {
        let reader = self.opener.open_source(caller, &Source::Table(request.name)).await?;
        let now = self.clock.now();
        Difference::between(&*reader.open_at(request.from, now).await?, &*reader.open_at(request.to, now).await?).await
    }

    pub async fn list_changes(&self, caller: &Caller, request: ListChanges) -> Result<Vec<Changed>> {
        let tables = self
            .browser
            .list_tables(
                caller,
                ListTables {
                    within: request.within.clone(),
                    kind: Some(EntryKind::Table),
                    after: None,
                    limit: Some(u32::MAX),
                },
            )
            .await?
            .items;
        let find_changes = async |name: Name| {
            let history = async {
                let table = self.opener.open_source(caller, &Source::Table(name.clone())).await?.table;
                table.list_changes(self.clock.now()).await.map(|versions| (table, versions))
            };
            let (table, mut versions) = match history.await {
                Ok(history) => history,
                Err(error) => {
                    return Some(Changed { name, commits: Vec::new(), before: None, problem: Some(error.message) });
                }
            };
            let is_match = |version: &Version| {
                version.timestamp > request.since
                    && request
                        .by
                        .as_ref()
                        .is_none_or(|job| version.writer.as_ref().is_some_and(|writer| writer.contains(job)))
            };
            let commit_count = versions.iter().rposition(is_match)? + 1;
            versions.truncate(commit_count + 1);
            table.recount_rows(&mut versions).await;
            let before = versions.split_off(commit_count).pop();
            Some(Changed { name, commits: versions, before, problem: None })
        };
        let lookups: Vec<_> = tables.into_iter().map(|row| find_changes(row.name)).collect();
        Ok(stream::iter(lookups).buffered(MAX_CONCURRENT_TABLES).filter_map(std::future::ready).collect().await)
    }
}
