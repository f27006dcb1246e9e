//! The bin's entries.
use std::collections::{BTreeMap, BTreeSet};

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, query};

use super::State;
use super::prefixes::{Relation, insert_prefixes, remove_prefixes};
use crate::domain::{
    DroppedTable, Entry, EntryId, Location, Name, Payload, Result, Size, StoredPayload, TableUuid, Time,
};
use crate::sql::RowExt;

/// A pagination cursor: the drop time in milliseconds and the id of the previous page's last entry.
pub type Cursor = (i64, String);

/// The sums over one database's entries.
pub struct EntryTotals {
    pub database_id: String,
    pub entries: u64,
    pub size: Size,
    /// Changes whenever one of the entries does.
    pub revision: u64,
}

/// Only the holder of an entry's lock saves or removes it.
impl State {
    pub async fn insert_entry(&self, entry: &Entry) -> Result<()> {
        let sql = "INSERT INTO lakebin_entries (id, state, on_hold, blocked, parent, recovering_as, payload, revision,
                       catalog, name, kind, database_id, table_uuid, dropped_at, dropped_by, files, bytes, measured, missing_files, purge, trash, postdated_ms)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22)";
        let mut transaction = self.database.begin().await?;
        bind_mutable_columns(sql, entry)?
            .bind(entry.name.catalog())
            .bind(entry.name.to_string())
            .bind(entry.kind().to_string())
            .bind(&entry.database_id)
            .bind(entry.table_uuid().map_or("", TableUuid::as_str))
            .bind(entry.dropped_at.timestamp_millis())
            .bind(&entry.dropped_by)
            .bind(clamp_size(entry.size.files))
            .bind(clamp_size(entry.size.bytes))
            .bind(i64::from(entry.measured))
            .bind(clamp_size(entry.missing_files))
            .bind(i64::from(entry.purge))
            .bind(entry.trash.as_str())
            .bind(clamp_size(entry.postdated_ms))
            .execute(&mut *transaction)
            .await?;
        index_entry(&mut transaction, entry).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn save_entry(&self, entry: &Entry) -> Result<()> {
        let sql = "UPDATE lakebin_entries SET state = $2, on_hold = $3, blocked = $4, parent = $5, recovering_as = $6, revision = $8, purge = $9,
                       references_indexed = CASE WHEN payload = $7 THEN references_indexed ELSE 0 END, payload = $7, next_visit_at = 0
                   WHERE id = $1";
        bind_mutable_columns(sql, entry)?.bind(i64::from(entry.purge)).execute(self.pool()).await?;
        Ok(())
    }

    /// Needs no lock: nothing else writes these columns.
    pub async fn save_measurement(&self, id: &EntryId, size: Size, missing_files: u64) -> Result<()> {
        let sql = "UPDATE lakebin_entries SET files = $2, bytes = $3, missing_files = $4, measured = 1, revision = $5 WHERE id = $1";
        let update = query(sql)
            .bind(id.as_str())
            .bind(clamp_size(size.files))
            .bind(clamp_size(size.bytes))
            .bind(clamp_size(missing_files));
        update.bind(generate_revision()).execute(self.pool()).await?;
        Ok(())
    }

    pub async fn remove_entry(&self, id: &EntryId) -> Result<()> {
        let mut transaction = self.database.begin().await?;
        let sql = "UPDATE lakebin_registry SET generation = generation + 1
                   WHERE EXISTS (SELECT 1 FROM lakebin_entries WHERE id = $1 AND state <> 'deleting')";
        query(sql).bind(id.as_str()).execute(&mut *transaction).await?;
        query("DELETE FROM lakebin_entries WHERE id = $1").bind(id.as_str()).execute(&mut *transaction).await?;
        remove_prefixes(&mut transaction, id.as_str()).await?;
        Ok(transaction.commit().await?)
    }

    /// Increases whenever an entry leaves the bin without being deleted, so that its files may be a live table's.
    pub async fn get_generation(&self) -> Result<i64> {
        query("SELECT generation FROM lakebin_registry").fetch_one(self.pool()).await?.get_i64("generation")
    }

    /// A superset of the dropped tables that own a prefix which overlaps one of `locations`.
    pub async fn list_entries_near(&self, locations: &[Location]) -> Result<Vec<Entry>> {
        self.fetch_overlapping("lakebin_entries", Relation::EntryOwns, locations)
            .await?
            .iter()
            .map(parse_entry)
            .collect()
    }

    /// A superset of the entries that reference a file in one of `locations`, each with whether its referenced
    /// prefixes are in the index. An entry may be listed twice.
    pub async fn list_referencing_entries(&self, locations: &[Location]) -> Result<Vec<(Entry, bool)>> {
        // In this order, an entry that is indexed meanwhile is in at least one of the results.
        let mut rows =
            query("SELECT * FROM lakebin_entries WHERE references_indexed = 0").fetch_all(self.pool()).await?;
        rows.extend(self.fetch_overlapping("lakebin_entries", Relation::EntryReferences, locations).await?);
        rows.iter().map(|row| Ok((parse_entry(row)?, row.get_bool("references_indexed")?))).collect()
    }

    /// Whether the entry may have been seen to reference a prefix that overlaps one of `locations`.
    pub async fn has_indexed_reference(&self, id: &EntryId, locations: &[Location]) -> Result<bool> {
        let rows = self.fetch_overlapping("lakebin_entries", Relation::EntryReferences, locations).await?;
        Ok(rows.iter().any(|row| row.get_text("id").is_ok_and(|other| other == id.as_str())))
    }

    /// Whether any referenced prefixes of the entry were ever indexed.
    pub async fn are_references_indexed(&self, id: &EntryId) -> Result<bool> {
        let select = query("SELECT 1 FROM lakebin_prefixes WHERE root_id = $1 AND relation = $2");
        Ok(select
            .bind(id.as_str())
            .bind(Relation::EntryReferences.to_string())
            .fetch_optional(self.pool())
            .await?
            .is_some())
    }

    /// Adds each entry's referenced prefixes to the index, unless its payload has changed since it was read.
    pub async fn index_references(&self, entries: &[(&Entry, Vec<Location>)]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let mut transaction = self.database.begin().await?;
        // One order in all transactions, so that PostgreSQL finds no deadlock.
        let by_id: BTreeMap<&EntryId, _> = entries.iter().map(|row| (&row.0.id, row)).collect();
        for (entry, prefixes) in by_id.into_values() {
            let select = query("SELECT payload FROM lakebin_entries WHERE id = $1").bind(entry.id.as_str());
            let Some(row) = select.fetch_optional(&mut *transaction).await? else { continue };
            // An older release wrote fewer fields, so the stored text is compared after parsing.
            if serde_json::to_value(row.get_json::<StoredPayload>("payload")?)?
                != serde_json::to_value(entry.payload.to_stored())?
            {
                continue;
            }
            let update = query("UPDATE lakebin_entries SET references_indexed = 1 WHERE id = $1 AND payload = $2");
            if update
                .bind(entry.id.as_str())
                .bind(row.get_text("payload")?)
                .execute(&mut *transaction)
                .await?
                .rows_affected()
                > 0
            {
                insert_prefixes(&mut transaction, Relation::EntryReferences, entry.id.as_str(), prefixes).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// The entries that were dropped by `dropped_before`, are to be purged or are being deleted, oldest first.
    pub async fn list_expiry_candidates(&self, catalog: &str, dropped_before: Option<Time>) -> Result<Vec<Entry>> {
        let sql = "SELECT * FROM lakebin_entries WHERE id IN (
                       SELECT id FROM lakebin_entries WHERE catalog = $1 AND dropped_at <= $2
                       UNION ALL SELECT id FROM lakebin_entries WHERE purge = 1
                       UNION ALL SELECT id FROM lakebin_entries WHERE state = 'deleting')
                   ORDER BY dropped_at, id";
        let cutoff = dropped_before.map_or(i64::MIN, |time| time.timestamp_millis());
        let mut entries = self.fetch_entries(query(sql).bind(catalog).bind(cutoff)).await?;
        entries.retain(|entry| entry.name.catalog() == catalog);
        Ok(entries)
    }

    /// The entries that the scheduler is to visit: those that are due or have changed, those whose visit was set after
    /// `latest` under a wrong clock, and those that own the same prefix as a live table.
    pub async fn list_entries_to_visit(&self, catalog: &str, now: Time, latest: Time) -> Result<Vec<Entry>> {
        let sql = "SELECT * FROM lakebin_entries WHERE id IN (
                       SELECT id FROM lakebin_entries WHERE catalog = $1 AND next_visit_at <= $2
                       UNION ALL SELECT id FROM lakebin_entries WHERE catalog = $1 AND next_visit_at > $3
                       UNION ALL SELECT dropped.root_id FROM lakebin_prefixes live CROSS JOIN lakebin_prefixes dropped
                           WHERE live.relation = 'table_owns' AND dropped.relation = 'entry_owns'
                               AND dropped.prefix_key = live.prefix_key)";
        self.fetch_entries(query(sql).bind(catalog).bind(now.timestamp_millis()).bind(latest.timestamp_millis())).await
    }

    pub async fn postpone_visits(&self, ids: &[&EntryId], until: Time) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let mut transaction = self.database.begin().await?;
        for id in BTreeSet::from_iter(ids) {
            let update = query("UPDATE lakebin_entries SET next_visit_at = $2 WHERE id = $1");
            update.bind(id.as_str()).bind(until.timestamp_millis()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn find_entry(&self, id: &EntryId) -> Result<Option<Entry>> {
        Ok(self.fetch_entries(query("SELECT * FROM lakebin_entries WHERE id = $1").bind(id.as_str())).await?.pop())
    }

    pub async fn has_entries(&self) -> Result<bool> {
        Ok(query("SELECT 1 FROM lakebin_entries LIMIT 1").fetch_optional(self.pool()).await?.is_some())
    }

    pub async fn list_all_entries(&self) -> Result<Vec<Entry>> {
        self.fetch_entries(query("SELECT * FROM lakebin_entries")).await
    }

    /// Newest first.
    pub async fn list_entries(&self, catalog: &str) -> Result<Vec<Entry>> {
        self.list_entry_page(Some(catalog), None, u32::MAX).await
    }

    pub async fn list_entry_page(
        &self,
        catalog: Option<&str>,
        after: Option<Cursor>,
        limit: u32,
    ) -> Result<Vec<Entry>> {
        let (time, id) = after.unwrap_or((i64::MAX, String::new()));
        let select = query(match catalog {
            Some(_) => {
                "SELECT * FROM lakebin_entries WHERE catalog = $4 AND (dropped_at, id) < ($1, $2) ORDER BY dropped_at DESC, id DESC LIMIT $3"
            }
            None => {
                "SELECT * FROM lakebin_entries WHERE (dropped_at, id) < ($1, $2) ORDER BY dropped_at DESC, id DESC LIMIT $3"
            }
        });
        self.fetch_entries(catalog.into_iter().fold(select.bind(time).bind(id).bind(i64::from(limit)), Query::bind))
            .await
    }

    pub async fn list_entries_named(&self, name: &Name) -> Result<Vec<Entry>> {
        self.fetch_entries(
            query("SELECT * FROM lakebin_entries WHERE name = $1 ORDER BY dropped_at DESC").bind(name.to_string()),
        )
        .await
    }

    pub async fn list_table_entries(&self, uuid: &TableUuid) -> Result<Vec<Entry>> {
        self.fetch_entries(
            query("SELECT * FROM lakebin_entries WHERE table_uuid = $1 ORDER BY dropped_at DESC").bind(uuid.as_str()),
        )
        .await
    }

    pub async fn list_database_entries(&self, database_id: &str) -> Result<Vec<Entry>> {
        self.fetch_entries(
            query("SELECT * FROM lakebin_entries WHERE database_id = $1 ORDER BY dropped_at DESC").bind(database_id),
        )
        .await
    }

    /// The entries of tables that were dropped without lakebin, which are those by the user `unknown`, newest first.
    pub async fn list_detected_drops(&self, catalog: &str) -> Result<Vec<Entry>> {
        let sql =
            "SELECT * FROM lakebin_entries WHERE catalog = $1 AND dropped_by = 'unknown' ORDER BY dropped_at DESC";
        let mut entries = self.fetch_entries(query(sql).bind(catalog)).await?;
        entries.retain(|entry| entry.detected_drop().is_some());
        Ok(entries)
    }

    /// The entries that are being dropped or recovered.
    pub async fn list_entries_in_transition(&self) -> Result<Vec<Entry>> {
        self.fetch_entries(query(
            "SELECT * FROM lakebin_entries WHERE state IN ('entering', 'recovering') ORDER BY dropped_at",
        ))
        .await
    }

    pub async fn get_entry_totals(&self, catalog: &str) -> Result<Vec<EntryTotals>> {
        let sql = "SELECT database_id, COUNT(*) AS entries, CAST(SUM(files) AS BIGINT) AS files, CAST(SUM(bytes) AS BIGINT) AS bytes,
                       CAST(SUM(revision) AS BIGINT) AS revision
                   FROM lakebin_entries WHERE catalog = $1 GROUP BY database_id";
        let parse_totals = |row: &AnyRow| {
            let database_id = row.get_text("database_id")?;
            let entries = row.get_u64("entries")?;
            let revision = row.get_u64("revision")?;
            Ok(EntryTotals { database_id, entries, size: parse_size(row)?, revision })
        };
        query(sql).bind(catalog).fetch_all(self.pool()).await?.iter().map(parse_totals).collect()
    }

    async fn fetch_entries(&self, query: Query<'_, Any, AnyArguments>) -> Result<Vec<Entry>> {
        query.fetch_all(self.pool()).await?.iter().map(parse_entry).collect()
    }
}

async fn index_entry(connection: &mut AnyConnection, entry: &Entry) -> Result<()> {
    let prefixes = entry.as_table().map(DroppedTable::list_owned_prefixes).unwrap_or_default();
    insert_prefixes(connection, Relation::EntryOwns, entry.id.as_str(), &prefixes).await
}

/// Part of migration 3.
pub(super) async fn index_all_entries(connection: &mut AnyConnection) -> Result<()> {
    // Not a cached statement: a later migration may add columns.
    for row in query("SELECT * FROM lakebin_entries").persistent(false).fetch_all(&mut *connection).await? {
        index_entry(connection, &parse_entry(&row)?).await?;
    }
    Ok(())
}

/// Binds the id and the mutable columns as `$1` to `$8`.
fn bind_mutable_columns(sql: &'static str, entry: &Entry) -> Result<Query<'static, Any, AnyArguments>> {
    Ok(query(sql)
        .bind(entry.id.to_string())
        .bind(entry.state.to_string())
        .bind(i64::from(entry.on_hold))
        .bind(entry.blocked.clone())
        .bind(entry.parent.as_ref().map(EntryId::to_string))
        .bind(entry.recovering_as.as_ref().map(Name::to_string))
        .bind(serde_json::to_string(&entry.payload.to_stored())?)
        .bind(generate_revision()))
}

/// Random, so that their sum changes with any update.
fn generate_revision() -> i64 {
    i64::from(rand::random::<u32>())
}

/// A snapshot summary can claim any size; this keeps sums from overflowing.
fn clamp_size(value: u64) -> i64 {
    value.min(1 << 55) as i64
}

fn parse_size(row: &AnyRow) -> Result<Size> {
    Ok(Size { files: row.get_u64("files")?, bytes: row.get_u64("bytes")? })
}

fn parse_entry(row: &AnyRow) -> Result<Entry> {
    Ok(Entry {
        id: row.get_parsed("id")?,
        name: row.get_parsed("name")?,
        database_id: row.get_text("database_id")?,
        dropped_at: row.get_time("dropped_at")?,
        postdated_ms: row.get_u64("postdated_ms")?,
        dropped_by: row.get_text("dropped_by")?,
        state: row.get_parsed("state")?,
        size: parse_size(row)?,
        measured: row.get_bool("measured")?,
        missing_files: row.get_u64("missing_files")?,
        on_hold: row.get_bool("on_hold")?,
        purge: row.get_bool("purge")?,
        blocked: row.get_optional_text("blocked")?,
        parent: row.get_optional_text("parent")?.map(EntryId::new),
        recovering_as: row.get_optional_text("recovering_as")?.map(|name| name.parse()).transpose()?,
        trash: row.get_parsed("trash")?,
        payload: Payload::from_stored(row.get_parsed("kind")?, row.get_json("payload")?),
    })
}
