//! Test fixtures: catalogs in a temporary directory, with an adjustable clock and storage fault injection.

pub mod backup;
pub mod delta;
mod faults;
pub mod partitions;
mod server;
pub mod simulation;
mod writer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use chrono::TimeDelta;
pub use faults::FaultInjector;
use lakebin::client::Client;
use lakebin::config::Config;
use lakebin::domain::{
    Access, Caller, Confirmation, ErrorKind, ItemResult, Location, Message, Name, OperationStatus, Outcome, Period,
    Result,
};
use lakebin::service::api::{CycleMode, Destructive};
use lakebin::service::auth::{AddUser, GrantAccess};
use lakebin::service::files::Point;
use lakebin::service::maintenance::{CleanOrphans, CleanSnapshots, DropPartition};
use lakebin::service::recycle_bin::{
    Configure, Delete, DropMode, DropTable, EntryRow, ListEntries, Recover, Selection,
};
use lakebin::service::repair::Verify;
use lakebin::service::tables::{CountRows, CreateDatabase, Preview, Source};
use lakebin::service::undo::Restore;
use lakebin::service::{Options, Service, Session};
pub use server::TestServer;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, raw_sql};
pub use writer::{TableWriter, build_schema, drop_bypassing_lakebin};

pub struct TestLake {
    _directory: tempfile::TempDir,
    pub root: PathBuf,
    pub config: Config,
    pub faults: Arc<FaultInjector>,
    pub admin: Session,
}

pub fn parse_name(text: &str) -> Name {
    text.parse().unwrap()
}

/// Asserts that `$result` is an error of `$kind` whose reason matches the pattern.
macro_rules! assert_reason {
    ($result:expr, $kind:expr, $reason:pat $(if $guard:expr)? $(,)?) => {{
        let error = $result.err().expect("expected an error, got Ok");
        assert!(error.kind == $kind && matches!(error.reason(), Some($reason) $(if $guard)?), "{error:?}");
    }};
}
pub(crate) use assert_reason;

/// Asserts that one of `$values` matches the pattern.
macro_rules! assert_any {
    ($values:expr, $pattern:pat $(if $guard:expr)? $(,)?) => {{
        let values = &$values;
        assert!(values.iter().any(|value| matches!(value, $pattern $(if $guard)?)), "{values:?}");
    }};
}
pub(crate) use assert_any;

/// Asserts that `result` is an error of `kind`, and returns its notes and hints.
#[track_caller]
pub fn expect_error<T>(result: Result<T>, kind: ErrorKind) -> Message {
    let error = result.err().expect("expected an error, got Ok");
    assert_eq!(error.kind, kind, "{error:?}");
    error.details().clone()
}

/// For errors from parsers and libraries, which have no typed reason.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, expected_text: &str) {
    let error = result.err().expect("expected an error, got Ok");
    assert!(
        error.kind == kind && error.to_string().contains(expected_text),
        "expected {kind:?} with {expected_text:?}, got {error:?}"
    );
}

impl TestLake {
    /// Catalog `prod` with a 7-day bin and the database `sales`, and catalog `other` with the database `db`.
    pub async fn new() -> Self {
        Self::with_settings("").await
    }

    /// Appends `settings` to the `[catalogs.prod]` section of the configuration.
    pub async fn with_settings(settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let text = format!(
            "state = 'sqlite:///state.db'\n[catalogs.other]\nuri = 'sqlite:///other.db'\nwarehouse = 'other'\n\
             [catalogs.prod]\nuri = 'sqlite:///prod.db'\nwarehouse = 'wh'\n{settings}"
        );
        std::fs::write(root.join("config.toml"), &text).unwrap();
        let config = Config::parse(&text, &root).unwrap();
        let faults = Arc::new(FaultInjector::default());
        let service =
            Service::open(&config, Options { interceptor: Some(faults.clone()), ..Options::default() }).await.unwrap();
        let lake = Self {
            _directory: directory,
            root,
            config,
            faults,
            admin: service.session(Caller::administrator("admin")),
        };
        lake.create_database("prod.sales").await;
        lake.create_database("other.db").await;
        lake.apply_and_wait(Configure {
            catalog: "prod".into(),
            enable: true,
            retention: Some(Period::days(7)),
            rule: None,
        })
        .await
        .unwrap();
        lake
    }

