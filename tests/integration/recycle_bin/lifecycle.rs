//! The recycle bin's entry lifecycle, through the service API.

use lakebin::domain::ErrorKind::*;
use lakebin::domain::{
    Access, Confirmation, Effect, Hint, Label, Note, OperationStatus, Period, Privilege, Reason, Role, Rule,
};
use lakebin::service::audit_log::ListAudit;
use lakebin::service::recycle_bin::{
    Configure, Disable, DropDatabase, DropMode, Expire, Hold, ListEntries, Rebuild, Recover, Release, Rename,
    RuleChange, ShowEntry, Status,
};
use lakebin::service::tables::{Protect, SetProperties, Unprotect};
use serde_json::json;

use crate::support::*;

const ORDERS: &str = "prod.sales.orders";

fn build_retention_request(period: &str) -> Configure {
    Configure { catalog: "prod".into(), retention: Some(period.parse().unwrap()), ..Configure::default() }
}

#[tokio::test]
async fn recovery_restores_identical_metadata_and_files_in_every_format_version() {
    for (version, codec) in [("1", "none"), ("2", "gzip"), ("3", "none")] {
        let lake = TestLake::new().await;
        let properties = json!({"format-version": version, "write.metadata.compression-codec": codec, "owner": "ana"});
        let table = lake.create_table_with(ORDERS, "wh/orders", json!({"properties": properties})).await;
        table.append(&[1, 2]).await;
        table.create_tag("first").await;
        table.append(&[3]).await;
        let before = table.read_metadata_json().await;
        let files = lake.list_files("wh");

        let entry = lake.drop_table(ORDERS).await;
        assert!(table.load_pointer().await.is_none());
        assert!(
            !lake.list_files("wh/orders").iter().any(|file| file.ends_with(".metadata.json")),
            "Spark's purge would read a remaining metadata file"
        );
        assert_eq!(lake.read_row_ids(&entry).await, [1, 2, 3], "rows can be previewed in the bin");

        lake.recover_entry(ORDERS).await.unwrap();
        assert_eq!((table.read_metadata_json().await, lake.list_files("wh")), (before, files));
        assert_eq!(lake.read_row_ids(ORDERS).await, [1, 2, 3]);
        assert!(lake.list_entry_names().await.is_empty());
    }
}

#[tokio::test]
async fn drop_and_unverified_recovery_touch_no_data_in_a_unique_directory() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders-3k9x2m7q", &[1]).await;
    lake.faults.clear();
    lake.drop_table(ORDERS).await;
    let outcome = lake.admin.run_change(Recover { no_verify: true, ..build_recover_request(ORDERS) }).await.unwrap();
    assert_eq!(outcome.message.hints, [Hint::VerifyTable]);
    let requests = lake.faults.requests.lock();
    assert!(
        !requests.iter().any(|(_, location)| location.as_str().ends_with("-m0.avro")
            || location.contains(&lake.get_location("wh/orders-3k9x2m7q/data"))),
        "{requests:?}"
    );
}

#[tokio::test]
async fn enable_plan_reports_storage_cost_and_table_counts() {
    let lake = TestLake::new().await;
    lake.create_table("other.db.managed", "other/managed", &[1]).await;
    lake.create_table("other.db.outside", "elsewhere", &[1]).await;
    let plan = lake
        .admin
        .create_plan(Configure { catalog: "other".into(), enable: true, ..Configure::default() })
        .await
        .unwrap();
    assert!(!plan.needs_no_confirmation);
    assert_any!(plan.notes, Note::BinCostsStorage);
    assert_any!(plan.notes, Note::OwnershipCounts { managed_count: 1, external_count: 1, .. });
    assert!(!lake.admin.run_query(Status { catalog: "other".into() }).await.unwrap().enabled);
}

