//! Writes a classic V1 checkpoint, which the protocol allows for every table, so that a backup's log can be trimmed.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_json::ReaderBuilder;
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use super::action::ActionDetail;
use super::log::{Log, parse_parquet_actions};
use super::state::State;
use crate::domain::{Error, ErrorKind, Location, Result, ResultExt, Time};
use crate::storage::FileInfo;

const STATS_AS_JSON: &str = "delta.checkpoint.writeStatsAsJson";
const STATS_AS_STRUCT: &str = "delta.checkpoint.writeStatsAsStruct";
/// A backup omits these properties, because lakebin writes checkpoints only in the default layout.
pub const CHECKPOINT_LAYOUT_PROPERTIES: [&str; 2] = [STATS_AS_JSON, STATS_AS_STRUCT];
const PROTECTED_BEFORE_VERSION: &str = "delta.requireCheckpointProtectionBeforeVersion";
const LAST_CHECKPOINT: &str = "_last_checkpoint";
const ROWS_PER_BATCH: usize = 4_096;

impl Log {
    /// The log files that a checkpoint at `version` makes unnecessary for that version and the later ones. Empty if
    /// lakebin cannot write that checkpoint. `current` is the latest state.
    pub async fn list_files_before(&self, version: u64, current: &State) -> Result<Vec<FileInfo>> {
        let is_protected = !current.metadata["configuration"][PROTECTED_BEFORE_VERSION].is_null();
        if is_protected || self.find_base_checkpoint(version).is_err() {
            return Ok(Vec::new());
        }
        let state = self.with_detail(ActionDetail::Files).load_state(version).await?;
        let has_default_layout = !state.is_enabled(STATS_AS_STRUCT)
            && (state.is_enabled(STATS_AS_JSON) || state.metadata["configuration"][STATS_AS_JSON].is_null());
        if !has_default_layout && !self.checkpoints.contains_key(&version) {
            return Ok(Vec::new());
        }
        Ok(self.versioned_files.iter().filter(|(number, _)| *number < version).map(|(_, file)| file.clone()).collect())
    }

    /// Succeeds only if `version` has a readable checkpoint afterwards. An existing one is not replaced.
    pub async fn write_checkpoint(&self, version: u64) -> Result<()> {
        let state = self.with_detail(ActionDetail::Full(None)).load_state(version).await?;
        let action_count = match self.checkpoints.get(&version) {
            Some(_) => self.with_detail(ActionDetail::Files).read_checkpoint(version).await?.0.len(),
            None => {
                let file = self.directory.join(&format!("{version:020}.checkpoint.parquet"));
                let (content, action_count) = encode_checkpoint(&state)
                    .and_then(|(content, count)| verify_checkpoint(&content, &state).map(|()| (content, count)))
                    .map_err(|error| Error::failed(format!("cannot build the checkpoint {file}: {error}")))?;
                self.files.storage().write(&file, content).await?;
                action_count
            }
        };
        self.advance_last_checkpoint(version, action_count).await
    }

    /// Some readers find a checkpoint only through `_last_checkpoint`, so it must not name one that is to be deleted.
    async fn advance_last_checkpoint(&self, version: u64, action_count: usize) -> Result<()> {
        let storage = self.files.storage();
        let file: Location = self.directory.join(LAST_CHECKPOINT);
        let json = storage.read(&file).await.ignore_kind(ErrorKind::NoSuchFile)?;
        let last_version = json.and_then(|json| serde_json::from_slice::<Value>(&json).ok()?["version"].as_u64());
        if last_version >= Some(version) {
            return Ok(());
        }
        let mut pointer = json!({"version": version, "size": action_count});
        if let Some(parts) = self.checkpoints.get(&version).filter(|parts| parts.len() > 1) {
            pointer["parts"] = parts.len().into();
        }
        storage.write(&file, pointer.to_string()).await
    }
}

type EncodingResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Returns the Parquet file and its number of actions.
fn encode_checkpoint(state: &State) -> EncodingResult<(Bytes, usize)> {
    let schema = Arc::new(build_schema());
    let mut decoder = ReaderBuilder::new(schema.clone()).with_coerce_primitive(true).build_decoder()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options)?;
    let mut actions = iterate_actions(state);
    let mut action_count = 0;
    loop {
        let rows: Vec<Value> = actions.by_ref().take(ROWS_PER_BATCH).collect::<Result<_>>()?;
        decoder.serialize(&rows)?;
        let Some(batch) = decoder.flush()? else { return Ok((writer.into_inner()?.into(), action_count)) };
        writer.write(&batch)?;
        action_count += batch.num_rows();
    }
}

