//! The live tables as they were last observed, indexed by name, UUID and location.

use std::collections::BTreeMap;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, query};

use super::State;
use super::prefixes::{Relation, insert_prefixes, remove_prefixes};
use crate::domain::{Location, Name, ObservedTable, Result};
use crate::sql::RowExt;

impl State {
    /// Saves `changed` and removes the tables with `removed_ids`, in one transaction.
    pub async fn update_tables(&self, changed: &[&ObservedTable], removed_ids: &[String]) -> Result<()> {
        if changed.is_empty() && removed_ids.is_empty() {
            return Ok(());
        }
        // One order in all transactions, so that PostgreSQL finds no deadlock.
        let mut by_id: BTreeMap<String, Option<&ObservedTable>> =
            removed_ids.iter().map(|id| (id.clone(), None)).collect();
        by_id.extend(changed.iter().map(|table| (table.id(), Some(*table))));
        let mut transaction = self.database.begin().await?;
        for (id, table) in by_id {
            match table {
                Some(table) => save_table(&mut transaction, table).await?,
                None => {
                    query("DELETE FROM lakebin_tables WHERE id = $1").bind(&id).execute(&mut *transaction).await?;
                    remove_prefixes(&mut transaction, &id).await?;
                }
            }
        }
        Ok(transaction.commit().await?)
    }

    /// Saves those of `changed` that still have a row, since a drop may have removed it after they were read.
    pub async fn update_existing_tables(&self, changed: &[&ObservedTable]) -> Result<()> {
        if changed.is_empty() {
            return Ok(());
        }
        let by_id: BTreeMap<String, &ObservedTable> = changed.iter().map(|table| (table.id(), *table)).collect();
        let mut transaction = self.database.begin().await?;
        for (id, table) in by_id {
            let lock_row = query("UPDATE lakebin_tables SET name = name WHERE id = $1").bind(id);
            if lock_row.execute(&mut *transaction).await?.rows_affected() > 0 {
                save_table(&mut transaction, table).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    pub async fn list_tables(&self, catalog: &str) -> Result<Vec<ObservedTable>> {
        self.select_tables("SELECT record FROM lakebin_tables WHERE catalog = $1", catalog).await
    }

    pub async fn list_tables_named(&self, name: &Name) -> Result<Vec<ObservedTable>> {
        self.select_tables("SELECT record FROM lakebin_tables WHERE name = $1", &name.to_string()).await
    }

    pub async fn list_tables_with_uuid(&self, uuid: &str) -> Result<Vec<ObservedTable>> {
        self.select_tables("SELECT record FROM lakebin_tables WHERE table_uuid = $1", uuid).await
    }

    /// A superset of the tables that own a prefix which overlaps one of `locations`.
    pub async fn list_tables_near(&self, locations: &[Location]) -> Result<Vec<ObservedTable>> {
        self.fetch_overlapping("lakebin_tables", Relation::TableOwns, locations)
            .await?
            .iter()
            .map(parse_table)
            .collect()
    }

    async fn select_tables(&self, sql: &'static str, value: &str) -> Result<Vec<ObservedTable>> {
        query(sql).bind(value).fetch_all(self.pool()).await?.iter().map(parse_table).collect()
    }
}

/// Keeps the prefixes that the table owned before, since its older files are still there.
async fn save_table(connection: &mut AnyConnection, table: &ObservedTable) -> Result<()> {
    query(
        "INSERT INTO lakebin_tables VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET name = $3, record = $5",
    )
    .bind(table.id())
    .bind(table.name.catalog())
    .bind(table.name.to_string())
    .bind(&table.uuid)
    .bind(serde_json::to_string(table)?)
    .execute(&mut *connection)
    .await?;
    insert_prefixes(connection, Relation::TableOwns, &table.id(), &table.list_owned_prefixes()).await
}

/// Part of migration 3.
pub(super) async fn import_table_records(connection: &mut AnyConnection) -> Result<()> {
    let sql = "DELETE FROM lakebin_records WHERE kind = 'sighting' RETURNING record";
    for row in query(sql).fetch_all(&mut *connection).await? {
        save_table(connection, &parse_table(&row)?).await?;
    }
    Ok(())
}

fn parse_table(row: &AnyRow) -> Result<ObservedTable> {
    row.get_json("record")
}
