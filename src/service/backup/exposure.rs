//! The failure domains that a backup shares with its source.

use crate::domain::{Location, Result, Scheme};
use crate::service::catalogs::CatalogHandle;
use crate::storage::provider::BucketSettings;

/// The ways in which a backup can be lost together with its source.
pub struct Exposure {
    pub warnings: Vec<String>,
    /// `None` if that is not known.
    pub in_other_region: Option<bool>,
}

/// Compares the bucket settings of a table at `source_location` with those of its backup at `backup_location`.
pub async fn assess_exposure(
    source_handle: &CatalogHandle,
    source_location: &Location,
    backup_handle: &CatalogHandle,
    backup_location: &Location,
) -> Result<Exposure> {
    let (source_settings, backup_settings) = futures::try_join!(
        source_handle.storage.fetch_bucket_settings(source_location),
        backup_handle.storage.fetch_bucket_settings(backup_location)
    )?;
    let compare =
        |field: fn(&BucketSettings) -> &Option<String>| match (field(&source_settings), field(&backup_settings)) {
            _ if source_location.scheme() != backup_location.scheme() => Some(false),
            (Some(source_value), Some(backup_value)) => Some(source_value == backup_value),
            _ => None,
        };
    let is_same_region = compare(|settings| &settings.region);
    let is_same_account = compare(|settings| &settings.account);
    let describe_sharing = |resource: &str, is_same: Option<bool>| match is_same {
        Some(true) => Some(format!("the backup shares its source's {resource}, and can be lost with it.")),
        Some(false) => None,
        None => Some(format!("whether the backup shares its source's {resource} is unknown.")),
    };
    let mut warnings = Vec::new();
    let is_same_bucket = source_location.root() == backup_location.root() && is_same_region != Some(false);
    if is_same_bucket {
        warnings.extend(describe_sharing(
            if backup_location.scheme() == Scheme::File { "machine" } else { "bucket" },
            Some(true),
        ));
    } else {
        warnings.extend(
            describe_sharing("account", is_same_account).into_iter().chain(describe_sharing("region", is_same_region)),
        );
    }
    warnings.extend(match &backup_settings.object_lock {
        Some(Ok(true)) => None,
        Some(Ok(false)) => Some("the backup's bucket lacks Object Lock with a default retention, so whoever may delete there can destroy it.".into()),
        None if backup_location.scheme() == Scheme::File => Some("a local disk lacks Object Lock, so whoever may delete there can destroy the backup.".into()),
        _ => Some("whether the backup's bucket has Object Lock is unknown.".into()),
    });
    Ok(Exposure {
        warnings,
        in_other_region: if is_same_bucket { Some(false) } else { is_same_region.map(|is_same| !is_same) },
    })
}