#[tokio::test]
async fn entries_expire_on_time_and_not_before() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    let entry = lake.drop_table(ORDERS).await;
    lake.advance_clock("6d 23h");
    lake.run_scheduler_cycle().await;
    assert_eq!(lake.read_row_ids(&entry).await, [1]);
    let entry_row = lake.list_entries().await.remove(0);
    assert!(entry_row.measured && entry_row.files == 5, "{entry_row:?}");
    lake.advance_clock("1h");
    lake.run_scheduler_cycle().await;
    assert_eq!((lake.list_entry_names().await.len(), lake.list_files("wh").len()), (0, 0));
}

#[tokio::test]
async fn shorter_retention_lists_and_deletes_only_expired_entries() {
    let lake = TestLake::new().await;
    let mut entries = Vec::new();
    for table in ["held", "old", "young"] {
        lake.create_table(&format!("prod.sales.{table}"), &format!("wh/{table}"), &[1]).await;
        entries.push(lake.drop_table(&format!("prod.sales.{table}")).await);
        lake.advance_clock("2d");
    }
    lake.admin.run_change(Hold { entry: entries[0].clone(), on: true }).await.unwrap();
    assert!(lake.admin.create_plan(build_retention_request("30d")).await.unwrap().needs_no_confirmation);
    assert_reason!(
        lake.admin.create_plan(build_retention_request("59s")).await,
        Invalid,
        Reason::RetentionBelowMinimum { .. }
    );

    let plan = lake.admin.create_plan(build_retention_request("3d")).await.unwrap();
    assert_eq!(plan.items.iter().map(|item| &item.id).collect::<Vec<_>>(), [&entries[1]]);
    assert!(plan.permanent && plan.size.bytes == lake.list_entries().await[1].bytes);
    lake.apply_and_wait(build_retention_request("3d")).await.unwrap();
    assert_eq!(lake.list_entry_names().await, ["prod.sales.young", "prod.sales.held"]);
    assert!(lake.list_files("wh/old").is_empty());
}

#[tokio::test]
async fn apply_rejects_a_stale_plan_digest() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    lake.drop_table(ORDERS).await;
    let stale_plan = lake.admin.create_plan(build_retention_request("1d")).await.unwrap();
    lake.advance_clock("1d");
    assert_reason!(
        lake.admin.apply_plan(build_retention_request("1d"), &Confirmation::Digest(stale_plan.digest)).await,
        Conflict,
        Reason::StalePlan
    );
    assert_eq!(lake.admin.run_query(Status { catalog: "prod".into() }).await.unwrap().retention, Some(Period::days(7)));
}

#[tokio::test]
async fn retention_rule_expires_matching_tables_earlier() {
    let lake = TestLake::new().await;
    let rule = RuleChange::Add {
        rule: Rule { pattern: "*__dbt_tmp".parse().unwrap(), period: "1h".parse().unwrap() },
        position: None,
    };
    lake.apply_and_wait(Configure { catalog: "prod".into(), rule: Some(rule), ..Configure::default() }).await.unwrap();
    for table in [ORDERS, "prod.sales.orders__dbt_tmp"] {
        lake.create_table(table, &format!("wh/{table}"), &[1]).await;
        lake.drop_table(table).await;
    }
    lake.advance_clock("1h");
    lake.apply_and_wait(Expire::default()).await.unwrap();
    assert_eq!(lake.list_entry_names().await, [ORDERS]);
}

#[tokio::test]
async fn hold_blocks_expiry_and_deletion() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    let entry = lake.drop_table(ORDERS).await;
    lake.admin.run_change(Hold { entry: entry.clone(), on: true }).await.unwrap();
    lake.advance_clock("100d");
    lake.run_scheduler_cycle().await;
    assert_reason!(lake.apply_and_wait(build_delete_request(&entry)).await, Refused, Reason::OnHold { .. });
    assert_eq!(lake.read_row_ids(&entry).await, [1]);
    lake.admin.run_change(Hold { entry, on: false }).await.unwrap();
    lake.run_scheduler_cycle().await;
    assert!(lake.list_files("wh").is_empty());
}

