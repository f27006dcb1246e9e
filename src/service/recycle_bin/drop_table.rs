//! Drops a table or a view.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::drop_policy::{DropAction, DropMode, DropPolicy};
use super::retain::FileRetainer;
use super::state_machine::EntryStateMachine;
use super::store::EntryStore;
use crate::catalog::{Pointer, RemovalResult, build_not_found_error};
use crate::domain::{
    Caller, DroppedTable, Effect, Entry, EntryKind, Error, ErrorKind, ExternalReason, Hint, Label, Location, Message,
    Name, Note, Outcome, Payload, Plan, PlanItem, PlanTitle, Reason, Result, Role, TableOwnership, Time,
};
use crate::format::{ICEBERG, Summary, TableFormat, TableInfo};
use crate::service::audit_log::AuditLog;
use crate::service::auth::Authorizer;
use crate::service::catalogs::{Catalogs, Database};
use crate::service::jobs::JobRunner;
use crate::service::registry::{
    EntryFinder, Freshness, LoadTableResult, TableLoader, TableRegistry, build_placeholder_info,
};
use crate::service::tables::{CommitLocks, UnfinishedClones};
use crate::state::{LockKey, State};

/// How often a drop is attempted while concurrent commits conflict with it.
const MAX_DROP_ATTEMPTS: u32 = 20;

/// How long the reply to an engine's drop waits for the table's files to be retained. Clients time out after a minute.
const RETENTION_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(45);

/// Drops a table or a view.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DropTable {
    pub name: Name,
    #[serde(default)]
    pub mode: DropMode,
    /// Drop it only if it is of this kind.
    pub kind: Option<EntryKind>,
}

/// An authorized drop of one table version. It conflicts if the catalog no longer has `pointer`.
pub struct PreparedDrop {
    database: Database,
    pointer: Pointer,
    action: DropAction,
    table: DroppedTable,
    summary: Summary,
    last_commit: Option<Time>,
}

impl PreparedDrop {
    pub fn is_permanent(&self) -> bool {
        matches!(self.action, DropAction::Purge(_))
    }

    pub fn get_deleted_location(&self) -> Option<(String, Location)> {
        let deletes_files = self.is_permanent() && self.table.ownership.external_reason().is_none();
        deletes_files.then(|| (self.pointer.name.catalog().to_owned(), self.table.location.clone()))
    }

    pub fn to_plan_item(&self) -> PlanItem {
        let id = format!("{} {}", self.table.uuid, self.is_permanent());
        PlanItem {
            id,
            name: self.pointer.name.to_string(),
            detail: Label::TableDetail { format: self.summary.format.clone(), row_count: self.summary.rows },
            size: self.summary.size,
        }
    }
}

/// Plans and executes drops.
pub struct TableDropper {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub jobs: Arc<JobRunner>,
    pub commit_locks: Arc<CommitLocks>,
    pub audit_log: Arc<AuditLog>,
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
    pub unfinished_clones: Arc<UnfinishedClones>,
    pub entry_store: Arc<EntryStore>,
    pub state_machine: Arc<EntryStateMachine>,
    pub retainer: Arc<FileRetainer>,
    pub drop_policy: Arc<DropPolicy>,
}

impl TableDropper {
    pub async fn plan_table_drop(&self, caller: &Caller, request: &DropTable) -> Result<(Plan, PreparedDrop)> {
        let prepared = self.prepare_drop(caller, request).await?;
        let name = &request.name;
        let kind = prepared.pointer.kind;
        let external_reason = prepared.table.ownership.external_reason().map(|reason| caller.redact_reason(reason));
        let (title, note) = match &prepared.action {
            DropAction::Bin(period) => (
                PlanTitle::Drop { kind, name: name.clone(), is_permanent: false },
                Note::Recoverable { period: *period },
            ),
            DropAction::Purge(cause) => {
                (PlanTitle::Drop { kind, name: name.clone(), is_permanent: true }, Note::Permanent { cause: *cause })
            }
            DropAction::Unregister => (PlanTitle::Unregister { kind, name: name.clone() }, Note::UnregisterKeepsFiles),
        };
        let mut plan = Plan { permanent: prepared.is_permanent(), ..Plan::new(title) };
        plan.add_note(note);
        plan.notes.extend(external_reason.map(|reason| Note::External { reason }));
        plan.add_item(prepared.to_plan_item());
        plan.deletes_in.extend(prepared.get_deleted_location());
        Ok((plan, prepared))
    }

