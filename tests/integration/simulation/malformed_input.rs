//! Oversized and malformed requests, and names with path, SQL or terminal syntax.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use lakebin::service::recycle_bin::Rename;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::support::simulation::fixture::build_write_step;
use crate::support::simulation::harness::Harness;
use crate::support::simulation::step::Step;
use crate::support::simulation::step::WriteMode::Append;
use crate::support::*;

const TABLES_PATH: &str = "/v1/prod/namespaces/sales/tables";
const SPECIAL_NAMES: [&str; 8] = [
    "..",
    "../../other/x",
    "/etc/x",
    "%2e%2e%2f",
    ".Trash",
    "'; DROP TABLE iceberg_tables; --",
    "a\nb\u{1b}[2J",
    "$1 ${HOME} \"x\"",
];

/// Sends the request without the normalization of an HTTP client, and returns the response.
async fn send_raw_request(server: &TestServer, request: &str, content_length: usize, body: String) -> String {
    let head = format!(
        "{request} HTTP/1.1\r\nhost: x\r\nconnection: close\r\nauthorization: Bearer {}\r\ncontent-length: {content_length}\r\n\r\n",
        server.token
    );
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let exchange = tokio::task::spawn_blocking(move || {
        stream.write_all((head + &body).as_bytes()).unwrap();
        BufReader::new(stream.take(1 << 20)).lines().map_while(Result::ok).collect()
    });
    exchange.await.unwrap()
}

#[tokio::test]
async fn requests_that_are_too_large_too_deep_or_not_json_are_refused() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    for route in [format!("POST {TABLES_PATH}"), "POST /api/table.set".into()] {
        let response = send_raw_request(&server, &route, (16 << 20) + 1, String::new()).await;
        assert!(response.starts_with("HTTP/1.1 413") && response.contains("16.0 MiB"), "{response}");
        for body in [format!("{{\"schema\": {}", "[".repeat(50_000)), "{\"name\": \"t".into(), "\0".into()] {
            let response = send_raw_request(&server, &route, body.len(), body).await;
            assert!(response.starts_with("HTTP/1.1 400") && response.contains("malformed"), "{response}");
        }
    }
    for leaf in [String::new(), "a\0b".into(), "x".repeat(256), "x".repeat(1 << 20)] {
        let (status, response) =
            server.send_request(&format!("POST {TABLES_PATH}"), json!({"name": leaf, "schema": build_schema()})).await;
        assert!(status == 400 && response.to_string().contains("1 to 255 characters"), "{response}");
    }
    assert!(lake.list_files("wh").is_empty());
    let audit = server.send_expecting_success("POST /api/audit.list", json!({})).await.to_string();
    assert!(audit.len() < 100_000, "a refused request has filled the audit log with {} bytes", audit.len());
}

/// A table that cannot be read back would block every deletion.
#[tokio::test]
async fn schema_of_any_depth_is_refused_or_can_be_read_back() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    let mut statuses = std::collections::BTreeSet::new();
    for depth in 118..130 {
        let wrap_in_list = |inner: Value, id: u32| json!({"type": "list", "element-id": id, "element": inner, "element-required": false});
        let mut schema = build_schema();
        schema["fields"][1]["type"] = (3..3 + depth).fold(json!("long"), wrap_in_list);
        let (status, _) = server
            .send_request(&format!("POST {TABLES_PATH}"), json!({"name": format!("t{depth}"), "schema": schema}))
            .await;
        let (load_status, response) = server.send_request(&format!("GET {TABLES_PATH}/t{depth}"), Value::Null).await;
        statuses.insert((status, load_status));
        assert!(
            matches!((status, load_status), (200, 200) | (400, 404)),
            "{depth}: {status}, {load_status} {response}"
        );
    }
    assert_eq!(statuses.len(), 2, "the depth limit must be within 118..130");
}

#[tokio::test]
async fn names_are_never_interpreted_as_paths_or_sql() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    for leaf in SPECIAL_NAMES {
        let created = server
            .send_expecting_success(&format!("POST {TABLES_PATH}"), json!({"name": leaf, "schema": build_schema()}))
            .await;
        let location: lakebin::domain::Location = created["metadata"]["location"].as_str().unwrap().parse().unwrap();
        assert_eq!(location.parent(), lake.get_location("wh/sales"), "{leaf:?}");

        let drop_request = format!("DELETE {TABLES_PATH}/{}", utf8_percent_encode(leaf, NON_ALPHANUMERIC));
        assert!(
            send_raw_request(&server, &drop_request, 0, String::new()).await.starts_with("HTTP/1.1 204"),
            "{leaf:?}"
        );
        let entry = lake.list_entries().await.remove(0);
        assert_eq!(entry.name.levels(), ["sales", leaf]);
        lake.recover_entry(&entry.name.to_string()).await.unwrap();
    }
    assert_eq!(lake.open_catalog("prod").list_tables(None).await.unwrap().len(), SPECIAL_NAMES.len());
    assert_eq!(
        (lake.list_files("wh/sales").len(), lake.list_files("wh").len()),
        (SPECIAL_NAMES.len(), SPECIAL_NAMES.len())
    );
}

/// A Delta table's name is its directory name.
#[tokio::test]
async fn delta_rename_cannot_escape_the_database_directory() {
    let mut harness = Harness::new("metadata").await;
    let table = "lake.db.t";
    harness.run_step(&Step::Create { name: table.into(), directory: String::new(), format_version: 0 }).await;
    harness.run_step(&build_write_step(table, 1, 1, Append)).await;
    let lake = &harness.lake;
    let files = harness.list_files();
    let table_file_count = lake.list_files("delta/db/t").len();
    let rename_table = async |name, new_name| lake.admin.run_change(Rename { name, new_name, kind: None }).await;
    for leaf in SPECIAL_NAMES.into_iter().chain(["_delta_log", "_lakebin_database.json"]) {
        let special_name = parse_name("lake.db").child(leaf);
        if rename_table(parse_name(table), special_name.clone()).await.is_ok() {
            assert_eq!(lake.list_files(&format!("delta/db/{leaf}")).len(), table_file_count, "{leaf:?}");
            assert_eq!(lake.read_row_ids(&special_name.to_string()).await, [1]);
            rename_table(special_name, parse_name(table)).await.unwrap();
        }
        assert_eq!(harness.list_files(), files, "{leaf:?}");
    }
}

#[tokio::test]
async fn escape_sequences_in_cells_and_properties_are_escaped() {
    let lake = TestLake::new().await;
    let escape_sequence = "a\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\rb";
    let table =
        lake.create_table_with("prod.sales.t", "wh/t", json!({"properties": {escape_sequence: escape_sequence}})).await;
    table.append_to_partition(json!([]), &[&["1", escape_sequence]]).await;
    for arguments in ["table preview prod.sales.t", "table show prod.sales.t"] {
        let stdout = String::from_utf8(lake.run_cli(arguments).stdout).unwrap();
        assert!(stdout.contains(r"a\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\rb"), "{stdout:?}");
        assert!(!stdout.contains(|c: char| c.is_control() && c != '\n'), "{stdout:?}");
    }
}
