//! Injects a crash or a failure at each storage request and database write of each operation.

use std::time::Duration;

use lakebin::client::Client;
use lakebin::domain::{Confirmation, ErrorKind, Note, Reason};
use lakebin::service::recycle_bin::DropMode;

use crate::support::simulation::executor::execute_step;
use crate::support::simulation::fixture::{ResettableFixture, build_write_step};
use crate::support::simulation::harness::{DELTA, Fault, FaultTarget, ICEBERG};
use crate::support::simulation::leaks::assert_no_files_after_purge;
use crate::support::simulation::model::EntryContent;
use crate::support::simulation::sample_cases;
use crate::support::simulation::step::{Step, WriteMode};
use crate::support::{assert_any, assert_reason, build_delete_request, build_drop_request, expect_error};

/// Each case is the `trash` setting, the setup steps, and the step under test.
fn list_cases(database: &str) -> Vec<(&'static str, Vec<Step>, Step)> {
    use Step::*;
    let get_table = || format!("{database}.t");
    let get_new_name = || format!("{database}.u");
    let mut cases = vec![
        ("move", vec![], Drop(get_table())),
        ("move", vec![Drop(get_table())], Recover(1, Some(get_new_name()))),
        ("metadata", vec![Drop(get_table())], Delete(1)),
        ("metadata", vec![], Rename(get_table(), get_new_name())),
        ("metadata", vec![], DropPartition(get_table(), 2)),
        ("metadata", vec![DropPartition(get_table(), 2)], Recover(1, None)),
        ("metadata", vec![DropPartition(get_table(), 2)], Delete(1)),
        ("move", vec![], CleanOrphans(get_table())),
        ("move", vec![], CleanSnapshots(get_table())),
        ("move", vec![CleanSnapshots(get_table())], Recover(1, None)),
        (
            "move",
            vec![CleanOrphans(get_table()), CleanSnapshots(get_table())],
            Restore(get_table(), usize::from(database == DELTA)),
        ),
        ("metadata", vec![CleanOrphans(get_table()), CleanSnapshots(get_table())], AdvanceDays(8)),
    ];
    let back_up = || BackUp { table: get_table(), history: true };
    let change = build_write_step(&get_table(), 5, 1, WriteMode::Overwrite);
    cases.push(("metadata", vec![back_up(), change.clone()], back_up()));
    cases.push(("metadata", vec![back_up()], RestoreBackup { table_index: 0, name: get_new_name(), history: true }));
    // Another table uses the same location.
    let create_at_same_location = Create { name: get_table(), directory: "wh/t".into(), format_version: 2 };
    cases.push((
        "metadata",
        vec![DropPartition(get_table(), 2), Drop(get_table()), create_at_same_location],
        Recover(2, Some(get_new_name())),
    ));
    cases.extend((database == ICEBERG).then(|| ("metadata", vec![], change)));
    cases
}

/// Lists every fault that can affect `step`, from the call counts of a run without faults.
async fn list_faults(fixture: &mut ResettableFixture, step: &Step) -> Vec<Fault> {
    fixture.reset().await;
    let harness = &mut fixture.harness;
    execute_step(&harness.lake, &harness.lake.admin, &harness.model, step).await.unwrap();
    let request_count = harness.lake.faults.requests.lock().len();
    let mut faults: Vec<Fault> = (0..request_count)
        .flat_map(|call_index| [Fault::Crash(call_index), Fault::Once(FaultTarget::Storage, call_index)])
        .collect();
    for (target, write_count) in [
        (FaultTarget::State, harness.state.count_writes().await),
        (FaultTarget::Catalog, harness.catalog.count_writes().await),
    ] {
        faults.extend(
            (0..write_count)
                .flat_map(|call_index| [Fault::Once(target, call_index), Fault::Outage(target, call_index)]),
        );
    }
    faults
}

