//! Bin retention, reference scan exclusions and cross-process throttles.

use std::collections::BTreeSet;

use sqlx::query;

use super::State;
use crate::domain::{Result, Retention, Time};
use crate::sql::RowExt;

impl State {
    /// `None` while the catalog's bin is off.
    pub async fn get_retention(&self, catalog: &str) -> Result<Option<Retention>> {
        let sql = "SELECT retention FROM lakebin_bins WHERE catalog = $1 AND retention IS NOT NULL";
        query(sql).bind(catalog).fetch_optional(self.pool()).await?.map(|row| row.get_json("retention")).transpose()
    }

    pub async fn was_bin_ever_enabled(&self, catalog: &str) -> Result<bool> {
        Ok(query("SELECT 1 FROM lakebin_bins WHERE catalog = $1")
            .bind(catalog)
            .fetch_optional(self.pool())
            .await?
            .is_some())
    }

    pub async fn set_retention(&self, catalog: &str, retention: &Retention) -> Result<()> {
        let sql = "INSERT INTO lakebin_bins VALUES ($1, $2) ON CONFLICT (catalog) DO UPDATE SET retention = $2";
        query(sql).bind(catalog).bind(serde_json::to_string(retention)?).execute(self.pool()).await?;
        // The time of each entry's expiry warning has changed.
        query("UPDATE lakebin_entries SET next_visit_at = 0 WHERE catalog = $1")
            .bind(catalog)
            .execute(self.pool())
            .await?;
        Ok(())
    }

    /// `false` if the bin is not empty.
    pub async fn disable_bin(&self, catalog: &str) -> Result<bool> {
        let sql = "UPDATE lakebin_bins SET retention = NULL WHERE catalog = $1 AND NOT EXISTS (SELECT 1 FROM lakebin_entries WHERE catalog = $1)";
        Ok(query(sql).bind(catalog).execute(self.pool()).await?.rows_affected() > 0)
    }

    pub async fn list_exclusions(&self) -> Result<BTreeSet<String>> {
        query("SELECT target FROM lakebin_exclusions")
            .fetch_all(self.pool())
            .await?
            .iter()
            .map(|row| row.get_text("target"))
            .collect()
    }

    pub async fn set_excluded(&self, target: &str, excluded: bool) -> Result<()> {
        let sql = match excluded {
            true => "INSERT INTO lakebin_exclusions VALUES ($1) ON CONFLICT DO NOTHING",
            false => "DELETE FROM lakebin_exclusions WHERE target = $1",
        };
        query(sql).bind(target).execute(self.pool()).await?;
        Ok(())
    }

    /// `true` for the first caller with this `key`, and then again only from `next_allowed_at` on.
    pub async fn try_acquire_throttle(&self, key: &str, now: Time, next_allowed_at: Time) -> Result<bool> {
        let sql = "INSERT INTO lakebin_reminders VALUES ($1, $3)
                   ON CONFLICT (topic) DO UPDATE SET quiet_until = $3 WHERE lakebin_reminders.quiet_until <= $2";
        let upsert = query(sql).bind(key).bind(now.timestamp_millis()).bind(next_allowed_at.timestamp_millis());
        Ok(upsert.execute(self.pool()).await?.rows_affected() > 0)
    }

    pub async fn remove_expired_throttles(&self, now: Time) -> Result<()> {
        // A throttle that was set under a clock far in the future would suppress its work until then.
        query("DELETE FROM lakebin_reminders WHERE quiet_until <= $1 OR quiet_until > $2")
            .bind(now.timestamp_millis())
            .bind((now + chrono::TimeDelta::days(2)).timestamp_millis())
            .execute(self.pool())
            .await?;
        Ok(())
    }
}
