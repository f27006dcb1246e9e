//! A fixture that can be reset to its initial state, to run one step under many faults.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use chrono::TimeDelta;
use lakebin::domain::Time;

use super::harness::{Harness, WAREHOUSES};
use super::model::{Model, is_delta};
use super::step::{Step, WriteMode};

pub struct ResettableFixture {
    pub harness: Harness,
    model: Model,
    files: Vec<(PathBuf, Vec<u8>, SystemTime)>,
    saved_at: (Time, Instant),
}

pub fn build_write_step(table: &str, id: u32, day: u32, mode: WriteMode) -> Step {
    Step::Write { table: table.into(), id, day, mode }
}

impl ResettableFixture {
    /// Creates `table`, in which row 2 overwrote row 1 and row 3 was appended; each row's `day` is its id. The table
    /// `{table}_2` references the file of row 3, and one file is uncommitted. Advances the clock by 8 days, so that
    /// cleanups apply, then runs `steps`.
    pub async fn new(trash: &str, table: &str, steps: &[Step]) -> Self {
        let mut harness = Harness::new(trash).await;
        let referencing_table = format!("{table}_2");
        let build_create_step = |name: &str, directory: &str| Step::Create {
            name: name.into(),
            directory: directory.into(),
            format_version: 2,
        };
        let history = [
            build_create_step(table, "wh/t"),
            build_write_step(table, 1, 1, WriteMode::Append),
            build_write_step(table, 2, 2, WriteMode::Overwrite),
            build_write_step(table, 3, 3, WriteMode::Append),
            build_write_step(table, 4, 1, WriteMode::Uncommitted),
            build_create_step(&referencing_table, "wh/t_2"),
            build_write_step(&referencing_table, 3, 3, WriteMode::AddSharedFile(table.into())),
        ];
        let checkpoint = is_delta(table).then(|| Step::Checkpoint(table.into()));
        for step in history.iter().chain(&checkpoint).chain([&Step::AdvanceDays(8)]).chain(steps) {
            harness.run_step(step).await;
        }
        harness.state.save_rows().await;
        harness.catalog.save_rows().await;
        let files = harness.list_files().into_iter().map(|file| harness.lake.root.join(file)).map(|path| {
            let content = fs::read(&path).unwrap();
            let time = path.metadata().unwrap().modified().unwrap();
            (path, content, time)
        });
        let saved_at = (harness.lake.admin.service.clock().now(), Instant::now());
        Self { files: files.collect(), model: harness.model.clone(), saved_at, harness }
    }

    pub async fn reset(&mut self) {
        let Harness { lake, model, state, catalog, .. } = &mut self.harness;
        for directory in
            WAREHOUSES.map(|directory| lake.root.join(directory)).iter().filter(|directory| directory.exists())
        {
            fs::remove_dir_all(directory).unwrap();
        }
        for (path, content, time) in &self.files {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).and_then(|()| File::open(path)?.set_modified(*time)).unwrap();
        }
        state.restore_rows().await;
        catalog.restore_rows().await;
        let clock = lake.admin.service.clock();
        clock.shift(self.saved_at.0 + TimeDelta::from_std(self.saved_at.1.elapsed()).unwrap() - clock.now());
        lake.restart().await;
        *model = self.model.clone();
        self.harness.clear_faults().await;
    }
}
