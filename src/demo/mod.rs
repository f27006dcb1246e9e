//! Generates the demo: Iceberg and Delta tables on local disk, with 20 days of simulated history.

mod sample;

use std::path::{Path, PathBuf};

use chrono::TimeDelta;
pub use sample::TableTemplate;

use crate::config::{self, Config};
use crate::domain::{Access, Caller, Confirmation, EntryId, Error, Location, Name, Period, Result, Rule};
use crate::format::delta;
use crate::service::auth::{AddUser, GrantAccess};
use crate::service::maintenance::DropPartition;
use crate::service::recycle_bin::{Configure, DropDatabase, DropMode, DropTable, Hold, RuleChange};
use crate::service::tables::{CreateDatabase, Protect};
use crate::service::{Options, Service, Session};
use crate::storage::TableFileReader;

const CONFIG: &str = r#"state = "sqlite:///state.db"

[catalogs.prod]
type = "sql"
uri = "sqlite:///catalog.db"
warehouse = "prod"

[catalogs.retail]
type = "delta"
warehouse = "retail"

[catalogs.sandbox]
type = "sql"
uri = "sqlite:///catalog.db"
warehouse = "sandbox"
"#;

const HOURS_OF_HISTORY: i64 = 20 * 24;

/// Generates the demo in `directory` unless it already exists there, and returns the path of its configuration file.
pub async fn ensure_demo_data(directory: &Path) -> Result<PathBuf> {
    let directory = config::resolve_path(&directory.to_string_lossy(), &std::env::current_dir()?);
    let config_file = directory.join("config.toml");
    if std::fs::read_to_string(&config_file).is_ok_and(|text| text == CONFIG) {
        return Ok(config_file);
    }
    if directory.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        return Err(Error::invalid(format!("{} is not empty, so the demo leaves it alone", directory.display())));
    }
    let service = Service::open(&Config::parse(CONFIG, &directory)?, Options::default()).await?;
    service.clock().shift(TimeDelta::hours(-HOURS_OF_HISTORY));
    DemoGenerator { admin: service.session(Caller::administrator("admin")), hours_ago: HOURS_OF_HISTORY }
        .generate_history(&directory)
        .await?;
    service.wait_for_tasks().await;
    std::fs::write(&config_file, CONFIG)?;
    Ok(config_file)
}

/// Runs the demo's operations against a simulated clock, which is `hours_ago` hours behind real time.
struct DemoGenerator {
    admin: Session,
    hours_ago: i64,
}

impl DemoGenerator {
    async fn generate_history(&mut self, directory: &Path) -> Result<()> {
        self.create_databases_and_users().await?;
        for (table, template, day_count) in [
            ("prod.sales.orders", TableTemplate::ORDERS, 5),
            ("prod.sales.customers", TableTemplate::CUSTOMERS, 1),
            ("prod.sales.refunds", TableTemplate::ORDERS, 2),
            ("prod.web.clicks", TableTemplate::CLICKS, 6),
            ("prod.web.sessions", TableTemplate::CLICKS, 3),
            ("prod.finance.invoices_2025", TableTemplate::ORDERS, 4),
            ("prod.finance.ledger", TableTemplate::ORDERS, 3),
            ("prod.marketing.campaigns", TableTemplate::CUSTOMERS, 1),
            ("prod.marketing.leads", TableTemplate::CUSTOMERS, 2),
            ("prod.sales.scratch", TableTemplate::CUSTOMERS, 1),
            ("prod.sales.orders__dbt_tmp", TableTemplate::ORDERS, 1),
            ("sandbox.play.experiment", TableTemplate::CLICKS, 1),
        ] {
            template.create_table(&self.admin, &table.parse()?, day_count).await?;
        }
        self.admin.run_change(Protect { name: "prod.finance.ledger".parse()? }).await?;

        let invoices_entry_id = self.drop_table_at(18 * 24, "admin", "prod.finance.invoices_2025").await?;
        self.admin.run_change(Hold { entry: invoices_entry_id.to_string(), on: true }).await?;
        self.drop_table_at(14 * 24 + 18, "analyst", "prod.sales.scratch").await?;
        self.drop_table_at(9 * 24, "etl", "prod.web.clicks").await?;
        self.drop_table_at(6 * 24, "etl", "prod.sales.orders").await?;
        TableTemplate::ORDERS.create_table(&self.admin, &"prod.sales.orders".parse()?, 2).await?;
        self.set_clock(3 * 24);
        self.admin
            .apply_plan(DropDatabase { name: "prod.marketing".parse()?, cascade: true }, &Confirmation::Force)
            .await?;
        self.set_clock(2 * 24);
        let partition = DropPartition {
            name: "prod.web.sessions".parse()?,
            filter: vec![("day".into(), "2026-03-01".into())],
            purge: false,
        };
        self.admin.apply_plan(partition, &Confirmation::Force).await?;
        self.load_retail_tables(&directory.join("retail")).await?;
        self.drop_table_at(5, "etl", "prod.sales.orders__dbt_tmp").await?;
        self.drop_table_at(2, "analyst", "prod.sales.customers").await?;
        Ok(())
    }

