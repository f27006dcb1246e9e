//! Simulates engines: Iceberg writes commit through lakebin or to the catalog, and Delta writes go to the log.
//!
//! Tables are partitioned by `day`. Each row has its own file: id 7 is in `row-7.parquet`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use lakebin::catalog::{Pointer, PointerSwap};
use lakebin::domain::{EntryKind, Error, ErrorKind, Location, Result};
use lakebin::format::iceberg::{Commit, MetadataFile, NewTable, Requirement, SampleFile, Update, append_sample_files};
use lakebin::service::Session;
use lakebin::storage::TableFileReader;
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};

use super::direct_access::read_live_table;
use super::model::is_delta;
use super::oracle::delta::{list_log_files, read_actions};
use super::oracle::files::{FileResolver, parse_path};
use super::step::{BRANCH_PREFIX, WriteMode};
use super::store::{open_file_reader, to_location};
use crate::support::{TestLake, build_schema, parse_name};

pub const IMPORT_DIRECTORY: &str = "wh/imports";

pub fn get_row_file_name(id: u32) -> String {
    format!("row-{id}.parquet")
}

pub async fn create_table(lake: &TestLake, table: &str, directory: &str, format_version: u8) -> Result<()> {
    if is_delta(table) {
        let fields = ["id", "day"].map(|name| json!({"name": name, "type": "long", "nullable": true, "metadata": {}}));
        let metadata = json!({
            "id": uuid::Uuid::new_v4(), "format": {"provider": "parquet", "options": {}}, "configuration": {},
            "schemaString": json!({"type": "struct", "fields": fields}).to_string(), "partitionColumns": ["day"],
        });
        let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 2});
        return write_delta_commit(lake, table, 0, vec![json!({"protocol": protocol}), json!({"metaData": metadata})]);
    }
    let mut schema = build_schema();
    schema["fields"][1] = json!({"id": 2, "name": "day", "type": "int", "required": false});
    let spec = json!({"fields": [{"source-id": 2, "name": "day", "transform": "identity"}]});
    let mut properties = json!({"format-version": format_version.to_string()});
    // Some tables make lakebin's commits delete old metadata files.
    if format_version == 3 {
        properties["write.metadata.delete-after-commit.enabled"] = "true".into();
        properties["write.metadata.previous-versions-max"] = "2".into();
    }
    let definition: NewTable =
        serde_json::from_value(json!({"schema": schema, "partition-spec": spec, "properties": properties}))?;
    let location = to_location(lake, &lake.root.join(directory));
    let metadata = definition.into_metadata(&location, lake.admin.service.clock().now())?;
    lake.open_writer(table).register(&metadata.write(open_file_reader(lake).storage(), None).await?.0).await;
    Ok(())
}

pub async fn write_row(
    lake: &TestLake,
    session: &Session,
    table: &str,
    row: (u32, u32),
    mode: &WriteMode,
) -> Result<()> {
    if is_delta(table) {
        write_delta(lake, table, row, mode)
    } else {
        write_iceberg(lake, session, table, row, mode).await
    }
}

async fn write_iceberg(
    lake: &TestLake,
    session: &Session,
    table: &str,
    (id, day): (u32, u32),
    mode: &WriteMode,
) -> Result<()> {
    let files = open_file_reader(lake);
    let metadata = MetadataFile::read(&files, &load_pointer(lake, table).await?.parse_metadata_location()?).await?;
    let MetadataFile::Table(mut metadata) = metadata else { panic!("{table} is a view") };
    let directory = match mode {
        WriteMode::Import => lake.root.join(IMPORT_DIRECTORY),
        WriteMode::AddSharedFile(other) => {
            let files = read_live_table(lake, other).await.files;
            files.iter().find(|path| path.ends_with(get_row_file_name(id))).unwrap().parent().unwrap().to_owned()
        }
        _ => parse_path(&metadata.location.as_str().into()).join("data"),
    };
    let path = directory.join(get_row_file_name(id));
    // `append` rewrites a shared file with the same bytes, so its modification time is restored below.
    let original_modified_time =
        matches!(mode, WriteMode::AddSharedFile(_)).then(|| path.metadata()?.modified()).transpose()?;
    let file = build_data_file(lake, &path, id, day)?;

    let parent = metadata.current_snapshot_id;
    metadata.current_snapshot_id =
        parent.filter(|_| !matches!(mode, WriteMode::Overwrite | WriteMode::DirectOverwrite));
    let mut commit =
        append_sample_files(&files, &MetadataFile::Table(metadata), &[file], session.service.clock().now()).await?;
    original_modified_time.map_or(Ok(()), |time| File::open(&path)?.set_modified(time))?;
    if let (Update::AddSnapshot { snapshot }, Some(Requirement::Ref { snapshot_id, .. })) =
        (&mut commit.updates[0], commit.requirements.last_mut())
    {
        (snapshot.parent_snapshot_id, *snapshot_id) = (parent, parent);
    }
    match mode {
        WriteMode::Uncommitted => {}
        WriteMode::Branch => {
            let mut updates = json!(commit.updates);
            let ref_update = updates.as_array_mut().unwrap().iter_mut().find(|update| update["ref-name"] == "main");
            ref_update.unwrap()["ref-name"] = format!("{BRANCH_PREFIX}{id}").into();
            commit_to_catalog(lake, table, updates).await?;
        }
        WriteMode::DirectAppend | WriteMode::DirectOverwrite => {
            commit_to_catalog(lake, table, json!(commit.updates)).await?
        }
        _ => {
            let snapshot = json!(commit.updates[0])["snapshot"].take();
            let result = session.engine().commit_tables(EntryKind::Table, &[(parse_name(table), commit)]).await;
            if *mode == WriteMode::Append && result.as_ref().is_err_and(|error| error.is(ErrorKind::NoSuchTable)) {
                delete_uncommitted_files(&snapshot, path);
            }
            result?;
        }
    }
    Ok(())
}

