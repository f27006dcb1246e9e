//! Lists and describes live tables.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::catalog::Pointer;
use crate::domain::{Caller, EntryKind, Location, Name, Result, Role};
use crate::format;
use crate::format::Summary;
use crate::service::audit_log::{PAGE_SIZE, Page};
use crate::service::auth::Authorizer;
use crate::service::registry::{Freshness, LateCommitDetector, TableLoader, TableRegistry};
use crate::state::TableAttribute;

/// Lists the tables and views of a catalog or a database, by name.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ListTables {
    pub within: Name,
    pub kind: Option<EntryKind>,
    pub after: Option<String>,
    pub limit: Option<u32>,
}

/// A live table or view in a listing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TableRow {
    pub name: Name,
    pub kind: EntryKind,
    pub is_delta: bool,
}

/// Describes a live table or view.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ShowTable {
    pub name: Name,
}

/// The description of a live table or view.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TableDetail {
    pub name: Name,
    pub kind: EntryKind,
    pub uuid: String,
    pub location: Location,
    pub metadata_location: Location,
    pub summary: Summary,
    /// Why lakebin will never delete its files.
    pub external: Option<String>,
    pub protected: bool,
    pub frozen: bool,
}

/// Answers the queries about live tables and views.
pub struct TableBrowser {
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub late_commit_detector: Arc<LateCommitDetector>,
}

impl TableBrowser {
    pub async fn list_tables(&self, caller: &Caller, request: ListTables) -> Result<Page<TableRow>> {
        let catalog = &self.authorizer.authorize_catalog(caller, request.within.catalog())?.catalog;
        let mut pointers: Vec<Pointer> = if request.within.levels().is_empty() {
            let visible: HashSet<Name> = self
                .authorizer
                .list_visible_databases(caller, request.within.catalog())
                .await?
                .into_iter()
                .map(|database| database.name)
                .collect();
            catalog
                .list_tables_cached(None)
                .await?
                .into_iter()
                .filter(|pointer| visible.contains(&pointer.name.parent()))
                .collect()
        } else {
            catalog
                .list_tables_cached(Some(
                    &self.authorizer.authorize_database(caller, &request.within, Role::Read).await?.name,
                ))
                .await?
        };
        for pointer in pointers.extract_if(.., |pointer| pointer.is_incomplete).collect::<Vec<_>>() {
            // A late commit to a dropped table is not listed as a table.
            if self.late_commit_detector.find_entry_for_late_commit(&pointer).await?.is_none() {
                pointers.insert(pointers.partition_point(|other| other.name < pointer.name), pointer);
            }
        }
        let after: Option<Name> = request.after.map(|name| name.parse()).transpose()?;
        let mut rows = pointers
            .into_iter()
            .filter(|pointer| {
                request.kind.is_none_or(|kind| kind == pointer.kind)
                    && after.as_ref().is_none_or(|after| pointer.name > *after)
            })
            .map(|pointer| TableRow {
                is_delta: pointer.parse_metadata_location().is_ok_and(|metadata| format::is_delta_log(&metadata)),
                name: pointer.name,
                kind: pointer.kind,
            });
        let items: Vec<_> = rows.by_ref().take(request.limit.unwrap_or(PAGE_SIZE).max(1) as usize).collect();
        Ok(Page { next: rows.next().and(items.last()).map(|last| last.name.to_string()), items })
    }

    pub async fn show_table(&self, caller: &Caller, request: ShowTable) -> Result<TableDetail> {
        let live = self.loader.load_authorized(caller, &request.name, None, Role::Read).await?;
        let summary = live.table.load_summary().await;
        Ok(TableDetail {
            external: self
                .registry
                .get_ownership(&live, Freshness::Recent)
                .await?
                .external_reason()
                .map(|reason| caller.redact_reason(reason).into()),
            protected: live.attributes.has(&TableAttribute::Protected),
            frozen: live.attributes.has(&TableAttribute::Frozen),
            name: request.name,
            kind: live.pointer.kind,
            uuid: live.info.uuid,
            location: live.info.location,
            metadata_location: live.info.metadata,
            summary,
        })
    }
}
