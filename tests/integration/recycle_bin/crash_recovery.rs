//! A crash or a failure at each storage request of an operation, then a restart.

use lakebin::client::Client;
use lakebin::domain::{Confirmation, EntryState, ErrorKind, Reason};
use lakebin::service::recycle_bin::DropMode;

use crate::support::*;

const TABLE: &str = "prod.sales.t";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Crash,
    /// That request and all later ones fail.
    Outage,
}

impl Fault {
    fn inject_at(self, lake: &TestLake, index: usize) {
        lake.faults.clear();
        let mut request_indexes = 0..;
        if self == Self::Crash {
            lake.faults.crash_at(index)
        } else {
            lake.faults.fail_when(move |_, _| request_indexes.next().unwrap() >= index)
        }
    }
}

async fn assert_live_or_recoverable(lake: &TestLake) {
    let is_live = lake.open_writer(TABLE).load_pointer().await.is_some();
    let entries = lake.list_entries().await;
    assert_eq!(entries.len(), usize::from(!is_live));
    if !is_live {
        assert_eq!(entries[0].state, EntryState::SoftDeleted);
        assert!(!lake.list_files("wh/t").iter().any(|file| file.ends_with(".metadata.json")));
        lake.recover_entry(TABLE).await.unwrap();
    }
    assert_eq!(lake.read_row_ids(TABLE).await, [1, 2]);
}

#[tokio::test]
async fn interrupted_drop_or_recovery_ends_live_or_soft_deleted() {
    for (settings, fault) in [("", Fault::Crash), ("", Fault::Outage), ("trash = 'move'", Fault::Crash)] {
        let mut lake = TestLake::with_settings(settings).await;
        lake.create_table(TABLE, "wh/t", &[1, 2]).await;
        let files = lake.list_files("wh");
        for index in 0.. {
            fault.inject_at(&lake, index);
            let client = Client::Local(lake.admin.clone());
            if client.apply_plan(build_drop_request(TABLE, DropMode::Normal), Confirmation::Force).await.is_ok() {
                lake.admin.service.wait_for_tasks().await;
                let _ = client.run_change(build_recover_request(TABLE)).await;
            }
            let was_injected = lake.faults.requests.lock().len() > index;
            lake.restart().await;
            assert_live_or_recoverable(&lake).await;
            assert_eq!(lake.list_files("wh"), files, "at request {index}");
            if !was_injected {
                assert!(index > 20);
                break;
            }
        }
    }
}

#[tokio::test]
async fn interrupted_deletion_resumes_and_refuses_recovery() {
    let mut lake = TestLake::new().await;
    let mut refusal_count = 0;
    for index in 0.. {
        lake.create_table(TABLE, "wh/t", &[1, 2]).await;
        let entry = lake.drop_table(TABLE).await;
        let files = lake.list_files("wh");
        lake.faults.crash_at(index);
        lake.apply_and_wait(build_delete_request(&entry)).await.unwrap();
        if !lake.faults.has_crashed() {
            break;
        }
        lake.restart().await;
        if lake.list_entries().await[0].state == EntryState::Deleting {
            assert_reason!(lake.recover_entry(&entry).await, ErrorKind::Refused, Reason::DeletionBegun { .. });
            refusal_count += 1;
        } else {
            assert_eq!(lake.list_files("wh"), files);
        }
        lake.run_scheduler_cycle().await;
        assert!(
            lake.list_files("wh").is_empty() && lake.list_entry_names().await.is_empty(),
            "at request {index}: {:?}",
            lake.list_files("wh")
        );
    }
    assert!(refusal_count >= 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_recovery_and_deletion_have_exactly_one_effect() {
    let lake = TestLake::new().await;
    for iteration in 0..10 {
        let table = format!("prod.sales.t{iteration}");
        lake.create_table(&table, &format!("wh/t{iteration}"), &[1]).await;
        let entry = lake.drop_table(&table).await;
        let late_recovery = async {
            tokio::time::sleep(std::time::Duration::from_millis(iteration * 4)).await;
            lake.recover_entry(&entry).await
        };
        match tokio::join!(late_recovery, lake.apply_and_wait(build_delete_request(&entry))).0 {
            Ok(_) => assert_eq!(lake.read_row_ids(&table).await, [1]),
            Err(_) => {
                assert!(
                    lake.list_files(&format!("wh/t{iteration}")).is_empty()
                        && lake.open_writer(&table).load_pointer().await.is_none()
                )
            }
        }
    }
    assert!(lake.list_entry_names().await.is_empty());
}
