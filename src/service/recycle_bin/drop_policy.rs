//! Decides whether a drop is a soft delete, a purge or an unregistration.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{Caller, Error, Name, Period, Result};
use crate::format::TableInfo;
use crate::service::catalogs::Catalogs;
use crate::state::{State, TableAttribute, TableAttributes};

/// The kind of drop that is requested.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DropMode {
    /// Soft delete, or purge if the bin is off.
    #[default]
    Normal,
    /// Delete permanently, bypassing the bin.
    Purge,
    /// Remove from the catalog only.
    KeepFiles,
    /// An engine's drop without `purgeRequested`: soft delete, or unregister if the bin is off.
    EngineDrop,
    /// An engine's drop with `purgeRequested`: soft delete, or purge if the bin is off.
    EnginePurge,
    /// A temporary soft delete, as the first step of a rename.
    #[serde(skip)]
    Rename,
}

/// What a drop does once the policy is applied to its [`DropMode`].
#[derive(Debug, Clone, PartialEq)]
pub enum DropAction {
    Bin(Period),
    Purge { because: &'static str },
    Unregister,
}

/// Applies protection, the bin's settings and the bypass properties to a drop.
pub struct DropPolicy {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
}

impl DropPolicy {
    /// The action for a drop of the table, or of one of its partitions.
    pub async fn get_drop_action(
        &self,
        caller: &Caller,
        name: &Name,
        mode: DropMode,
        info: &TableInfo,
        attributes: &TableAttributes,
    ) -> Result<DropAction> {
        match mode {
            DropMode::Rename => return Ok(DropAction::Bin(Period::MINUTE)),
            DropMode::Purge => caller.require_admin("purge")?,
            DropMode::KeepFiles => caller.require_admin("unregister a table")?,
            _ => {}
        }
        if attributes.has(&TableAttribute::Protected) {
            return Err(Error::refused(format!(
                "{name} is protected, so nothing was dropped; an administrator can lift that with `lakebin table unprotect`"
            )));
        }
        let is_admin = caller.is_admin();
        Ok(match (mode, self.state.get_retention(name.catalog()).await?) {
            (DropMode::KeepFiles, _) | (DropMode::EngineDrop, None) => DropAction::Unregister,
            (DropMode::Purge, _) => DropAction::Purge { because: "A purge bypasses the bin" },
            (_, None) => DropAction::Purge { because: "The bin of this catalog is off" },
            (DropMode::EnginePurge, _) if is_admin && self.catalogs.get(name.catalog())?.config.honor_purge => {
                DropAction::Purge { because: "The catalog sets honor_purge" }
            }
            // A writer that bypasses lakebin has storage credentials, and could delete the files itself.
            _ if info.auto_purge
                && (attributes.has(&TableAttribute::BypassApproved)
                    || (is_admin && !attributes.has(&TableAttribute::WrittenByUser))) =>
            {
                DropAction::Purge { because: "The table sets auto.purge or skip.trash" }
            }
            (_, Some(retention)) => DropAction::Bin(retention.get_period(name)),
        })
    }
}