#[tokio::test]
async fn two_entries_with_same_name_and_location_recover_their_own_rows() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    let first = lake.drop_table(ORDERS).await;
    lake.create_table(ORDERS, "wh/orders", &[2]).await;
    let second = lake.drop_table(ORDERS).await;
    assert_fails(lake.recover_entry(ORDERS).await, Refused, &first);

    lake.recover_entry(&first).await.unwrap();
    assert_any!(expect_error(lake.recover_entry(&second).await, NameTaken).hints, Hint::ResolveNameConflict);
    lake.admin
        .run_change(Recover { rename_existing: Some(parse_name("orders_1")), ..build_recover_request(&second) })
        .await
        .unwrap();
    assert_eq!((lake.read_row_ids("prod.sales.orders_1").await, lake.read_row_ids(ORDERS).await), (vec![1], vec![2]));
}

#[tokio::test]
async fn dropped_table_moves_to_trash_when_its_location_is_reused() {
    let lake = TestLake::new().await;
    let old_file = lake.create_table(ORDERS, "wh/orders", &[]).await.append(&[1]).await;
    let entry = lake.drop_table(ORDERS).await;
    lake.create_table(ORDERS, "wh/orders", &[2]).await;
    lake.run_scheduler_cycle().await;
    assert!(!old_file.path().exists(), "the new table's orphan removal would delete this file");
    lake.admin
        .run_change(Recover { new_name: Some(parse_name("sales.old")), ..build_recover_request(&entry) })
        .await
        .unwrap();
    assert_eq!((lake.read_row_ids("prod.sales.old").await, lake.read_row_ids(ORDERS).await), (vec![1], vec![2]));
}

#[tokio::test]
async fn missing_file_blocks_recovery_unless_allowed() {
    let lake = TestLake::new().await;
    let missing_file = lake.create_table(ORDERS, "wh/orders", &[1]).await.append(&[2]).await;
    std::fs::remove_file(missing_file.path()).unwrap();
    let entry = lake.drop_table(ORDERS).await;
    assert_fails(lake.recover_entry(&entry).await, FilesMissing, missing_file.as_str());
    assert_eq!(lake.list_entry_names().await, [ORDERS]);
    let outcome =
        lake.admin.run_change(Recover { allow_missing: true, ..build_recover_request(&entry) }).await.unwrap();
    assert_any!(outcome.message.notes, Note::HasFaults { faults: Label::Faults { examples, .. } } if examples == &[missing_file.as_str()]);
    assert!(lake.list_entry_names().await.is_empty());
}

#[tokio::test]
async fn database_recovery_restores_tables_and_grants() {
    let lake = TestLake::new().await;
    let (ana, _) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    lake.create_table("prod.sales.earlier", "wh/earlier", &[9]).await;
    let earlier = lake.drop_table("prod.sales.earlier").await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    assert_any!(
        expect_error(
            lake.apply_and_wait(DropDatabase { name: parse_name("prod.sales"), cascade: false }).await,
            DatabaseNotEmpty
        )
        .hints,
        Hint::Cascade { .. }
    );
    let database = lake
        .apply_and_wait(DropDatabase { name: parse_name("prod.sales"), cascade: true })
        .await
        .unwrap()
        .entry
        .unwrap();

    assert_any!(
        expect_error(ana.run_change(build_recover_request(&earlier)).await, DatabaseGone).hints,
        Hint::RecoverElsewhere { is_database_in_bin: true, is_admin: false }
    );
    assert_reason!(
        ana.run_change(build_recover_request(database.as_str())).await,
        Forbidden,
        Reason::NotAdministrator { .. }
    );
    assert_reason!(
        ana.run_change(Recover { with_database: true, ..build_recover_request(&earlier) }).await,
        Forbidden,
        Reason::NotAdministrator { .. }
    );
    lake.recover_entry(database.as_str()).await.unwrap();
    assert_eq!(
        (lake.read_row_ids(ORDERS).await, lake.list_entry_names().await),
        (vec![1], vec!["prod.sales.earlier".into()])
    );
    ana.run_change(build_recover_request(&earlier)).await.unwrap();
}