    /// Reopens the service, as a new process would, and clears injected faults.
    pub async fn restart(&mut self) {
        self.admin.service.wait_for_tasks().await;
        self.faults.clear();
        let options = Options {
            interceptor: Some(self.faults.clone()),
            clock: self.admin.service.clock().clone(),
            read_only: false,
        };
        self.admin = Service::open(&self.config, options).await.unwrap().session(Caller::administrator("admin"));
    }

    pub fn get_location(&self, relative_path: &str) -> Location {
        Location::from_path(&self.root.join(relative_path)).unwrap()
    }

    pub fn write_file(&self, relative_path: &str) -> PathBuf {
        let path = self.root.join(relative_path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, relative_path).unwrap();
        path
    }

    /// Lists the files under `directory` recursively, as paths relative to it.
    pub fn list_files(&self, directory: &str) -> BTreeSet<String> {
        let directory = self.root.join(directory);
        let files = walkdir::WalkDir::new(&directory).into_iter().flatten().filter(|file| file.file_type().is_file());
        files.map(|file| file.path().strip_prefix(&directory).unwrap().to_str().unwrap().to_owned()).collect()
    }

    /// Runs `sql` on the SQLite database `file_name`, and returns the number of rows in its result.
    pub async fn execute_sql(&self, file_name: &str, sql: String) -> usize {
        let mut connection = SqliteConnectOptions::new().filename(self.root.join(file_name)).connect().await.unwrap();
        raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap().len()
    }

    pub fn advance_clock(&self, duration: &str) {
        self.admin.service.clock().shift(duration.parse::<Period>().unwrap().to_delta() + TimeDelta::seconds(1));
    }

    pub async fn create_database(&self, database: &str) {
        self.admin
            .run_change(CreateDatabase { name: parse_name(database), properties: Default::default() })
            .await
            .unwrap();
    }

    /// Creates a non-administrator with `grants`, and returns its session and token.
    pub async fn create_user(&self, user: &str, grants: &[(Access, &str)]) -> (Session, String) {
        let token = self.admin.run_change(AddUser { user: user.into(), admin: false }).await.unwrap().token.unwrap();
        for (access, database) in grants {
            self.admin
                .run_change(GrantAccess { user: user.into(), access: *access, database: parse_name(database) })
                .await
                .unwrap();
        }
        (self.admin.service.session(self.admin.service.authenticate(&token).await.unwrap()), token)
    }

    /// Applies `request` as the administrator, and waits for its job.
    pub async fn apply_and_wait<D: Destructive>(&self, request: D) -> Result<Outcome> {
        let outcome = self.admin.apply_plan(request, &Confirmation::Force).await;
        self.admin.service.wait_for_tasks().await;
        outcome
    }

    pub async fn wait_for_results(&self, outcome: Outcome) -> Vec<ItemResult> {
        Client::Local(self.admin.clone()).wait_for_job(&outcome.job.unwrap(), |_| {}).await.unwrap().results
    }

    /// Lists the files in the plan for `request`, relative to `root`, sorted.
    pub async fn list_planned_files<D: Destructive>(&self, request: D) -> Vec<String> {
        let locations = self.admin.create_plan(request).await.unwrap().locations;
        locations
            .iter()
            .map(|file| self.get_location("").get_relative_path(&file.parse().unwrap()).unwrap().to_owned())
            .collect()
    }

    /// Returns the entry's id.
    pub async fn drop_table(&self, table: &str) -> String {
        self.apply_and_wait(build_drop_request(table, DropMode::Normal)).await.unwrap().entry.unwrap().to_string()
    }