    pub async fn apply_table_drop(
        &self,
        caller: &Caller,
        request: DropTable,
        prepared: PreparedDrop,
    ) -> Result<Outcome> {
        let name = &request.name;
        let action = prepared.action.clone();
        let metadata = prepared.pointer.metadata.clone();
        let entry = self.execute_drop(caller, &request, prepared).await?;
        let job = self.retainer.start_entry_jobs(caller, entry.as_slice()).await?;
        let label = name.to_string();
        let message = match (action, &entry) {
            (DropAction::Bin(period), Some(entry)) => {
                Message::from(Effect::InBin { label, period }).with_hint(Hint::RecoverEntry { id: entry.id.clone() })
            }
            (DropAction::Unregister, _) => {
                Effect::Unregistered { name: name.clone(), metadata: metadata.to_string() }.into()
            }
            (_, Some(entry)) if entry.is_external() => Effect::PurgedExternal { name: name.clone() }.into(),
            _ => Effect::Purging { label }.into(),
        };
        Ok(Outcome { entry: entry.filter(|entry| !entry.purge).map(|entry| entry.id), job, ..Outcome::new(message) })
    }

    pub async fn prepare_drop(&self, caller: &Caller, request: &DropTable) -> Result<PreparedDrop> {
        let name = &request.name;
        let mode = request.mode;
        let (database, mut pointer) = self.authorizer.authorize_table(caller, name, request.kind, Role::Edit).await?;
        let loaded = self.loader.load_authorized(caller, name, request.kind, Role::Edit).await;
        let mut past_locations = Vec::new();
        let mut has_newer_metadata = false;
        let (info, attributes, ownership) = match loaded {
            Ok(mut live) => {
                live.info.summary = live.table.load_summary().await;
                let ownership = self.registry.get_ownership(&live, Freshness::Current).await?;
                // After a plain drop Spark may purge on its own, so there the metadata must move before this is decided.
                if let TableOwnership::Managed { managed_prefixes } = &ownership
                    && !matches!(mode, DropMode::EngineDrop | DropMode::KeepFiles)
                {
                    let newer_versions = live.table.list_newer_versions(managed_prefixes).await?;
                    has_newer_metadata = !live.attributes.select_foreign_versions(name, newer_versions).is_empty();
                }
                past_locations = live.list_past_locations();
                pointer = live.pointer;
                (live.info, live.attributes, ownership)
            }
            Err(error) if matches!(error.kind, ErrorKind::NoSuchTable | ErrorKind::NoSuchView) => return Err(error),
            // The bin keeps its pointer, in case the file comes back.
            Err(error) if error.is(ErrorKind::NoSuchFile) || mode == DropMode::KeepFiles => {
                let info = build_placeholder_info(pointer.parse_metadata_location().or_else(|_| "/".parse())?);
                let attributes = self.state.get_attributes(name.catalog(), &info.uuid).await?;
                (info, attributes, TableOwnership::External { reason: ExternalReason::UnreadableMetadata })
            }
            Err(error) if error.is(ErrorKind::Refused) => return Err(error),
            Err(error) => {
                return Err(error.with_note(Note::NotDropped { name: name.clone() }).with_hint(Hint::Unregister));
            }
        };
        let action = self.drop_policy.get_drop_action(caller, name, mode, &info, &attributes).await?;
        if self.catalogs.get(name.catalog())?.catalog.resolve_metadata_location(name)?.as_ref() == Some(&info.metadata)
        {
            let external_reason = ownership.external_reason().map(|reason| caller.redact_reason(reason));
            if external_reason.is_some() || action == DropAction::Unregister {
                return Err(Error::refused(Reason::DirectoryMustStay { name: name.clone(), external_reason }));
            }
        }
        if action == DropAction::Unregister
            && pointer.kind == EntryKind::View
            && self.catalogs.get_upstream(name).is_some()
        {
            return Err(Error::refused(Reason::CannotUnregisterView));
        }
        let TableInfo { uuid, metadata, location, own_locations, summary, updated_at, .. } = info;
        let mut table = DroppedTable {
            uuid,
            metadata,
            location,
            own_locations,
            ownership,
            all_moved: false,
            catalog_record: pointer.catalog_record.clone(),
            detected_drop: None,
            past_locations,
            retainable_prefixes: Vec::new(),
        };
        if has_newer_metadata {
            table.mark_newer_metadata();
        }
        Ok(PreparedDrop { database, pointer, action, table, summary, last_commit: updated_at })
    }

    /// Drops the table at its newest commit. Fails if the name now refers to another table, or the `DropAction` has
    /// changed.
    pub async fn execute_drop(
        &self,
        caller: &Caller,
        request: &DropTable,
        mut prepared: PreparedDrop,
    ) -> Result<Option<Entry>> {
        let _commit_lock = self.commit_locks.lock_tables([&request.name]).await;
        for _ in 1..MAX_DROP_ATTEMPTS {
            match self.try_drop(caller, &prepared).await {
                Err(error) if error.is(ErrorKind::Conflict) && !matches!(error.reason(), Some(Reason::Busy { .. })) => {
                    let newer = self.prepare_drop(caller, request).await?;
                    if newer.table.uuid != prepared.table.uuid || newer.action != prepared.action {
                        return Err(error.with_note(Note::NotDropped { name: request.name.clone() }));
                    }
                    prepared = newer;
                }
                // A concurrent refresh may have recorded the table again while it still had its name.
                Ok(entry) => {
                    let _ = self.registry.remove_table(&request.name, &prepared.table).await;
                    return Ok(entry);
                }
                result => return result,
            }
        }
        self.try_drop(caller, &prepared).await
    }

