//! Delta log actions, and the protocol features that lakebin supports.

use std::collections::HashSet;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::domain::{Error, Location, Result};
use crate::format::deletion_vector::{FRAME_BYTES, decode_bitmap, read_deletion_vector};
use crate::storage::TableFileReader;

/// Features that affect file reachability and the commit protocol only in ways that this module handles.
const KNOWN_FEATURES: [&str; 26] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "checkpointProtection",
    "clustering",
    "collations",
    "collations-preview",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "icebergCompatV1",
    "icebergCompatV2",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "liquid",
    "materializePartitionColumns",
    "rowTracking",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
];

/// One line of a commit or one row of a checkpoint. Nearly all are `add`, so the other actions are boxed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action<A = Add> {
    pub add: Option<A>,
    pub remove: Option<Box<FileAction>>,
    pub cdc: Option<Box<FileAction>>,
    pub sidecar: Option<Box<FileAction>>,
    pub meta_data: Option<Box<Value>>,
    pub protocol: Option<Box<Value>>,
    pub commit_info: Option<Box<Value>>,
    pub domain_metadata: Option<Box<Value>>,
    pub txn: Option<Box<Value>>,
}

/// How much of each `add` to parse. Statistics are about 90% of a log's size.
#[derive(Clone)]
pub enum ActionDetail {
    /// Skips `add` actions, for callers that need only tombstones.
    Removals,
    Files,
    RowCounts,
    /// All fields, for the files with these keys, or for every file if `None`.
    Full(Option<Arc<HashSet<String>>>),
}

impl Action {
    pub fn parse(json: &[u8], detail: &ActionDetail) -> Result<Vec<Self>> {
        let mut actions = Vec::new();
        let mut remaining = json.trim_ascii();
        while !remaining.is_empty() {
            let line = &remaining[..memchr::memchr(b'\n', remaining).unwrap_or(remaining.len())];
            let mut length = line.len();
            if !(matches!(detail, ActionDetail::Removals) && line.starts_with(br#"{"add":"#) && line.ends_with(b"}}")) {
                let mut values = serde_json::Deserializer::from_slice(remaining).into_iter::<Action<&RawValue>>();
                let Some(Action { add, remove, cdc, sidecar, meta_data, protocol, commit_info, domain_metadata, txn }) =
                    values.next().transpose()?
                else {
                    break;
                };
                let add = add.map(|json| Add::parse(json, detail)).transpose()?;
                actions.push(Self {
                    add,
                    remove,
                    cdc,
                    sidecar,
                    meta_data,
                    protocol,
                    commit_info,
                    domain_metadata,
                    txn,
                });
                length = values.byte_offset();
            }
            remaining = remaining[length..].trim_ascii_start();
        }
        Ok(actions)
    }
}

/// The fields of an `add`, `remove`, `cdc` or `sidecar` action that identify its files.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileAction {
    pub path: String,
    pub size: Option<u64>,
    pub deletion_timestamp: Option<i64>,
    pub deletion_vector: Option<Box<DeletionVector>>,
}

/// A deletion vector descriptor, as the Delta protocol defines it.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVector {
    storage_type: String,
    path_or_inline_dv: String,
    offset: Option<i64>,
    #[serde(default)]
    size_in_bytes: u32,
    pub cardinality: u64,
}

/// An `add` action, parsed to an [`ActionDetail`].
#[derive(Clone)]
pub struct Add {
    pub file: FileAction,
    row_count: Option<u64>,
    /// The original JSON, for rewriting the action without loss. Set only with [`ActionDetail::Full`].
    json: Option<Box<RawValue>>,
}

impl Add {
    pub fn parse(json: &RawValue, detail: &ActionDetail) -> Result<Self> {
        let file: FileAction = serde_json::from_str(json.get())?;
        let is_full = matches!(detail, ActionDetail::Full(keys) if keys.as_ref().is_none_or(|keys| keys.contains(&file.build_key())));
        let row_count = (is_full || matches!(detail, ActionDetail::RowCounts)).then(|| parse_row_count(json)).flatten();
        Ok(Self { file, row_count, json: is_full.then(|| json.to_owned()) })
    }

    pub fn parse_fields(&self) -> Result<Map<String, Value>> {
        let json = self
            .json
            .as_ref()
            .ok_or_else(|| Error::failed(format!("the action for {} was not read whole", self.file.path)))?;
        Ok(serde_json::from_str(json.get())?)
    }

    /// Excludes rows that the deletion vector deletes. `None` if statistics are absent or were not parsed.
    pub fn get_live_row_count(&self) -> Option<u64> {
        Some(self.row_count?.saturating_sub(self.file.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)))
    }
}

