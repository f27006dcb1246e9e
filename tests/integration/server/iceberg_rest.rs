//! lakebin's additions to the Iceberg REST protocol. Apache's REST Compatibility Kit covers the rest.

use lakebin::domain::Access;
use lakebin::service::recycle_bin::Disable;
use serde_json::{Value, json};

use crate::support::*;

const TABLES_PATH: &str = "/v1/prod/namespaces/sales/tables";
const NONE: Value = Value::Null;

#[tokio::test]
async fn drop_soft_deletes_with_any_purge_parameter() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    lake.create_table("prod.sales.t", "wh/t", &[1]).await;
    for query in ["", "?purgeRequested=true", "?purgeRequested=True", "?purgeRequested=False"] {
        server.send_expecting_success(&format!("DELETE {TABLES_PATH}/t{query}"), NONE).await;
        assert_eq!(lake.list_entries().await[0].dropped_by, "engine");
        lake.recover_entry("prod.sales.t").await.unwrap();
    }
    assert_eq!(lake.read_row_ids("prod.sales.t").await, [1]);
}

#[tokio::test]
async fn honor_purge_requires_an_administrator_and_purge_flag_applies_without_a_bin() {
    let lake = TestLake::with_settings("honor_purge = true").await;
    let server = lake.start_server().await;
    let (_, ana) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    let purge = format!("DELETE {TABLES_PATH}/t?purgeRequested=true");
    let wait_until_purged = async || {
        wait_until(async || lake.list_entry_names().await.is_empty() && lake.list_files("wh").is_empty()).await
    };
    lake.create_table("prod.sales.t", "wh/t", &[1]).await;
    assert_eq!(server.send_request_as(&ana, &purge, NONE).await.0, 204);
    lake.recover_entry("prod.sales.t").await.unwrap();
    server.send_expecting_success(&purge, NONE).await;
    wait_until_purged().await;

    lake.apply_and_wait(Disable { catalog: "prod".into() }).await.unwrap();
    let metadata = lake.create_table("prod.sales.t", "wh/t", &[1]).await.get_metadata_location().await;
    server.send_expecting_success(&format!("DELETE {TABLES_PATH}/t"), NONE).await;
    server
        .send_expecting_success(
            "POST /v1/prod/namespaces/sales/register",
            json!({"name": "t", "metadata-location": metadata}),
        )
        .await;
    assert_eq!(lake.read_row_ids("prod.sales.t").await, [1]);
    server.send_expecting_success(&purge, NONE).await;
    wait_until_purged().await;
}

#[tokio::test]
async fn register_recovers_an_entry_and_unregister_keeps_files() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    let metadata = lake.create_table("prod.sales.t", "wh/t", &[1]).await.get_metadata_location().await;
    let files = lake.list_files("wh");
    lake.drop_table("prod.sales.t").await;
    server
        .send_expecting_success(
            "POST /v1/prod/namespaces/sales/register",
            json!({"name": "back", "metadata-location": metadata}),
        )
        .await;
    assert_eq!(lake.read_row_ids("prod.sales.back").await, [1]);
    assert_eq!(
        server.send_expecting_success(&format!("POST {TABLES_PATH}/back/unregister"), NONE).await["metadata-location"],
        metadata.as_str()
    );
    assert!(lake.list_entry_names().await.is_empty() && lake.list_files("wh") == files);
}

#[tokio::test]
async fn load_reports_gc_disabled_for_external_and_duplicate_tables() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    let get_gc_enabled = async |table: &str| {
        let loaded = server.send_expecting_success(&format!("GET {TABLES_PATH}/{table}"), NONE).await;
        loaded["metadata"]["properties"]["gc.enabled"].clone()
    };
    let metadata = lake.create_table("prod.sales.managed", "wh/t", &[1]).await.get_metadata_location().await;
    let external = lake.create_table("prod.sales.external", "elsewhere", &[1]).await;
    assert_eq!((get_gc_enabled("managed").await, get_gc_enabled("external").await), (NONE, "false".into()));
    server
        .send_expecting_success(
            &format!("POST {TABLES_PATH}/external"),
            json!({"updates": [{"action": "set-properties", "updates": {"k": "v"}}]}),
        )
        .await;
    assert_eq!(
        external.read_metadata_json().await["properties"]["gc.enabled"],
        NONE,
        "`gc.enabled` must be reported but not stored"
    );
    server
        .send_expecting_success(
            "POST /v1/prod/namespaces/sales/register",
            json!({"name": "twin", "metadata-location": metadata}),
        )
        .await;
    assert_eq!((get_gc_enabled("managed").await, get_gc_enabled("twin").await), ("false".into(), "false".into()));
}

#[tokio::test]
async fn new_tables_get_unique_locations_and_a_reused_location_is_cleared() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    let create_table = async |table: &str, location: Value| {
        let created = server
            .send_expecting_success(
                &format!("POST {TABLES_PATH}"),
                json!({"name": table, "schema": build_schema(), "location": location}),
            )
            .await;
        created["metadata"]["location"].as_str().unwrap().parse::<lakebin::domain::Location>().unwrap()
    };
    let first = create_table("../a b+c", NONE).await;
    server.send_expecting_success(&format!("DELETE {TABLES_PATH}/..%2Fa+b%2Bc"), NONE).await;
    let second = create_table("../a b+c", NONE).await;
    assert!(
        first != second
            && first.parent() == lake.get_location("wh/sales")
            && second.parent() == lake.get_location("wh/sales")
    );

    lake.create_table("prod.sales.t", "wh/t", &[1]).await;
    let entry = lake.drop_table("prod.sales.t").await;
    create_table("t", json!(lake.get_location("wh/t"))).await;
    assert_eq!((lake.list_files("wh/t").len(), lake.read_row_ids(&entry).await), (1, vec![1]));
}

