//! A cache of the prefixes that each GC root references.

use std::collections::{HashMap, HashSet};

use sqlx::any::AnyRow;
use sqlx::query;

use super::State;
use crate::domain::{Digest, Location, Result};
use crate::sql::RowExt;

/// Prefixes that together contain every file that is reachable from one version of a table, and possibly others.
#[derive(Debug, Clone, Default)]
pub struct ReferencedPrefixes {
    pub version: String,
    pub table_uuid: String,
    pub prefixes: Vec<Location>,
}

impl State {
    pub async fn list_referenced_prefixes(&self) -> Result<HashMap<String, ReferencedPrefixes>> {
        let rows = query("SELECT holder, metadata, table_uuid, folders FROM lakebin_footprints")
            .fetch_all(self.pool())
            .await?;
        rows.iter().map(|row| Ok((row.get_text("holder")?, parse_prefixes(row)?))).collect()
    }

    /// The root's cached prefixes, and the digests of the manifests and manifest lists that they already cover.
    pub async fn get_referenced_prefixes(&self, root_id: &str) -> Result<(ReferencedPrefixes, HashSet<Digest>)> {
        match query("SELECT * FROM lakebin_footprints WHERE holder = $1")
            .bind(root_id)
            .fetch_optional(self.pool())
            .await?
        {
            Some(row) => Ok((parse_prefixes(&row)?, row.get_json("indexes")?)),
            None => Ok(Default::default()),
        }
    }

    /// If `roots` differ from the stored ones, the next scan reads every table and entry again.
    pub async fn set_canonical_roots(&self, roots: &[Location]) -> Result<()> {
        let roots = serde_json::to_string(roots)?;
        let stored = query("SELECT canonical_roots FROM lakebin_registry").fetch_one(self.pool()).await?;
        if stored.get_text("canonical_roots")? == roots {
            return Ok(());
        }
        let mut transaction = self.database.begin().await?;
        query("UPDATE lakebin_registry SET canonical_roots = $1").bind(roots).execute(&mut *transaction).await?;
        query("UPDATE lakebin_footprints SET metadata = '', indexes = '[]'").execute(&mut *transaction).await?;
        query("UPDATE lakebin_entries SET references_indexed = 0 WHERE references_indexed = 1")
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn save_referenced_prefixes(
        &self,
        changed: &[(String, ReferencedPrefixes, HashSet<Digest>)],
        removed_ids: &[String],
    ) -> Result<()> {
        if changed.is_empty() && removed_ids.is_empty() {
            return Ok(());
        }
        let mut transaction = self.database.begin().await?;
        for (root_id, referenced, manifests) in changed {
            let sql = "INSERT INTO lakebin_footprints VALUES ($1, $2, $3, $4, $5)
                       ON CONFLICT (holder) DO UPDATE SET metadata = $2, folders = $3, indexes = $4, table_uuid = $5";
            let upsert =
                query(sql).bind(root_id).bind(&referenced.version).bind(serde_json::to_string(&referenced.prefixes)?);
            upsert
                .bind(serde_json::to_string(manifests)?)
                .bind(&referenced.table_uuid)
                .execute(&mut *transaction)
                .await?;
        }
        for root_id in removed_ids {
            query("DELETE FROM lakebin_footprints WHERE holder = $1").bind(root_id).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}

fn parse_prefixes(row: &AnyRow) -> Result<ReferencedPrefixes> {
    Ok(ReferencedPrefixes {
        version: row.get_text("metadata")?,
        table_uuid: row.get_text("table_uuid")?,
        prefixes: row.get_json("folders")?,
    })
}
