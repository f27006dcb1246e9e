//! The text of the titles of plans.

use std::fmt;

use crate::domain::PlanTitle;
use crate::domain::text::format_count;

impl fmt::Display for PlanTitle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Vacuum { name, period } => write!(f, "Vacuum {name}, keeping the last {}", period.to_long_string()),
            Self::RemoveOrphans { name, period } => {
                write!(f, "Clean the orphan files of {name}, keeping the last {}", period.to_long_string())
            }
            Self::ExpireVersions { version_count, name } => {
                write!(f, "Expire {} of {name}", format_count(*version_count, "version"))
            }
            Self::DropPartition { partition, name } => write!(f, "Drop {partition} from {name}"),
            Self::DeleteEntries { entry_count } => write!(f, "Delete {} for good", format_count(*entry_count, "entry")),
            Self::ExpireEntries { entry_count } => {
                write!(f, "Delete {} whose time is up", format_count(*entry_count, "entry"))
            }
            Self::Drop { kind, name, is_permanent } => {
                write!(f, "Drop the {kind} {name} {}", if *is_permanent { "for good" } else { "into the bin" })
            }
            Self::Unregister { kind, name } => write!(f, "Unregister the {kind} {name}"),
            Self::Release { label } => write!(f, "Release {label}"),
            Self::EnableBin { catalog, period } => {
                write!(f, "Enable the bin of {catalog}, keeping entries for {}", period.to_long_string())
            }
            Self::SetRetention { catalog, period } => {
                write!(f, "Keep the entries of {catalog} for {}", period.to_long_string())
            }
            Self::AddRule { catalog, pattern, period } => {
                write!(f, "Keep entries of {catalog} that match {pattern} for {}", period.to_long_string())
            }
            Self::RemoveRule { pattern, catalog } => write!(f, "Remove the rule {pattern} from {catalog}"),
            Self::DisableBin { catalog } => write!(f, "Disable the bin of {catalog}"),
            Self::UndoLoad { table_count } => {
                write!(f, "Take {} back to the last good version", format_count(*table_count, "table"))
            }
            Self::RevertIncident { id } => write!(f, "Revert the incident {id}"),
            Self::Restore { name, from_version, to_version } => {
                write!(f, "Restore {name} from version {from_version} to {to_version}")
            }
            Self::Prune { description, name, kept_count } => {
                write!(f, "Prune {description} of {name}, keeping {kept_count}")
            }
            Self::Undelete { name, file_count } => {
                write!(f, "Undelete {} of {name}", format_count(*file_count, "file"))
            }
        }
    }
}
