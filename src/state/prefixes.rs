//! The index from a location to the tables and entries that own or reference a prefix that overlaps it.
//!
//! A prefix is stored as a key of six digits for each path segment. Keys sort alike under every collation and stay
//! within PostgreSQL's limit for an index row. Segments can collide, so a lookup returns a superset.

use std::collections::BTreeSet;

use sqlx::{AnyConnection, AssertSqlSafe, query};
use xxhash_rust::xxh3::xxh3_64;

use super::State;
use crate::domain::{Location, Result};
use crate::sql::RowExt;
use crate::storage::SymlinkResolver;

const SEGMENT_DIGITS: usize = 6;
/// Above every segment's hash.
const SEGMENT_LIMIT: u64 = 999_999;
/// Keeps a statement within SQLite's limit for a compound `SELECT`.
const LOCATIONS_PER_QUERY: usize = 100;

/// How a GC root relates to a prefix.
#[derive(Debug, Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Relation {
    TableOwns,
    EntryOwns,
    EntryReferences,
}

fn build_key(prefix: &Location) -> String {
    let segments = prefix.canonical().split('/').filter(|segment| !segment.is_empty());
    segments.map(|segment| format!("{:0SEGMENT_DIGITS$}", xxh3_64(segment.as_bytes()) % SEGMENT_LIMIT)).collect()
}

/// The keys of `locations` as they are written, and with symlinks resolved.
fn build_keys(locations: &[Location]) -> BTreeSet<String> {
    locations.iter().chain(&SymlinkResolver::default().canonicalize_all(locations)).map(build_key).collect()
}

pub(super) async fn insert_prefixes(
    connection: &mut AnyConnection,
    relation: Relation,
    root_id: &str,
    prefixes: &[Location],
) -> Result<()> {
    for key in build_keys(prefixes) {
        let insert = query("INSERT INTO lakebin_prefixes VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        insert.bind(relation.to_string()).bind(key).bind(root_id).execute(&mut *connection).await?;
    }
    Ok(())
}

pub(super) async fn remove_prefixes(connection: &mut AnyConnection, root_id: &str) -> Result<()> {
    query("DELETE FROM lakebin_prefixes WHERE root_id = $1").bind(root_id).execute(connection).await?;
    Ok(())
}

/// Subqueries that together select the id of each root with a prefix that contains or lies in one of `locations`.
/// They contain only digits and constants.
fn build_overlap_queries(relation: Relation, locations: &[Location]) -> Vec<String> {
    let select = format!("SELECT root_id FROM lakebin_prefixes WHERE relation = '{relation}' AND prefix_key");
    let build_query = |key: &String| {
        let ancestors: Vec<&str> =
            (1..=key.len() / SEGMENT_DIGITS).map(|depth| &key[..depth * SEGMENT_DIGITS]).collect();
        let ancestors = ancestors.join("', '");
        format!("{select} IN ('{ancestors}') UNION ALL {select} > '{key}' AND prefix_key < '{key}{SEGMENT_LIMIT}'")
    };
    let queries: Vec<String> = build_keys(locations).iter().map(build_query).collect();
    queries.chunks(LOCATIONS_PER_QUERY).map(|chunk| chunk.join(" UNION ALL ")).collect()
}

impl State {
    /// The rows of `table` whose root has a prefix that may overlap one of `locations`, each once.
    pub(super) async fn fetch_overlapping(
        &self,
        table: &'static str,
        relation: Relation,
        locations: &[Location],
    ) -> Result<Vec<sqlx::any::AnyRow>> {
        let mut rows = std::collections::BTreeMap::new();
        for root_ids in build_overlap_queries(relation, locations) {
            let sql = AssertSqlSafe(format!("SELECT * FROM {table} WHERE id IN ({root_ids})"));
            for row in query(sql).persistent(false).fetch_all(self.pool()).await? {
                rows.insert(row.get_text("id")?, row);
            }
        }
        Ok(rows.into_values().collect())
    }
}