fn parse_row_count(add: &RawValue) -> Option<u64> {
    #[derive(Deserialize)]
    struct AddStatistics<'a> {
        #[serde(borrow)]
        stats: Option<&'a RawValue>,
        stats_parsed: Option<Statistics>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Statistics {
        num_records: Option<u64>,
    }
    let fields: AddStatistics = serde_json::from_str(add.get()).ok()?;
    let json_row_count = fields.stats.and_then(|quoted| {
        // Most writers put `numRecords` first, which avoids unescaping the rest.
        let first = quoted
            .get()
            .strip_prefix(r#""{\"numRecords\":"#)
            .and_then(|rest| rest.split([',', '}']).next()?.parse().ok());
        first.or_else(|| {
            serde_json::from_str::<Statistics>(&serde_json::from_str::<String>(quoted.get()).ok()?).ok()?.num_records
        })
    });
    json_row_count.or(fields.stats_parsed.and_then(|parsed| parsed.num_records))
}

impl FileAction {
    /// Identifies a logical file by path and deletion vector. The path is decoded because writers percent-encode
    /// differently.
    pub fn build_key(&self) -> String {
        let path = percent_decode_str(&self.path).decode_utf8_lossy();
        match &self.deletion_vector {
            Some(vector) => format!("{path}\0{}{}@{:?}", vector.storage_type, vector.path_or_inline_dv, vector.offset),
            None => path.into_owned(),
        }
    }

    pub fn has_absolute_path(&self) -> bool {
        is_absolute(&self.path) || self.deletion_vector.as_ref().is_some_and(|vector| vector.is_absolute())
    }

    /// Whether the action references a file under `root` by absolute path, which would break if `root` were moved.
    pub fn has_absolute_path_in(&self, root: &Location) -> bool {
        let vector =
            self.deletion_vector.as_ref().filter(|vector| vector.is_absolute()).map(|vector| &vector.path_or_inline_dv);
        vector
            .into_iter()
            .chain([&self.path])
            .any(|path| is_absolute(path) && resolve_path(root, path).is_ok_and(|file| root.contains(&file)))
    }

    /// The data file, and the deletion vector's file if it has one.
    pub fn resolve_locations(&self, root: &Location) -> Result<Vec<Location>> {
        let vector = self.deletion_vector.as_ref().and_then(|vector| vector.resolve_location(root));
        [resolve_path(root, &self.path)].into_iter().chain(vector).collect()
    }
}

impl DeletionVector {
    pub fn is_absolute(&self) -> bool {
        self.storage_type == "p"
    }

    pub async fn read_positions(&self, files: &TableFileReader, root: &Location) -> Result<RoaringTreemap> {
        let Some(file) = self.resolve_location(root).transpose()? else {
            let positions = z85::decode(&self.path_or_inline_dv).ok().and_then(|content| decode_bitmap(&content));
            return positions.ok_or_else(|| Error::failed("an inline deletion vector is damaged"));
        };
        // The file begins with a version byte.
        let offset = self.offset.map_or(1, |offset| offset as u64);
        read_deletion_vector(files, &file, offset, u64::from(self.size_in_bytes) + FRAME_BYTES).await
    }

    fn resolve_location(&self, root: &Location) -> Option<Result<Location>> {
        let text = &self.path_or_inline_dv;
        let by_uuid = || {
            let (directory, encoded) = text.split_at_checked(text.len().checked_sub(20)?)?;
            let id = uuid::Uuid::from_slice(&z85::decode(encoded).ok()?).ok()?;
            let separator = if directory.is_empty() { "" } else { "/" };
            format!("{root}/{directory}{separator}deletion_vector_{id}.bin").parse().ok()
        };
        match self.storage_type.as_str() {
            "i" => None,
            "p" => Some(resolve_path(root, text)),
            kind => Some(
                by_uuid()
                    .filter(|_| kind == "u")
                    .ok_or_else(|| Error::failed(format!("the deletion vector {kind} {text} cannot be located"))),
            ),
        }
    }
}

pub fn is_absolute(path: &str) -> bool {
    path.starts_with('/')
        || path.split_once(":/").is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// Resolves a log `path`, which is a percent-encoded URL and usually relative to `root`.
pub fn resolve_path(root: &Location, path: &str) -> Result<Location> {
    let decoded = percent_decode_str(path).decode_utf8().map_err(Error::failed)?;
    match is_absolute(path) {
        true if path.starts_with('/') => format!("{}{decoded}", root.root()).parse(),
        true => decoded.parse(),
        false => format!("{root}/{decoded}").parse(),
    }
    .map_err(Error::failed)
}

pub fn list_declared_features(protocol: &Value) -> impl Iterator<Item = &str> {
    ["readerFeatures", "writerFeatures"]
        .into_iter()
        .filter_map(|list| protocol[list].as_array())
        .flatten()
        .filter_map(Value::as_str)
}

pub fn check_protocol(protocol: &Value) -> Result<()> {
    let reader = protocol["minReaderVersion"].as_i64();
    let writer = protocol["minWriterVersion"].as_i64();
    if !matches!((reader, writer), (Some(1..=3), Some(1..=7))) {
        return Err(Error::refused(format!("its Delta protocol is missing or newer than lakebin knows: {protocol}")));
    }
    let is_known = |feature: &&str| {
        KNOWN_FEATURES.contains(feature)
            || feature.strip_suffix("-preview").is_some_and(|feature| KNOWN_FEATURES.contains(&feature))
    };
    list_declared_features(protocol).find(|feature| !is_known(feature)).map_or(Ok(()), |feature| {
        Err(Error::refused(format!("it uses the Delta feature {feature}, which lakebin cannot honour")))
    })
}
