//! Records that are stored as JSON, by kind and id.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::query;

use super::State;
use crate::domain::{Incident, Optimizer, OptimizerRun, Result, Time};
use crate::sql::RowExt;

/// A value in `lakebin_records`. `KIND` and the serialized field names are stored, so they must not change.
pub trait Record: Serialize + DeserializeOwned + Send + Sync {
    const KIND: &str;
}

impl Record for Optimizer {
    const KIND: &str = "optimizer";
}

impl Record for OptimizerRun {
    const KIND: &str = "optimizer run";
}

impl Record for Incident {
    const KIND: &str = "incident";
}

impl State {
    pub async fn save_record<R: Record>(&self, id: &str, at: Time, record: &R) -> Result<()> {
        self.save_records(vec![(id.to_owned(), record)], at).await
    }

    /// In one transaction.
    async fn save_records<R: Record>(&self, records: Vec<(String, &R)>, at: Time) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let mut transaction = self.database.begin().await?;
        for (id, record) in records {
            let sql = "INSERT INTO lakebin_records VALUES ($1, $2, $3, $4) ON CONFLICT (kind, id) DO UPDATE SET at = $3, record = $4";
            query(sql)
                .bind(R::KIND)
                .bind(id)
                .bind(at.timestamp_millis())
                .bind(serde_json::to_string(record)?)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn find_record<R: Record>(&self, id: &str) -> Result<Option<R>> {
        let row = query("SELECT record FROM lakebin_records WHERE kind = $1 AND id = $2")
            .bind(R::KIND)
            .bind(id)
            .fetch_optional(self.pool())
            .await?;
        row.map(|row| row.get_json("record")).transpose()
    }

    /// Newest first.
    pub async fn list_records<R: Record>(&self) -> Result<Vec<R>> {
        let rows = query("SELECT record FROM lakebin_records WHERE kind = $1 ORDER BY at DESC, id")
            .bind(R::KIND)
            .fetch_all(self.pool())
            .await?;
        rows.iter().map(|row| row.get_json("record")).collect()
    }

    pub async fn remove_record<R: Record>(&self, id: &str) -> Result<()> {
        query("DELETE FROM lakebin_records WHERE kind = $1 AND id = $2")
            .bind(R::KIND)
            .bind(id)
            .execute(self.pool())
            .await?;
        Ok(())
    }

    pub async fn remove_records_before<R: Record>(&self, time: Time) -> Result<()> {
        query("DELETE FROM lakebin_records WHERE kind = $1 AND at < $2")
            .bind(R::KIND)
            .bind(time.timestamp_millis())
            .execute(self.pool())
            .await?;
        Ok(())
    }
}
