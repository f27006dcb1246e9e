//! Schemas and synthetic rows for the demo's Iceberg tables.

use chrono::TimeDelta;
use serde_json::{Value, json};

use crate::domain::{EntryKind, Name, Result};
use crate::format::iceberg::{MetadataFile, NewTable, SampleFile, append_sample_files};
use crate::service::Session;
use crate::service::tables::{Definition, ShowTable};
use crate::storage::TableFileReader;

/// A schema and a row generator. The first column is the row id and the last is the partition column `day`;
/// `generate_row` returns the columns between them.
#[derive(Clone, Copy)]
pub struct TableTemplate {
    columns: &'static [(&'static str, &'static str)],
    rows_per_day: u64,
    generate_row: fn(u64) -> Vec<String>,
}

const CITIES: [&str; 6] = ["Lisbon", "Nairobi", "東京", "São Paulo", "Zürich", "Toronto"];

fn select_value(choices: &[&str], id: u64) -> String {
    choices[(id * 7 / 3) as usize % choices.len()].to_owned()
}

impl TableTemplate {
    pub const ORDERS: Self = Self {
        columns: &[
            ("order_id", "long"),
            ("city", "string"),
            ("amount", "decimal(9, 2)"),
            ("status", "string"),
            ("day", "date"),
        ],
        rows_per_day: 1_200,
        generate_row: |id| {
            vec![
                select_value(&CITIES, id),
                format!("{}.{:02}", id * 37 % 480 + 5, id * 13 % 100),
                select_value(&["paid", "shipped", "paid", "returned"], id),
            ]
        },
    };
    pub const CUSTOMERS: Self = Self {
        columns: &[("customer_id", "long"), ("city", "string"), ("plan", "string"), ("day", "date")],
        rows_per_day: 800,
        generate_row: |id| vec![select_value(&CITIES, id), select_value(&["free", "team", "free", "enterprise"], id)],
    };
    pub const CLICKS: Self = Self {
        columns: &[("click_id", "long"), ("page", "string"), ("millis", "int"), ("day", "date")],
        rows_per_day: 3_000,
        generate_row: |id| {
            vec![select_value(&["/", "/pricing", "/docs", "/cart"], id), (id * 91 % 900 + 40).to_string()]
        },
    };

    /// Creates table `name` and appends `day_count` commits, one for each day.
    pub async fn create_table(self, session: &Session, name: &Name, day_count: u64) -> Result<()> {
        let fields: Vec<Value> = (1..)
            .zip(self.columns)
            .map(|(id, (name, data_type))| json!({"id": id, "name": name, "type": data_type, "required": id == 1}))
            .collect();
        let spec = json!({"fields": [{"source-id": fields.len(), "name": "day", "transform": "identity"}]});
        let definition = NewTable {
            schema: json!({"type": "struct", "fields": fields}),
            partition_spec: Some(spec),
            ..NewTable::default()
        };
        session.engine().create_table(name, Definition::Table(definition), &serde_json::Value::Null).await?;
        for day in 1..=day_count {
            // Commits are one hour apart and end at the current time, so that time travel has distinct versions.
            let clock_offset = TimeDelta::hours((day_count - day) as i64);
            session.service.clock().shift(-clock_offset);
            self.append_day(session, name, day, self.rows_per_day).await?;
            session.service.clock().shift(clock_offset);
        }
        Ok(())
    }

    /// Appends `row_count` rows to partition `day` in one commit.
    pub async fn append_day(self, session: &Session, name: &Name, day: u64, row_count: u64) -> Result<()> {
        let local_files = TableFileReader::for_local_disk();
        let metadata = MetadataFile::read(
            &local_files,
            &session.run_query(ShowTable { name: name.clone() }).await?.metadata_location,
        )
        .await?;
        let date = format!("2026-03-{day:02}");
        let first_row_id = (day - 1) * self.rows_per_day + 1;
        let file = SampleFile {
            location: metadata.location()?.join(&format!("data/day={date}/{}.parquet", uuid::Uuid::new_v4())),
            partition: vec![json!(date)],
            rows: (first_row_id..first_row_id + row_count)
                .map(|id| [vec![id.to_string()], (self.generate_row)(id), vec![date.clone()]].concat())
                .collect(),
            is_equality_delete: false,
        };
        let commit = append_sample_files(&local_files, &metadata, &[file], session.service.clock().now()).await?;
        session.engine().commit_tables(EntryKind::Table, &[(name.clone(), commit)]).await.map(drop)
    }
}
