//! Lists and describes entries.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::coverage::Coverage;
use crate::domain::{
    Caller, Entry, EntryKind, EntryState, Error, Location, Name, Pattern, Period, Recoverability, Result, Retention,
    Role, Rule, Size, Time,
};
use crate::format::Summary;
use crate::service::audit_log::{PAGE_SIZE, Page};
use crate::service::auth::Authorizer;
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::gc::read_file_list;
use crate::service::registry::{EntryFinder, LateCommitDetector};
use crate::service::tables::{Source, TableOpener};
use crate::state::State;

/// Shows a catalog's bin: its settings, and the totals of the entries that the caller can see.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub catalog: String,
}

/// The settings and totals of one catalog's bin.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BinStatus {
    pub catalog: String,
    pub enabled: bool,
    pub retention: Option<Period>,
    pub rules: Vec<Rule>,
    pub entries: u64,
    #[serde(flatten)]
    pub size: Size,
    /// In dollars.
    pub monthly_cost: f64,
    /// The catalogs, tables and entries whose read errors deletions ignore. Only administrators see them.
    pub excluded: Vec<String>,
    /// Changes whenever an entry does, so that a client knows when to list again.
    pub revision: u64,
    pub coverage: Coverage,
}

/// Lists the entries that the caller can see, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListEntries {
    pub catalog: Option<String>,
    pub pattern: Option<Pattern>,
    pub dropped_by: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Time>,
    pub after: Option<String>,
    /// How many entries to look at for this page; filters may leave fewer.
    pub limit: Option<u32>,
}

/// One entry in a listing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EntryRow {
    pub id: String,
    pub kind: EntryKind,
    pub name: Name,
    pub database: Name,
    /// The description of a partial entry: `day=2026-03-01`, `orphan files`.
    pub what: Option<String>,
    pub state: EntryState,
    #[schema(value_type = String, format = DateTime)]
    pub dropped_at: Time,
    pub dropped_by: String,
    /// Absent while the bin is off.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
    pub files: u64,
    pub bytes: u64,
    /// Whether the size was counted on storage, with history, rather than taken from the last snapshot.
    pub measured: bool,
    pub monthly_cost: f64,
    pub on_hold: bool,
    pub missing_files: u64,
    /// Why its files will never be deleted.
    pub external: Option<String>,
    /// Why the last attempt to delete it stopped.
    pub blocked: Option<String>,
    /// For a drop that bypassed lakebin, whether its files can be recovered.
    pub found: Option<Recoverability>,
    pub can_recover: bool,
}

/// Shows one entry with its schema and the obstacles to its recovery.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShowEntry {
    pub entry: String,
}

/// One entry with its location, its summary and the obstacles to its recovery.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EntryDetail {
    #[serde(flatten)]
    pub row: EntryRow,
    pub location: Option<Location>,
    pub metadata_location: Option<Location>,
    pub summary: Option<Summary>,
    /// Why there is no summary, or why the catalog could not be asked about the name.
    pub problem: Option<String>,
    pub name_taken: bool,
    pub database_gone: bool,
    /// Whether its database has an entry of its own.
    pub database_in_bin: bool,
    /// What was dropped along with a database.
    pub members: Vec<Name>,
    /// The first hundred files of a clean-up.
    pub sample: Vec<Location>,
    /// Whether a clean-up's files are only in the table's directory, where an engine's clean-up can delete them.
    pub in_place: bool,
}

/// Answers the queries about the bin.
pub struct BinBrowser {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub authorizer: Arc<Authorizer>,
    pub entries: Arc<EntryFinder>,
    pub late_commit_detector: Arc<LateCommitDetector>,
    pub opener: Arc<TableOpener>,
}

impl BinBrowser {
    pub async fn build_status(&self, caller: &Caller, handle: &CatalogHandle) -> Result<BinStatus> {
        let catalog = &handle.config.name;
        let retention = self.state.get_retention(catalog).await?;
        let mut totals = self.state.get_entry_totals(catalog).await?;
        totals.retain(|database| caller.get_role(catalog, &database.database_id) >= Role::Read);
        let size = totals.iter().map(|database| database.size).sum();
        Ok(BinStatus {
            catalog: catalog.clone(),
            enabled: retention.is_some(),
            retention: retention.as_ref().map(|retention| retention.period),
            rules: retention.map(|retention| retention.rules).unwrap_or_default(),
            entries: totals.iter().map(|database| database.entries).sum(),
            size,
            monthly_cost: compute_monthly_cost(handle, size),
            excluded: if caller.is_admin() {
                self.state.list_exclusions().await?.into_iter().collect()
            } else {
                Vec::new()
            },
            coverage: Coverage::of(&handle.config),
            revision: totals.iter().map(|database| database.revision).sum(),
        })
    }

    fn build_row(&self, caller: &Caller, entry: Entry, retention: Option<&Retention>) -> EntryRow {
        let required_role = if entry.kind == EntryKind::Database { Role::Admin } else { Role::Edit };
        EntryRow {
            database: entry.database(),
            found: entry.detected_drop(),
            what: entry.as_partial().map(|partial| partial.description.clone()),
            expires_at: entry.expires_at(retention),
            monthly_cost: self
                .catalogs
                .get(entry.name.catalog())
                .map_or(0.0, |handle| compute_monthly_cost(handle, entry.size)),
            external: entry
                .as_table()
                .and_then(|table| table.ownership.external_reason())
                .map(|reason| caller.redact_reason(reason).into()),
            can_recover: caller.get_entry_role(&entry) >= required_role,
            blocked: caller.redact_error(entry.blocked),
            id: entry.id,
            kind: entry.kind,
            name: entry.name,
            state: entry.state,
            dropped_at: entry.dropped_at,
            dropped_by: entry.dropped_by,
            files: entry.size.files,
            bytes: entry.size.bytes,
            measured: entry.measured,
            on_hold: entry.on_hold,
            missing_files: entry.missing_files,
        }
    }

