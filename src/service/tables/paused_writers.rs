//! Guards commits to a Delta table whose writers use an external log store.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{Caller, Clock, Error, Name, Outcome, Result, Role, Time};
use crate::service::registry::{LoadedTable, TableLoader};
use crate::state::{Record, State};

const CONFIRMATION_LIFETIME: TimeDelta = TimeDelta::hours(1);

/// Confirms that a table's writers are paused, so that lakebin may commit to it for the next hour although they
/// use the DynamoDB log store.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ConfirmPaused {
    pub name: Name,
}

/// Stored by the table's UUID.
#[derive(Serialize, Deserialize)]
struct PausedWriters {
    until: Time,
}

impl Record for PausedWriters {
    const KIND: &str = "paused writers";
}

/// Records that a table's writers are paused.
pub struct PauseConfirmations {
    pub state: Arc<State>,
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
}

impl PauseConfirmations {
    pub async fn confirm_paused(&self, caller: &Caller, request: ConfirmPaused) -> Result<Outcome> {
        let live = self.loader.load_authorized(caller, &request.name, None, Role::Edit).await?;
        let now = self.clock.now();
        self.state.remove_records_before::<PausedWriters>(now - CONFIRMATION_LIFETIME).await?;
        self.state.save_record(&live.info.uuid, now, &PausedWriters { until: now + CONFIRMATION_LIFETIME }).await?;
        Ok(Outcome::new(format!(
            "lakebin may commit to {} for the next hour. Keep its writers paused until it has.",
            request.name
        )))
    }

    pub async fn check_writers_are_paused(&self, live: &LoadedTable) -> Result<()> {
        if !live.table.uses_external_log_store().await? {
            return Ok(());
        }
        let confirmation = self.state.find_record::<PausedWriters>(&live.info.uuid).await?;
        if confirmation.is_some_and(|paused| paused.until > self.clock.now()) {
            return Ok(());
        }
        let name = &live.pointer.name;
        Err(Error::refused(format!(
            "the writers of {name} use the DynamoDB log store, and could overwrite a commit of lakebin's. \
             Pause them, and then run `lakebin table confirm-paused {name}`"
        )))
    }
}
