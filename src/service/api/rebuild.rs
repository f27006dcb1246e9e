//! Rebuilds the state database's records from storage.

use std::sync::Arc;

use crate::domain::{Outcome, Result};
use crate::service::backup::BackupFinder;
use crate::service::recycle_bin::{BinRebuilder, Rebuild};

/// Finds entries by their receipts, and backups by their properties.
pub struct StateRebuilder {
    pub rebuilder: Arc<BinRebuilder>,
    pub backup_finder: Arc<BackupFinder>,
}

impl StateRebuilder {
    pub async fn rebuild_state(&self, request: Rebuild) -> Result<Outcome> {
        let outcome = self.rebuilder.rebuild_bin(request).await?;
        self.backup_finder.rediscover_backups().await?;
        Ok(outcome)
    }
}
