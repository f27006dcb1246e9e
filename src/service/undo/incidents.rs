//! Undoes a bad load across tables, as one incident that can itself be reverted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::restore::{PreparedRestore, Restore, Restorer};
use crate::catalog::CommitResult;
use crate::domain::{
    Caller, Clock, Effect, Error, ErrorKind, Incident, IncidentState, Label, Name, Note, Outcome, Plan, PlanItem,
    PlanTitle, Reason, RestoredTable, Result, Role, Time, generate_short_id,
};
use crate::service::auth::Authorizer;
use crate::service::files::Point;
use crate::service::registry::{TableLoader, build_placeholder_info};
use crate::service::tables::{Freeze, TableSettings};
use crate::state::{State, TableAttribute};

/// Freezes tables and restores them to one moment.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct UndoLoad {
    pub tables: Vec<Name>,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// For some of the tables, a version to go back to instead.
    #[serde(default)]
    #[schema(value_type = Vec<Vec<String>>)]
    pub versions: Vec<(Name, String)>,
    /// Tables that are left as they are and noted for running again.
    #[serde(default)]
    pub rerun: Vec<Name>,
    /// Tables that the caller has frozen for this already, and that the incident is to unfreeze.
    #[serde(default)]
    pub frozen_for_this: Vec<Name>,
}

/// The planned restore of each table of an incident.
pub type Restores = Vec<(Restore, PreparedRestore)>;

/// Lists the incidents whose tables the caller can see, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListIncidents {}

/// Says that the job is fixed: unfreezes the incident's tables.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FinishIncident {
    pub incident: String,
}

/// Takes an incident's tables back to where they were before it, and unfreezes them.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RevertIncident {
    pub incident: String,
}

/// Opens, finishes and reverts incidents.
pub struct Incidents {
    pub state: Arc<State>,
    pub clock: Clock,
    pub authorizer: Arc<Authorizer>,
    pub loader: Arc<TableLoader>,
    pub table_settings: Arc<TableSettings>,
    pub restorer: Arc<Restorer>,
}

impl Incidents {
    pub async fn plan_undo_load(&self, caller: &Caller, request: &UndoLoad) -> Result<(Plan, Restores)> {
        let mut names: Vec<&Name> = request.tables.iter().collect();
        names.sort();
        names.dedup();
        let get_point = |name: &Name| {
            request
                .versions
                .iter()
                .find(|(other, _)| other == name)
                .map_or(Point::Time(request.at), |(_, version)| Point::Version(version.clone()))
        };
        let mut plan = Plan::new(PlanTitle::UndoLoad { table_count: names.len() as u64 });
        plan.add_note(Note::RestoreTime { time: request.at });
        plan.add_note(Note::TablesFrozen);
        plan.notes.extend(request.rerun.iter().map(|name| Note::TableToRerun { name: name.clone() }));
        let restores = self
            .plan_restores(
                caller,
                &mut plan,
                names.into_iter().map(|name| build_restore(name, get_point(name))).collect(),
            )
            .await?;
        Ok((plan, restores))
    }

