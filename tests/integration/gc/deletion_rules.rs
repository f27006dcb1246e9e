//! The five deletion rules, on inputs that have caused data loss in other tools.

use std::os::unix::fs::symlink;

use lakebin::domain::{Location, OperationStatus};
use lakebin::service::recycle_bin::{DropMode, Exclude, Hold, Rename};
use lakebin::storage::RequestKind;
use serde_json::json;

use crate::support::*;

const TABLE: &str = "prod.sales.t";
const OTHER_TABLE: &str = "prod.sales.u";

async fn assert_blocked(lake: &TestLake, entry: &str, expected_text: &str) {
    assert_not_deleted(lake, entry, OperationStatus::Refused, expected_text).await
}
async fn assert_not_deleted(lake: &TestLake, entry: &str, status: OperationStatus, expected_text: &str) {
    let files = lake.list_files("wh");
    let result = lake.try_delete_entry(entry).await;
    assert!(result.status == status && result.message.contains(expected_text), "{result:?}");
    assert_eq!(lake.list_files("wh"), files);
    assert!(
        lake.list_entries()
            .await
            .iter()
            .any(|row| row.id.as_str() == entry && row.blocked.as_ref() == Some(&result.message))
    );
}

async fn exclude_from_checks(lake: &TestLake, target: &str) {
    lake.admin.run_change(Exclude { target: parse_name(target), on: true }).await.unwrap();
}

#[tokio::test]
async fn deletion_removes_every_kind_of_table_file() {
    let lake = TestLake::new().await;
    let table = lake
        .create_table_with(TABLE, "wh/t", json!({"properties": {"write.metadata.previous-versions-max": "1"}}))
        .await;
    let data = table.append(&[1, 2]).await;
    table.create_tag("before").await;
    table.delete_rows(&[1]).await;
    let build_statistics = |file| json!({"snapshot-id": 1, "statistics-path": lake.write_file(file)});
    table
        .commit_updates(json!([
            {"action": "set-statistics", "statistics": build_statistics("wh/t/stats/1.puffin")},
            {"action": "set-partition-statistics", "partition-statistics": build_statistics("wh/t/stats/1.parquet")},
        ]))
        .await;
    for orphan_file in [
        "data/failed-write.parquet",
        "metadata/version-hint.text",
        &format!("data/.{}.crc", data.file_name()),
        "stats/.1.puffin.crc",
    ] {
        lake.write_file(&format!("wh/t/{orphan_file}"));
    }
    assert_eq!(lake.read_row_ids(TABLE).await, [2]);
    let files = lake.list_files("wh");
    let bytes: u64 = files.iter().map(|file| lake.root.join("wh").join(file).metadata().unwrap().len()).sum();
    let result = lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert_eq!((result.size.files, result.size.bytes), (files.len() as u64, bytes));
    assert!(lake.list_files("wh").is_empty() && !lake.root.join("wh/t").exists());
}

#[tokio::test]
async fn special_characters_and_uri_forms_resolve_to_the_right_files() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[]).await;
    let referencing_table = lake.create_table(OTHER_TABLE, "wh/u", &[]).await;
    let directory = lake.root.join("wh/t/data").display().to_string();
    for (id, partition) in (0..).zip(["a b", "a~b", "a%20b", "a%b", "a#1", "ä", "a//b"]) {
        table.append_at(&format!("file:{directory}/p={partition}/dead.parquet").parse().unwrap(), &[id]).await;
        table.append_at(&format!("file://{directory}/p={partition}/live.parquet").parse().unwrap(), &[id]).await;
        referencing_table.append_at(&format!("{directory}/p={partition}/live.parquet").parse().unwrap(), &[id]).await;
    }
    let before = lake.list_files("wh/t").len();
    let result = lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert!(lake.list_files("wh/t").iter().all(|file| file.ends_with("live.parquet")));
    assert_eq!((result.size.files as usize, lake.read_row_ids(OTHER_TABLE).await), (before - 7, (0..7).collect()));
}

#[tokio::test]
async fn unknown_scheme_blocks_deletion() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    let statistics = json!({"snapshot-id": 1, "statistics-path": "myfs://host/wh/t/data/1.parquet"});
    lake.create_table(OTHER_TABLE, "wh/u", &[1])
        .await
        .commit_updates(json!([{"action": "set-statistics", "statistics": statistics}]))
        .await;
    assert_blocked(&lake, &lake.drop_table(TABLE).await, "myfs://").await;
}

