//! Two services on the same catalogs. One is paused at a storage request while the other runs a step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use lakebin::domain::{Caller, ErrorKind, Location, Result};
use lakebin::service::{Options, Service, Session};
use lakebin::storage::{Interceptor, RequestKind};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::support::TestLake;
use crate::support::simulation::executor::execute_step;
use crate::support::simulation::fixture::{ResettableFixture, build_write_step};
use crate::support::simulation::harness::{DELTA, Harness, ICEBERG};
use crate::support::simulation::model::Model;
use crate::support::simulation::step::{Step, WriteMode};
use crate::support::simulation::{is_long_run, sample_cases};

/// Blocks the storage requests from `pause_index` on, until `released` is cancelled.
#[derive(Default)]
struct PausingInterceptor {
    pause_index: usize,
    requests: Mutex<Vec<RequestKind>>,
    reached: CancellationToken,
    released: CancellationToken,
}

#[async_trait]
impl Interceptor for PausingInterceptor {
    async fn before_request(&self, request: RequestKind, _: &Location) -> Result<()> {
        self.requests.lock().push(request);
        if self.requests.lock().len() > self.pause_index {
            self.reached.cancel();
            self.released.cancelled().await;
        }
        Ok(())
    }
}

async fn open_second_session(lake: &TestLake, interceptor: Option<Arc<dyn Interceptor>>) -> Session {
    let options = Options { interceptor, clock: lake.admin.service.clock().clone(), read_only: false };
    Service::open(&lake.config, options).await.unwrap().session(Caller::administrator("second"))
}

/// Asserts that the final state matches a serial order of the successful steps. Returns the requests of `first`.
async fn run_race(harness: &mut Harness, [first, second]: [&Step; 2], pause_index: usize) -> Vec<RequestKind> {
    let lake = &harness.lake;
    let pause = Arc::new(PausingInterceptor { pause_index, ..PausingInterceptor::default() });
    let server = open_second_session(lake, Some(pause.clone())).await;
    let paused_step = async {
        let _signal_reached_on_drop = pause.reached.clone().drop_guard();
        execute_step(lake, &server, &harness.model, first).await
    };
    let concurrent_step = async {
        pause.reached.cancelled().await;
        let _release_on_drop = pause.released.clone().drop_guard();
        let mut execution = Box::pin(execute_step(lake, &lake.admin, &harness.model, second));
        loop {
            let request_count = lake.faults.requests.lock().len();
            match tokio::time::timeout(Duration::from_millis(100), &mut execution).await {
                Ok(result) => return result,
                // No new request: `second` is probably waiting for a lock. If it is only slow, both steps run
                // concurrently, which must also be correct.
                Err(_) if lake.faults.requests.lock().len() == request_count => pause.released.cancel(),
                Err(_) => {}
            }
        }
    };
    let results = tokio::join!(paused_step, concurrent_step);
    println!("{first:?}, at request {pause_index} paused for {second:?}: {results:?}");
    let successful_steps: Vec<&Step> = [(first, results.0), (second, results.1)]
        .into_iter()
        .filter_map(|(step, result)| result.ok().map(|()| step))
        .collect();
    assert!(!successful_steps.is_empty(), "both steps failed");

    let apply_to_model = |model: Model, step: &&Step| match step {
        // Deleting an entry that has already left the bin reports success.
        Step::Delete(entry) if !model.bin.contains_key(entry) => Some(model),
        _ => model.apply_step(step),
    };
    let serial_outcomes = [
        successful_steps.iter().try_fold(harness.model.clone(), apply_to_model),
        successful_steps.iter().rev().try_fold(harness.model.clone(), apply_to_model),
    ];
    harness.assert_matches_one_of(serial_outcomes.into_iter().flatten().collect(), &[first, second]).await;
    pause.requests.lock().clone()
}

/// Each case is the `trash` setting, the setup steps, and the two concurrent steps.
fn list_cases(database: &str) -> Vec<(&'static str, Vec<Step>, [Step; 2])> {
    use Step::*;
    let get_table = || format!("{database}.t");
    let get_new_name = || format!("{database}.u");
    let build_append = || build_write_step(&get_table(), 5, 2, WriteMode::Append);
    let (first_version, cleanup) = match database {
        DELTA => (1, CleanOrphans(get_table())),
        _ => (0, CleanSnapshots(get_table())),
    };
    vec![
        ("metadata", vec![Drop(get_table())], [Recover(1, None), AdvanceDays(8)]),
        ("move", vec![Drop(get_table())], [Recover(1, None), Recover(1, Some(get_new_name()))]),
        ("metadata", vec![], [build_append(), Drop(get_table())]),
        ("move", vec![], [build_append(), cleanup.clone()]),
        ("metadata", vec![], [build_append(), DropPartition(get_table(), 2)]),
        ("metadata", vec![Drop(get_table())], [Hold(1, true), Delete(1)]),
        ("move", vec![], [Restore(get_table(), first_version), cleanup.clone()]),
        ("metadata", vec![cleanup], [Restore(get_table(), first_version), Delete(1)]),
    ]
}