    pub async fn apply_undo_load(&self, caller: &Caller, request: UndoLoad, restores: Restores) -> Result<Outcome> {
        if restores.is_empty() {
            return Ok(Outcome::new(Effect::NoTableChanged));
        }
        let opened_at = self.clock.now();
        let opened_by = caller.actor();
        let mut incident = Incident {
            id: generate_short_id(),
            opened_at,
            opened_by,
            moment: request.at,
            state: IncidentState::Open,
            tables: Vec::new(),
            rerun: request.rerun,
        };
        for (Restore { name, .. }, PreparedRestore { uuid, difference, from_state, to_state, .. }) in &restores {
            let froze = request.frozen_for_this.contains(name)
                || !self.state.get_attributes(name.catalog(), uuid).await?.has(&TableAttribute::Frozen);
            let from_version = difference.from_version.clone();
            let to_version = difference.to_version.clone();
            // A revert restores the schema only if this restore changes it.
            let [from_metadata_ids, to_metadata_ids] = [from_state, to_state].map(|state| state.split(':').nth(1));
            let rows_before = difference.from_rows;
            let rows_after = difference.to_rows;
            incident.tables.push(RestoredTable {
                name: name.clone(),
                uuid: uuid.clone(),
                from_version,
                to_version,
                from_state: (from_metadata_ids != to_metadata_ids).then(|| from_state.clone()),
                rows_before,
                rows_after,
                restored: false,
                attempted: false,
                froze,
            });
        }
        self.state.save_record(&incident.id, opened_at, &incident).await?;
        for table in &incident.tables {
            self.table_settings.freeze_table(caller, Freeze { name: table.name.clone(), on: true }).await?;
        }
        for (index, (restore, prepared)) in restores.into_iter().enumerate() {
            incident.tables[index].attempted = true;
            self.state.save_record(&incident.id, opened_at, &incident).await?;
            let name = restore.name.clone();
            let from_state = prepared.from_state.clone();
            let result = CommitResult::from(self.restorer.apply_restore(caller, restore, prepared).await.map(drop));
            incident.tables[index].restored = matches!(result, CommitResult::Committed);
            incident.tables[index].attempted = match result {
                CommitResult::Committed => true,
                CommitResult::Rejected(_) => false,
                CommitResult::StateUnknown(_) => {
                    !self.loader.load_table(&name).await.is_ok_and(|live| live.table.get_state_id() == from_state)
                }
            };
            let saved = self.state.save_record(&incident.id, opened_at, &incident).await;
            if let CommitResult::Rejected(error) | CommitResult::StateUnknown(error) = result {
                return Err(error.with_note(Note::IncidentReport { incident }));
            }
            saved?;
        }
        Ok(Outcome { incident: Some(incident.id.clone()), ..Outcome::new(Effect::IncidentReport { incident }) })
    }

    pub async fn list_incidents(&self, caller: &Caller, _request: ListIncidents) -> Result<Vec<Incident>> {
        let mut visible = Vec::new();
        for incident in self.state.list_records::<Incident>().await? {
            if caller.is_admin() || self.load_incident(caller, &incident.id, Role::Read).await.is_ok() {
                visible.push(incident);
            }
        }
        Ok(visible)
    }

    pub async fn finish_incident(&self, caller: &Caller, request: FinishIncident) -> Result<Outcome> {
        match self.load_incident(caller, &request.incident, Role::Edit).await? {
            incident if incident.state == IncidentState::Open => {
                self.close_incident(incident, IncidentState::Finished).await
            }
            incident => {
                Err(Error::refused(Reason::IncidentClosed { id: incident.id.to_string(), state: incident.state }))
            }
        }
    }

    pub async fn plan_revert(&self, caller: &Caller, request: &RevertIncident) -> Result<(Plan, (Incident, Restores))> {
        let incident = self.load_incident(caller, &request.incident, Role::Edit).await?;
        if incident.state == IncidentState::Reverted {
            return Err(Error::refused(Reason::IncidentClosed { id: incident.id, state: incident.state }));
        }
        let mut plan = Plan::new(PlanTitle::RevertIncident { id: incident.id.to_string() });
        plan.add_note(Note::RevertEffect);
        let build_revert = |table: &RestoredTable| {
            let version = table.from_state.clone().unwrap_or(table.from_version.clone());
            Restore { with_schema: table.from_state.is_some(), ..build_restore(&table.name, Point::Version(version)) }
        };
        let reverts =
            incident.tables.iter().filter(|table| table.restored || table.attempted).map(build_revert).collect();
        let restores = self.plan_restores(caller, &mut plan, reverts).await?;
        if let Some((restore, _)) =
            restores.iter().find(|(_, prepared)| incident.tables.iter().all(|table| table.uuid != prepared.uuid))
        {
            return Err(Error::refused(Reason::TableReplaced { name: restore.name.clone() }));
        }
        Ok((plan, (incident, restores)))
    }

    pub async fn apply_revert(
        &self,
        caller: &Caller,
        _request: RevertIncident,
        (incident, restores): (Incident, Restores),
    ) -> Result<Outcome> {
        for (restore, prepared) in restores {
            self.restorer.apply_restore(caller, restore, prepared).await?;
        }
        self.close_incident(incident, IncidentState::Reverted).await
    }