#[tokio::test]
async fn new_database_of_the_same_name_gives_no_access_to_the_old_entries() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    let entry = lake.drop_table(ORDERS).await;
    let catalog = lake.open_catalog("prod");
    catalog.remove_database(&parse_name("prod.sales")).await.unwrap();
    catalog.create_database(&parse_name("prod.sales"), &Default::default()).await.unwrap();
    let (new_user, _) = lake.create_user("newcomer", &[(Access::Edit, "prod.sales")]).await;
    assert!(new_user.run_query(ListEntries::default()).await.unwrap().items.is_empty());
    assert_reason!(
        new_user.run_query(ShowEntry { entry: entry.clone() }).await,
        Forbidden,
        Reason::MissingRole { required: Role::Read, .. }
    );
    assert_reason!(
        new_user.run_change(build_recover_request(&entry)).await,
        Forbidden,
        Reason::MissingRole { required: Role::Edit, .. }
    );
}

#[tokio::test]
async fn drop_without_a_bin_is_permanent_and_plan_reports_it() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    let entry = lake.drop_table(ORDERS).await;
    assert_reason!(lake.apply_and_wait(Disable { catalog: "prod".into() }).await, Refused, Reason::BinNotEmpty { .. });
    lake.recover_entry(&entry).await.unwrap();
    lake.apply_and_wait(Disable { catalog: "prod".into() }).await.unwrap();
    let plan = lake.admin.create_plan(build_drop_request(ORDERS, DropMode::Normal)).await.unwrap();
    assert!(plan.permanent && matches!(plan.notes[0], Note::Permanent { .. }));
    lake.apply_and_wait(build_drop_request(ORDERS, DropMode::Normal)).await.unwrap();
    assert!(lake.list_files("wh").is_empty() && lake.list_entry_names().await.is_empty());
}

#[tokio::test]
async fn only_an_administrator_can_bypass_the_bin() {
    let lake = TestLake::new().await;
    let (ana, _) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    let build_set_request = |key: &str| SetProperties {
        name: parse_name(ORDERS),
        set: [(key.into(), "TRUE".into())].into(),
        remove: Vec::new(),
    };
    let is_permanent = async |session: &lakebin::service::Session| {
        session.create_plan(build_drop_request(ORDERS, DropMode::Normal)).await.unwrap().permanent
    };
    lake.create_table(ORDERS, "wh/sales/orders", &[1]).await;
    assert_reason!(
        ana.create_plan(build_drop_request(ORDERS, DropMode::Purge)).await,
        Forbidden,
        Reason::NotAdministrator { privilege: Privilege::Purge, .. }
    );
    assert_reason!(
        ana.create_plan(build_drop_request(ORDERS, DropMode::KeepFiles)).await,
        Forbidden,
        Reason::NotAdministrator { privilege: Privilege::Unregister, .. }
    );

    ana.run_change(build_set_request("auto.purge")).await.unwrap();
    assert!(!is_permanent(&ana).await && !is_permanent(&lake.admin).await);
    lake.admin
        .run_change(SetProperties { set: [("skip.trash".into(), "false".into())].into(), ..build_set_request("") })
        .await
        .unwrap();
    assert!(!is_permanent(&ana).await, "`skip.trash=false` from an administrator must not approve `auto.purge`");
    lake.admin.run_change(build_set_request("skip.trash")).await.unwrap();
    assert!(is_permanent(&ana).await);
    ana.apply_plan(build_drop_request(ORDERS, DropMode::Normal), &Confirmation::Force).await.unwrap();
    lake.admin.service.wait_for_tasks().await;
    assert!(lake.list_files("wh").is_empty());
}

#[tokio::test]
async fn keep_files_only_unregisters() {
    let lake = TestLake::new().await;
    let table = lake.create_table(ORDERS, "wh/orders", &[1]).await;
    let files = lake.list_files("wh");
    lake.apply_and_wait(build_drop_request(ORDERS, DropMode::KeepFiles)).await.unwrap();
    assert!(
        table.load_pointer().await.is_none()
            && lake.list_entry_names().await.is_empty()
            && lake.list_files("wh") == files
    );
}

