//! Drops a database.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::drop_policy::DropMode;
use super::drop_table::{DropTable, PreparedDrop, TableDropper};
use super::retain::FileRetainer;
use super::state_machine::EntryStateMachine;
use super::store::EntryStore;
use crate::domain::{
    Caller, Clock, Entry, EntryKind, Error, ErrorKind, Name, Outcome, Payload, Plan, Result, Role, text,
};
use crate::service::auth::Authorizer;
use crate::service::catalogs::Catalogs;
use crate::state::State;

/// Engines cascade by dropping each table and then the database. A longer pause ends such a run.
const MAX_CASCADE_GAP: TimeDelta = TimeDelta::seconds(60);

/// Drops a database: a soft delete, or permanent if the bin is off.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DropDatabase {
    pub name: Name,
    /// Drop its tables and views too.
    #[serde(default)]
    pub cascade: bool,
}

/// Drops a database with its tables.
pub struct DatabaseDropper {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub authorizer: Arc<Authorizer>,
    pub entry_store: Arc<EntryStore>,
    pub state_machine: Arc<EntryStateMachine>,
    pub retainer: Arc<FileRetainer>,
    pub table_dropper: Arc<TableDropper>,
}

impl DatabaseDropper {
    pub async fn plan_database_drop(
        &self,
        caller: &Caller,
        request: &DropDatabase,
    ) -> Result<(Plan, Vec<(DropTable, PreparedDrop)>)> {
        let name = &request.name;
        let catalog = &self.catalogs.get(request.name.catalog())?.catalog;
        self.authorizer.authorize_database(caller, name, Role::Admin).await?;
        let build_not_empty_error = |hint: String| {
            ErrorKind::DatabaseNotEmpty.with_message(format!("the database {name} is not empty")).with_hint(hint)
        };
        if let Some((nested, _)) =
            catalog.list_databases().await?.into_iter().find(|(other, _)| other != name && name.contains(other))
        {
            return Err(build_not_empty_error(format!("Drop {nested} first")));
        }
        catalog.check_removable(name).await?;
        let pointers = catalog.list_tables(Some(name)).await?;
        if !pointers.is_empty() && !request.cascade {
            return Err(build_not_empty_error(format!(
                "--cascade drops its {} too",
                text::format_count(pointers.len() as u64, "table")
            )));
        }
        let retention = self.state.get_retention(name.catalog()).await?;
        let mut plan = Plan::new(format!(
            "Drop the database {name} {}",
            if retention.is_some() { "into the bin" } else { "for good" }
        ));
        plan.permanent = retention.is_none();
        plan.add_note(match &retention {
            Some(retention) => {
                format!("It can be recovered with its tables for {}.", retention.get_period(name).to_long_string())
            }
            None => "The bin of this catalog is off, so this is immediate and permanent.".into(),
        });
        let mut table_drops = Vec::new();
        for pointer in pointers {
            let request = DropTable { name: pointer.name, mode: DropMode::Normal, kind: None };
            let prepared = self.table_dropper.prepare_drop(caller, &request).await?;
            if prepared.is_permanent() && retention.is_some() {
                plan.permanent = true;
                plan.add_note(format!("{} sets auto.purge or skip.trash, so it is deleted for good.", request.name));
            }
            if let Some(retention) = retention.as_ref().filter(|_| !prepared.is_permanent()) {
                let period = retention.get_period(&request.name);
                let is_shorter = period < retention.get_period(name);
                plan.notes.extend(
                    is_shorter.then(|| format!("A rule keeps {} only for {}.", request.name, period.to_long_string())),
                );
            }
            plan.add_item(prepared.item());
            plan.deletes_in.extend(prepared.get_deleted_location());
            table_drops.push((request, prepared));
        }
        Ok((plan, table_drops))
    }

    pub async fn apply_database_drop(
        &self,
        caller: &Caller,
        request: DropDatabase,
        table_drops: Vec<(DropTable, PreparedDrop)>,
    ) -> Result<Outcome> {
        let name = &request.name;
        let handle = self.catalogs.get(request.name.catalog())?;
        let database_id = self
            .catalogs
            .ensure_database_id(&self.authorizer.authorize_database(caller, name, Role::Admin).await?)
            .await?;
        let mut dropped = Vec::new();
        for (request, prepared) in table_drops {
            let add_progress_hint = |error: Error| {
                error.with_hint(format!(
                    "The database stays; {} had been dropped",
                    text::format_count(dropped.len() as u64, "table")
                ))
            };
            let entry = self.table_dropper.execute_drop(caller, &request, prepared).await.map_err(add_progress_hint)?;
            dropped.extend(entry);
        }
        if self.state.get_retention(name.catalog()).await?.is_none() {
            handle.catalog.remove_database(name).await?;
            return Ok(Outcome {
                job: self.retainer.start_entry_jobs(caller, &dropped).await?,
                ..Outcome::new(format!("Dropped the database {name} for good."))
            });
        }
        let mut children =
            if request.cascade { dropped.clone() } else { self.list_engine_cascade(caller, &database_id).await? };
        let properties = self.authorizer.authorize_database(caller, name, Role::Admin).await?.properties;
        let entry = self
            .entry_store
            .build_entry(caller, EntryKind::Database, name, database_id, Payload::Database { properties }, None)
            .await?;
        children.retain(|child| !child.purge);
        for child in &children {
            self.state_machine.set_parent(&child.id, &entry.id).await?;
        }
        let entry = self.state_machine.soft_delete(entry, None).await?;
        let message = format!(
            "{name} is in the bin with {}; `lakebin bin recover {}` brings it back.",
            text::format_count(children.len() as u64, "table"),
            entry.id
        );
        dropped.push(entry.clone());
        Ok(Outcome {
            entry: Some(entry.id),
            job: self.retainer.start_entry_jobs(caller, &dropped).await?,
            ..Outcome::new(message)
        })
    }

    /// The entries that this caller has just dropped from the database one after another, the newest of each name.
    async fn list_engine_cascade(&self, caller: &Caller, database_id: &str) -> Result<Vec<Entry>> {
        let mut next_drop_time = self.clock.now();
        let mut seen_names = HashSet::new();
        let caller_entries = self
            .state
            .list_database_entries(database_id)
            .await?
            .into_iter()
            .filter(|entry| entry.as_table().is_some() && entry.dropped_by == caller.user.name);
        let cascade = caller_entries.take_while(|entry| {
            std::mem::replace(&mut next_drop_time, entry.dropped_at) - entry.dropped_at <= MAX_CASCADE_GAP
        });
        Ok(cascade.filter(|entry| seen_names.insert(entry.name.clone())).collect())
    }
}