#[tokio::test]
async fn table_with_a_common_directory_prefix_is_untouched() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.create_table(OTHER_TABLE, "wh/t_2", &[2]).await;
    lake.write_file("wh/t_2/data/in-flight.parquet");
    let files = lake.list_files("wh/t_2");
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert_eq!((lake.list_files("wh/t").len(), lake.list_files("wh/t_2")), (0, files));
}

#[tokio::test]
async fn deletion_in_a_shared_directory_removes_only_own_files() {
    for (directory, is_known) in [("wh/t", true), ("wh/t/data/inner", true), ("wh", true), ("wh/t", false)] {
        let lake = TestLake::new().await;
        let other_table = lake.create_table("other.db.u", directory, &[2]).await;
        lake.write_file("wh/t/data/in-flight.parquet");
        let files = lake.list_files("wh");
        let metadata = other_table.get_metadata_location().await;
        if !is_known {
            lake.apply_and_wait(build_drop_request("other.db.u", DropMode::KeepFiles)).await.unwrap();
        }
        lake.create_table(TABLE, "wh/t", &[1]).await;
        lake.delete_entry(&lake.drop_table(TABLE).await).await;
        assert_eq!(lake.list_files("wh"), files, "{directory}");
        if !is_known {
            other_table.register(&metadata).await;
        }
        assert_eq!(lake.read_row_ids("other.db.u").await, [2]);
    }
}

#[tokio::test]
async fn renamed_table_survives_the_deletion_of_its_successor() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.admin
        .run_change(Rename { name: parse_name(TABLE), new_name: parse_name(OTHER_TABLE), kind: None })
        .await
        .unwrap();
    let files = lake.list_files("wh");
    lake.create_table(TABLE, "wh/t", &[2]).await;
    let entry = lake.drop_table(TABLE).await;
    assert_eq!(lake.read_row_ids(OTHER_TABLE).await, [1]);
    lake.delete_entry(&entry).await;
    assert_eq!((lake.read_row_ids(OTHER_TABLE).await, lake.list_files("wh")), (vec![1], files));
}

#[tokio::test]
async fn imported_and_unrelated_files_are_retained() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    table.append_at(&lake.get_location("wh/landing/imported.parquet"), &[2]).await;
    lake.write_file("wh/t/notes.txt");
    let message = lake.delete_entry(&lake.drop_table(TABLE).await).await.message;
    assert_eq!(lake.list_files("wh"), ["landing/imported.parquet".to_owned(), "t/notes.txt".to_owned()].into());
    assert!(
        message.contains("Kept 1 file outside") && message.contains("Kept 1 file that the table does not reach"),
        "{message}"
    );
}

#[tokio::test]
async fn only_referenced_files_under_a_previous_write_path_are_deleted() {
    let lake = TestLake::new().await;
    let table = lake
        .create_table_with(TABLE, "wh/t", json!({"properties": {"write.data.path": lake.get_location("wh/pool")}}))
        .await;
    table.append_at(&lake.get_location("wh/pool/ours.parquet"), &[1]).await;
    table.commit_updates(json!([{"action": "remove-properties", "removals": ["write.data.path"]}])).await;
    lake.write_file("wh/pool/theirs.parquet");
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert_eq!(lake.list_files("wh"), ["pool/theirs.parquet".to_owned()].into());
}

#[tokio::test]
async fn file_referenced_by_any_snapshot_of_any_table_or_entry_is_retained() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[]).await;
    let live_table = lake.create_table("other.db.clone", "other/clone", &[]).await;
    let dropped_table = lake.create_table(OTHER_TABLE, "wh/u", &[]).await;
    // The first deletion caches each table's referenced prefixes. The appends below make that cache stale.
    lake.create_table("prod.sales.warm", "wh/warm", &[0]).await;
    lake.delete_entry(&lake.drop_table("prod.sales.warm").await).await;
    live_table.append_at(&table.append(&[1]).await, &[1]).await;
    live_table.create_tag("old").await;
    live_table.commit_updates(json!([{"action": "remove-snapshot-ref", "ref-name": "main"}])).await;
    dropped_table.append_at(&table.append(&[2]).await, &[2]).await;
    let other_entry = lake.drop_table(OTHER_TABLE).await;

    let message = lake.delete_entry(&lake.drop_table(TABLE).await).await.message;
    assert!(message.contains("that other.db.clone needs") && message.contains(&other_entry), "{message}");
    assert_eq!(
        (
            lake.list_files("wh/t").len(),
            lake.read_row_ids(&other_entry).await,
            lake.read_row_ids("other.db.clone").await
        ),
        (2, vec![2], vec![])
    );
}