/// An engine deletes the files of a rejected commit. Files written after a drop would block the entry's deletion.
fn delete_uncommitted_files(snapshot: &Value, data_path: PathBuf) {
    let list_path = parse_path(&snapshot["manifest-list"]);
    let manifests = FileResolver::default().read_avro_records(&list_path, None).unwrap_or_default();
    let new_manifests = manifests.iter().filter(|manifest| manifest["added_snapshot_id"] == snapshot["snapshot-id"]);
    for path in new_manifests.map(|manifest| parse_path(&manifest["manifest_path"])).chain([list_path, data_path]) {
        // The drop may have moved the file.
        let _ = fs::remove_file(path);
    }
}

fn build_data_file(lake: &TestLake, path: &Path, id: u32, day: u32) -> Result<SampleFile> {
    let mut location = to_location(lake, path).to_string();
    // Even ids use Hadoop's form of the location.
    if id.is_multiple_of(2) {
        location = location.replace("file:///", "file:/").replace("s3://", "s3a://");
    }
    let rows = vec![vec![id.to_string(), day.to_string()]];
    Ok(SampleFile { location: location.parse()?, partition: vec![day.into()], rows, is_equality_delete: false })
}

async fn load_pointer(lake: &TestLake, table: &str) -> Result<Pointer> {
    lake.open_writer(table).load_pointer().await.ok_or_else(|| Error::failed("the table does not exist"))
}

/// Writes the metadata file that follows `previous` by `commit`, and returns its location.
async fn write_next_metadata(
    lake: &TestLake,
    files: &TableFileReader,
    previous: &Location,
    commit: Commit,
) -> Result<Location> {
    let next = commit.apply(&MetadataFile::read(files, previous).await?, previous, lake.admin.service.clock().now())?;
    Ok(next.write(files.storage(), Some(previous)).await?.0)
}

/// Appends the row `id` without changing the catalog of `table`, and returns the location of the new metadata file.
pub async fn write_unregistered_append(lake: &TestLake, table: &str, id: u32) -> Result<Location> {
    let files = open_file_reader(lake);
    let previous = load_pointer(lake, table).await?.parse_metadata_location()?;
    let metadata = MetadataFile::read(&files, &previous).await?;
    let path = parse_path(&metadata.location()?.as_str().into()).join("data").join(get_row_file_name(id));
    let file = build_data_file(lake, &path, id, 1)?;
    let mut commit = append_sample_files(&files, &metadata, &[file], lake.admin.service.clock().now()).await?;
    // lakebin takes an unregistered snapshot with its own engine name for one of its failed commits.
    if let Update::AddSnapshot { snapshot } = &mut commit.updates[0] {
        snapshot.summary.insert("engine-name".into(), "spark".into());
    }
    write_next_metadata(lake, &files, &previous, commit).await
}

/// Commits `updates`, given as in a REST request, to the catalog, bypassing lakebin.
pub async fn commit_to_catalog(lake: &TestLake, table: &str, updates: Value) -> Result<()> {
    let pointer = load_pointer(lake, table).await?;
    let commit = Commit::from_updates(serde_json::from_value(updates)?);
    let next = write_next_metadata(lake, &open_file_reader(lake), &pointer.parse_metadata_location()?, commit).await?;
    let catalog = lake.open_catalog(pointer.name.catalog());
    let swap =
        PointerSwap { from: Some(pointer.metadata.clone()), to: Pointer { metadata: next.to_string(), ..pointer } };
    catalog.commit_swaps(&[swap]).await.map(drop)
}

/// Commits `updates`, given as in a REST request, through lakebin.
pub async fn commit_updates(session: &Session, table: &str, updates: Value) -> Result<()> {
    let commit = Commit::from_updates(serde_json::from_value(updates)?);
    session.engine().commit_tables(EntryKind::Table, &[(parse_name(table), commit)]).await.map(drop)
}

