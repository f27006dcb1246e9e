//! Random sequences of steps, some with an injected fault. A failure prints the seed and the steps.

use std::collections::BTreeMap;
use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::simulation::harness::{DELTA, Fault, FaultTarget, Harness, ICEBERG};
use crate::support::simulation::leaks::{assert_no_files_after_purge, assert_no_unneeded_files};
use crate::support::simulation::step::Step;
use crate::support::simulation::step_groups::StepGroup;
use crate::support::simulation::store::Store;
use crate::support::simulation::{generator, is_long_run};

const STEP_COUNT: u32 = 100;

/// `LAKEBIN_SEEDS=17..18` runs one seed again.
fn get_seeds() -> Range<u64> {
    let Ok(range) = std::env::var("LAKEBIN_SEEDS") else { return if is_long_run() { 0..100 } else { 2..3 } };
    let (start, end) = range.split_once("..").expect("LAKEBIN_SEEDS is a range such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

/// `LAKEBIN_GROUPS=holds,editors` selects the step groups.
fn get_groups() -> Vec<StepGroup> {
    let Ok(names) = std::env::var("LAKEBIN_GROUPS") else { return StepGroup::DEFAULT.to_vec() };
    let parse_group = |name: &str| name.parse().unwrap_or_else(|_| panic!("LAKEBIN_GROUPS has no group {name:?}"));
    names.split_terminator(',').map(parse_group).collect()
}

/// `LAKEBIN_STORE=bucket` selects the store for every seed.
fn get_store(seed: u64) -> Store {
    match std::env::var("LAKEBIN_STORE") {
        Ok(name) => name.parse().unwrap_or_else(|_| panic!("LAKEBIN_STORE has no store {name:?}")),
        Err(_) => [Store::Disk, Store::Bucket, Store::VersionedBucket][seed as usize % 3],
    }
}

fn choose_fault(step: &Step, groups: &[StepGroup], rng: &mut StdRng) -> Option<Fault> {
    use Step::*;
    let request_index = rng.random_range(0..50);
    let write_index = rng.random_range(0..8);
    let mut faults = vec![
        Fault::Crash(request_index),
        Fault::Once(FaultTarget::Storage, request_index),
        Fault::Once(FaultTarget::State, write_index),
        Fault::Outage(FaultTarget::State, write_index),
    ];
    if groups.contains(&StepGroup::FailedCommits) || matches!(step, Rename(..) | Drop(_) | Purge(_)) {
        faults.push(Fault::Outage(FaultTarget::Catalog, 0));
    }
    if groups.contains(&StepGroup::Outages) {
        faults.extend([Fault::CatalogOffline, Fault::OtherCatalogOffline, Fault::OtherCatalogOffline]);
    }
    // Only a step that is a single request to lakebin has modelled intermediate states.
    let supports_faults = matches!(
        step,
        Rename(..)
            | Drop(_)
            | Purge(_)
            | DropPartition(..)
            | CleanOrphans(_)
            | CleanSnapshots(_)
            | Restore(..)
            | Recover(..)
            | Delete(_)
            | Hold(..)
            | BackUp { .. }
            | RestoreBackup { .. }
            | PruneBackup { .. }
            | AdvanceDays(_)
    );
    faults.choose(rng).copied().filter(|_| supports_faults && rng.random_ratio(1, 5))
}

/// Prints the step as a line that `LAKEBIN_REPLAY` accepts, and runs it.
async fn run_logged_step(harness: &mut Harness, step: &Step, fault: Option<Fault>) {
    println!("{}", serde_json::json!([step, fault]));
    match fault {
        Some(fault) => drop(harness.run_step_with_fault(step, fault).await),
        None => harness.run_step(step).await,
    }
}

async fn run_random_steps(harness: &mut Harness, seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let groups = get_groups();
    // With a single format, steps affect the same table more often.
    let databases: &[&str] = [&[ICEBERG][..], &[DELTA], &[ICEBERG, DELTA], &[ICEBERG], &[DELTA]][seed as usize % 5];
    for id in 0..STEP_COUNT {
        let step = generator::generate_step(&harness.model, databases.choose(&mut rng).unwrap(), id, &groups, &mut rng);
        let fault = choose_fault(&step, &groups, &mut rng).filter(|_| !harness.model.has_outage);
        run_logged_step(harness, &step, fault).await;
    }
}

/// Runs the steps in the file at `path`, which is the output of a failed run or a part of it.
async fn replay_steps(harness: &mut Harness, path: &str) {
    for line in std::fs::read_to_string(path).unwrap().lines().filter(|line| line.starts_with('[')) {
        let (step, fault) = serde_json::from_str(line).unwrap();
        run_logged_step(harness, &step, fault).await;
    }
}

#[tokio::test]
async fn random_steps_lose_no_row_and_leak_no_file() {
    let mut event_counts = BTreeMap::<String, u32>::new();
    for seed in get_seeds() {
        println!("seed {seed}");
        let mut harness = Harness::with_store(get_store(seed), ["metadata", "move"][seed as usize % 2]).await;
        match std::env::var("LAKEBIN_REPLAY") {
            Ok(path) => replay_steps(&mut harness, &path).await,
            Err(_) => run_random_steps(&mut harness, seed).await,
        }
        assert_no_unneeded_files(&mut harness).await;
        assert_no_files_after_purge(&mut harness).await;
        harness.event_counts.into_iter().for_each(|(event, count)| *event_counts.entry(event).or_default() += count);
    }
    println!("{event_counts:#?}");
}
