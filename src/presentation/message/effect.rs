//! The text of the effects of operations.

use std::fmt;

use crate::domain::Effect;
use crate::domain::text::format_count;
use crate::presentation::format_incident;

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Access
            Self::AddedUser { user, is_admin } => {
                write!(f, "Added the {} {user}.", if *is_admin { "administrator" } else { "user" })
            }
            Self::ReplacedToken { user } => write!(f, "The old token of {user} no longer works."),
            Self::RemovedUser { user } => write!(f, "Removed {user}; their token no longer works."),
            Self::Granted { user, access, database } => write!(f, "{user} can {access} {database}."),
            Self::Revoked { user, database } => write!(f, "{user} no longer has access to {database}."),

            // Jobs
            Self::CancellingJob { job_id } => write!(f, "The job {job_id} stops after its current entry."),
            Self::AlreadyLeftBin => write!(f, "It had left the bin already."),

            // Optimizers
            Self::OptimizerDisabledMeanwhile => write!(f, "It was disabled."),
            Self::NoTables => write!(f, "It has no tables."),
            Self::SkippedDroppedTable => write!(f, "Its table is in the bin."),
            Self::RemovedOptimizer => write!(f, "Its table is gone, so it was removed."),
            Self::SkippedFrozenTable => write!(f, "Its table is frozen."),
            Self::ScheduledBackup { interval, name, target } => {
                write!(f, "`lakebin serve` now backs up {name} to {target} every {interval}.")
            }
            Self::EnabledOptimizer { name, kind, interval, is_default } => {
                let scope = if *is_default { "new tables in " } else { "" };
                write!(f, "`lakebin serve` now cleans the {kind} of {scope}{name} every {interval}.")
            }
            Self::StoppedBackup { name } => write!(f, "{name} is no longer backed up on a schedule. Its backups stay."),
            Self::DisabledOptimizer { name, kind } => match kind {
                Some(kind) => write!(f, "Disabled the {kind} optimizer for {name}."),
                None => write!(f, "Disabled the optimizers for {name}."),
            },
            Self::DisabledDefault { name } => {
                write!(f, "New tables in {name} no longer inherit it; those that have it keep it.")
            }

            // Deletion
            Self::Deleted { size } => write!(f, "Deleted {size}."),
            Self::MovedToTrash { size } => write!(f, "Moved {size} to the trash directory."),

            // Clean-ups
            Self::InBin { label, period } => write!(f, "{label} is in the bin for {}.", period.to_long_string()),
            Self::Purging { label } => write!(f, "Dropped {label}, and deleting its files."),
            Self::NothingToClean { name } => write!(f, "{name} has nothing to clean."),
            Self::DeletingCleanup { description, name } => write!(f, "Deleting {description} of {name}."),
            Self::CleanupInBin { description, name, size } => {
                write!(f, "Put {description} of {name} in the bin ({size}).")
            }

            // The bin
            Self::AllFilesPresent => write!(f, "All files are there."),
            Self::NoEntryMatches => write!(f, "No entry matches."),
            Self::NoEntryDue => write!(f, "No entry's time is up."),
            Self::DeletingEntries { entry_count } => write!(f, "Deleting {}.", format_count(*entry_count, "entry")),
            Self::Excluded { target } => write!(
                f,
                "Deletions now go on without {target} where it cannot be read. Files that only it needs can be lost."
            ),
            Self::Included { target } => write!(f, "Deletions wait for {target} again."),
            Self::PurgedDatabase { name } => write!(f, "Dropped the database {name} for good."),
            Self::DatabaseInBin { name, table_count } => {
                write!(f, "{name} is in the bin with {}.", format_count(*table_count, "table"))
            }
            Self::Unregistered { name, metadata } => write!(f, "Unregistered {name}. Its metadata file is {metadata}"),
            Self::PurgedExternal { name } => write!(f, "Dropped {name}. It is external, so its files stay."),
            Self::RetentionExtended => write!(f, "Its retention was extended, so it stays."),
            Self::FinishedDeleting { size } => write!(f, "Finished deleting {size}."),
            Self::RemovedExternalEntry { reason } => write!(f, "Forgotten. Its files stay, because {reason}."),
            Self::RemovedEntry => write!(f, "Forgotten."),
            Self::RemovedPartitionEntry => write!(f, "Forgotten. Its files leave with the table's own clean-up."),
            Self::HoldSet { label } => write!(f, "{label} is on hold: it cannot expire or be deleted."),
            Self::HoldLifted { label } => write!(f, "{label} is no longer on hold."),
            Self::Rebuilt { entry_count, catalog } => write!(
                f,
                "Rebuilt {} of {catalog}{}.",
                format_count(*entry_count, "entry"),
                if *entry_count > 0 { ", on hold" } else { "" }
            ),
            Self::RecoveredAndRenamed { new_name, name } => write!(f, "{name} is now {new_name}."),
            Self::RecoveredDatabase { name, table_count } => {
                write!(f, "Recovered the database {name} with {}.", format_count(*table_count, "table"))
            }
            Self::RecoveredPartialEntry { name, description } => write!(f, "Recovered {description} of {name}."),
            Self::LiveAgain { name } => write!(f, "{name} is live again."),
            Self::RecoveredTable { name, new_name } => match name == new_name {
                true => write!(f, "Recovered {name}."),
                false => write!(f, "Recovered {name} as {new_name}."),
            },
            Self::Renamed { new_name, name } => write!(f, "Renamed {name} to {new_name}."),
            Self::Released { name } => write!(f, "Released {name}."),
            Self::Retained { size } => write!(f, "Retained {size} in the trash directory."),
            Self::NothingMoved => write!(f, "Its files stay where they are."),
            Self::ConfiguredBin { catalog, retention } => {
                write!(f, "The bin of {catalog} keeps entries for {}", retention.period.to_long_string())?;
                for rule in &retention.rules {
                    write!(f, "; {} for {}", rule.pattern, rule.period.to_long_string())?;
                }
                f.write_str(".")
            }
            Self::DisabledBin { catalog } => write!(f, "The bin of {catalog} is off. Drops are now permanent."),
            Self::Synced { table_count, catalog, dropped_count } => write!(
                f,
                "Watching {} in {catalog}; found {dropped_count} dropped.",
                format_count(*table_count, "table")
            ),

            // Tables
            Self::AddedTable { name, is_external } => {
                write!(f, "Added {name}{}.", if *is_external { ", as an external table" } else { "" })
            }
            Self::CreatedDatabase { name } => write!(f, "Created the database {name}."),
            Self::ConfirmedPaused { name } => {
                write!(f, "lakebin may commit to {name} for the next hour. Keep its writers paused until it has.")
            }
            Self::Protected { name } => write!(f, "{name} is protected: it cannot be dropped."),
            Self::Unprotected { name } => write!(f, "{name} is no longer protected."),
            Self::Frozen { name } => write!(
                f,
                "{name} is frozen: commits through lakebin are refused. Writers that go straight to the catalog or to a Delta directory are not stopped."
            ),
            Self::Unfrozen { name } => write!(f, "{name} takes commits again."),
            Self::ChangedProperties { name, keys } => write!(f, "Changed {} on {name}.", keys.join(", ")),

            // Undo
            Self::NoTableChanged => write!(f, "No table has changed since then."),
            Self::IncidentReport { incident } => f.write_str(&format_incident(incident)),
            Self::Restored { name, version, rows } => write!(f, "Restored {name} to version {version} ({rows})."),

            // Backups
            Self::BackingUp { name, target } => write!(f, "Backing up {name} to {target}."),
            Self::BackedUp { size, target, run_count } => {
                write!(f, "Copied {size} to {target}, which has {}.", format_count(*run_count, "run"))
            }
            Self::NothingToPrune { name, run_count } => write!(f, "{name} has {}.", format_count(*run_count, "run")),
            Self::RestoringBackup { name, backup } => write!(f, "Restoring {backup} as {name}."),
            Self::RestoredBackup { name, size } => write!(f, "Restored {name}: {size}."),

            // Repair
            Self::Undeleting { name } => write!(f, "Undeleting the files of {name}."),
            Self::Undeleted { size } => write!(f, "Undeleted {size}."),
        }
    }
}
