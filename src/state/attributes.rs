//! Table attributes, stored by catalog and table UUID.

use serde::{Deserialize, Serialize};
use sqlx::query;

use super::State;
use crate::domain::{Location, Name, Result, TableUuid};
use crate::sql::RowExt;
use crate::storage::SymlinkResolver;

/// A fact about a table that its writers must not be able to change. It follows the UUID through renames.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableAttribute {
    Protected,
    Frozen,
    /// An administrator set `auto.purge` or `skip.trash` through lakebin.
    BypassApproved,
    /// A regular user has written to it, so the locations in its metadata are not trusted.
    WrittenByUser,
    /// It was created through lakebin with this location, or an administrator gave it this location there.
    #[serde(rename = "owns")]
    OwnedLocation(Location),
    /// A commit through lakebin took the location or write path `from` away from the table, which was then at `to`.
    /// `was_trusted` if there was evidence of `from` that the table's writers could not forge.
    Moved {
        from: Location,
        to: Location,
        was_trusted: bool,
    },
    /// lakebin wrote this metadata file for a commit to this name that it did not see succeed.
    FailedCommit(Name, Location),
}

/// All attributes of one table.
#[derive(Debug, Clone, Default)]
pub struct TableAttributes(Vec<TableAttribute>);

impl TableAttributes {
    pub fn has(&self, attribute: &TableAttribute) -> bool {
        self.0.contains(attribute)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The locations and write paths that lakebin has seen the table at `location` own, now or earlier.
    pub fn list_past_locations(&self, location: &Location, metadata: &Location) -> Vec<Location> {
        [self.follow_moves(location, false), self.list_owned_locations(metadata)].concat()
    }

    /// `location`, and the trusted locations from which the table has moved there.
    pub fn list_trusted_past_locations(&self, location: &Location) -> Vec<Location> {
        self.follow_moves(location, true)
    }

    /// A copy with the same UUID has another location, and so none of the table's moves.
    fn follow_moves(&self, location: &Location, trusted_only: bool) -> Vec<Location> {
        let mut locations = vec![location.clone()];
        while let Some(from) = self.0.iter().find_map(|attribute| match attribute {
            TableAttribute::Moved { from, to, was_trusted } if *was_trusted || !trusted_only => {
                (locations.contains(to) && !locations.contains(from)).then_some(from)
            }
            _ => None,
        }) {
            locations.push(from.clone());
        }
        locations
    }

    /// The metadata files of lakebin's failed commits to `name`, with symlinks resolved.
    pub fn list_failed_commits(&self, name: &Name) -> Vec<Location> {
        let files = self.0.iter().filter_map(|attribute| match attribute {
            TableAttribute::FailedCommit(table, file) if table == name => Some(file.clone()),
            _ => None,
        });
        files.collect()
    }

    /// Those of the `newer_versions` of the table `name` that lakebin's own failed commits do not explain.
    pub fn select_foreign_versions(&self, name: &Name, mut newer_versions: Vec<Location>) -> Vec<Location> {
        let failed_commits = self.list_failed_commits(name);
        newer_versions.retain(|file| !failed_commits.contains(&SymlinkResolver::default().canonicalize(file)));
        newer_versions
    }

    /// Empty unless `metadata` is inside one of them, since any metadata file can claim a UUID.
    pub fn list_owned_locations(&self, metadata: &Location) -> Vec<Location> {
        let owned: Vec<_> = self
            .0
            .iter()
            .filter_map(|attribute| match attribute {
                TableAttribute::OwnedLocation(location) => Some(location.clone()),
                _ => None,
            })
            .collect();
        if metadata.is_within(&owned) { owned } else { Vec::new() }
    }
}

impl State {
    pub async fn get_attributes(&self, catalog: &str, uuid: &TableUuid) -> Result<TableAttributes> {
        let rows = query("SELECT mark FROM lakebin_marks WHERE catalog = $1 AND table_uuid = $2")
            .bind(catalog)
            .bind(uuid.as_str())
            .fetch_all(self.pool())
            .await?;
        rows.iter().map(|row| row.get_json("mark")).collect::<Result<_>>().map(TableAttributes)
    }

    pub async fn set_attribute(
        &self,
        catalog: &str,
        uuid: &TableUuid,
        attribute: &TableAttribute,
        is_set: bool,
    ) -> Result<()> {
        let sql = match is_set {
            true => "INSERT INTO lakebin_marks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            false => "DELETE FROM lakebin_marks WHERE catalog = $1 AND table_uuid = $2 AND mark = $3",
        };
        query(sql)
            .bind(catalog)
            .bind(uuid.as_str())
            .bind(serde_json::to_string(attribute)?)
            .execute(self.pool())
            .await?;
        Ok(())
    }

    pub async fn clear_attributes(&self, catalog: &str, uuid: &TableUuid) -> Result<()> {
        query("DELETE FROM lakebin_marks WHERE catalog = $1 AND table_uuid = $2")
            .bind(catalog)
            .bind(uuid.as_str())
            .execute(self.pool())
            .await?;
        Ok(())
    }
}