#[tokio::test]
async fn protection_follows_a_rename_and_refusals_are_audited() {
    let lake = TestLake::new().await;
    lake.create_table("prod.sales.old", "wh/orders", &[1]).await;
    lake.admin.run_change(Protect { name: parse_name("prod.sales.old") }).await.unwrap();
    lake.admin
        .run_change(Rename { name: parse_name("prod.sales.old"), new_name: parse_name("orders"), kind: None })
        .await
        .unwrap();
    for mode in [DropMode::Normal, DropMode::Purge, DropMode::KeepFiles, DropMode::EnginePurge] {
        assert_reason!(lake.apply_and_wait(build_drop_request(ORDERS, mode)).await, Refused, Reason::Protected { .. });
    }
    assert_reason!(
        lake.apply_and_wait(DropDatabase { name: parse_name("prod.sales"), cascade: true }).await,
        Refused,
        Reason::Protected { .. }
    );
    lake.admin.run_change(Unprotect { name: parse_name(ORDERS) }).await.unwrap();
    lake.drop_table(ORDERS).await;
    let log = lake.admin.run_query(ListAudit { after: None, limit: Some(4) }).await.unwrap().items;
    let log: Vec<_> = log.iter().map(|record| (record.action.as_str(), record.status)).collect();
    assert_eq!(
        log,
        [
            ("table.drop", OperationStatus::Done),
            ("table.unprotect", OperationStatus::Done),
            ("database.drop", OperationStatus::Refused),
            ("table.drop", OperationStatus::Refused)
        ]
    );
}

#[tokio::test]
async fn external_tables_files_are_never_moved_or_deleted() {
    let lake = TestLake::new().await;
    lake.create_table("prod.sales.outside", "elsewhere/t", &[1]).await;
    lake.create_table_with("prod.sales.no_gc", "wh/no_gc", json!({"properties": {"gc.enabled": "false"}}))
        .await
        .append(&[1])
        .await;
    for (table, directory) in [("prod.sales.outside", "elsewhere"), ("prod.sales.no_gc", "wh/no_gc")] {
        let files = lake.list_files(directory);
        lake.recover_entry(&lake.drop_table(table).await).await.unwrap();
        let entry = lake.drop_table(table).await;
        assert_eq!(lake.list_files(directory), files);
        assert!(lake.delete_entry(&entry).await.message.contains("files stay"));
        assert_eq!(lake.list_files(directory), files);
    }
}

#[tokio::test]
async fn trash_move_supports_recover_release_and_delete() {
    let lake = TestLake::with_settings("trash = 'move'\ntrash_location = 'attic'").await;
    let table = lake.create_table(ORDERS, "wh/orders", &[1, 2]).await;
    let files = lake.list_files("wh");
    let metadata = table.get_metadata_location().await;
    let entry = lake.drop_table(ORDERS).await;
    assert_eq!((lake.list_files("wh").len(), lake.list_files("attic").len()), (0, files.len() + 1));
    assert_eq!(lake.read_row_ids(&entry).await, [1, 2]);
    lake.recover_entry(&entry).await.unwrap();
    assert_eq!(lake.list_files("wh"), files);

    lake.apply_and_wait(Release { entry: lake.drop_table(ORDERS).await }).await.unwrap();
    assert_eq!((lake.list_files("wh"), lake.list_entry_names().await.len()), (files.clone(), 0));
    table.register(&metadata).await;
    assert_eq!(lake.delete_entry(&lake.drop_table(ORDERS).await).await.size.files, files.len() as u64);
    assert!(lake.list_files("wh").is_empty() && lake.list_files("attic").is_empty());
}

#[tokio::test]
async fn bin_is_rebuilt_from_entry_metadata_files_with_every_entry_on_hold() {
    let mut lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    lake.apply_and_wait(DropDatabase { name: parse_name("prod.sales"), cascade: true }).await.unwrap();
    let before = lake.list_entries().await;
    lake.write_file("wh/.Trash/broken/receipt.json");
    lake.config.state = lakebin::config::DatabaseUrl::Sqlite(lake.root.join("new-state.db"));
    lake.restart().await;

    let message = lake.admin.run_change(Rebuild { catalog: "prod".into() }).await.unwrap().message;
    assert_any!(message.effects, Effect::Rebuilt { entry_count: 2, .. });
    assert_any!(message.notes, Note::ReceiptSkipped { .. });
    let after = lake.list_entries().await;
    assert!(
        after.iter().zip(&before).all(|(new, old)| new.on_hold && new.id == old.id && new.dropped_at == old.dropped_at)
    );
    lake.recover_entry("prod.sales").await.unwrap();
    assert_eq!(lake.read_row_ids(ORDERS).await, [1]);
}