#[tokio::test]
async fn cascade_is_recovered_in_one_step_without_older_drops() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    for table in ["long_ago", "a", "b"] {
        lake.create_table(&format!("prod.sales.{table}"), &format!("wh/{table}"), &[1]).await;
        server.send_expecting_success(&format!("DELETE {TABLES_PATH}/{table}?purgeRequested=true"), NONE).await;
        lake.advance_clock(if table == "long_ago" { "1h" } else { "5s" });
    }
    server.send_expecting_success("DELETE /v1/prod/namespaces/sales", NONE).await;
    lake.recover_entry("prod.sales").await.unwrap();
    assert_eq!(
        (
            lake.list_entry_names().await,
            lake.read_row_ids("prod.sales.a").await,
            lake.read_row_ids("prod.sales.b").await
        ),
        (vec!["prod.sales.long_ago".into()], vec![1], vec![1])
    );
}

#[tokio::test]
async fn listings_paginate_and_loads_support_etags() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    for table in ["a", "b", "c"] {
        lake.create_table(&format!("prod.sales.{table}"), &format!("wh/{table}"), &[]).await;
        lake.create_database(&format!("prod.sales.in_{table}")).await;
    }
    for (list, key) in
        [(format!("{TABLES_PATH}?"), "identifiers"), ("/v1/prod/namespaces?parent=sales&".into(), "namespaces")]
    {
        assert_eq!(
            server.send_expecting_success(&format!("GET {list}pageSize=2"), NONE).await[key].as_array().unwrap().len(),
            3
        );
        let first = server.send_expecting_success(&format!("GET {list}pageSize=2&pageToken="), NONE).await;
        let last = server
            .send_expecting_success(
                &format!("GET {list}pageSize=2&pageToken={}", first["next-page-token"].as_str().unwrap()),
                NONE,
            )
            .await;
        assert_eq!([&first, &last].map(|page| page[key].as_array().unwrap().len()), [2, 1]);
        assert_eq!(last["next-page-token"], NONE);
    }
    let load_with_etag = async |etag: &str| {
        server
            .http
            .get(format!("{}{TABLES_PATH}/a", server.url))
            .bearer_auth(&server.token)
            .header("If-None-Match", etag)
            .send()
            .await
            .unwrap()
    };
    let etag = load_with_etag("\"none\"").await.headers()["etag"].to_str().unwrap().to_owned();
    assert_eq!(load_with_etag(&etag).await.status(), 304);
    lake.open_writer("prod.sales.a").append(&[1]).await;
    assert_eq!(load_with_etag(&etag).await.status(), 200);
}

#[tokio::test]
async fn invalid_requests_return_4xx_with_the_spec_error_model() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    let table = lake.create_table("prod.sales.t", "wh/t", &[1]).await;
    let before = table.get_metadata_location().await;
    let commit_path = format!("{TABLES_PATH}/t");
    let build_body = |update: Value| json!({"updates": [update]}).to_string();
    for (path, body, status) in [
        (TABLES_PATH, "{".into(), 400),
        (TABLES_PATH, format!("{{\"name\":\"x\",\"schema\":{}", "[".repeat(10_000)), 400),
        (TABLES_PATH, json!({"name": "x", "schema": 5}).to_string(), 400),
        (TABLES_PATH, json!({"name": "x", "schema": {"fields": [{"id": 1}]}}).to_string(), 400),
        (TABLES_PATH, json!({"name": "x".repeat(256), "schema": build_schema()}).to_string(), 400),
        (TABLES_PATH, json!({"name": "x", "schema": build_schema(), "location": "/a/../b"}).to_string(), 400),
        (TABLES_PATH, json!({"name": "x", "schema": build_schema(), "partition-spec": {"fields": [{"source-id": 9, "name": "p", "transform": "identity"}]}}).to_string(), 400),
        (&commit_path, build_body(json!({"action": "explode"})), 400),
        (&commit_path, build_body(json!({"action": "add-spec", "spec": 1})), 400),
        (&commit_path, build_body(json!({"action": "set-current-schema", "schema-id": 9})), 400),
        (&commit_path, build_body(json!({"action": "upgrade-format-version", "format-version": 1})), 400),
        (&commit_path, build_body(json!({"action": "assign-uuid", "uuid": uuid::Uuid::nil()})), 400),
        ("/v1/nowhere/namespaces", json!({"namespace": ["a"]}).to_string(), 400),
        ("/v1/prod/namespaces", json!({"namespace": []}).to_string(), 400),
        ("/v1/prod/namespaces/sales/tables/%FF", "{}".into(), 400),
        ("/v1/prod/nothing", "{}".into(), 404),
        ("/v1/config", "{}".into(), 405),
    ] {
        let response = server.http.post(format!("{}{path}", server.url)).bearer_auth(&server.token).body(body).send().await.unwrap();
        let actual_status = response.status().as_u16();
        let error_body = response.json::<Value>().await.unwrap();
        assert!(actual_status == status && error_body["error"]["code"] == status && error_body["error"]["type"].is_string(), "{path}: {actual_status} {error_body}");
    }
    assert_eq!(table.get_metadata_location().await, before);

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let mut socket = tokio::net::TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let head = format!(
        "POST {TABLES_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\nContent-Length: 17000000\r\n\r\n",
        server.token
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status_line = [0; 12];
    socket.read_exact(&mut status_line).await.unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 413", "refused before any of the body is sent");
}