    async fn try_drop(&self, caller: &Caller, prepared: &PreparedDrop) -> Result<Option<Entry>> {
        let PreparedDrop { database, pointer, table, .. } = prepared;
        let name = &pointer.name;
        let handle = self.catalogs.get(pointer.name.catalog())?;
        let database_id = self.catalogs.ensure_database_id(database).await?;
        // Otherwise an interrupted drop would later mistake this drop's removal of the name for its own.
        let _lock = self.state.lock(LockKey::Drop(name)).await?;
        self.state_machine.reconcile_table_entries(&table.uuid).await?;
        self.entries.update_entry_locations(name, &table.uuid, &table.location).await?;
        self.registry.remove_table(name, table).await?;
        if prepared.action != DropAction::Unregister {
            let entry = self
                .entry_store
                .build_entry(
                    caller,
                    name,
                    database_id,
                    Payload::from_table(pointer.kind, table.clone()),
                    prepared.last_commit,
                )
                .await?;
            return self
                .state_machine
                .soft_delete(
                    Entry { size: prepared.summary.size, purge: prepared.is_permanent(), ..entry },
                    Some(pointer),
                )
                .await
                .map(Some);
        }
        // After the unregistration, an interrupted clone that created the table could not tell that it had registered
        // it.
        self.unfinished_clones.reconcile_interrupted_clones().await?;
        self.state_machine
            .convert_all_to_external(
                self.entries.list_dropped_tables_at(&table.uuid, &table.location).await?,
                ExternalReason::Released,
            )
            .await?;
        if self
            .registry
            .find_duplicate_registration(
                &table.uuid,
                &table.metadata,
                &[table.metadata.parent()],
                Some(name),
                Freshness::Current,
            )
            .await?
            .is_none()
        {
            self.entry_store
                .release_partial_entries(self.entries.list_partial_entries(&table.uuid, &table.location).await?)
                .await?;
        }
        if handle.catalog.remove_if_unchanged(pointer).await? == RemovalResult::Conflict {
            return Err(ErrorKind::Conflict.with_cause(Reason::ChangedDuringDrop { name: name.clone() }));
        }
        handle.catalog.drop_hidden_table(pointer).await?;
        // An external table may have a duplicate registration, which needs the attributes.
        if table.ownership.external_reason().is_none() {
            self.state.clear_attributes(name.catalog(), &table.uuid).await?;
        }
        Ok(None)
    }

    /// Takes a table out of the catalog for another one to register, and returns its last metadata.
    pub async fn unregister_table(&self, caller: &Caller, name: &Name) -> Result<LoadTableResult> {
        let request = DropTable { name: name.clone(), mode: DropMode::KeepFiles, kind: Some(EntryKind::Table) };
        self.audit_log
            .run_audited(caller, "table.unregister", &name.to_string(), async {
                let _commit_lock = self.commit_locks.lock_tables([name]).await;
                let prepared = self.prepare_drop(caller, &request).await?;
                let live = self.loader.load_authorized(caller, name, request.kind, Role::Admin).await?;
                let json = live.json()?;
                self.try_drop(caller, &PreparedDrop { pointer: live.pointer, ..prepared }).await?;
                Ok(LoadTableResult::new(Some(live.info.metadata), json))
            })
            .await
    }

    /// The request for an engine's drop.
    pub async fn build_engine_drop(
        &self,
        caller: &Caller,
        name: Name,
        kind: EntryKind,
        purge_requested: bool,
    ) -> Result<DropTable> {
        let pointer = self.authorizer.authorize_table(caller, &name, Some(kind), Role::Edit).await;
        // To an Iceberg client, a Delta table in Glue is no table.
        if pointer.is_ok_and(|(_, pointer)| {
            pointer.parse_metadata_location().is_ok_and(|metadata| *TableFormat::detect(&metadata) != ICEBERG)
        }) {
            return Err(build_not_found_error(kind, &name));
        }
        let mode = match kind {
            _ if purge_requested => DropMode::EnginePurge,
            // The protocol has no flag for views, whose few metadata files nobody else would delete.
            EntryKind::View => DropMode::Normal,
            _ => DropMode::EngineDrop,
        };
        Ok(DropTable { name, mode, kind: Some(kind) })
    }

    /// The engine's next statement may create a table in the same directory, and remove its orphan files.
    pub async fn wait_for_retention(&self, outcome: &Outcome) {
        if let (Some(job_id), Some(_)) = (&outcome.job, &outcome.entry) {
            let _ = tokio::time::timeout(RETENTION_TIMEOUT, self.jobs.wait_for_job(job_id)).await;
        }
    }
}
