//! Scheduled maintenance.

use lakebin::domain::{
    Access, ErrorKind, OperationStatus, OptimizerKind, OptimizerSettings, Privilege, Reason, StorageIdentity,
};
use lakebin::service::optimizers::{DisableOptimizer, EnableOptimizer, ListOptimizers, ListRuns};
use lakebin::service::recycle_bin::Rename;
use lakebin::storage::RequestKind;
use serde_json::json;

use crate::support::*;

const TABLE: &str = "prod.sales.t";

fn build_enable_request(target: &str) -> EnableOptimizer {
    EnableOptimizer { name: parse_name(target), kind: OptimizerKind::Orphans, settings: OptimizerSettings::default() }
}

async fn list_optimizers(lake: &TestLake) -> Vec<String> {
    let optimizers = lake.admin.run_query(ListOptimizers::default()).await.unwrap();
    optimizers.iter().map(|optimizer| format!("{} {} {}", optimizer.name, optimizer.kind, optimizer.state())).collect()
}

#[tokio::test]
async fn optimizer_runs_daily_follows_a_rename_and_keeps_its_runs() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/sales/t", &[1]).await;
    lake.write_file("wh/sales/t/data/stray");
    lake.advance_clock("3d");
    lake.run_scheduler_cycle().await;
    assert!(lake.list_entry_names().await.is_empty(), "optimizers must be disabled by default");

    lake.create_user("ana", &[(Access::Edit, "prod.sales")])
        .await
        .0
        .run_change(build_enable_request(TABLE))
        .await
        .unwrap();
    lake.admin.run_change(Rename { name: parse_name(TABLE), new_name: parse_name("u"), kind: None }).await.unwrap();
    for delay in ["1h", "23h", "1h"] {
        lake.run_scheduler_cycle().await;
        lake.advance_clock(delay);
    }
    let runs = lake.admin.run_query(ListRuns::default()).await.unwrap();
    assert_eq!(
        runs.iter().map(|run| (run.status, run.size.files)).collect::<Vec<_>>(),
        [(OperationStatus::Done, 0), (OperationStatus::Done, 1)]
    );
    assert_eq!(runs[1].entry.as_ref(), Some(&lake.list_entries().await[0].id));

    lake.admin.run_change(DisableOptimizer { name: parse_name("prod.sales.u"), kind: None }).await.unwrap();
    lake.advance_clock("1d");
    lake.run_scheduler_cycle().await;
    assert_eq!(
        (lake.admin.run_query(ListRuns::default()).await.unwrap().len(), list_optimizers(&lake).await.len()),
        (2, 0)
    );
}

#[tokio::test]
async fn four_consecutive_failures_suspend_optimizer_until_enabled() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.admin.run_change(build_enable_request(TABLE)).await.unwrap();
    lake.faults.fail_when(|request, _| request == RequestKind::List);
    for _ in 0..6 {
        lake.run_scheduler_cycle().await;
        lake.advance_clock("1d");
    }
    let runs = lake.admin.run_query(ListRuns::default()).await.unwrap();
    assert!(runs.len() == 4 && runs[0].error.as_ref().unwrap().contains("SlowDown"));
    assert_eq!(list_optimizers(&lake).await, ["prod.sales.t orphans suspended"]);
    lake.admin.run_change(build_enable_request(TABLE)).await.unwrap();
    assert_eq!(list_optimizers(&lake).await, ["prod.sales.t orphans on"]);
}

#[tokio::test]
async fn only_new_tables_inherit_a_default_and_properties_override_it() {
    let lake = TestLake::new().await;
    lake.create_table("prod.sales.old", "wh/old", &[]).await;
    lake.admin.run_change(build_enable_request("prod")).await.unwrap();
    lake.create_table("prod.sales.outside", "wh/outside", &[]).await;
    let server = lake.start_server().await;
    for (table, properties) in [
        ("plain", json!({})),
        ("picky", json!({"lakebin.optimizer.orphans": "false", "lakebin.optimizer.snapshots": "9d"})),
    ] {
        server
            .send_expecting_success(
                "POST /v1/prod/namespaces/sales/tables",
                json!({"name": table, "schema": build_schema(), "properties": properties}),
            )
            .await;
    }
    let expected = [
        "prod orphans for new tables",
        "prod.sales.outside orphans on",
        "prod.sales.picky snapshots on",
        "prod.sales.plain orphans on",
    ];
    wait_until(async || list_optimizers(&lake).await == expected).await;
}

#[tokio::test]
async fn only_an_administrator_can_set_a_storage_identity() {
    let lake = TestLake::with_settings("identities.janitor = { 's3.access-key-id' = 'j' }").await;
    lake.create_table(TABLE, "wh/sales/t", &[1]).await;
    let build_request_with_identity = |identity: &str| EnableOptimizer {
        settings: OptimizerSettings { identity: Some(StorageIdentity::Named(identity.into())), ..Default::default() },
        ..build_enable_request(TABLE)
    };
    let (ana, _) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    assert_reason!(
        ana.run_change(build_request_with_identity("janitor")).await,
        ErrorKind::Forbidden,
        Reason::NotAdministrator { privilege: Privilege::PickIdentity, .. }
    );
    assert_reason!(
        ana.run_change(build_enable_request("prod.sales")).await,
        ErrorKind::Forbidden,
        Reason::NotAdministrator { .. }
    );
    assert_reason!(
        lake.admin.run_change(build_request_with_identity("nobody")).await,
        ErrorKind::Invalid,
        Reason::UnknownIdentity { .. }
    );
    lake.admin.run_change(build_request_with_identity("janitor")).await.unwrap();
}
