//! Jobs, their items and the items' results.

use sqlx::any::AnyRow;
use sqlx::query;

use super::State;
use crate::domain::{ErrorKind, ItemResult, Job, Result, Time};
use crate::sql::RowExt;

macro_rules! select_jobs {
    ($clauses:literal) => {
        concat!("SELECT id, work, state, started_by, started_at, done, total, note FROM lakebin_jobs ", $clauses)
    };
}

impl State {
    pub async fn insert_job(&self, job: &Job, items: &[String]) -> Result<()> {
        query("INSERT INTO lakebin_jobs VALUES ($1, $2, $3, $4, $5, 0, $6, '', 0, $7)")
            .bind(&job.id)
            .bind(job.kind.to_string())
            .bind(job.state.to_string())
            .bind(&job.started_by)
            .bind(job.started_at.timestamp_millis())
            .bind(job.total as i64)
            .bind(serde_json::to_string(items)?)
            .execute(self.pool())
            .await?;
        Ok(())
    }

    /// Saves the state and the note.
    pub async fn save_job(&self, job: &Job) -> Result<()> {
        let sql = "UPDATE lakebin_jobs SET state = $2, note = $3 WHERE id = $1";
        query(sql).bind(&job.id).bind(job.state.to_string()).bind(&job.note).execute(self.pool()).await?;
        Ok(())
    }

    /// Records the result of the job's next item, and increments `done`.
    pub async fn add_job_result(&self, job: &Job, result: &ItemResult) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let insert = query("INSERT INTO lakebin_job_results VALUES ($1, $2, $3)").bind(&job.id).bind(job.done as i64);
        insert.bind(serde_json::to_string(result)?).execute(&mut *transaction).await?;
        query("UPDATE lakebin_jobs SET done = done + 1 WHERE id = $1").bind(&job.id).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn get_job(&self, id: &str) -> Result<Job> {
        let row = query(select_jobs!("WHERE id = $1")).bind(id).fetch_optional(self.pool()).await?;
        parse_job(&row.ok_or_else(|| ErrorKind::NotFound.with_message(format!("there is no job {id}")))?)
    }

    pub async fn list_job_items(&self, id: &str) -> Result<Vec<String>> {
        query("SELECT entries FROM lakebin_jobs WHERE id = $1")
            .bind(id)
            .fetch_one(self.pool())
            .await?
            .get_json("entries")
    }

    pub async fn list_job_results(&self, id: &str, skip: u64) -> Result<Vec<ItemResult>> {
        let sql = "SELECT result FROM lakebin_job_results WHERE job = $1 AND item >= $2 ORDER BY item";
        query(sql)
            .bind(id)
            .bind(skip as i64)
            .fetch_all(self.pool())
            .await?
            .iter()
            .map(|row| row.get_json("result"))
            .collect()
    }

    pub async fn list_recent_jobs(&self, limit: u32) -> Result<Vec<Job>> {
        query(select_jobs!("ORDER BY started_at DESC LIMIT $1"))
            .bind(i64::from(limit))
            .fetch_all(self.pool())
            .await?
            .iter()
            .map(parse_job)
            .collect()
    }

    pub async fn list_running_jobs(&self) -> Result<Vec<Job>> {
        query(select_jobs!("WHERE state = 'running' ORDER BY started_at"))
            .fetch_all(self.pool())
            .await?
            .iter()
            .map(parse_job)
            .collect()
    }

    pub async fn request_cancel(&self, id: &str) -> Result<()> {
        query("UPDATE lakebin_jobs SET cancel = 1 WHERE id = $1").bind(id).execute(self.pool()).await?;
        Ok(())
    }

    pub async fn is_cancel_requested(&self, id: &str) -> Result<bool> {
        query("SELECT cancel FROM lakebin_jobs WHERE id = $1").bind(id).fetch_one(self.pool()).await?.get_bool("cancel")
    }

    pub async fn remove_jobs_before(&self, time: Time) -> Result<()> {
        query("DELETE FROM lakebin_jobs WHERE state <> 'running' AND started_at < $1")
            .bind(time.timestamp_millis())
            .execute(self.pool())
            .await?;
        Ok(())
    }
}

fn parse_job(row: &AnyRow) -> Result<Job> {
    Ok(Job {
        id: row.get_text("id")?,
        kind: row.get_parsed("work")?,
        state: row.get_parsed("state")?,
        started_by: row.get_text("started_by")?,
        started_at: row.get_time("started_at")?,
        done: row.get_u64("done")?,
        total: row.get_u64("total")?,
        note: row.get_text("note")?,
    })
}
