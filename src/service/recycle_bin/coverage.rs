//! Which of a catalog's drops the bin catches.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::{CatalogConfig, CatalogKind};

/// Describes for the user which drops the bin intercepts, and which it only detects afterwards.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Coverage {
    pub caught: String,
    pub noticed: String,
    /// What to change so that all are caught.
    pub advice: String,
}

impl Coverage {
    pub fn of(config: &CatalogConfig) -> Self {
        let name = &config.name;
        let sync_interval = config.sync_interval;
        let engine_advice =
            format!("Give the engines a REST catalog with the URI of `lakebin serve` and warehouse={name}");
        let versioning_advice = "Turn on the bucket's versioning, so that what they delete can be undeleted";
        let (bypassing_drops, advice) = match config.kind {
            CatalogKind::Sql(_) => (
                "drops by engines that connect to the catalog's database",
                format!("{engine_advice}, in place of their JDBC or SQL catalog."),
            ),
            CatalogKind::Rest(_) => (
                "drops by engines that call the REST catalog itself",
                format!("{engine_advice}, in place of the catalog's own."),
            ),
            CatalogKind::Glue => (
                "drops by Athena, EMR and whatever else calls Glue itself",
                format!("{engine_advice}, and deny the others glue:DeleteTable. {versioning_advice}."),
            ),
            CatalogKind::Delta => (
                "a table's directory deleted by an engine or a script",
                format!(
                    "Drop with `lakebin table drop`, as engines cannot drop through lakebin here. {versioning_advice}."
                ),
            ),
        };
        let server_suffix =
            if config.kind.supports_iceberg() { ", and by Iceberg engines that use its server" } else { "" };
        Self {
            caught: format!("drops in lakebin's console, commands and API{server_suffix}."),
            noticed: format!(
                "{bypassing_drops}. `lakebin serve` looks every {sync_interval}; files that such a drop deletes come back only from a bucket's old versions."
            ),
            advice,
        }
    }
}
