//! The server's authentication, scheduler, webhook and OpenAPI description.

use std::sync::Arc;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use lakebin::domain::Access;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

/// Serves `routes` on loopback, and returns its address.
async fn start_mock_server(routes: impl FnOnce(&str) -> Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes(&url)).into_future());
    url
}

#[tokio::test]
async fn client_credentials_return_a_valid_token_that_is_not_stored() {
    let lake = TestLake::new().await;
    let server = lake.start_server().await;
    let (_, token) = lake.create_user("ana", &[(Access::Read, "prod.sales")]).await;
    let exchange_credentials = async |user: &str, secret: &str| {
        let form = format!("grant_type=client_credentials&client_id={user}&client_secret={secret}&scope=catalog");
        let request = server
            .http
            .post(format!("{}/v1/oauth/tokens", server.url))
            .header("content-type", "application/x-www-form-urlencoded");
        request.body(form).send().await.unwrap().json::<Value>().await.unwrap()
    };
    let issued = exchange_credentials("ana", &token).await;
    let (_, config) =
        server.send_request_as(issued["access_token"].as_str().unwrap(), "GET /v1/config", Value::Null).await;
    assert_eq!(config["overrides"]["prefix"], "prod");
    assert_eq!(exchange_credentials("engine", &token).await["error"], "invalid_client");
    assert_eq!(exchange_credentials("ana", "wrong").await["error"], "invalid_client");
    let (_, other_token) = lake.create_user("bo@example.com", &[]).await;
    for (user, status) in [("bo@example.com", 200), ("bo%40example.com", 200), ("bo", 401)] {
        let request = server.http.post(format!("{}/v1/oauth/tokens", server.url)).basic_auth(user, Some(&other_token));
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let response = request.body("grant_type=client_credentials").send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers().contains_key("www-authenticate")),
            (status, status == 401)
        );
    }
    for file in lake.list_files("") {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(lake.root.join(&file)).unwrap_or_default()).contains(&token),
            "{file}"
        );
    }
}

#[tokio::test]
async fn oidc_tokens_map_groups_to_grants() {
    let [key_pair, other_key_pair] = [(); 2].map(|()| Ed25519KeyPair::generate().unwrap());
    let keys = json!({"keys": [
        {"kty": "OKP", "crv": "Ed25519", "kid": "k1", "x": BASE64_URL_SAFE_NO_PAD.encode(key_pair.public_key())},
        {"kty": "oct", "kid": "shared", "k": BASE64_URL_SAFE_NO_PAD.encode("public")},
    ]});
    let issuer = start_mock_server(|url| {
        let discovery = Json(json!({"jwks_uri": format!("{url}/keys")}));
        Router::new().route("/.well-known/openid-configuration", get(discovery)).route("/keys", get(Json(keys)))
    });
    let issuer = issuer.await;
    let settings = format!(
        "[server.oidc]\nissuer = '{issuer}'\naudience = 'lakebin'\nadmin_groups = ['ops']\ngroups.analysts = {{ 'prod.sales' = 'read' }}"
    );
    let lake = TestLake::with_settings(&settings).await;
    let server = lake.start_server().await;
    let build_signing_key = |key_pair: &Ed25519KeyPair| {
        (Algorithm::EdDSA, "k1", EncodingKey::from_ed_der(key_pair.to_pkcs8v1().unwrap().as_ref()))
    };
    let call_whoami = async |(algorithm, kid, key): (Algorithm, &str, EncodingKey), claim: &str, value: Value| {
        let mut claims = json!({"iss": issuer, "aud": "lakebin", "sub": "ana", "exp": chrono::Utc::now().timestamp() + 600, "groups": ["analysts"]});
        claims[claim] = value;
        let token =
            jsonwebtoken::encode(&Header { kid: Some(kid.into()), ..Header::new(algorithm) }, &claims, &key).unwrap();
        server.send_request_as(&token, "POST /api/whoami", json!({})).await
    };
    let (_, ana) = call_whoami(build_signing_key(&key_pair), "sub", "ana".into()).await;
    assert_eq!(
        (&ana["admin"], &ana["grants"][0]["database"], &ana["grants"][0]["access"]),
        (&json!(false), &json!("prod.sales"), &json!("read"))
    );
    assert_eq!(call_whoami(build_signing_key(&key_pair), "groups", json!(["ops"])).await.1["admin"], true);
    for (claim, value) in [
        ("aud", json!("other")),
        ("iss", json!("http://127.0.0.1:1")),
        ("exp", json!(1)),
        ("nbf", json!(i64::from(u32::MAX))),
    ] {
        assert_eq!(call_whoami(build_signing_key(&key_pair), claim, value).await.0, 401, "{claim}");
    }
    for forged in [
        build_signing_key(&other_key_pair),
        (Algorithm::HS256, "shared", EncodingKey::from_secret(b"public").unwrap()),
        (Algorithm::HS256, "k1", EncodingKey::from_secret(key_pair.public_key().as_ref()).unwrap()),
    ] {
        assert_eq!(call_whoami(forged, "groups", json!(["ops"])).await.0, 401);
    }
}

