//! The caller's identity and catalogs.

use std::sync::Arc;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::CatalogKind;
use crate::domain::{Caller, Clock, Result, Time};
use crate::service::catalogs::{CatalogHandle, Catalogs};
use crate::service::recycle_bin::{BinBrowser, BinStatus};

/// Tells who the caller is and what they may do.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct WhoAmI {}

/// The response to `whoami`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    #[serde(flatten)]
    pub caller: Caller,
    pub read_only: bool,
    /// The service's time, which is the one that entries expire by.
    #[schema(value_type = String, format = DateTime)]
    pub now: Time,
}

/// Lists the catalogs that the caller can see, each with its bin.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ListCatalogs {
    /// Also tries to reach each catalog, which takes a while if one is down.
    #[serde(default)]
    pub probe: bool,
}

/// A catalog and the status of its bin.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CatalogRow {
    pub warehouse: String,
    /// `Iceberg`, `REST`, `Glue` or `Delta`.
    pub kind: String,
    #[serde(flatten)]
    pub bin: BinStatus,
    /// Why the probe could not reach it.
    pub problem: Option<String>,
}

/// Answers the queries that every client begins with.
pub struct Overview {
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub read_only: bool,
    pub bin_browser: Arc<BinBrowser>,
}

impl Overview {
    pub async fn get_identity(&self, caller: &Caller, _request: WhoAmI) -> Result<Identity> {
        Ok(Identity { caller: caller.clone(), read_only: self.read_only, now: self.clock.now() })
    }

    pub async fn list_catalogs(&self, caller: &Caller, request: ListCatalogs) -> Result<Vec<CatalogRow>> {
        let build_row = async |handle: &CatalogHandle| {
            let problem =
                if request.probe { handle.catalog.ping().await.err().map(|error| error.message) } else { None };
            Ok(CatalogRow {
                warehouse: handle.config.warehouse.to_string(),
                kind: match handle.config.kind {
                    CatalogKind::Sql(_) => "Iceberg",
                    CatalogKind::Rest(_) => "REST",
                    CatalogKind::Glue => "Glue",
                    CatalogKind::Delta => "Delta",
                }
                .into(),
                bin: self.bin_browser.build_status(caller, handle).await?,
                problem,
            })
        };
        let rows: Vec<_> = self
            .catalogs
            .configured()
            .values()
            .filter(|handle| caller.can_see_catalog(&handle.config.name))
            .map(build_row)
            .collect();
        try_join_all(rows).await
    }
}
