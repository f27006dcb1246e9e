//! Protection, freezes and properties.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::commit::Committer;
use super::commit_locks::CommitLocks;
use super::locations::LocationGuard;
use crate::domain::{Caller, Clock, Name, Outcome, Properties, Result, Role};
use crate::service::registry::{TableLoader, build_placeholder_info};
use crate::state::{State, TableAttribute};

/// Refuses every drop of a table, on every route.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Protect {
    pub name: Name,
}

/// Lets a protected table be dropped again.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Unprotect {
    pub name: Name,
}

/// Refuses commits that come through lakebin, or takes them again.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Freeze {
    pub name: Name,
    pub on: bool,
}

/// Sets and removes a table's properties in one commit.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SetProperties {
    pub name: Name,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub set: Properties,
    #[serde(default)]
    pub remove: Vec<String>,
}

/// Changes a table's attributes and properties.
pub struct TableSettings {
    pub state: Arc<State>,
    pub clock: Clock,
    pub commit_locks: Arc<CommitLocks>,
    pub loader: Arc<TableLoader>,
    pub location_guard: Arc<LocationGuard>,
    pub committer: Arc<Committer>,
}

impl TableSettings {
    pub async fn protect_table(&self, caller: &Caller, request: Protect) -> Result<Outcome> {
        self.set_attribute(caller, &request.name, TableAttribute::Protected, true, "is protected: it cannot be dropped")
            .await
    }

    pub async fn unprotect_table(&self, caller: &Caller, request: Unprotect) -> Result<Outcome> {
        self.set_attribute(caller, &request.name, TableAttribute::Protected, false, "is no longer protected").await
    }

    pub async fn freeze_table(&self, caller: &Caller, request: Freeze) -> Result<Outcome> {
        let effect = if request.on {
            "is frozen: commits through lakebin are refused. Writers that go straight to the catalog or to a Delta directory are not stopped"
        } else {
            "takes commits again"
        };
        // A commit in progress completes before the freeze is reported.
        let _commit_lock = self.commit_locks.lock_tables([&request.name]).await;
        self.set_attribute(caller, &request.name, TableAttribute::Frozen, request.on, effect).await
    }

    async fn set_attribute(
        &self,
        caller: &Caller,
        name: &Name,
        attribute: TableAttribute,
        is_set: bool,
        effect: &str,
    ) -> Result<Outcome> {
        let info = self.loader.load_authorized(caller, name, None, Role::Edit).await?.info;
        // The placeholder UUID keeps the attribute in effect while the metadata file cannot be read.
        for uuid in [&info.uuid, &build_placeholder_info(info.metadata.clone()).uuid] {
            self.state.set_attribute(name.catalog(), uuid, &attribute, is_set).await?;
        }
        Ok(Outcome::new(format!("{name} {effect}.")))
    }

    pub async fn set_properties(&self, caller: &Caller, request: SetProperties) -> Result<Outcome> {
        let live = self.loader.load_authorized(caller, &request.name, None, Role::Edit).await?;
        live.refuse_if_frozen()?;
        // Values stay out of the audit log, since they may be secrets.
        let keys: Vec<&str> = request.set.keys().chain(&request.remove).map(String::as_str).collect();
        let message = format!("Changed {} on {}.", keys.join(", "), request.name);
        let mut new_properties = live.info.summary.properties.clone();
        new_properties.extend(request.set.clone());
        new_properties.retain(|key, _| !request.remove.contains(key));
        let commit = live.table.set_properties(request.set, request.remove, self.clock.now())?;
        self.location_guard
            .record_write(caller, &request.name, Some(&live), (&live.info.uuid, &new_properties), &[])
            .await?;
        self.committer.apply_commit(caller, &live, commit).await?;
        Ok(Outcome::new(message))
    }
}
