//! The cost of an operation does not depend on unrelated tables and entries.

use lakebin::domain::{Access, Confirmation, EntryKind, OperationStatus};
use lakebin::service::recycle_bin::{Configure, Expire, SyncCatalog};
use lakebin::service::tables::{CountRows, Definition, ShowTable, Source};
use lakebin::storage::RequestKind;
use serde_json::json;

use crate::support::*;

const DELTA_CATALOG: &str = "[catalogs.lake]\ntype = 'delta'\nwarehouse = 'delta'\n";
const NUMBERS: &str = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 500)";

/// Adds entries and registry rows that cannot be parsed, so that any operation that reads one fails.
async fn insert_unreadable_rows(lake: &TestLake) {
    let next_year = chrono::Utc::now().timestamp_millis() + 365 * 86_400_000;
    let next_visit = lake.admin.service.clock().now().timestamp_millis() + 3_600_000;
    let sql = format!(
        "{NUMBERS} INSERT INTO lakebin_entries
             SELECT 'e' || n, 'prod', 'prod.web.e' || n, 'table', 'web', 'e' || n, {next_year}, 'admin', 'held',
                    1, 1, 1, 0, 0, 0, NULL, NULL, NULL, '/trash', 'unreadable', 0, 0, 1, {next_visit} FROM numbers;
         {NUMBERS} INSERT INTO lakebin_tables SELECT 't' || n, 'unused', 'unused.web.t' || n, 't' || n, 'unreadable' FROM numbers"
    );
    lake.execute_sql("state.db", sql).await;
}

/// Adds tables to the catalog whose metadata files do not exist.
async fn insert_unrelated_tables(lake: &TestLake) {
    let directory = lake.get_location("wh/web");
    let sql = format!(
        "{NUMBERS} INSERT INTO iceberg_tables
             SELECT 'prod', 'web', 't' || n, '{directory}/t' || n || '/metadata/1.metadata.json', NULL, 'TABLE' FROM numbers"
    );
    lake.execute_sql("prod.db", sql).await;
}

/// The number of storage requests of a create, a load, a count, a drop and a recovery, all by an editor.
async fn count_requests_by_operation(lake: &TestLake) -> Vec<usize> {
    let (editor, _) = lake.create_user("editor", &[(Access::Edit, "prod.sales")]).await;
    lake.create_table("prod.sales.orders", "wh/sales/orders", &[1, 2]).await;
    let name = parse_name("prod.sales.orders");
    let mut counts = Vec::new();
    let mut record_count = async || {
        lake.admin.service.wait_for_tasks().await;
        counts.push(std::mem::take(&mut *lake.faults.requests.lock()).len());
    };
    lake.faults.clear();

    let request = json!({"schema": build_schema()});
    let definition = Definition::Table(serde_json::from_value(request.clone()).unwrap());
    editor.engine().create_table(&parse_name("prod.sales.new"), definition, &request).await.unwrap();
    record_count().await;
    editor.engine().load_table(&name, EntryKind::Table).await.unwrap();
    record_count().await;
    assert_eq!(editor.run_query(CountRows { source: Source::Table(name.clone()), at: None }).await.unwrap().rows, 2);
    record_count().await;
    let request = build_drop_request("prod.sales.orders", Default::default());
    let entry_id = editor.apply_plan(request, &Confirmation::Force).await.unwrap().entry.unwrap();
    record_count().await;
    editor.run_change(build_recover_request(entry_id.as_str())).await.unwrap();
    record_count().await;
    counts
}

#[tokio::test]
async fn reversible_operations_read_no_unrelated_table_or_entry() {
    let expected = count_requests_by_operation(&TestLake::new().await).await;
    let lake = TestLake::new().await;
    insert_unreadable_rows(&lake).await;
    insert_unrelated_tables(&lake).await;

    assert_eq!(count_requests_by_operation(&lake).await, expected);
}

#[tokio::test]
async fn an_expiry_reads_no_unrelated_entry() {
    let lake = TestLake::new().await;
    // The first deletion indexes every entry.
    lake.create_table("prod.sales.first", "wh/sales/first", &[1]).await;
    lake.delete_entry(&lake.drop_table("prod.sales.first").await).await;
    lake.create_table("prod.sales.orders", "wh/sales/orders", &[1]).await;
    lake.drop_table("prod.sales.orders").await;
    lake.advance_clock("7d");
    insert_unreadable_rows(&lake).await;

    let outcome = lake.apply_and_wait(Expire::default()).await.unwrap();

    let results = lake.wait_for_results(outcome).await;
    assert_eq!(Vec::from_iter(results.iter().map(|result| result.status)), [OperationStatus::Done]);
    assert!(lake.list_files("wh").is_empty());
}