#[tokio::test]
async fn move_to_trash_skips_files_referenced_by_other_tables() {
    let lake = TestLake::with_settings("trash = 'move'").await;
    let shared = lake.create_table(TABLE, "wh/t", &[1]).await.append(&[2]).await;
    lake.create_table(OTHER_TABLE, "wh/u", &[]).await.append_at(&shared, &[2]).await;
    let entry = lake.drop_table(TABLE).await;
    assert_eq!(
        (lake.list_files("wh/t").len(), lake.read_row_ids(OTHER_TABLE).await, lake.read_row_ids(&entry).await),
        (1, vec![2], vec![1, 2])
    );
}

#[tokio::test]
async fn duplicate_registration_stays_readable_after_drop_and_deletion() {
    let lake = TestLake::with_settings("trash = 'move'").await;
    let duplicate = lake.open_writer("other.db.twin");
    duplicate.register(&lake.create_table(TABLE, "wh/t", &[1]).await.get_metadata_location().await).await;
    duplicate.append(&[2]).await;
    let files = lake.list_files("wh/t");
    let entry = lake.drop_table(TABLE).await;
    assert_eq!((lake.read_row_ids("other.db.twin").await, lake.list_files("wh/t")), (vec![1, 2], files.clone()));
    // The files are retained even after the duplicate is unregistered.
    lake.apply_and_wait(build_drop_request("other.db.twin", DropMode::KeepFiles)).await.unwrap();
    lake.delete_entry(&entry).await;
    assert_eq!(lake.list_files("wh"), files.iter().map(|file| format!("t/{file}")).collect());
}

#[tokio::test]
async fn deleting_one_duplicate_entry_keeps_the_other_recoverable() {
    for retained_index in 0..2 {
        let lake = TestLake::new().await;
        lake.open_writer(OTHER_TABLE)
            .register(&lake.create_table(TABLE, "wh/t", &[1]).await.get_metadata_location().await)
            .await;
        let entries = [lake.drop_table(TABLE).await, lake.drop_table(OTHER_TABLE).await];
        assert_eq!(lake.read_row_ids(&entries[0]).await, [1]);
        lake.delete_entry(&entries[1 - retained_index]).await;
        lake.recover_entry(&entries[retained_index]).await.unwrap();
        assert_eq!(lake.read_row_ids([TABLE, OTHER_TABLE][retained_index]).await, [1]);
    }
}

#[tokio::test]
async fn symlinks_are_resolved_for_references_and_not_followed_for_deletion() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[]).await;
    let via_directory_link = table.append(&[1]).await;
    let via_file_link = table.append(&[2]).await;
    lake.write_file("precious/keep.txt");
    symlink(lake.root.join("precious"), lake.root.join("wh/t/data/link")).unwrap();
    table.append_at(&lake.get_location("wh/t/data/link/behind.parquet"), &[3]).await;

    let referencing_table = lake.create_table(OTHER_TABLE, "wh/u", &[]).await;
    symlink(lake.root.join("wh"), lake.root.join("alias")).unwrap();
    referencing_table.append_at(&lake.get_location("alias/t/data").join(via_directory_link.file_name()), &[1]).await;
    let link: Location = referencing_table.append(&[2]).await;
    std::fs::remove_file(link.path()).unwrap();
    symlink(via_file_link.path(), link.path()).unwrap();

    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert_eq!((lake.list_files("precious").len(), lake.read_row_ids(OTHER_TABLE).await), (2, vec![1, 2]));
}

