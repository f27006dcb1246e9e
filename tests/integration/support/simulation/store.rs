//! Creates the simulation's catalogs on local disk or in a bucket.

use std::path::Path;
use std::sync::Arc;

use lakebin::config::Config;
use lakebin::domain::{Caller, Clock, Location, Scheme};
use lakebin::service::recycle_bin::Configure;
use lakebin::service::{Options, Service};
use lakebin::storage::{Storage, TableFileReader};

use super::bucket::start_bucket;
use super::harness::{DELTA, ICEBERG};
use super::oracle::files::BUCKET_NAME;
use crate::support::{FaultInjector, TestLake};

/// The name, the back end and the warehouse directory of each catalog.
const CATALOGS: [(&str, &str, &str); 5] = [
    ("prod", "uri = 'sqlite:///prod.db'", "wh"),
    ("other", "uri = 'sqlite:///other.db'", "other"),
    ("lake", "type = 'delta'", "delta"),
    ("copies", "uri = 'sqlite:///prod.db'", "backups"),
    ("vault", "type = 'delta'", "delta-backups"),
];

/// Where the warehouses are.
#[derive(Debug, Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Store {
    Disk,
    Bucket,
    VersionedBucket,
}

/// `trash` is the value of the `trash` setting of `prod` and `lake`, which have a bin.
pub async fn create_lake(store: Store, trash: &str) -> TestLake {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    let clock = Clock::default();
    let (mut warehouse_prefix, mut properties) = (String::new(), String::new());
    if store != Store::Disk {
        let endpoint = start_bucket(&root, clock.clone(), store == Store::VersionedBucket).await;
        warehouse_prefix = format!("s3://{BUCKET_NAME}{}/", root.display());
        properties = format!(
            "'s3.endpoint' = '{endpoint}', 'sts.endpoint' = '{endpoint}', 's3.region' = 'us-east-1', \
             's3.access-key-id' = 'simulation', 's3.secret-access-key' = 'simulation'"
        );
    }
    let mut text = "state = 'sqlite:///state.db'\n".to_owned();
    for (name, back_end, warehouse) in CATALOGS {
        text += &format!("[catalogs.{name}]\n{back_end}\nwarehouse = '{warehouse_prefix}{warehouse}'\n");
        text += &format!("properties = {{{properties}}}\n");
        text.extend(matches!(name, "prod" | "lake").then(|| format!("trash = '{trash}'\n")));
    }
    std::fs::write(root.join("config.toml"), &text).unwrap();
    let config = Config::parse(&text, &root).unwrap();
    let faults = Arc::new(FaultInjector::default());
    let options = Options { interceptor: Some(faults.clone()), clock, read_only: false };
    let admin = Service::open(&config, options).await.unwrap().session(Caller::administrator("admin"));
    let lake = TestLake { _directory: directory, root, config, faults, admin };
    for database in [ICEBERG, DELTA, "other.db", "copies.db", "vault.db"] {
        lake.create_database(database).await;
    }
    for catalog in ["prod", "lake"] {
        lake.apply_and_wait(Configure { catalog: catalog.into(), enable: true, ..Configure::default() }).await.unwrap();
    }
    lake
}

/// Returns the location of the file that is stored at `path`.
pub fn to_location(lake: &TestLake, path: &Path) -> Location {
    match lake.config.catalogs["prod"].warehouse.scheme() {
        Scheme::File => Location::from_path(path).unwrap(),
        _ => format!("s3://{BUCKET_NAME}{}", path.display()).parse().unwrap(),
    }
}

/// Returns a reader for an engine, to whose requests no fault applies.
pub fn open_file_reader(lake: &TestLake) -> TableFileReader {
    Storage::new(lake.config.catalogs["prod"].properties.clone(), None).to_file_reader()
}