    async fn plan_restores(&self, caller: &Caller, plan: &mut Plan, restores: Vec<Restore>) -> Result<Restores> {
        let mut planned = Vec::new();
        for restore in restores {
            let (table_plan, prepared) = self
                .restorer
                .plan_restore(caller, &restore)
                .await
                .map_err(|error| error.context(&restore.name).with_note(Note::NoTableChanged))?;
            let name = &restore.name;
            let difference = &prepared.difference;
            if prepared.from_state == prepared.to_state {
                plan.add_note(Note::AlreadyAtVersion { name: name.clone() });
                continue;
            }
            plan.notes.extend(
                difference
                    .schema
                    .iter()
                    .map(|change| Note::EarlierSchema { name: name.clone(), change: change.to_string() }),
            );
            plan.notes.extend(
                difference
                    .describe_schema_effect(true)
                    .filter(|_| prepared.restores_schema)
                    .map(|effect| Note::AboutTable { name: name.clone(), note: Box::new(effect) }),
            );
            plan.notes
                .extend(prepared.entries.iter().map(|id| Note::TableNeedsEntry { name: name.clone(), id: id.clone() }));
            let live = self.loader.load_authorized(caller, &restore.name, None, Role::Edit).await?;
            plan.notes.extend(
                live.describe_stale_formats()
                    .map(|warning| Note::AboutTable { name: name.clone(), note: Box::new(warning) }),
            );
            let detail = Label::RestoreDetail {
                rows: Box::new(difference.get_row_counts()),
                from_version: difference.from_version.clone(),
                to_version: difference.to_version.clone(),
            };
            plan.add_item(PlanItem {
                id: format!("{} {}", table_plan.title, table_plan.files_digest),
                name: name.to_string(),
                detail,
                size: Default::default(),
            });
            planned.push((restore, prepared));
        }
        plan.needs_no_confirmation = planned.is_empty();
        Ok(planned)
    }

    async fn load_incident(&self, caller: &Caller, id: &str, role: Role) -> Result<Incident> {
        let incident: Incident = self
            .state
            .find_record(id)
            .await?
            .ok_or_else(|| ErrorKind::NotFound.with_cause(Reason::NoSuchIncident { id: id.to_string() }))?;
        for table in &incident.tables {
            self.authorizer.authorize_database(caller, &table.name.parent(), role).await?;
        }
        Ok(incident)
    }

    /// By UUID, since the table may have another name by now.
    async fn unfreeze_table(&self, table: &RestoredTable) -> Result<()> {
        let observed = self.state.list_tables_with_uuid(&table.uuid).await?;
        let placeholders = observed.into_iter().map(|observed| build_placeholder_info(observed.metadata).uuid);
        for uuid in placeholders.chain([table.uuid.clone()]) {
            self.state.set_attribute(table.name.catalog(), &uuid, &TableAttribute::Frozen, false).await?;
        }
        Ok(())
    }

    async fn close_incident(&self, mut incident: Incident, state: IncidentState) -> Result<Outcome> {
        let mut others = self.state.list_records::<Incident>().await?;
        others.retain(|other| other.id != incident.id && other.state == IncidentState::Open);
        for table in incident.tables.iter().filter(|table| table.froze && incident.state == IncidentState::Open) {
            // Another open incident of the table takes its freeze over.
            match others.iter_mut().find(|other| other.tables.iter().any(|other_table| other_table.uuid == table.uuid))
            {
                Some(other) => {
                    other.tables.iter_mut().for_each(|other_table| other_table.froze |= other_table.uuid == table.uuid);
                    self.state.save_record(&other.id, other.opened_at, &*other).await?;
                }
                None => self.unfreeze_table(table).await?,
            }
        }
        incident.state = state;
        self.state.save_record(&incident.id, incident.opened_at, &incident).await?;
        Ok(Outcome::new(Effect::IncidentReport { incident }))
    }
}

fn build_restore(name: &Name, to: Point) -> Restore {
    Restore { name: name.clone(), to, with_schema: false, keep_schema: false, recover_files: true }
}