#[tokio::test]
async fn delta_tables_are_listed_only_by_a_sync() {
    let lake = TestLake::with_settings(DELTA_CATALOG).await;
    lake.append_delta_rows("delta/db/events", 1, &[1]).await;
    for table in ["first", "second"] {
        lake.create_table(&format!("prod.sales.{table}"), &format!("wh/sales/{table}"), &[1]).await;
    }
    lake.drop_table("prod.sales.first").await;
    let count_listings = || {
        let requests = std::mem::take(&mut *lake.faults.requests.lock());
        let warehouse = lake.get_location("delta");
        requests.iter().filter(|(kind, location)| *kind == RequestKind::List && warehouse.contains(location)).count()
    };
    lake.run_scheduler_cycle().await;
    assert!(count_listings() > 0);

    lake.run_scheduler_cycle().await;
    lake.drop_table("prod.sales.second").await;

    assert_eq!(count_listings(), 0);
}

#[tokio::test]
async fn a_duplicate_registration_is_found_without_a_sync() {
    let lake = TestLake::new().await;
    let table = lake.create_table("prod.sales.orders", "wh/sales/orders", &[1]).await;
    lake.admin.run_change(SyncCatalog { catalog: "other".into() }).await.unwrap();
    lake.open_writer("other.db.alias").register(&table.get_metadata_location().await).await;

    let detail = lake.admin.run_query(ShowTable { name: parse_name("prod.sales.orders") }).await.unwrap();
    lake.delete_entry(&lake.drop_table("prod.sales.orders").await).await;

    assert!(detail.external.is_some());
    assert_eq!(lake.read_row_ids("other.db.alias").await, [1]);
}

#[tokio::test]
async fn a_delta_table_with_a_symlink_to_it_is_not_dropped() {
    let lake = TestLake::with_settings(DELTA_CATALOG).await;
    lake.append_delta_rows("delta/db/events", 1, &[1]).await;
    std::os::unix::fs::symlink(lake.root.join("delta/db/events"), lake.root.join("delta/db/alias")).unwrap();

    let drop = lake.apply_and_wait(build_drop_request("lake.db.events", Default::default())).await;

    assert_eq!(drop.unwrap_err().kind, lakebin::domain::ErrorKind::Refused);
    assert_eq!(lake.read_row_ids("lake.db.alias").await, [1]);
}

#[tokio::test]
async fn a_deleted_table_leaves_no_rows_behind() {
    let lake = TestLake::new().await;
    let (editor, _) = lake.create_user("editor", &[(Access::Edit, "prod.sales")]).await;
    let request = json!({"schema": build_schema()});
    let definition = Definition::Table(serde_json::from_value(request.clone()).unwrap());
    editor.engine().create_table(&parse_name("prod.sales.orders"), definition, &request).await.unwrap();

    lake.delete_entry(&lake.drop_table("prod.sales.orders").await).await;

    for table in ["entries", "marks", "tables", "prefixes", "footprints", "records"] {
        assert_eq!(lake.execute_sql("state.db", format!("SELECT * FROM lakebin_{table}")).await, 0, "{table}");
    }
}

#[tokio::test]
async fn reusing_a_location_reads_no_entry_that_has_left_it() {
    let lake = TestLake::new().await;
    let request = json!({"schema": build_schema(), "location": lake.get_location("wh/sales/orders")});
    let mut counts = Vec::new();
    for _ in 0..6 {
        lake.faults.clear();
        let definition = Definition::Table(serde_json::from_value(request.clone()).unwrap());
        lake.admin.engine().create_table(&parse_name("prod.sales.orders"), definition, &request).await.unwrap();
        lake.drop_table("prod.sales.orders").await;
        counts.push(lake.faults.requests.lock().len());
    }

    assert_eq!(counts[1..], [counts[1]; 5]);
}

#[tokio::test]
async fn reusing_a_delta_location_reads_no_entry_that_has_left_it() {
    let lake = TestLake::with_settings(DELTA_CATALOG).await;
    lake.apply_and_wait(Configure { catalog: "lake".into(), enable: true, ..Configure::default() }).await.unwrap();
    let mut counts = Vec::new();
    for _ in 0..6 {
        lake.append_delta_rows("delta/db/events", 1, &[1]).await;
        lake.faults.clear();
        lake.drop_table("lake.db.events").await;
        counts.push(lake.faults.requests.lock().len());
    }

    assert_eq!(counts[1..], [counts[1]; 5]);
}
