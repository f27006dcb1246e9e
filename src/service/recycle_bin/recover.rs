//! Recovers any entry.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::check::EntryChecker;
use super::recover_partial::PartialRecovery;
use super::recover_table::TableRecovery;
use super::state_machine::EntryStateMachine;
use crate::catalog::build_already_exists_error;
use crate::domain::{Caller, EntryKind, Error, ErrorKind, Name, Outcome, Result, Role, text};
use crate::service::catalogs::Catalogs;
use crate::service::registry::EntryFinder;
use crate::state::State;

/// Recovers one entry. A database is recovered with the tables that were dropped along with it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Recover {
    /// An id, or a name that has one entry.
    pub entry: String,
    /// Recover under this name instead.
    pub new_name: Option<Name>,
    /// First rename the live table that has the name to this.
    pub rename_existing: Option<Name>,
    /// First recover the dropped database that it was in.
    #[serde(default)]
    pub with_database: bool,
    /// Skip the check of every file's presence and size.
    #[serde(default)]
    pub no_verify: bool,
    /// Recover even if files are missing.
    #[serde(default)]
    pub allow_missing: bool,
}

/// Dispatches a recovery by the entry's kind, and recovers databases with their tables.
pub struct Recovery {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub entries: Arc<EntryFinder>,
    pub state_machine: Arc<EntryStateMachine>,
    pub checker: Arc<EntryChecker>,
    pub table_recovery: Arc<TableRecovery>,
    pub partial_recovery: Arc<PartialRecovery>,
}

impl Recovery {
    pub async fn recover_entry(&self, caller: &Caller, request: Recover) -> Result<Outcome> {
        let entry = self.entries.find_entry(caller, &request.entry, Role::Edit).await?;
        let mut message = String::new();
        if request.with_database
            && entry.as_table().is_some()
            && self.catalogs.find_database(&entry.database()).await?.is_none()
        {
            let database = self.entries.find_database_entry(&entry).await?;
            let database = database.ok_or_else(|| {
                ErrorKind::DatabaseGone.with_message(format!("the database {} is not in the bin", entry.database()))
            })?;
            message = self
                .recover_database(
                    caller,
                    &database.id,
                    &Recover {
                        allow_missing: request.allow_missing,
                        no_verify: request.no_verify,
                        ..Recover::default()
                    },
                )
                .await?
                + " ";
            if self.state.find_entry(&entry.id).await?.is_none() {
                if let Some(name) = request.new_name.map(|requested| entry.name.complete(&requested)) {
                    self.table_recovery
                        .rename_table(caller, &entry.name, None, &name)
                        .await
                        .map_err(|error| error.with_hint(message.trim_end()))?;
                    message += &format!("{} is now {name}.", entry.name);
                }
                return Ok(Outcome::new(message.trim_end()));
            }
        }
        message += &match entry.as_table() {
            Some(_) => self.table_recovery.recover_table(caller, &entry.id, &request).await?,
            None if entry.as_partial().is_some() => {
                self.partial_recovery.recover_partial_entry(caller, &entry.id, &request).await?
            }
            None => self.recover_database(caller, &entry.id, &request).await?,
        };
        Ok(Outcome::new(message))
    }

    async fn recover_database(&self, caller: &Caller, id: &str, request: &Recover) -> Result<String> {
        caller.require_admin("recover a database")?;
        if request.rename_existing.is_some() {
            return Err(Error::invalid("a database cannot be renamed; recover this one with --as NEW-NAME"));
        }
        let (entry, _lock) = self.state_machine.lock_intact_entry(id).await?;
        let name = match &request.new_name {
            Some(requested) if requested.catalog() == entry.name.catalog() && !requested.levels().is_empty() => {
                requested.clone()
            }
            Some(requested) => entry.name.complete(requested),
            None => entry.name.clone(),
        };
        // Recovering it would implicitly recreate the parent database, without its properties and grants.
        let parent_entry = self
            .state
            .list_entries_named(&name.parent())
            .await?
            .into_iter()
            .find(|other| other.kind == EntryKind::Database);
        if let Some(parent_entry) = parent_entry
            && self.catalogs.find_database(&parent_entry.name).await?.is_none()
        {
            return Err(Error::refused(format!("recover the database that holds it first: {}", parent_entry.label())));
        }
        if self.catalogs.find_database(&name).await?.is_some() {
            return Err(build_already_exists_error(&name).with_hint(
                "The entry stays in the bin; recover it with --as NEW-NAME, or recover its tables one by one",
            ));
        }
        let children = self.entries.list_child_entries(&entry).await?;
        for child in children.iter().filter(|child| !request.allow_missing && child.detected_drop().is_none()) {
            // Any other failure concerns only that table, and is reported with it.
            if let Err(error) = self.checker.check_files(caller, child, request).await
                && error.is(ErrorKind::FilesMissing)
            {
                return Err(error.with_hint("The database was not recovered"));
            }
        }
        self.state.rename_grants(&entry.database_id, &name).await?;
        self.state_machine.restore_entry(entry, &name).await?;

        let mut failures = String::new();
        let mut notes = String::new();
        let mut recovered_count = 0;
        let mut error_kind = ErrorKind::Refused;
        for child in children {
            let request = Recover { new_name: Some(name.child(child.name.leaf())), ..request.clone() };
            match self.table_recovery.recover_table(caller, &child.id, &request).await {
                Ok(table_message) => {
                    recovered_count += 1;
                    notes.extend(table_message.contains(". ").then(|| format!("\n  {table_message}")));
                }
                Err(error) => {
                    failures += &format!("\n  {}: {error}", child.label());
                    error_kind = if error.kind.is_refusal() { error_kind } else { ErrorKind::Failed };
                }
            }
        }
        let message =
            format!("Recovered the database {name} with {}.{notes}", text::format_count(recovered_count, "table"));
        if failures.is_empty() {
            Ok(message)
        } else {
            Err(error_kind.with_message(format!("{message} These stay in the bin:{failures}")))
        }
    }
}