#[tokio::test]
async fn corrupt_metadata_is_named_and_nothing_changes() {
    let lake = TestLake::new().await;
    let table = lake.create_table(ORDERS, "wh/orders", &[1]).await;
    std::fs::write(table.get_metadata_location().await.path(), "{\"format-version\": 2, ").unwrap();
    assert_fails(
        lake.apply_and_wait(build_drop_request(ORDERS, DropMode::Normal)).await,
        Damaged,
        "not valid Iceberg metadata",
    );
    assert!(table.load_pointer().await.is_some() && lake.list_entry_names().await.is_empty());
    lake.apply_and_wait(build_drop_request(ORDERS, DropMode::KeepFiles)).await.unwrap();
}

#[tokio::test]
async fn table_with_missing_metadata_keeps_its_protection_and_pointer() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[1]).await;
    let rename_directory = |from: &str, to: &str| std::fs::rename(lake.root.join(from), lake.root.join(to)).unwrap();
    lake.admin.run_change(Protect { name: parse_name(ORDERS) }).await.unwrap();
    rename_directory("wh/orders", "unmounted");
    assert_reason!(
        lake.apply_and_wait(build_drop_request(ORDERS, DropMode::Normal)).await,
        Refused,
        Reason::Protected { .. }
    );
    rename_directory("unmounted", "wh/orders");
    lake.admin.run_change(Unprotect { name: parse_name(ORDERS) }).await.unwrap();
    rename_directory("wh/orders", "unmounted");
    let entry = lake.drop_table(ORDERS).await;
    rename_directory("unmounted", "wh/orders");
    lake.recover_entry(&entry).await.unwrap();
    assert_eq!(lake.read_row_ids(ORDERS).await, [1]);
}

#[tokio::test]
async fn entry_listing_paginates_and_filters() {
    let lake = TestLake::new().await;
    for table in ["a", "b", "c"] {
        lake.create_table(&format!("prod.sales.{table}"), &format!("wh/{table}"), &[]).await;
        lake.drop_table(&format!("prod.sales.{table}")).await;
        lake.advance_clock("1h");
    }
    let client = lakebin::client::Client::Local(lake.admin.clone());
    let list_leaf_names = async |query: ListEntries| {
        let entries =
            client.list_all_pages(|after| ListEntries { after, limit: Some(1), ..query.clone() }).await.unwrap();
        entries.iter().map(|entry| entry.name.leaf()).collect::<String>()
    };
    assert_eq!(list_leaf_names(ListEntries::default()).await, "cba");
    assert_eq!(
        list_leaf_names(ListEntries { pattern: Some("sales.a".parse().unwrap()), ..Default::default() }).await,
        "a"
    );
    assert_eq!(
        list_leaf_names(ListEntries {
            since: Some(lake.admin.service.clock().now() - chrono::TimeDelta::minutes(150)),
            ..Default::default()
        })
        .await,
        "cb"
    );
    assert_eq!(list_leaf_names(ListEntries { dropped_by: Some("nobody".into()), ..Default::default() }).await, "");
}

