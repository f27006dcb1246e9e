//! The audit log's records.

use chrono::TimeDelta;
use sqlx::any::AnyRow;
use sqlx::query;

use super::State;
use crate::domain::{AuditRecord, Caller, Result, Time};
use crate::sql::RowExt;

/// Subjects and details quote requests, which can be of any size.
const MAX_CHARS: usize = 4_000;

impl State {
    pub async fn insert_audit_record(&self, record: &AuditRecord) -> Result<()> {
        let sanitize = |text: &str| text.chars().filter(|c| *c != '\0').take(MAX_CHARS).collect::<String>();
        query("INSERT INTO lakebin_audit VALUES ($1, $2, $3, $4, $5, $6, $7)")
            .bind(&record.id)
            .bind(record.at.timestamp_millis())
            .bind(sanitize(&record.actor))
            .bind(&record.action)
            .bind(sanitize(&record.subject))
            .bind(record.status.to_string())
            .bind(sanitize(&record.detail))
            .execute(self.pool())
            .await?;
        Ok(())
    }

    /// Ignores refusals, since a refused expiry may have been recorded under the wrong clock that caused it.
    pub async fn get_last_change_time(&self) -> Result<Option<Time>> {
        let sql = "SELECT at FROM lakebin_audit WHERE verdict = 'done' ORDER BY at DESC LIMIT 1";
        query(sql).fetch_optional(self.pool()).await?.map(|row| row.get_time("at")).transpose()
    }

    /// Like [`Self::get_last_change_time`], but at most `max_gap` after the last change by someone other than lakebin.
    pub async fn get_last_attended_change_time(&self, max_gap: TimeDelta) -> Result<Option<Time>> {
        let sql = "SELECT at FROM lakebin_audit WHERE verdict = 'done' AND at <= $2 +
                       (SELECT at FROM lakebin_audit WHERE verdict = 'done' AND actor <> $1 ORDER BY at DESC LIMIT 1)
                   ORDER BY at DESC LIMIT 1";
        let select = query(sql).bind(Caller::system().actor()).bind(max_gap.num_milliseconds());
        select.fetch_optional(self.pool()).await?.map(|row| row.get_time("at")).transpose()
    }

    /// The time of the first record from `start` up to but not including `end`.
    pub async fn find_first_audit_time(&self, start: Time, end: Time) -> Result<Option<Time>> {
        let sql = "SELECT at FROM lakebin_audit WHERE at >= $1 AND at < $2 ORDER BY at LIMIT 1";
        let select = query(sql).bind(start.timestamp_millis()).bind(end.timestamp_millis());
        select.fetch_optional(self.pool()).await?.map(|row| row.get_time("at")).transpose()
    }

    /// Newest first, starting below the id `before`.
    pub async fn list_audit_records(&self, before: Option<&str>, limit: u32) -> Result<Vec<AuditRecord>> {
        let select = query("SELECT * FROM lakebin_audit WHERE id < $1 ORDER BY id DESC LIMIT $2")
            .bind(before.unwrap_or("z"))
            .bind(i64::from(limit));
        select.fetch_all(self.pool()).await?.iter().map(parse_record).collect()
    }
}

fn parse_record(row: &AnyRow) -> Result<AuditRecord> {
    Ok(AuditRecord {
        id: row.get_text("id")?,
        at: row.get_time("at")?,
        actor: row.get_text("actor")?,
        action: row.get_text("action")?,
        subject: row.get_text("subject")?,
        status: row.get_parsed("verdict")?,
        detail: row.get_text("detail")?,
    })
}
