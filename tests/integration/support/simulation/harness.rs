//! Runs steps on a `TestLake` and compares the result with the `Model` after each one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use lakebin::domain::{Error, Time};
use serde::{Deserialize, Serialize};

use super::comparison::Comparison;
use super::database::FaultyDatabase;
use super::engines::{IMPORT_DIRECTORY, get_row_file_name};
use super::executor::execute_step;
use super::leaks::list_deletable_files;
use super::model::Model;
use super::oracle::Oracle;
use super::outcomes::{is_allowed_refusal, list_interrupted_states};
use super::step::Step;
use super::store::{Store, create_lake};
use crate::support::*;

pub const ICEBERG: &str = "prod.sales";
pub const DELTA: &str = "lake.db";
pub const WAREHOUSES: [&str; 4] = ["wh", "delta", "backups", "delta-backups"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FaultTarget {
    Storage,
    State,
    Catalog,
}

/// The `usize` is the index of the affected call: a storage request or a database write.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Fault {
    Crash(usize),
    Once(FaultTarget, usize),
    /// All later calls fail too.
    Outage(FaultTarget, usize),
    /// Every read and write of the catalog `prod` fails.
    CatalogOffline,
    /// The same for the catalog `other`, which has only duplicate registrations.
    OtherCatalogOffline,
}

pub struct Harness {
    pub lake: TestLake,
    pub model: Model,
    pub state: FaultyDatabase,
    pub catalog: FaultyDatabase,
    other_catalog: FaultyDatabase,
    oracle: Oracle,
    /// The number of steps and faults, by label.
    pub event_counts: BTreeMap<String, u32>,
    start_time: Time,
}

impl Harness {
    /// `trash` is the value of each catalog's `trash` setting.
    pub async fn new(trash: &str) -> Self {
        Self::with_store(Store::Disk, trash).await
    }

    pub async fn with_store(store: Store, trash: &str) -> Self {
        let lake = create_lake(store, trash).await;
        // With the clock ahead, a file whose modification time is not in the future is new. See `shift_new_file_times`.
        lake.advance_clock("1d");
        Self {
            state: FaultyDatabase::open(&lake.root.join("state.db")).await,
            catalog: FaultyDatabase::open(&lake.root.join("prod.db")).await,
            other_catalog: FaultyDatabase::open(&lake.root.join("other.db")).await,
            oracle: Oracle::open(&lake.root).await,
            start_time: lake.admin.service.clock().now(),
            model: Model::new(),
            event_counts: BTreeMap::new(),
            lake,
        }
    }

    pub async fn run_steps(&mut self, steps: &[Step]) {
        for step in steps {
            self.run_step(step).await;
        }
    }

    pub async fn run_step(&mut self, step: &Step) {
        let expected = self.execute_and_predict(step).await;
        self.assert_matches_one_of(vec![expected], &[step]).await;
        if let Step::Drop(table) | Step::Purge(table) = step.get_operation()
            && self.model.find_live_table(table).is_none()
            && !self.model.has_outage
        {
            // Files left in this directory would be deleted by the next table's VACUUM.
            let directory = format!("{}/", table.replace("lake.db.", "delta/db/"));
            let remaining_files: Vec<_> =
                list_deletable_files(self).into_iter().filter(|file| file.starts_with(&directory)).collect();
            assert!(remaining_files.is_empty(), "a dropped Delta table has left {remaining_files:#?}");
        }
    }