#[tokio::test]
async fn hold_is_not_bypassed_through_database_or_recovery() {
    let lake = TestLake::new().await;
    let (ana, _) = lake.create_user("ana", &[(Access::Edit, "prod.sales")]).await;
    lake.create_table(ORDERS, "wh/sales/orders", &[1]).await;
    let database = lake
        .apply_and_wait(DropDatabase { name: parse_name("prod.sales"), cascade: true })
        .await
        .unwrap()
        .entry
        .unwrap();
    for on in [true, false] {
        lake.admin.run_change(Hold { entry: database.to_string(), on }).await.unwrap();
    }
    assert_reason!(lake.apply_and_wait(build_delete_request(ORDERS)).await, Refused, Reason::OnHold { .. });
    lake.recover_entry(database.as_str()).await.unwrap();

    lake.admin.run_change(Hold { entry: lake.drop_table(ORDERS).await, on: true }).await.unwrap();
    ana.run_change(build_recover_request(ORDERS)).await.unwrap();
    assert_reason!(
        ana.create_plan(build_drop_request(ORDERS, DropMode::Normal)).await,
        Refused,
        Reason::Protected { .. }
    );
}

#[tokio::test]
async fn releasing_one_registration_keeps_the_duplicate_protected() {
    let lake = TestLake::new().await;
    lake.open_writer("prod.sales.twin")
        .register(&lake.create_table(ORDERS, "wh/orders", &[1]).await.get_metadata_location().await)
        .await;
    let entry = lake.drop_table(ORDERS).await;
    lake.admin.run_change(Protect { name: parse_name("prod.sales.twin") }).await.unwrap();
    lake.apply_and_wait(Release { entry }).await.unwrap();
    assert_reason!(
        lake.apply_and_wait(build_drop_request("prod.sales.twin", DropMode::Purge)).await,
        Refused,
        Reason::Protected { .. }
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn history_longer_than_the_read_ahead_does_not_stall_recovery() {
    let lake = TestLake::new().await;
    let table = lake.create_table("prod.sales.long", "wh/long", &[0]).await;
    for id in 1..80 {
        table.append(&[id]).await;
    }
    for _ in 0..5 {
        let entry = lake.drop_table("prod.sales.long").await;
        tokio::time::timeout(std::time::Duration::from_secs(120), lake.recover_entry(&entry)).await.unwrap().unwrap();
    }
    assert_eq!(lake.read_row_ids("prod.sales.long").await.len(), 80);
}

#[tokio::test]
async fn nested_databases_recover_parent_first_under_requested_names() {
    let lake = TestLake::new().await;
    lake.create_database("prod.sales.eu").await;
    std::fs::remove_file(lake.create_table(ORDERS, "wh/orders", &[]).await.append(&[1]).await.path()).unwrap();
    let mut entries = Vec::new();
    for database in ["prod.sales.eu", "prod.sales"] {
        entries.push(
            lake.apply_and_wait(DropDatabase { name: parse_name(database), cascade: true })
                .await
                .unwrap()
                .entry
                .unwrap(),
        );
    }
    assert_reason!(lake.recover_entry(entries[0].as_str()).await, Refused, Reason::ParentDatabaseInBin { .. });
    let table = Recover {
        new_name: Some(parse_name("t2")),
        with_database: true,
        allow_missing: true,
        ..build_recover_request(ORDERS)
    };
    let message = lake.admin.run_change(table).await.unwrap().message;
    assert_any!(message.notes, Note::ChildReport { message } if matches!(message.notes[..], [Note::HasFaults { .. }]));
    assert_any!(message.effects, Effect::RecoveredAndRenamed { new_name, .. } if *new_name == parse_name("prod.sales.t2"));
    let nested_outcome = lake
        .admin
        .run_change(Recover { new_name: Some(parse_name("prod.top")), ..build_recover_request(entries[0].as_str()) })
        .await;
    assert_any!(nested_outcome.unwrap().message.effects, Effect::RecoveredDatabase { name, .. } if *name == parse_name("prod.top"));
}

#[tokio::test]
async fn database_drop_plan_lists_tables_with_shorter_retention() {
    let lake = TestLake::new().await;
    lake.create_table(ORDERS, "wh/orders", &[]).await;
    assert!(lake.run_cli("bin rule add prod sales.* 1h --yes").status.success());
    let plan = lake.admin.create_plan(DropDatabase { name: parse_name("prod.sales"), cascade: true }).await.unwrap();
    assert_any!(plan.notes, Note::ShorterRule { name, period } if name.leaf() == "orders" && period.to_string() == "1h");
}