async fn run_cases(database: &str) {
    let mut fault_count = 0;
    let mut failed_step_count = 0;
    for (index, (trash, setup_steps, step)) in list_cases(database).into_iter().enumerate() {
        // `LAKEBIN_CASE=3` runs one case again.
        if std::env::var("LAKEBIN_CASE").is_ok_and(|case| case != index.to_string()) {
            continue;
        }
        println!("case {index}");
        let mut fixture = ResettableFixture::new(trash, &format!("{database}.t"), &setup_steps).await;
        let faults = list_faults(&mut fixture, &step).await;
        // Reverse order, because later faults interrupt the step after more changes.
        let stride = faults.len();
        for fault in sample_cases(faults.into_iter().rev(), index * 11 + 5, stride) {
            fixture.reset().await;
            let harness = &mut fixture.harness;
            failed_step_count += u32::from(!harness.run_step_with_fault(&step, fault).await);
            fault_count += 1;
            // Every remaining entry must be recoverable, and a purge must then leave no files.
            for (entry_number, entry) in harness.model.bin.clone().into_iter().rev() {
                let is_name_in_use = entry.content == EntryContent::Table
                    && harness.model.find_live_table(&format!("{database}.t")).is_some();
                harness.run_step(&Step::Recover(entry_number, is_name_in_use.then(|| format!("{database}.v")))).await;
            }
            assert_no_files_after_purge(harness).await;
        }
    }
    println!("{database}: {fault_count} faults, of which {failed_step_count} failed their step");
    assert!(failed_step_count > 0);
}

#[tokio::test]
async fn no_fault_loses_a_row_or_leaks_a_file_of_an_iceberg_table() {
    run_cases(ICEBERG).await;
}

#[tokio::test]
async fn no_fault_loses_a_row_or_leaks_a_file_of_a_delta_table() {
    run_cases(DELTA).await;
}

/// Regression cases that the sample in `run_cases` may skip.
#[tokio::test]
async fn state_database_write_outage_leaves_no_partial_state_or_blocked_caller() {
    let table = format!("{DELTA}.t");
    let other = format!("{DELTA}.u");
    let mut fixture = ResettableFixture::new("metadata", &table, &[Step::DropPartition(table.clone(), 2)]).await;
    for write in 0..2 {
        fixture.reset().await;
        fixture.harness.run_step_with_fault(&Step::Recover(1, None), Fault::Outage(FaultTarget::State, write)).await;
    }

    // No job can record a result from here on.
    fixture.reset().await;
    let trigger_sql = "CREATE TRIGGER full BEFORE INSERT ON lakebin_job_results BEGIN SELECT RAISE(FAIL, 'full'); END";
    let harness = &mut fixture.harness;
    harness.state.execute_sql(trigger_sql.into()).await;
    let client = Client::Local(harness.lake.admin.clone());
    let job = client
        .apply_plan(build_delete_request(&harness.model.bin[&1].id), Confirmation::Force)
        .await
        .unwrap()
        .job
        .unwrap();
    let assertions = async {
        assert_reason!(client.wait_for_job(&job, |_| {}).await, ErrorKind::Failed, Reason::JobInterrupted { .. });
        let rename_result =
            execute_step(&harness.lake, &harness.lake.admin, &harness.model, &Step::Rename(table.clone(), other)).await;
        assert_any!(expect_error(rename_result, ErrorKind::Failed).notes, Note::KeepsName);
    };
    tokio::time::timeout(Duration::from_secs(600), assertions)
        .await
        .expect("timed out waiting for a job that has no runner");
    assert_eq!(harness.lake.read_row_ids(&table).await, [3]);
}

#[tokio::test]
async fn registered_backup_is_never_treated_as_unfinished() {
    let table = format!("{ICEBERG}.t");
    let harness = &mut ResettableFixture::new("metadata", &table, &[]).await.harness;
    let back_up = Step::BackUp { table, history: false };
    let backup_name = harness.model.get_backup_name(0);
    let trigger_sql = "CREATE TRIGGER stuck BEFORE DELETE ON lakebin_records BEGIN SELECT RAISE(FAIL, 'stuck'); END";
    harness.state.execute_sql(trigger_sql.into()).await;
    assert!(execute_step(&harness.lake, &harness.lake.admin, &harness.model, &back_up).await.is_err());
    harness.state.execute_sql("DROP TRIGGER stuck".into()).await;

    // Register the backup in another catalog.
    let lake = &harness.lake;
    let metadata = harness.lake.open_writer(&backup_name).get_metadata_location().await;
    lake.apply_and_wait(build_drop_request(&backup_name, DropMode::KeepFiles)).await.unwrap();
    execute_step(lake, &lake.admin, &harness.model, &back_up).await.unwrap();
    lake.open_writer("other.db.taken").register(&metadata).await;
    assert_eq!([lake.read_row_ids("other.db.taken").await, lake.read_row_ids(&backup_name).await], [[2, 3], [2, 3]]);
    assert_ne!(lake.open_writer(&backup_name).get_metadata_location().await.parent(), metadata.parent());
}
