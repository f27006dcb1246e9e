//! Builds and writes the next commit of a Delta log.

use std::time::Duration;

use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::action::{Action, ActionDetail, Add};
use super::backup_runs::compact_runs_if_pruned;
use super::log::{Log, format_commit_name};
use super::state::State;
use super::table_info::{FILE_RETENTION, LOG_RETENTION, parse_retention};
use crate::domain::{Digest, Error, ErrorKind, Location, Note, Properties, Result, Scheme, Time};
use crate::storage::Storage;

/// A log store without conditional writes lists the log and then writes, so it can overwrite a commit for this long.
const OVERWRITE_WINDOW: Duration = Duration::from_millis(500);

/// The actions of one new version. Writing it never overwrites an existing commit file.
pub struct Commit {
    file: Location,
    info: Value,
    /// The actions after `info`, as lines of JSON.
    lines: String,
}

impl Commit {
    /// Creates the commit after `state`, with only its `commitInfo`.
    pub(super) fn new(log: &Location, state: Option<&State>, operation: &str, parameters: Value, now: Time) -> Self {
        // In-commit timestamps must increase. Without them, a skewed predecessor must not shift this commit's time.
        let in_commit_timestamp_state = state.filter(|state| state.is_enabled("delta.enableInCommitTimestamps"));
        let time =
            now.timestamp_millis().max(in_commit_timestamp_state.map_or(0, |state| state.time.timestamp_millis() + 1));
        let mut info = json!({"timestamp": time, "operation": operation, "operationParameters": parameters, "engineInfo": "lakebin", "txnId": uuid::Uuid::new_v4()});
        if let Some(state) = state {
            (info["readVersion"], info["isolationLevel"], info["isBlindAppend"]) =
                (state.version.into(), "Serializable".into(), false.into());
            if in_commit_timestamp_state.is_some() {
                info["inCommitTimestamp"] = time.into();
            }
        }
        Self {
            file: log.join(&format_commit_name(state.map_or(0, |state| state.version + 1))),
            info,
            lines: String::new(),
        }
    }

    /// Nulls come from checkpoints, and some readers reject them in a commit.
    pub(super) fn push_action(&mut self, kind: &str, mut action: Value) {
        for path in ["", "/deletionVector"] {
            if let Some(fields) = action.pointer_mut(path).and_then(Value::as_object_mut) {
                fields.retain(|key, value| !value.is_null() && key != "stats_parsed");
            }
        }
        self.lines += &format!("{{\"{kind}\":{action}}}\n");
    }

    /// Adds a file with its original `fields`, including row ids and deletion vector.
    pub(super) fn push_add(&mut self, mut fields: Map<String, Value>) {
        // A file with a deletion vector requires `numRecords`, which a checkpoint may store only in `stats_parsed`.
        if let Some(parsed) = fields
            .get("stats_parsed")
            .filter(|parsed| !parsed.is_null() && fields.get("stats").is_none_or(Value::is_null))
        {
            fields.insert("stats".into(), parsed.to_string().into());
        }
        fields.insert("dataChange".into(), true.into());
        self.push_action("add", fields.into());
    }

    pub(super) fn push_remove(&mut self, add: &Add, state: &State) -> Result<()> {
        if state.is_enabled("delta.appendOnly") {
            return Err(Error::refused("the table sets delta.appendOnly, so no rows can be taken out of it"));
        }
        let mut fields = add.parse_fields()?;
        fields.retain(|key, _| {
            ["path", "partitionValues", "size", "tags", "deletionVector", "baseRowId", "defaultRowCommitVersion"]
                .contains(&key.as_str())
        });
        let time = self.info["timestamp"].clone();
        fields.extend([
            ("deletionTimestamp".into(), time),
            ("dataChange".into(), true.into()),
            ("extendedFileMetadata".into(), true.into()),
        ]);
        self.push_action("remove", fields.into());
        Ok(())
    }

    pub(super) fn set_metric(&mut self, name: &str, value: usize) {
        self.info["operationMetrics"][name] = value.to_string().into();
    }

    /// The actions as a log reader would parse them.
    pub(super) fn parse_actions(&self) -> Result<Vec<Action>> {
        Action::parse(self.to_json_lines().as_bytes(), &ActionDetail::Full(None))
    }

    fn to_json_lines(&self) -> String {
        format!("{}\n{}", json!({"commitInfo": self.info}), self.lines)
    }

    /// The commit's file and the digest of its content, if another writer's log store could still overwrite it.
    pub fn get_overwritable_file(&self) -> Option<(Location, Digest)> {
        (self.file.scheme() == Scheme::S3).then(|| (self.file.clone(), xxh3_128(self.to_json_lines().as_bytes())))
    }

    /// Call it after [`Self::write`]. Spark's log stores for S3 ignore `If-None-Match`, and can overwrite the commit.
    pub async fn check_not_overwritten(&self, storage: &Storage) -> Result<()> {
        if self.file.scheme() != Scheme::S3 {
            return Ok(());
        }
        tokio::time::sleep(OVERWRITE_WINDOW).await;
        if storage.read(&self.file).await.map_err(Error::failed)? == self.to_json_lines() {
            return Ok(());
        }
        let message = format!("another writer overwrote {}, so this change did not take effect", self.file);
        Err(ErrorKind::Conflict.with_cause(message).with_note(Note::PauseWriters))
    }

    /// Fails with `Conflict` if another writer has committed this version.
    pub async fn write(&self, storage: &Storage) -> Result<()> {
        let lines = bytes::Bytes::from(self.to_json_lines());
        match storage.write_if_absent(&self.file, lines.clone()).await {
            // A retried request finds its own first attempt.
            Ok(false) if storage.read(&self.file).await? != lines => Err(ErrorKind::Conflict
                .with_cause("another writer committed to the table first, and nothing was overwritten")),
            created => created.map(drop),
        }
    }
}

pub fn set_properties(log: &Log, state: &State, mut set: Properties, remove: Vec<String>, now: Time) -> Result<Commit> {
    compact_runs_if_pruned(&mut set, state);
    let mut properties = state.properties();
    let retentions = [FILE_RETENTION, LOG_RETENTION];
    // Most `delta.*` properties need a protocol upgrade or a data rewrite, which only an engine can do.
    if let Some(key) = set
        .keys()
        .chain(&remove)
        .find(|key| key.to_lowercase().starts_with("delta.") && !retentions.iter().any(|(known, _)| known == key))
    {
        return Err(Error::refused(format!(
            "set {key} with an engine; lakebin sets only {} and {}",
            FILE_RETENTION.0, LOG_RETENTION.0
        )));
    }
    properties.extend(set.clone());
    properties.retain(|key, _| !remove.contains(key));
    for setting in retentions.into_iter().filter(|(key, _)| set.contains_key(*key)) {
        properties.insert(
            setting.0.into(),
            format!("interval {}", parse_retention(&set, setting)?.to_long_string().replace(',', "")),
        );
    }
    let mut commit = Commit::new(
        &log.directory,
        Some(state),
        "SET TBLPROPERTIES",
        json!({"properties": json!(set).to_string()}),
        now,
    );
    let mut metadata = state.metadata.clone();
    metadata["configuration"] = json!(properties);
    commit.push_action("metaData", metadata);
    Ok(commit)
}