    async fn create_databases_and_users(&self) -> Result<()> {
        for database in ["prod.sales", "prod.web", "prod.finance", "prod.marketing", "sandbox.play"] {
            self.admin.run_change(CreateDatabase { name: database.parse()?, properties: Default::default() }).await?;
        }
        let rule =
            RuleChange::Add { rule: Rule { pattern: "*__dbt_tmp".parse()?, period: Period::days(1) }, position: None };
        let configure_bin =
            Configure { catalog: "prod".into(), enable: true, retention: Some(Period::days(15)), rule: Some(rule) };
        self.admin.apply_plan(configure_bin, &Confirmation::Force).await?;
        for (user, web_access) in [("analyst", Access::Read), ("etl", Access::Edit)] {
            self.admin.run_change(AddUser { user: user.into(), admin: false }).await?;
            for (database, access) in [("prod.sales", Access::Edit), ("prod.web", web_access)] {
                self.admin.run_change(GrantAccess { user: user.into(), access, database: database.parse()? }).await?;
            }
        }
        Ok(())
    }

    /// Appends seven nightly loads to two Delta tables. The last load duplicates every row nine times in both, to
    /// simulate a bad load that propagated downstream.
    async fn load_retail_tables(&mut self, warehouse: &Path) -> Result<()> {
        let local_files = TableFileReader::for_local_disk();
        for night in 0..7 {
            self.set_clock((6 - night) * 24 + 8);
            let copy_count = if night == 6 { 9 } else { 1 };
            for (table, row_count) in [("purchases", 500), ("item_totals", 4)] {
                let build_row = |id: i64| {
                    (night * row_count + id % row_count, ["tea", "coffee", "cocoa", "maté"][id as usize % 4].to_owned())
                };
                let table_location = Location::from_path(&warehouse.join("shop").join(table))?;
                let day = format!("2026-03-{:02}", night + 1);
                delta::append_sample_rows(
                    &local_files,
                    &table_location,
                    &day,
                    &(0..row_count * copy_count).map(build_row).collect::<Vec<_>>(),
                    self.admin.service.clock().now(),
                )
                .await?;
            }
        }
        self.admin
            .apply_plan(
                Configure { catalog: "retail".into(), enable: true, ..Configure::default() },
                &Confirmation::Force,
            )
            .await
            .map(drop)
    }

    fn set_clock(&mut self, hours_ago: i64) {
        self.admin
            .service
            .clock()
            .shift(TimeDelta::hours(std::mem::replace(&mut self.hours_ago, hours_ago) - hours_ago));
    }

    /// Drops `table` as `user` at the simulated time `hours_ago`, and returns the entry id.
    async fn drop_table_at(&mut self, hours_ago: i64, user: &str, table: &str) -> Result<EntryId> {
        self.set_clock(hours_ago);
        let request = DropTable { name: table.parse::<Name>()?, mode: DropMode::Normal, kind: None };
        Ok(self
            .admin
            .service
            .session(Caller::administrator(user))
            .apply_plan(request, &Confirmation::Force)
            .await?
            .entry
            .unwrap_or_default())
    }
}
