//! Rereads lakebin's recent Delta commits on S3, where another log store can overwrite them.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::domain::{
    Clock, Digest, ErrorKind, Location, Name, Note, OperationStatus, Result, ResultExt, TableUuid, Time,
};
use crate::format::delta::Commit;
use crate::service::audit_log::AuditLog;
use crate::service::catalogs::Catalogs;
use crate::service::events::{EventBus, EventKind};
use crate::service::registry::{LoadedTable, TableLoader};
use crate::state::{Record, State};

/// Longer than a writer takes from listing the log to uploading its commit, retries included.
const CONFIRMATION_DELAY: TimeDelta = TimeDelta::hours(1);

/// Stored by the location of its file.
#[derive(Serialize, Deserialize)]
struct UnconfirmedCommit {
    name: Name,
    uuid: TableUuid,
    file: Location,
    digest: Digest,
    committed_at: Time,
}

impl Record for UnconfirmedCommit {
    const KIND: &str = "unconfirmed commit";
}

/// Reports commits that were overwritten.
pub struct CommitMonitor {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub events: Arc<EventBus>,
    pub audit_log: Arc<AuditLog>,
    pub loader: Arc<TableLoader>,
}

impl CommitMonitor {
    /// The commit has succeeded, so a failure here is only logged.
    pub async fn record_unconfirmed_commit(&self, live: &LoadedTable, commit: &Commit) {
        let name = &live.pointer.name;
        let Some((file, digest)) = commit.get_overwritable_file() else { return };
        let record = UnconfirmedCommit {
            name: name.clone(),
            uuid: live.info.uuid.clone(),
            file,
            digest,
            committed_at: self.clock.now(),
        };
        if let Err(error) = self.state.save_record(record.file.as_str(), record.committed_at, &record).await {
            tracing::warn!(%error, table = %name, "cannot record a commit for rereading");
        }
    }

    /// Reports each recorded commit that was overwritten, and removes the records that are older than the delay.
    pub async fn confirm_commits(&self) -> Result<()> {
        for commit in self.state.list_records::<UnconfirmedCommit>().await? {
            let is_final = self.clock.now() - commit.committed_at > CONFIRMATION_DELAY;
            // An outage leaves the record for the next cycle.
            let Ok(is_overwritten) = self.is_overwritten(&commit).await else { continue };
            if is_overwritten {
                let UnconfirmedCommit { name, file, .. } = &commit;
                let message = Note::CommitOverwritten { file: file.clone(), name: name.clone() };
                tracing::error!(table = %name, "{message}");
                self.audit_log
                    .append_record(
                        "lakebin",
                        "table.commit_lost",
                        &name.to_string(),
                        OperationStatus::Failed,
                        &message.to_string(),
                    )
                    .await;
                self.events.publish(EventKind::CommitLost, file.file_name(), Some(name), message);
            }
            if is_overwritten || is_final {
                self.state.remove_record::<UnconfirmedCommit>(commit.file.as_str()).await?;
            }
        }
        Ok(())
    }

    async fn is_overwritten(&self, commit: &UnconfirmedCommit) -> Result<bool> {
        let Ok(handle) = self.catalogs.get(commit.name.catalog()) else { return Ok(false) };
        let content = handle.storage.read(&commit.file).await.ignore_kind(ErrorKind::NoSuchFile)?;
        // A new table in the same directory has the same file names.
        Ok(content.is_some_and(|content| xxh3_128(&content) != commit.digest)
            && self.loader.load_uuid(&commit.name).await?.as_ref() == Some(&commit.uuid))
    }
}