    /// Executes `step`, asserts that it succeeds or fails as the model predicts, and returns the expected model.
    async fn execute_and_predict(&mut self, step: &Step) -> Model {
        let result = execute_step(&self.lake, &self.lake.admin, &self.model, step).await;
        println!("{step:?} {}", result.as_ref().err().map(ToString::to_string).unwrap_or_default());
        let kind: String = format!("{step:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        self.count_event(if result.is_ok() { &kind } else { "refused" });
        match (result, self.model.apply_step(step)) {
            (Ok(()), expected) => expected.expect("the step succeeded, but the model requires a refusal"),
            (Err(error), Some(_)) if !is_allowed_refusal(&self.model, step, &error) => {
                panic!("{step:?} failed: {error}\n{:?}", error.reason())
            }
            (Err(_), _) => self.model.clone(),
        }
    }

    /// Executes `step` with `fault`, restarts, and advances the clock by a day. Returns whether `step` reported
    /// success.
    pub async fn run_step_with_fault(&mut self, step: &Step, fault: Fault) -> bool {
        let stored_row_files = self.list_row_file_names();
        self.inject_fault(fault).await;
        let lake = &self.lake;
        let crash = async {
            while !lake.faults.has_crashed() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let result = tokio::select! {
            Ok(result) = AssertUnwindSafe(execute_step(lake, &lake.admin, &self.model, step)).catch_unwind() => result,
            () = crash => Err(Error::failed("crashed")),
            () = tokio::time::sleep(Duration::from_secs(600)) => panic!("{step:?} hangs or panics under {fault:?}"),
        };
        println!("{step:?} under {fault:?}: {result:?}");
        self.count_event(if result.is_ok() { "faults survived" } else { "faults that failed a step" });
        self.lake.admin.service.wait_for_tasks().await;
        if matches!(fault, Fault::CatalogOffline | Fault::OtherCatalogOffline) {
            let deleted_files = &stored_row_files - &self.list_row_file_names();
            assert!(deleted_files.is_empty(), "{step:?} deleted {deleted_files:?} under {fault:?}");
        }
        self.clear_faults().await;
        self.lake.restart().await;
        self.shift_new_file_times();
        // The first scheduler cycle resumes jobs, and the second retries their failed items.
        for duration in ["22h", "2h"] {
            self.lake.advance_clock(duration);
            self.lake.run_scheduler_cycle().await;
        }
        let outcomes = match result {
            Ok(()) => vec![self.model.apply_step(step).expect("the step succeeded, but the model requires a refusal")],
            Err(_) => list_interrupted_states(&self.model, step),
        };
        let next_day = outcomes.iter().filter_map(|outcome| outcome.apply_step(&Step::AdvanceDays(1)));
        let table_count = self.model.tables.len();
        self.assert_matches_one_of(next_day.collect(), &[step]).await;
        // An interrupted restore leaves files that the next attempt reuses.
        if matches!(step, Step::RestoreBackup { .. }) && self.model.tables.len() == table_count {
            self.run_step(step).await;
        }
        result.is_ok()
    }

    async fn inject_fault(&mut self, fault: Fault) {
        self.clear_faults().await;
        let (target, call_indexes) = match fault {
            Fault::Crash(call_index) => return self.lake.faults.crash_at(call_index),
            Fault::CatalogOffline => return self.catalog.set_catalog_offline(true).await,
            Fault::OtherCatalogOffline => return self.other_catalog.set_catalog_offline(true).await,
            Fault::Once(target, call_index) => (target, call_index..call_index + 1),
            Fault::Outage(target, call_index) => (target, call_index..1 << 30),
        };
        let mut count = 0..;
        match target {
            FaultTarget::Storage => {
                self.lake.faults.fail_when(move |_, _| call_indexes.contains(&count.next().unwrap()))
            }
            FaultTarget::State => self.state.fail_writes(call_indexes).await,
            FaultTarget::Catalog => self.catalog.fail_writes(call_indexes).await,
        }
    }

    /// Also resets the call counters.
    pub async fn clear_faults(&mut self) {
        self.lake.faults.clear();
        self.catalog.set_catalog_offline(false).await;
        self.other_catalog.set_catalog_offline(false).await;
        self.state.fail_writes(0..0).await;
        self.catalog.fail_writes(0..0).await;
    }

    /// Reads every table and entry, and sets `model` to the first of `outcomes` that has exactly those rows.
    pub async fn assert_matches_one_of(&mut self, outcomes: Vec<Model>, steps: &[&Step]) {
        self.shift_new_file_times();
        let comparison = Comparison {
            observed: &self.oracle.observe_state().await,
            previous: &self.model,
            target_table: steps.iter().find_map(|step| self.model.find_target_table(step)),
            is_restore: steps.iter().any(|step| matches!(step.get_operation(), Step::Restore(..))),
            start_time_ms: self.start_time.timestamp_millis(),
        };
        let comparisons: Vec<_> = outcomes.into_iter().map(|model| comparison.match_model(model)).collect();
        let differences: Vec<String> =
            comparisons.iter().filter_map(|comparison| comparison.as_ref().err().cloned()).collect();
        let matching_model = comparisons.into_iter().flatten().next();
        self.model =
            matching_model.unwrap_or_else(|| panic!("after {steps:?}, no allowed outcome matches: {differences:#?}"));
        for id in &self.model.imported_row_ids {
            assert!(
                self.lake.root.join(IMPORT_DIRECTORY).join(get_row_file_name(*id)).exists(),
                "the imported file of {id} is missing"
            );
        }
    }

    pub fn list_files(&self) -> Vec<String> {
        let list_warehouse =
            |directory| self.lake.list_files(directory).into_iter().map(move |file| format!("{directory}/{file}"));
        WAREHOUSES.into_iter().flat_map(list_warehouse).collect()
    }

    /// Lists the names of the data files that exist in any directory, including the trash directories.
    fn list_row_file_names(&self) -> BTreeSet<String> {
        self.list_files().iter().filter_map(|file| Some(format!("row-{}", file.rsplit_once("/row-")?.1))).collect()
    }

    /// Adds the clock's offset to the modification time of each new file.
    fn shift_new_file_times(&self) {
        let now = SystemTime::now();
        let clock_offset =
            SystemTime::from(self.lake.admin.service.clock().now()).duration_since(SystemTime::now()).unwrap();
        for file in self.list_files().iter().map(|file| File::open(self.lake.root.join(file)).unwrap()) {
            let modified_time = file.metadata().unwrap().modified().unwrap();
            if modified_time <= now {
                file.set_modified(modified_time + clock_offset).unwrap();
            }
        }
    }

    fn count_event(&mut self, label: &str) {
        *self.event_counts.entry(label.into()).or_default() += 1;
    }
}
