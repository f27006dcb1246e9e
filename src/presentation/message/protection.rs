//! The text of the details of a protection report.

use std::fmt;

use crate::domain::text::{format_count, format_local_time};
use crate::domain::{DropRoute, ProtectionDetail};

impl fmt::Display for ProtectionDetail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CaughtDrops { is_served_to_engines } => {
                let engines = if *is_served_to_engines { ", and by Iceberg engines that use its server" } else { "" };
                write!(f, "drops in lakebin's console, commands and API{engines}.")
            }
            Self::DetectedDrops { route, sync_interval } => write!(
                f,
                "{}. `lakebin serve` looks every {sync_interval}; files that such a drop deletes come back only from a bucket's old versions.",
                describe_route(*route)
            ),
            Self::CoverageAdvice { route, catalog } => f.write_str(&format_coverage_advice(*route, catalog)),
            Self::SharesFailureDomain { domain } => {
                write!(f, "the backup shares its source's {domain}, and can be lost with it.")
            }
            Self::UnknownFailureDomain { domain } => {
                write!(f, "whether the backup shares its source's {domain} is unknown.")
            }
            Self::NoObjectLock => write!(
                f,
                "the backup's bucket lacks Object Lock with a default retention, so whoever may delete there can destroy it."
            ),
            Self::NoObjectLockOnDisk => {
                write!(f, "a local disk lacks Object Lock, so whoever may delete there can destroy the backup.")
            }
            Self::UnknownObjectLock => write!(f, "whether the backup's bucket has Object Lock is unknown."),
            Self::DamagedBackup { name, file_count } => {
                write!(f, "the backup {name} has lost {}", format_count(*file_count, "file"))
            }
            Self::FromBackup { time, name } => write!(f, "as of {}, from the backup {name}", format_local_time(*time)),
            Self::BackupInSameRegion { name } => write!(f, "the backup {name} is in the same region"),
            Self::UnknownBackupRegion { name } => write!(f, "the region of the backup {name} cannot be read"),
            Self::DamagedTable => {
                write!(f, "its current version has missing or damaged files; see `lakebin table verify`")
            }
            Self::NoCopies => write!(f, "deleted files are not kept, and there is no backup"),
            Self::NoReplica => write!(f, "there is no replica and no backup"),
            Self::ExternalInBin { period } => {
                write!(f, "for {}, unless its owner deletes the files", period.to_long_string())
            }
            Self::InBin { period } => write!(f, "for {}, if it goes through lakebin", period.to_long_string()),
            Self::BypassesBin { cause } => f.write_str(&cause.to_string().to_lowercase()),
            Self::DropRefused => write!(f, "it is protected, so lakebin refuses a drop"),
            Self::NotInBin => write!(f, "it would not enter the bin"),
            Self::RestorableSince { time } => write!(f, "back to {}", format_local_time(*time)),
            Self::NoVersion => write!(f, "no version can be restored"),
            Self::UnknownVersioning => write!(f, "the bucket's versioning cannot be read"),
            Self::FromVersions { limit } => match limit {
                Some(period) => write!(f, "for {}, from old versions", period.to_long_string()),
                None => f.write_str("at any time, from old versions"),
            },
            Self::UnknownVersionRetention => {
                write!(f, "the bucket has versions, but how long it keeps them cannot be read")
            }
            Self::FromSoftDelete { period } => write!(f, "for {}, by soft delete", period.to_long_string()),
            Self::UnknownSoftDelete => write!(f, "soft delete cannot be read"),
            Self::UnknownReplication => write!(f, "the bucket's replication cannot be read"),
            Self::Replicated { destination, in_other_region } => write!(
                f,
                "its files are copied to {destination}{}",
                super::storage_finding::describe_region(*in_other_region)
            ),
        }
    }
}

fn describe_route(route: DropRoute) -> &'static str {
    match route {
        DropRoute::SqlDatabase => "drops by engines that connect to the catalog's database",
        DropRoute::RestCatalog => "drops by engines that call the REST catalog itself",
        DropRoute::Glue => "drops by Athena, EMR and whatever else calls Glue itself",
        DropRoute::Storage => "a table's directory deleted by an engine or a script",
    }
}

fn format_coverage_advice(route: DropRoute, catalog: &str) -> String {
    let engines = format!("Give the engines a REST catalog with the URI of `lakebin serve` and warehouse={catalog}");
    let versioning = "Turn on the bucket's versioning, so that what they delete can be undeleted";
    match route {
        DropRoute::SqlDatabase => format!("{engines}, in place of their JDBC or SQL catalog."),
        DropRoute::RestCatalog => format!("{engines}, in place of the catalog's own."),
        DropRoute::Glue => format!("{engines}, and deny the others glue:DeleteTable. {versioning}."),
        DropRoute::Storage => {
            format!("Drop with `lakebin table drop`, as engines cannot drop through lakebin here. {versioning}.")
        }
    }
}