#[tokio::test]
async fn file_written_after_drop_blocks_deletion_until_excluded() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    let entry = lake.drop_table(TABLE).await;
    let late_file = std::fs::File::options().write(true).open(lake.write_file("wh/t/data/late.parquet")).unwrap();
    late_file.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(5)).unwrap();
    assert_blocked(&lake, &entry, "late.parquet was written after the drop").await;
    exclude_from_checks(&lake, &entry).await;
    lake.delete_entry(&entry).await;
    assert_eq!(lake.list_files("wh"), ["t/data/late.parquet".to_owned()].into());
}

#[tokio::test]
async fn entry_in_trash_neither_retains_nor_is_blocked_by_successors_orphans() {
    let lake = TestLake::with_settings("trash = 'move'").await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    let entry = lake.drop_table(TABLE).await;
    lake.create_table(OTHER_TABLE, "wh/t", &[2]).await;
    let write_late_file = |file| {
        let late_file = std::fs::File::options().write(true).open(lake.write_file(file)).unwrap();
        late_file.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(5)).unwrap();
    };
    write_late_file("wh/t/data/abandoned.parquet");
    lake.advance_clock("4d");
    assert_eq!(lake.list_planned_files(build_orphans_request(OTHER_TABLE)).await, ["wh/t/data/abandoned.parquet"]);
    lake.delete_entry(&lake.drop_table(OTHER_TABLE).await).await;
    assert_eq!((lake.list_files("wh/t").len(), lake.read_row_ids(&entry).await), (0, vec![1]));

    write_late_file("wh/t/data/stray.parquet");
    write_late_file("wh/t/metadata/00002-x.metadata.json");
    assert_blocked(&lake, &entry, "metadata.json was written after the drop").await;
    std::fs::remove_file(lake.root.join("wh/t/metadata/00002-x.metadata.json")).unwrap();
    lake.delete_entry(&entry).await;
    assert_eq!(lake.list_files("wh"), ["t/data/stray.parquet".to_owned()].into());
}

#[tokio::test]
async fn cleanup_entry_retains_files_after_manifests_move_to_trash() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[]).await;
    table.append_at(&lake.get_location("wh/t/import/a.parquet"), &[1]).await;
    table.overwrite(&[2]).await;
    lake.advance_clock("1h");
    lake.apply_and_wait(build_expiry_request(TABLE, "1m")).await.unwrap().entry.unwrap();
    lake.drop_table(TABLE).await;
    let successor = json!({"name": "u", "schema": build_schema(), "location": lake.get_location("wh/t")});
    assert_eq!(lake.start_server().await.send_request("POST /v1/prod/namespaces/sales/tables", successor).await.0, 200);
    lake.advance_clock("4d");
    assert!(lake.root.join("wh/t/import/a.parquet").exists());
    assert_eq!(lake.list_planned_files(build_orphans_request(OTHER_TABLE)).await, [""; 0]);
}

#[tokio::test]
async fn corrupt_manifest_blocks_deletion_and_is_named() {
    type CorruptBytes = fn(&[u8]) -> Vec<u8>;
    let header_only: CorruptBytes = |bytes| {
        let marker = &bytes[bytes.len() - 16..];
        bytes[..bytes.windows(16).position(|window| window == marker).unwrap() + 16].to_vec()
    };
    for corrupt in [header_only, |bytes| bytes[..bytes.len() - 20].to_vec(), |_| b"junk".to_vec()] {
        for (directory, suffix) in [("wh/t", "-m0.avro"), ("wh/u", "-m0.avro"), ("wh/u", "")] {
            let lake = TestLake::new().await;
            lake.create_table(TABLE, "wh/t", &[1]).await;
            lake.create_table(OTHER_TABLE, "wh/u", &[1]).await;
            let entry = lake.drop_table(TABLE).await;
            let file = lake
                .list_files(directory)
                .into_iter()
                .find(|file| if suffix.is_empty() { file.contains("snap-") } else { file.ends_with(suffix) })
                .unwrap();
            let path = lake.root.join(directory).join(&file);
            std::fs::write(&path, corrupt(&std::fs::read(&path).unwrap())).unwrap();
            assert_blocked(&lake, &entry, &file).await;
            exclude_from_checks(&lake, if directory == "wh/t" { &entry } else { OTHER_TABLE }).await;
            lake.delete_entry(&entry).await;
        }
    }
}