async fn run_cases(database: &str) {
    let mut race_count = 0;
    for (index, (trash, setup_steps, [first, second])) in list_cases(database).into_iter().enumerate() {
        let mut fixture = ResettableFixture::new(trash, &format!("{database}.t"), &setup_steps).await;
        for pair in sample_cases([[&first, &second], [&second, &first]], index + usize::from(database == ICEBERG), 2) {
            fixture.reset().await;
            let requests = run_race(&mut fixture.harness, pair, usize::MAX).await;
            // The sample pauses between planning and the first write.
            let first_write_index =
                requests.iter().position(|request| !matches!(request, RequestKind::Read | RequestKind::List));
            for pause_index in sample_cases(0..requests.len(), first_write_index.unwrap_or(0), requests.len().max(1)) {
                fixture.reset().await;
                run_race(&mut fixture.harness, pair, pause_index).await;
                // Expire the entries, which deletes the files of a cleanup that lost the race.
                fixture.harness.run_step(&Step::AdvanceDays(8)).await;
                race_count += 1;
            }
        }
    }
    println!("{database}: {race_count} races");
    assert!(race_count > 0);
}

#[tokio::test]
async fn recovery_races_with_drop_of_restored_backup_with_same_file_names() {
    let table = format!("{DELTA}.t_2");
    let mut race_count = 0;
    let setup_steps = [
        build_write_step(&table, 5, 2, WriteMode::Append),
        Step::BackUp { table: table.clone(), history: false },
        Step::Drop(table.clone()),
        Step::RestoreBackup { table_index: 1, name: table.clone(), history: false },
    ];
    let mut fixture = ResettableFixture::new("metadata", &format!("{DELTA}.t"), &setup_steps).await;
    let recover = Step::Recover(1, None);
    for removal in [Step::Purge(table.clone()), Step::Drop(table)] {
        fixture.reset().await;
        let requests = run_race(&mut fixture.harness, [&removal, &recover], usize::MAX).await;
        // The sample is the requests adjacent to a delete or a move.
        let is_mutation = |request: &RequestKind| matches!(request, RequestKind::Delete | RequestKind::Move);
        let is_sampled = |pause_index: &usize| {
            is_long_run() || requests[pause_index.saturating_sub(1)..pause_index + 2].iter().any(is_mutation)
        };
        for pause_index in (0..requests.len() - 1).filter(is_sampled) {
            fixture.reset().await;
            run_race(&mut fixture.harness, [&removal, &recover], pause_index).await;
            race_count += 1;
        }
    }
    println!("equal files: {race_count} races");
    assert!(race_count > 0);
}

#[tokio::test]
async fn concurrent_iceberg_steps_are_serializable() {
    run_cases(ICEBERG).await;
}

#[tokio::test]
async fn concurrent_delta_steps_are_serializable() {
    run_cases(DELTA).await;
}

#[tokio::test]
async fn thirty_two_writers_and_a_cleanup_lose_no_acknowledged_row() {
    let mut harness = Harness::new("move").await;
    let table = format!("{ICEBERG}.t");
    harness.run_step(&Step::Create { name: table.clone(), directory: "wh/t".into(), format_version: 2 }).await;
    harness.run_step(&build_write_step(&table, 100, 1, WriteMode::Append)).await;
    harness.run_step(&build_write_step(&table, 101, 1, WriteMode::Overwrite)).await;
    harness.run_step(&Step::AdvanceDays(2)).await;
    let lake = &harness.lake;
    let model = &harness.model;
    let servers = [lake.admin.clone(), open_second_session(lake, None).await];

    // In each iteration, all pending steps run concurrently.
    let mut pending_steps: Vec<Step> = (0..32).map(|id| build_write_step(&table, id, 1, WriteMode::Append)).collect();
    pending_steps.insert(16, Step::CleanSnapshots(table.clone()));
    let mut acknowledged = BTreeSet::from([101]);
    for _ in 0..if is_long_run() { 33 } else { 3 } {
        let attempts = pending_steps
            .iter()
            .zip(servers.iter().cycle())
            .map(|(step, server)| execute_step(lake, server, model, step));
        let mut results = join_all(attempts).await.into_iter();
        pending_steps.retain(|step| match (results.next().unwrap(), step) {
            (Ok(()), Step::Write { id, .. }) => !acknowledged.insert(*id),
            (result, _) => result.inspect_err(|error| assert_eq!(error.kind, ErrorKind::Conflict, "{error}")).is_err(),
        });
    }
    lake.advance_clock("8d");
    lake.run_scheduler_cycle().await;
    assert!(acknowledged.len() > 2);
    assert_eq!(lake.read_row_ids(&table).await, Vec::from_iter(acknowledged));
}
