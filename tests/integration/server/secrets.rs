//! A mock rejects every credential. No resulting log line, error or response may contain a secret.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use axum::Router;
use axum::http::StatusCode;
use lakebin::service::auth::AddUser;
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "hunter22";
const CATALOGS: [&str; 5] = ["postgres", "s3", "sas", "key", "gcs"];

fn build_settings(mock_url: &str) -> String {
    let build_catalog = |name: &str, warehouse: &str, properties: String| {
        format!("[catalogs.{name}]\ntype = 'delta'\nwarehouse = '{warehouse}'\nproperties = {{ {properties} }}\n")
    };
    let azure = "abfss://c@account.dfs.core.windows.net/w";
    let endpoint = format!("adls.endpoint = '{mock_url}'");
    let keys = format!("s3.access-key-id = 'id', s3.secret-access-key = '{SECRET}', s3.session-token = '{SECRET}'");
    let postgres =
        format!("{}/db?sslpassword={SECRET}", mock_url.replace("http://", &format!("postgresql://u:{SECRET}@")));
    [
        format!(
            "[server.webhook]\nurl = '{mock_url}/{SECRET}'\n[catalogs.postgres]\nwarehouse = 'x'\nuri = '{postgres}'\n"
        ),
        build_catalog("s3", "s3://bucket/w", format!("s3.endpoint = '{mock_url}', s3.region = 'us-east-1', {keys}")),
        build_catalog("sas", azure, format!("{endpoint}, adls.sas-token = 'sv=1&sig={SECRET}'")),
        build_catalog("key", azure, format!("{endpoint}, adls.account-key = '{SECRET}'")),
        build_catalog(
            "gcs",
            "gs://bucket/w",
            format!("gcs.service.host = '{mock_url}', gcs.oauth2.token = '{SECRET}'"),
        ),
    ]
    .concat()
}

struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn logs_errors_audit_records_and_responses_contain_no_secret() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mock_url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(StatusCode::FORBIDDEN)).into_future());
    let lake = TestLake::with_settings(&build_settings(&mock_url)).await;
    lake.create_table("prod.sales.t", "wh/t", &[]).await;
    let token = lake.admin.run_change(AddUser { user: "ana".into(), admin: true }).await.unwrap().token.unwrap();

    let mut command = build_cli_command(&lake.root.join("config.toml"));
    let mut server =
        ChildGuard(command.args(["serve", "--listen", "127.0.0.1:0"]).stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(server.0.stderr.take().unwrap());
    let mut log_text = String::new();
    let mut read_until = |expected_text: &str, log_text: &mut String| {
        while !log_text.contains(expected_text) {
            assert!(log.read_line(log_text).unwrap() > 0, "the server has stopped: {log_text}");
        }
    };
    read_until("listening", &mut log_text);
    let listening_event: Value = serde_json::from_str(log_text.lines().last().unwrap()).unwrap();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let call_api = async |operation: &str, body: Value| {
        let url = format!("http://{}/api/{operation}", listening_event["address"].as_str().unwrap());
        let response = http.post(url).bearer_auth(&token).json(&body).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };

    let mut responses = String::new();
    for catalog in CATALOGS {
        let (status, response) = call_api("database.create", json!({"name": format!("{catalog}.db")})).await;
        assert_eq!(status, 500, "{response}");
        responses += &response;
    }
    for (operation, body) in [
        ("table.set", json!({"name": "prod.sales.t", "set": {"password": SECRET}})),
        ("table.drop?confirm=unseen", json!({"name": "prod.sales.t"})),
        ("catalog.list", json!({})),
        ("user.list", json!({})),
        ("audit.list", json!({})),
    ] {
        let (status, response) = call_api(operation, body).await;
        assert_eq!(status, 200, "{response}");
        responses += &response;
    }
    read_until("the webhook failed", &mut log_text);
    drop(server);
    log.read_to_string(&mut log_text).unwrap();

    for line in log_text.lines().chain([&*responses]) {
        assert!([SECRET, &token].iter().all(|secret| !line.contains(secret)), "{line}");
    }
}
