//! A source table and its backup, in each format.

use lakebin::domain::{ItemResult, OperationStatus, Result};
use lakebin::service::api::Change;
use lakebin::service::backup::{BackupReport, CreateBackup, RestoreBackup, VerifyBackup};
use lakebin::service::files::Point;
use lakebin::service::tables::Source;
use lakebin::service::undo::ShowHistory;

use super::*;

const DELTA_CATALOGS: &str =
    "[catalogs.lake]\ntype = 'delta'\nwarehouse = 'delta'\n[catalogs.vault]\ntype = 'delta'\nwarehouse = 'vault'";

/// The names of a table and its backup, and their warehouse directories.
#[derive(Clone, Copy, PartialEq)]
pub struct BackupFixture {
    pub table: &'static str,
    pub backup: &'static str,
    pub source_warehouse: &'static str,
    pub target_warehouse: &'static str,
}

pub const ICEBERG: BackupFixture = BackupFixture {
    table: "prod.sales.t",
    backup: "other.copies.t",
    source_warehouse: "wh",
    target_warehouse: "other",
};
pub const DELTA: BackupFixture = BackupFixture {
    table: "lake.db.t",
    backup: "vault.copies.t",
    source_warehouse: "delta",
    target_warehouse: "vault",
};

impl BackupFixture {
    /// Creates the table with rows 1 and 2, one commit each.
    pub async fn create_lake(self) -> TestLake {
        let lake = TestLake::with_settings(DELTA_CATALOGS).await;
        lake.create_database("lake.db").await;
        lake.create_database("vault.db").await;
        if self == ICEBERG {
            lake.create_table(self.table, "wh/t", &[]).await;
        }
        self.append(&lake, 1).await;
        self.append(&lake, 2).await;
        lake
    }

    pub async fn append(self, lake: &TestLake, id: u32) {
        lake.advance_clock("1s");
        if self == ICEBERG {
            drop(lake.open_writer(self.table).append(&[id]).await)
        } else {
            lake.append_delta_rows("delta/db/t", id, &[id.into()]).await
        }
    }

    /// Restores the version that contains only row 1.
    pub async fn restore_first_version(self, lake: &TestLake) {
        lake.advance_clock("1s");
        let history =
            lake.admin.run_query(ShowHistory { source: Source::Table(parse_name(self.table)) }).await.unwrap();
        lake.apply_and_wait(build_restore_request(self.table, &history.versions.last().unwrap().version))
            .await
            .unwrap();
    }

    pub fn build_backup_request(self) -> CreateBackup {
        CreateBackup { name: parse_name(self.table), target: parse_name(self.backup), history: false, repair: false }
    }

    pub fn build_restore_backup_request(self, new_name: &str, at: Option<Point>) -> RestoreBackup {
        RestoreBackup { name: parse_name(self.backup), new_name: Some(parse_name(new_name)), at, history: false }
    }

    pub fn list_data_files(self, lake: &TestLake) -> Vec<String> {
        let is_data_file = |file: &String| file.ends_with(".parquet") && !file.contains("/_delta_log/");
        lake.list_files(self.target_warehouse).into_iter().filter(is_data_file).collect()
    }

    pub async fn verify_backup(self, lake: &TestLake, contents: bool) -> BackupReport {
        lake.admin.run_query(VerifyBackup { name: parse_name(self.backup), contents }).await.unwrap()
    }
}

pub async fn try_run_job(lake: &TestLake, request: impl Change) -> Result<ItemResult> {
    let outcome = lake.admin.run_change(request).await?;
    lake.admin.service.wait_for_tasks().await;
    Ok(lake.wait_for_results(outcome).await.remove(0))
}

pub async fn run_job(lake: &TestLake, request: impl Change) -> ItemResult {
    let result = try_run_job(lake, request).await.unwrap();
    assert_eq!(result.status, OperationStatus::Done, "{result:?}");
    result
}