/// Readers prefer a checkpoint to the commits, so an incomplete one would hide files.
fn verify_checkpoint(content: &Bytes, expected: &State) -> EncodingResult<()> {
    let mut actual = State::default();
    actual.apply(expected.version, Time::UNIX_EPOCH, parse_parquet_actions(content.clone(), &ActionDetail::Files)?)?;
    let is_equal = actual.active.keys().collect::<HashSet<_>>() == expected.active.keys().collect()
        && actual.properties() == expected.properties()
        && actual.parse_schema() == expected.parse_schema();
    if is_equal { Ok(()) } else { Err(format!("it differs from version {}", expected.version).into()) }
}

fn iterate_actions(state: &State) -> impl Iterator<Item = Result<Value>> {
    let table_actions = [json!({"protocol": state.protocol}), json!({"metaData": state.metadata})];
    let transactions =
        state.transactions.iter().map(|(app_id, version)| json!({"txn": {"appId": app_id, "version": version}}));
    let domains = state
        .domains
        .values()
        .filter(|domain| domain["removed"] != true)
        .map(|domain| json!({"domainMetadata": domain}));
    // A backup's tombstones never expire. `State::tombstones` also has change data, and files that were added again.
    let removes = state
        .tombstones
        .iter()
        .filter(|(key, (file, _))| !state.active.contains_key(*key) && !file.path.starts_with("_change_data/"))
        .map(|(_, (file, removed_ms))| {
            json!({"remove": {
                "path": file.path, "deletionTimestamp": removed_ms, "dataChange": false, "size": file.size,
                "deletionVector": file.deletion_vector,
            }})
        });
    let adds = state.active.values().map(|add| {
        let mut fields = add.parse_fields()?;
        // A file with a deletion vector requires `numRecords`, which a checkpoint may store only in `stats_parsed`.
        if let Some(parsed) = fields.remove("stats_parsed").filter(|parsed| !parsed.is_null())
            && fields.get("stats").is_none_or(Value::is_null)
        {
            fields.insert("stats".into(), parsed.to_string().into());
        }
        fields.insert("dataChange".into(), false.into());
        Ok(json!({"add": fields}))
    });
    table_actions.into_iter().chain(transactions).chain(domains).chain(removes).map(Ok).chain(adds)
}

/// The protocol's checkpoint schema, without the columns of V2 checkpoints and of parsed statistics.
fn build_schema() -> Schema {
    let string = |name: &str| Field::new(name, DataType::Utf8, true);
    let int = |name: &str| Field::new(name, DataType::Int32, true);
    let long = |name: &str| Field::new(name, DataType::Int64, true);
    let boolean = |name: &str| Field::new(name, DataType::Boolean, true);
    let list = |name: &str| Field::new_list(name, string("element"), true);
    let map = |name: &str| {
        Field::new_map(name, "key_value", string("key").with_nullable(false), string("value"), false, true)
    };
    let record = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let deletion_vector = record(
        "deletionVector",
        vec![string("storageType"), string("pathOrInlineDv"), int("offset"), int("sizeInBytes"), long("cardinality")],
    );
    Schema::new(vec![
        record(
            "protocol",
            vec![int("minReaderVersion"), int("minWriterVersion"), list("readerFeatures"), list("writerFeatures")],
        ),
        record(
            "metaData",
            vec![
                string("id"),
                string("name"),
                string("description"),
                record("format", vec![string("provider"), map("options")]),
                string("schemaString"),
                list("partitionColumns"),
                long("createdTime"),
                map("configuration"),
            ],
        ),
        record("txn", vec![string("appId"), long("version")]),
        record("domainMetadata", vec![string("domain"), string("configuration"), boolean("removed")]),
        record(
            "add",
            vec![
                string("path"),
                map("partitionValues"),
                long("size"),
                long("modificationTime"),
                boolean("dataChange"),
                string("stats"),
                map("tags"),
                deletion_vector.clone(),
                long("baseRowId"),
                long("defaultRowCommitVersion"),
                string("clusteringProvider"),
            ],
        ),
        record(
            "remove",
            vec![string("path"), long("deletionTimestamp"), boolean("dataChange"), long("size"), deletion_vector],
        ),
    ])
}
