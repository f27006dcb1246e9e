//! A Delta table whose log the tests write directly.

use lakebin::service::recycle_bin::Configure;
use serde_json::{Value, json};

use super::TestLake;

pub const TABLE: &str = "lake.db.t";
pub const TABLE_DIRECTORY: &str = "delta/db/t";

/// Creates the table: version 0 adds ids 1 and 2 to `day=2026-03-01`, and version 1 adds id 3 to `day=2026-03-02`.
pub async fn create_delta_lake(settings: &str) -> TestLake {
    let lake =
        TestLake::with_settings(&format!("[catalogs.lake]\ntype = 'delta'\nwarehouse = 'delta'\n{settings}")).await;
    lake.apply_and_wait(Configure { catalog: "lake".into(), enable: true, ..Configure::default() }).await.unwrap();
    lake.create_database("lake.db").await;
    lake.append_delta_rows(TABLE_DIRECTORY, 1, &[1, 2]).await;
    lake.append_delta_rows(TABLE_DIRECTORY, 2, &[3]).await;
    lake
}

pub fn get_commit_path(lake: &TestLake, directory: &str, version: u64) -> std::path::PathBuf {
    lake.root.join(format!("{directory}/_delta_log/{version:020}.json"))
}

pub fn read_action(lake: &TestLake, version: u64, kind: &str) -> Value {
    let text = std::fs::read_to_string(get_commit_path(lake, TABLE_DIRECTORY, version)).unwrap();
    text.lines().find_map(|line| serde_json::from_str::<Value>(line).unwrap().get(kind).cloned()).unwrap_or_default()
}

pub fn write_commit(lake: &TestLake, directory: &str, version: u64, actions: &[Value]) {
    let info =
        json!({"commitInfo": {"timestamp": lake.admin.service.clock().now().timestamp_millis(), "operation": "TEST"}});
    std::fs::create_dir_all(get_commit_path(lake, directory, 0).parent().unwrap()).unwrap();
    std::fs::write(
        get_commit_path(lake, directory, version),
        [info].iter().chain(actions).map(|action| format!("{action}\n")).collect::<String>(),
    )
    .unwrap();
}

/// Commits `version`, which removes the file that version 0 added. Returns that file's path relative to `lake.root`.
pub fn remove_first_file(lake: &TestLake, version: u64) -> String {
    let path = read_action(lake, 0, "add")["path"].clone();
    write_commit(lake, TABLE_DIRECTORY, version, &[json!({"remove": {"path": path, "dataChange": true}})]);
    format!("{TABLE_DIRECTORY}/{}", path.as_str().unwrap())
}

pub fn create_shallow_clone(lake: &TestLake) {
    let mut add = read_action(lake, 0, "add");
    add["path"] = format!("file://{}/{TABLE_DIRECTORY}/{}", lake.root.display(), add["path"].as_str().unwrap()).into();
    let mut metadata = read_action(lake, 0, "metaData");
    metadata["id"] = "clone".into();
    write_commit(
        lake,
        "delta/db/clone",
        0,
        &[json!({"protocol": read_action(lake, 0, "protocol")}), json!({"metaData": metadata}), json!({"add": add})],
    );
}

/// Writes a checkpoint for version 1.
pub fn write_checkpoint(lake: &TestLake) {
    let state = [("protocol", 0), ("metaData", 0), ("add", 0), ("add", 1)]
        .map(|(kind, version)| format!("{}\n", json!({kind: read_action(lake, version, kind)})));
    std::fs::write(
        lake.root.join(format!("{TABLE_DIRECTORY}/_delta_log/{:020}.checkpoint.{}.json", 1, uuid::Uuid::new_v4())),
        state.concat(),
    )
    .unwrap();
}