#[tokio::test]
async fn corrupt_entry_blocks_deletion_but_not_location_reuse() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.create_table(OTHER_TABLE, "wh/u", &[2]).await;
    let entry = lake.drop_table(TABLE).await;
    lake.drop_table(OTHER_TABLE).await;
    let manifest = lake.list_files("wh/u").into_iter().find(|file| file.ends_with("-m0.avro")).unwrap();
    lake.write_file(&format!("wh/u/{manifest}"));
    let table = json!({"name": "t", "location": lake.get_location("wh/t"), "schema": build_schema()});
    lake.start_server().await.send_expecting_success("POST /v1/prod/namespaces/sales/tables", table).await;
    assert!(lake.list_files("wh/t/data").is_empty());
    assert_blocked(&lake, &entry, &manifest).await;
}

#[tokio::test]
async fn unreachable_catalog_blocks_deleting_and_nothing_else() {
    let mut lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    std::fs::remove_file(lake.root.join("other.db")).unwrap();
    lake.restart().await;
    lake.recover_entry(&lake.drop_table(TABLE).await).await.unwrap();
    let entry = lake.drop_table(TABLE).await;
    assert_not_deleted(&lake, &entry, OperationStatus::Failed, "cannot open the catalog other").await;
    exclude_from_checks(&lake, "other").await;
    lake.delete_entry(&entry).await;
}

#[tokio::test]
async fn failed_listing_or_newer_format_version_blocks_deletion() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    let entry = lake.drop_table(TABLE).await;
    let files = lake.list_files("wh");
    lake.faults.fail_when(|request, _| request == RequestKind::List);
    assert_eq!((lake.try_delete_entry(&entry).await.status, lake.list_files("wh")), (OperationStatus::Failed, files));
    lake.faults.clear();
    lake.create_table(OTHER_TABLE, "wh/u", &[1]).await.edit_metadata(|json| json["format-version"] = 4.into()).await;
    assert_blocked(&lake, &entry, "format version 4").await;
    lake.recover_entry(&entry).await.unwrap();
}

#[tokio::test]
async fn failed_deletes_are_retried_and_counted() {
    let lake = TestLake::new().await;
    let undeletable_file = lake.create_table(TABLE, "wh/t", &[1]).await.append(&[2]).await;
    let entry = lake.drop_table(TABLE).await;
    let mut failed_once = std::collections::HashSet::new();
    lake.faults.fail_when(move |request, file| {
        request == RequestKind::Delete && (*file == undeletable_file || failed_once.insert(file.clone()))
    });
    let result = lake.try_delete_entry(&entry).await;
    assert!(result.message.starts_with("deleted 1 file") && result.message.contains("failed on 1 file"), "{result:?}");
    assert_eq!(lake.list_files("wh/t/metadata").len(), 4, "manifests stay while a data file does");
    lake.faults.clear();
    lake.run_scheduler_cycle().await;
    assert!(lake.list_files("wh").is_empty());
}

#[tokio::test]
async fn cached_reference_check_reads_only_changed_metadata() {
    let lake = TestLake::new().await;
    let changing_table = lake.create_table(OTHER_TABLE, "wh/u", &[1, 2, 3]).await;
    lake.create_table("prod.sales.quiet", "wh/quiet", &[1]).await;
    for directory in ["wh/t1", "wh/t2"] {
        lake.create_table(TABLE, directory, &[1]).await;
        let entry = lake.drop_table(TABLE).await;
        changing_table.append(&[4]).await;
        lake.faults.clear();
        lake.delete_entry(&entry).await;
    }
    let count_requests = |directory| {
        lake.faults.requests.lock().iter().filter(|(_, file)| lake.get_location(directory).contains(file)).count()
    };
    assert_eq!(
        (count_requests("wh/quiet"), count_requests("wh/u")),
        (0, 3),
        "the new metadata file, manifest list and manifest"
    );
}

#[tokio::test]
async fn metadata_is_restored_for_duplicate_registration_after_catalog_outage() {
    let mut lake = TestLake::new().await;
    lake.open_writer("other.db.twin")
        .register(&lake.create_table(TABLE, "wh/t", &[1]).await.get_metadata_location().await)
        .await;
    let [original_path, moved_path] = ["other.db", "away.db"].map(|file| lake.root.join(file));
    std::fs::rename(&original_path, &moved_path).unwrap();
    lake.restart().await;
    let entry = lake.drop_table(TABLE).await;
    std::fs::rename(&moved_path, &original_path).unwrap();
    lake.run_scheduler_cycle().await;
    assert_eq!(lake.read_row_ids("other.db.twin").await, [1]);
    lake.delete_entry(&entry).await;
    assert_eq!(lake.read_row_ids("other.db.twin").await, [1]);
}