#[tokio::test]
async fn server_expires_entries_and_notifies_the_webhook() {
    let received = Arc::new(Mutex::new(Vec::new()));
    let received_by_handler = received.clone();
    let handler = post(async move |Json(event): Json<Value>| {
        received_by_handler.lock().push(format!(
            "{} {}",
            event["event"].as_str().unwrap(),
            event["name"].as_str().unwrap()
        ))
    });
    let url = start_mock_server(|_| Router::new().route("/", handler)).await;
    let lake = TestLake::with_settings(&format!("[server.webhook]\nurl = '{url}'\nmute = ['*_tmp']")).await;
    for (table, delay) in [("due", "0s"), ("blocked", "12h"), ("soon", "6d 12h"), ("a_tmp", ""), ("fresh", "")] {
        lake.create_table(&format!("prod.sales.{table}"), &format!("wh/{table}"), &[1]).await;
        if !delay.is_empty() {
            lake.drop_table(&format!("prod.sales.{table}")).await;
            lake.run_scheduler_cycle().await;
            lake.advance_clock(delay);
        }
    }
    let late_file = std::fs::File::options().write(true).open(lake.write_file("wh/blocked/data/late.parquet")).unwrap();
    late_file.set_modified(lake.admin.service.clock().now().into()).unwrap();

    let server = lake.start_server().await;
    for table in ["a_tmp", "fresh"] {
        server.send_expecting_success(&format!("DELETE /v1/prod/namespaces/sales/tables/{table}"), Value::Null).await;
    }
    wait_until(async || received.lock().len() >= 3).await;
    received.lock().sort();
    assert_eq!(
        *received.lock(),
        ["about_to_expire prod.sales.soon", "dropped prod.sales.fresh", "job_failed prod.sales.blocked"]
    );
    assert!(lake.list_files("wh/due").is_empty());

    let metrics = server
        .http
        .get(format!("{}/metrics", server.url))
        .bearer_auth(&server.token)
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(
        metrics.contains("lakebin_bin_entries{catalog=\"prod\"} 4") && metrics.contains("status=\"204\"} 2"),
        "{metrics}"
    );
    assert_eq!(server.send_request_as("", "GET /health", Value::Null).await.0, 200);
}

#[tokio::test]
async fn openapi_description_resolves_every_reference() {
    let lake = TestLake::new().await;
    let description = lake.start_server().await.send_expecting_success("GET /api/openapi.json", Value::Null).await;
    let recover = &description["paths"]["/api/bin.recover"]["post"];
    assert!(recover["description"].as_str().unwrap().starts_with("Recovers one entry") && recover["x-role"] == "edit");
    let text = description.to_string();
    let references: Vec<&str> =
        text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.len() > 20);
    for reference in references {
        assert!(description.pointer(reference).is_some(), "{reference}");
    }
}
