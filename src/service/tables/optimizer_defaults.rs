//! Gives new tables the optimizers of their database or catalog.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::catalog::Pointer;
use crate::domain::{Clock, EntryKind, Location, Optimizer, OptimizerKind, OptimizerSettings, Result};
use crate::format::infer_location_from_metadata;
use crate::service::catalogs::Catalogs;
use crate::service::registry::{LoadedTable, TableLoader, TableRegistry};
use crate::state::{Record, State};

/// `lakebin.optimizer.orphans` or `.snapshots`, set when a table is created: `true`, `false` or an age such as `7d`.
const OPTIMIZER_PROPERTY_PREFIX: &str = "lakebin.optimizer.";

/// The directories of the tables that a default optimizer no longer treats as new.
#[derive(Default, Serialize, Deserialize)]
struct SeenTables(HashSet<Location>);

impl Record for SeenTables {
    const KIND: &str = "tables seen by a default";
}

/// Applies default optimizers to new tables.
pub struct OptimizerDefaults {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
    pub registry: Arc<TableRegistry>,
}

impl OptimizerDefaults {
    async fn list_tables_under(&self, default: &Optimizer) -> Result<Vec<(Location, Pointer)>> {
        let pointers = self.catalogs.get(default.name.catalog())?.catalog.list_tables_cached(None).await?.into_iter();
        let tables =
            pointers.filter(|pointer| pointer.kind == EntryKind::Table && default.name.contains(&pointer.name));
        Ok(tables
            .filter_map(|pointer| {
                Some((infer_location_from_metadata(&pointer.parse_metadata_location().ok()?), pointer))
            })
            .collect())
    }

    /// Records the live and soft-deleted tables as seen, so that `default` applies only to later ones.
    pub async fn record_existing_tables(&self, default: &Optimizer) -> Result<()> {
        let entries = self.state.list_entries(default.name.catalog()).await?;
        let dropped_locations =
            entries.iter().filter_map(|entry| Some(infer_location_from_metadata(&entry.as_table()?.metadata)));
        let directories = self
            .list_tables_under(default)
            .await?
            .into_iter()
            .map(|(directory, _)| directory)
            .chain(dropped_locations)
            .collect();
        self.state.save_record(&default.key(), self.clock.now(), &SeenTables(directories)).await
    }

    /// A table that moves to another directory is not new there.
    pub async fn record_table_move(&self, from: &Location, to: &Location) -> Result<()> {
        for default in
            self.state.list_records::<Optimizer>().await?.iter().filter(|optimizer| optimizer.table.is_none())
        {
            let mut seen = self.state.find_record::<SeenTables>(&default.key()).await?.unwrap_or_default();
            if seen.0.contains(from) && seen.0.insert(to.clone()) {
                self.state.save_record(&default.key(), self.clock.now(), &seen).await?;
            }
        }
        Ok(())
    }

    /// Gives a new table the optimizers that its properties ask for, or else the nearest default.
    async fn inherit_optimizers(&self, live: &LoadedTable) -> Result<()> {
        let name = &live.pointer.name;
        let database_id = live.database.id().unwrap_or_default();
        for kind in [OptimizerKind::Orphans, OptimizerKind::Snapshots] {
            let mut optimizer =
                Optimizer::new(name, kind, Some(live.info.uuid.clone()), database_id.into(), self.clock.now());
            let find_default = async |database_id: &str| {
                self.state
                    .find_record::<Optimizer>(
                        &Optimizer { table: None, database_id: database_id.into(), ..optimizer.clone() }.key(),
                    )
                    .await
            };
            let default =
                find_default(database_id).await?.or(find_default("").await?).filter(|default| default.enabled);
            let property_value = live
                .info
                .summary
                .properties
                .get(&format!("{OPTIMIZER_PROPERTY_PREFIX}{kind}"))
                .map(|value| value.trim().to_lowercase());
            if (default.is_none() && property_value.is_none())
                || self.state.find_record::<Optimizer>(&optimizer.key()).await?.is_some()
            {
                continue;
            }
            let settings = default.map(|default| default.settings).unwrap_or_default();
            let age = property_value.as_ref().and_then(|value| value.parse().ok());
            optimizer.enabled = property_value.is_none_or(|value| value != "false");
            optimizer.settings = OptimizerSettings { older_than: age.or(settings.older_than), ..settings };
            optimizer.database_id = self.catalogs.ensure_database_id(&live.database).await?;
            self.save_optimizer(&optimizer).await?;
        }
        Ok(())
    }

    /// Finds the new tables that other programs have made in the catalog.
    pub async fn apply_default_to_new_tables(&self, default: &Optimizer) -> Result<()> {
        let mut seen = self.state.find_record::<SeenTables>(&default.key()).await?.unwrap_or_default();
        let seen_count = seen.0.len();
        for (directory, pointer) in self
            .list_tables_under(default)
            .await?
            .into_iter()
            .filter(|(directory, _)| !seen.0.contains(directory))
            .collect::<Vec<_>>()
        {
            if let Ok(live) = self.loader.load_table(&pointer.name).await {
                self.inherit_optimizers(&live).await?;
                seen.0.insert(directory);
            }
        }
        if seen.0.len() > seen_count {
            self.state.save_record(&default.key(), self.clock.now(), &seen).await
        } else {
            Ok(())
        }
    }

    pub async fn save_optimizer(&self, optimizer: &Optimizer) -> Result<()> {
        self.state.save_record(&optimizer.key(), optimizer.next_run, optimizer).await
    }

    /// Registers a new table and applies its optimizers. The table exists already, so a failure is only logged.
    pub async fn run_post_create_hooks(&self, live: &LoadedTable) {
        let run_hooks = async {
            self.registry.record_table(&live.to_observed()).await?;
            if live.pointer.kind == EntryKind::Table { self.inherit_optimizers(live).await } else { Ok(()) }
        };
        if let Err(error) = run_hooks.await {
            tracing::warn!(%error, table = %live.pointer.name, "it did not get its optimizers");
        }
    }
}
