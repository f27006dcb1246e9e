//! The text of hints.

use std::fmt;

use crate::domain::text::format_count;
use crate::domain::{Hint, UndoPoint};

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ResumeJob => write!(f, "A server, a console or `lakebin bin expire` resumes it."),
            Self::ExcludeEntry { id } => write!(f, "To delete only what is certain: lakebin bin exclude {id}"),
            Self::ExcludeRoot { key } => write!(f, "Repair it, or go on without it: lakebin bin exclude {key}"),
            Self::RecoverEntry { id } => write!(f, "`lakebin bin recover {id}` brings it back."),
            Self::UndoCleanup { id } => write!(f, "`lakebin bin recover {id}` undoes that."),
            Self::VerifyTable => write!(f, "Its files were not checked; `lakebin table verify` does that."),
            Self::SkipVerification => write!(f, "--no-verify skips the check."),
            Self::AllowMissing => write!(f, "--allow-missing recovers it as it is."),
            Self::TrustClock => write!(f, "If the clock is right, run `lakebin bin expire --trust-clock`."),
            Self::DropNestedDatabase { nested } => write!(f, "Drop {nested} first."),
            Self::Cascade { table_count } => {
                write!(f, "--cascade drops its {} too.", format_count(*table_count, "table"))
            }
            Self::Unprotect => write!(f, "An administrator can lift that with `lakebin table unprotect`."),
            Self::Unregister => write!(f, "An administrator can unregister it with --keep-files."),
            Self::HoldTransferred { id } => {
                write!(f, "It was on hold, so the entry {id} keeps its files until `lakebin bin unhold {id}`.")
            }
            Self::EnableBin { catalog } => write!(f, "`lakebin bin enable {catalog}` turns it on."),
            Self::RecoverAs => write!(f, "Recover it with --as NEW-NAME."),
            Self::RecoverDatabaseAs => write!(f, "Recover it with --as NEW-NAME, or recover its tables one by one."),
            Self::ReleaseEntry => write!(f, "`lakebin bin release` puts the files back without it."),
            Self::HoldKept { id } => {
                write!(f, "It is on hold, so it stays in the bin and keeps its files until `lakebin bin unhold {id}`.")
            }
            Self::ResolveNameConflict => {
                write!(f, "Recover it with --as NEW-NAME, or move the live one with --rename-existing NEW-NAME.")
            }
            Self::RecoverElsewhere { is_database_in_bin, is_admin } => {
                let alternative = match (is_database_in_bin, is_admin) {
                    (true, true) => ", or recover the dropped database first with --with-database",
                    (true, false) => ", or ask an administrator to recover the dropped database",
                    (false, _) => "",
                };
                write!(f, "Recover it into another database with --as DATABASE.TABLE{alternative}.")
            }
            Self::RecoverOrDropOther => write!(f, "Recover it with --as NEW-NAME, or drop that table first."),
            Self::LiftHold { id } => write!(f, "`lakebin bin unhold {id}` lifts that."),
            Self::ListEntries => write!(f, "`lakebin bin list` shows what it holds."),
            Self::Unfreeze { name } => write!(f, "`lakebin table unfreeze {name}` lifts that."),
            Self::CreateDatabase => write!(f, "`lakebin database create` makes one."),
            Self::ConfirmPaused { name } => {
                write!(f, "Pause them, and then run `lakebin table confirm-paused {name}`.")
            }
            Self::RecoverFiles => write!(f, "--recover-files recovers them first."),
            Self::UndoRestore { name, undo_point } => {
                write!(f, "`lakebin table restore {name} {undo_point}` undoes that.")
            }
            Self::NameVersion { version } => write!(f, "--version {version} names that version."),
            Self::ForceVacuum { name } => {
                write!(f, "To do it anyway, use `clean vacuum` with --retain and --force {name}")
            }
            Self::ShowJob { job_id } => write!(f, "`lakebin job show {job_id}` tells how far it is."),
            Self::VerifyBackup => write!(f, "`lakebin backup verify` checks its earlier runs."),
            Self::DropBackup => write!(f, "`lakebin table drop` drops a whole backup."),
            Self::RestoreAs => write!(f, "Restore it with --as CATALOG.DATABASE.TABLE."),
            Self::RestoreAsOrFreeName => {
                write!(f, "Restore it with --as CATALOG.DATABASE.TABLE, or drop or rename that table first.")
            }
            Self::NameLocation => {
                write!(f, "--location names its directory; only a versioned bucket keeps what was deleted.")
            }
            Self::RecoverTable { id } => write!(f, "`lakebin bin recover {id}` brings the table back."),
        }
    }
}

impl fmt::Display for UndoPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--version {}{}", self.version, if self.with_schema { " --with-schema" } else { "" })
    }
}