    pub async fn get_status(&self, caller: &Caller, request: Status) -> Result<BinStatus> {
        self.build_status(caller, self.authorizer.authorize_catalog(caller, &request.catalog)?).await
    }

    pub async fn list_entries(&self, caller: &Caller, request: ListEntries) -> Result<Page<EntryRow>> {
        request.catalog.as_ref().map(|catalog| self.authorizer.authorize_catalog(caller, catalog)).transpose()?;
        let parse_cursor =
            |text: &str| text.split_once(':').and_then(|(time, id)| Some((time.parse().ok()?, id.to_owned())));
        let after = request
            .after
            .map(|text| parse_cursor(&text).ok_or_else(|| Error::invalid("`after` is not from an earlier page")))
            .transpose()?;
        let limit = request.limit.unwrap_or(PAGE_SIZE).clamp(1, PAGE_SIZE);
        let mut entries = self.state.list_entry_page(request.catalog.as_deref(), after, limit).await?;
        let is_recent = |entry: &Entry| request.since.is_none_or(|since| entry.dropped_at >= since);
        let last = entries.last().filter(|last| entries.len() == limit as usize && is_recent(last));
        let next = last.map(|last| format!("{}:{}", last.dropped_at.timestamp_millis(), last.id));
        entries.retain(|entry| {
            caller.get_entry_role(entry) >= Role::Read
                && is_recent(entry)
                && request.pattern.as_ref().is_none_or(|pattern| pattern.matches(&entry.name))
                && request.dropped_by.as_ref().is_none_or(|user| *user == entry.dropped_by)
        });
        let mut retentions = HashMap::new();
        for catalog in self.catalogs.configured().keys() {
            retentions.extend(self.state.get_retention(catalog).await?.map(|retention| (catalog.as_str(), retention)));
        }
        let to_row = |entry: Entry| {
            let retention = retentions.get(entry.name.catalog());
            self.build_row(caller, entry, retention)
        };
        Ok(Page { items: entries.into_iter().map(to_row).collect(), next })
    }

    pub async fn show_entry(&self, caller: &Caller, request: ShowEntry) -> Result<EntryDetail> {
        let entry = self.entries.find_entry(caller, &request.entry, Role::Read).await?;
        let retention = self.state.get_retention(entry.name.catalog()).await?;
        let mut detail = EntryDetail {
            row: self.build_row(caller, entry.clone(), retention.as_ref()),
            location: entry
                .as_table()
                .map(|table| &table.location)
                .or(entry.as_partial().map(|partial| &partial.location))
                .cloned(),
            metadata_location: entry.as_table().map(|table| table.metadata.clone()),
            summary: None,
            problem: None,
            name_taken: false,
            database_gone: false,
            database_in_bin: entry.as_table().is_some() && self.entries.find_database_entry(&entry).await?.is_some(),
            members: self
                .entries
                .list_child_entries(&entry)
                .await?
                .into_iter()
                .filter(|child| child.as_partial().is_none())
                .map(|child| child.name)
                .collect(),
            sample: Vec::new(),
            in_place: false,
        };
        let load_details = async {
            if let Some(partial) = entry.as_partial() {
                let handle = self.catalogs.get(entry.name.catalog())?;
                if entry.kind == EntryKind::Files {
                    detail.sample =
                        read_file_list(&handle.storage, &entry.trash).await?.into_iter().take(100).collect();
                    detail.in_place = if let Some(file) = detail.sample.first() {
                        handle.storage.head(&file.to_trash_location(&entry.trash)).await?.is_none()
                            && handle.storage.head(file).await?.is_some()
                    } else {
                        false
                    };
                } else if partial.detached_metadata.is_some() {
                    detail.summary = Some(
                        self.opener
                            .open_source(caller, &Source::Entry(entry.id.clone()))
                            .await?
                            .table
                            .load_summary()
                            .await,
                    );
                }
                return Ok(());
            }
            let database_exists = self.catalogs.find_database(&entry.database()).await?.is_some();
            if entry.as_table().is_none() {
                detail.name_taken = database_exists;
                return Ok(());
            }
            detail.database_gone = !database_exists;
            if let Some(pointer) = self.catalogs.get(entry.name.catalog())?.catalog.load_table(&entry.name).await? {
                detail.name_taken = self.late_commit_detector.find_entry_for_late_commit(&pointer).await?.is_none();
            }
            detail.summary = Some(
                self.opener.open_source(caller, &Source::Entry(entry.id.clone())).await?.table.load_summary().await,
            );
            Ok(())
        };
        detail.problem = load_details.await.err().map(|error: Error| error.message);
        Ok(detail)
    }
}

fn compute_monthly_cost(handle: &CatalogHandle, size: Size) -> f64 {
    size.bytes as f64 / (1_u64 << 30) as f64 * handle.config.price_per_gib_month
}