#[tokio::test]
async fn files_much_older_than_the_table_are_retained() {
    let lake = TestLake::new().await;
    lake.write_file("wh/t/data/export.parquet");
    lake.advance_clock("2d");
    lake.create_table(TABLE, "wh/t", &[1]).await;
    lake.delete_entry(&lake.drop_table(TABLE).await).await;
    assert_eq!(lake.list_files("wh"), ["t/data/export.parquet".to_owned()].into());
}

#[tokio::test]
async fn lifting_a_hold_deletes_no_imported_file() {
    let lake = TestLake::new().await;
    let table = lake.create_table(TABLE, "wh/t", &[1]).await;
    table.append_at(&lake.get_location("wh/landing/imported.parquet"), &[2]).await;
    let entry = lake.drop_table(TABLE).await;
    lake.admin.run_change(Hold { entry: entry.clone(), on: true }).await.unwrap();
    lake.recover_entry(&entry).await.unwrap();
    let hold_entry = lake.list_entries().await.remove(0).id.to_string();
    table.overwrite(&[3]).await;
    lake.advance_clock("1s");
    let expiry = lake.apply_and_wait(build_expiry_request(TABLE, "0s")).await.unwrap().entry.unwrap();
    lake.delete_entry(expiry.as_str()).await;

    lake.admin.run_change(Hold { entry: hold_entry.clone(), on: false }).await.unwrap();
    lake.delete_entry(&hold_entry).await;

    assert_eq!((lake.list_files("wh/landing").len(), lake.list_files("wh/t/data").len()), (1, 1));
    assert_eq!(lake.read_row_ids(TABLE).await, [3]);
}

/// Writes an edited copy of the table's metadata to `relative_path`, which no catalog points to.
async fn copy_metadata(lake: &TestLake, relative_path: &str, edit: impl FnOnce(&mut serde_json::Value)) -> Location {
    let mut metadata = json!(lake.open_writer(TABLE).read_metadata().await);
    edit(&mut metadata);
    std::fs::write(lake.write_file(relative_path), metadata.to_string()).unwrap();
    lake.get_location(relative_path)
}

#[tokio::test]
async fn expiring_a_metadata_copy_deletes_nothing_of_the_original() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    let metadata = copy_metadata(&lake, "wh/u/metadata/00000-copy.metadata.json", |metadata| {
        metadata["table-uuid"] = json!(uuid::Uuid::new_v4());
        metadata["location"] = json!(lake.get_location("wh/u"));
    });
    let copy = lake.open_writer(OTHER_TABLE);
    copy.register(&metadata.await).await;
    drop_bypassing_lakebin(&lake, TABLE).await;
    let original_files = lake.list_files("wh/t");
    copy.overwrite(&[2]).await;
    lake.advance_clock("1s");

    let expiry = lake.apply_and_wait(build_expiry_request(OTHER_TABLE, "0s")).await.unwrap().entry.unwrap();
    lake.delete_entry(expiry.as_str()).await;

    assert_eq!(lake.list_files("wh/t"), original_files);
}

#[tokio::test]
async fn a_table_with_newer_metadata_is_retained_and_its_deletion_restores_no_data_file() {
    let lake = TestLake::new().await;
    lake.create_table(TABLE, "wh/t", &[1]).await;
    copy_metadata(&lake, "wh/t/metadata/00009-newer.metadata.json", |metadata| {
        metadata["last-updated-ms"] = json!(metadata["last-updated-ms"].as_i64().unwrap() + 1);
    })
    .await;
    let entry = lake.drop_table(TABLE).await;
    assert!(lake.list_entries().await[0].external.is_some());

    std::fs::remove_dir_all(lake.root.join("wh/t/data")).unwrap();
    assert_eq!(lake.read_row_ids(TABLE).await, [1]);
    lake.delete_entry(&entry).await;

    assert!(lake.list_files("wh").iter().all(|file| file.starts_with("t/metadata/")));
}