pub async fn remove_branches(lake: &TestLake, session: &Session, table: &str) -> Result<()> {
    let names = read_live_table(lake, table).await.refs.into_keys().filter(|name| name.starts_with(BRANCH_PREFIX));
    let updates: Vec<Value> = names.map(|name| json!({"action": "remove-snapshot-ref", "ref-name": name})).collect();
    if updates.is_empty() { Ok(()) } else { commit_updates(session, table, updates.into()).await }
}

fn write_delta(lake: &TestLake, table: &str, (id, day): (u32, u32), mode: &WriteMode) -> Result<()> {
    let state = DeltaState::read(lake, table)?;
    let relative_path = format!("day={day}/{}", get_row_file_name(id));
    let (file, path) = match mode {
        WriteMode::Import => (lake.root.join(IMPORT_DIRECTORY).join(get_row_file_name(id)), None),
        WriteMode::AddSharedFile(other) => (get_delta_directory(lake, other).join(relative_path), None),
        _ => (get_delta_directory(lake, table).join(&relative_path), Some(relative_path)),
    };
    if !matches!(mode, WriteMode::AddSharedFile(_)) {
        write_parquet(&file, id);
    }
    let now = lake.admin.service.clock().now().timestamp_millis();
    let mut actions = vec![json!({"add": {
        "path": path.unwrap_or(to_location(lake, &file).to_string()), "partitionValues": {"day": day.to_string()},
        "size": file.metadata()?.len(), "modificationTime": now, "dataChange": true, "stats": r#"{"numRecords":1}"#,
    }})];
    let replaced =
        state.active_files.keys().filter(|_| matches!(mode, WriteMode::Overwrite | WriteMode::DirectOverwrite));
    actions
        .extend(replaced.map(|path| json!({"remove": {"path": path, "deletionTimestamp": now, "dataChange": true}})));
    if *mode == WriteMode::Uncommitted { Ok(()) } else { write_delta_commit(lake, table, state.version + 1, actions) }
}

pub fn write_checkpoint(lake: &TestLake, table: &str) -> Result<()> {
    let state = DeltaState::read(lake, table)?;
    let file = format!("_delta_log/{:020}.checkpoint.{}.json", state.version, uuid::Uuid::nil());
    Ok(fs::write(
        get_delta_directory(lake, table).join(file),
        to_json_lines(state.header_actions.values().chain(state.active_files.values())),
    )?)
}

#[derive(Default)]
struct DeltaState {
    version: u64,
    /// The protocol and the metadata.
    header_actions: BTreeMap<&'static str, Value>,
    active_files: BTreeMap<String, Value>,
}

impl DeltaState {
    /// Replays all log files in order, which is valid because a checkpoint only repeats the preceding commits.
    fn read(lake: &TestLake, table: &str) -> Result<Self> {
        let paths = list_log_files(&get_delta_directory(lake, table).join("_delta_log"));
        let mut state = Self::default();
        for path in
            paths.ok().filter(|paths| !paths.is_empty()).ok_or_else(|| Error::failed("the table does not exist"))?
        {
            let name = path.file_name().unwrap().to_string_lossy();
            state.version = name[..20].parse().unwrap();
            if name.contains("checkpoint") {
                state.active_files.clear();
            }
            for action in read_actions(&path).unwrap() {
                let kind = ["protocol", "metaData"].into_iter().find(|kind| action.get(kind).is_some());
                state.header_actions.extend(kind.map(|kind| (kind, action.clone())));
                state.active_files.retain(|path, _| action["remove"]["path"] != *path);
                state.active_files.extend(action["add"]["path"].as_str().map(|path| (path.to_owned(), action.clone())));
            }
        }
        Ok(state)
    }
}

pub fn get_delta_directory(lake: &TestLake, table: &str) -> PathBuf {
    lake.root.join("delta").join(parse_name(table).levels().join("/"))
}

pub fn write_delta_commit(lake: &TestLake, table: &str, version: u64, mut actions: Vec<Value>) -> Result<()> {
    let log = get_delta_directory(lake, table).join("_delta_log");
    actions.insert(0, json!({"commitInfo": {"timestamp": lake.admin.service.clock().now().timestamp_millis()}}));
    fs::create_dir_all(&log)?;
    let mut file = File::create_new(log.join(format!("{version:020}.json")))?;
    Ok(std::io::Write::write_all(&mut file, to_json_lines(&actions).as_bytes())?)
}

fn to_json_lines<'a>(actions: impl IntoIterator<Item = &'a Value>) -> String {
    actions.into_iter().map(|action| format!("{action}\n")).collect()
}

fn write_parquet(file: &Path, id: u32) {
    let batch =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![i64::from(id)])) as ArrayRef)]).unwrap();
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let mut writer = ArrowWriter::try_new(File::create(file).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).and_then(|()| writer.close()).unwrap();
}