    pub async fn recover_entry(&self, entry: &str) -> Result<Outcome> {
        self.admin.run_change(build_recover_request(entry)).await
    }

    pub async fn try_delete_entry(&self, entry: &str) -> ItemResult {
        self.wait_for_results(self.apply_and_wait(build_delete_request(entry)).await.unwrap()).await.remove(0)
    }

    pub async fn delete_entry(&self, entry: &str) -> ItemResult {
        let result = self.try_delete_entry(entry).await;
        assert_eq!(result.status, OperationStatus::Done, "{result:?}");
        result
    }

    pub async fn run_scheduler_cycle(&self) {
        self.admin.service.run_cycle(CycleMode::Server).await.unwrap();
        self.admin.service.wait_for_tasks().await;
    }

    pub async fn list_entries(&self) -> Vec<EntryRow> {
        self.admin.run_query(ListEntries::default()).await.unwrap().items
    }

    pub async fn list_entry_names(&self) -> Vec<String> {
        self.list_entries().await.iter().map(|entry| entry.name.to_string()).collect()
    }

    /// Returns the first column of every row, sorted. `table` is a table name or an entry id. Panics if a file of any
    /// snapshot is missing.
    pub async fn read_row_ids(&self, table: &str) -> Vec<u32> {
        let source = if table.contains('.') { Source::Table(parse_name(table)) } else { Source::Entry(table.into()) };
        let report = self.admin.run_query(Verify { source: source.clone() }).await.unwrap();
        assert_eq!(report.fault_count(), 0, "{report:?}");
        let sample = self.admin.run_query(Preview { source: source.clone(), at: None, limit: 1000 }).await.unwrap();
        assert_eq!(self.admin.run_query(CountRows { source, at: None }).await.unwrap().rows, sample.rows.len() as u64);
        let mut ids: Vec<u32> = sample.rows.iter().map(|row| row[0].as_ref().unwrap().parse().unwrap()).collect();
        ids.sort();
        ids
    }

    /// Runs the `lakebin` binary with this configuration and no terminal.
    pub fn run_cli(&self, arguments: &str) -> Output {
        build_cli_command(&self.root.join("config.toml")).args(arguments.split(' ')).output().unwrap()
    }
}

pub fn build_cli_command(config: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lakebin"));
    command.env("LAKEBIN_CONFIG", config).env_remove("LAKEBIN_SERVER").stdin(Stdio::null());
    command
}

pub fn build_drop_request(table: &str, mode: DropMode) -> DropTable {
    DropTable { name: parse_name(table), mode, kind: None }
}

pub fn build_orphans_request(table: &str) -> CleanOrphans {
    CleanOrphans { name: parse_name(table), older_than: None, location: None, force: None, list: true }
}

pub fn build_expiry_request(table: &str, older_than: &str) -> CleanSnapshots {
    CleanSnapshots { name: parse_name(table), older_than: older_than.parse().ok(), retain_last: None, list: true }
}

/// `filter` is `COLUMN=VALUE`.
pub fn build_partition_request(table: &str, filter: &str) -> DropPartition {
    let (column, value) = filter.split_once('=').unwrap();
    DropPartition { name: parse_name(table), filter: vec![(column.into(), value.into())], purge: false }
}

pub fn build_restore_request(table: &str, version: impl ToString) -> Restore {
    Restore {
        name: parse_name(table),
        to: Point::Version(version.to_string()),
        with_schema: false,
        keep_schema: false,
        recover_files: false,
    }
}

pub fn build_recover_request(entry: &str) -> Recover {
    Recover { entry: entry.into(), ..Recover::default() }
}

pub fn build_delete_request(entry: &str) -> Delete {
    Delete { selection: Selection::Entries(vec![entry.into()]) }
}

/// Polls `condition` every 10 ms, and panics after 3000 attempts.
pub async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("`condition` was still false after 3000 polls");
}
