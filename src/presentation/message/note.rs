//! The text of notes.

use std::fmt;

use crate::domain::text::{format_count, format_exact_time, format_local_time, format_number};
use crate::domain::{KeepReason, Note, PurgeCause};
use crate::presentation::format_incident;

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),

            // Catalogs
            Self::EntryEvent { kind, label, predicate } => write!(f, "The {kind} {label} {predicate}."),

            // Jobs
            Self::JobFailed { job_id, kind, item, message } => {
                write!(f, "The job {job_id} could not {kind} {item}: {message}")
            }

            // Optimizers
            Self::OptimizerSuspended => {
                write!(f, "It has failed four times in a row, and is suspended until it is enabled again.")
            }

            // Deletion
            Self::DeletionResumes => write!(f, "The next expiry goes on from here."),
            Self::OriginalsStay => write!(f, "Originals that another table may need stay too."),
            Self::NothingCleaned => write!(f, "In doubt, nothing is cleaned."),
            Self::SharedDirectorySkipped { directory } => {
                write!(f, "Files in {directory} stay, because another table or the bin uses that directory.")
            }
            Self::NothingExpires => write!(f, "In doubt, nothing expires."),
            Self::KeptFiles { file_count, reason } => write!(f, "Kept {} {reason}.", format_count(*file_count, "file")),

            // Clean-ups
            Self::Overridden { reason } => write!(f, "{reason}."),
            Self::CommitRemoves { size, row_count } => match row_count {
                Some(count) => write!(f, "One commit removes {size} with {}.", format_count(*count, "row")),
                None => write!(f, "One commit removes {size}."),
            },
            Self::FilesRecoverable { period } => write!(f, "They can be recovered for {}.", period.to_long_string()),
            Self::Permanent { cause } => write!(f, "{cause}, so this is immediate and permanent."),
            Self::TableUnchanged => write!(f, "The table is as it was."),
            Self::NothingToClean => write!(f, "There is nothing to clean."),
            Self::CleanupRecoverable { period } => {
                write!(f, "It all enters the bin as one entry, and can be recovered for {}.", period.to_long_string())
            }
            Self::CleanupPermanent => write!(f, "The bin of this catalog is off, so the files are deleted at once."),
            Self::FilesTruncated { shown_count } => write!(f, "The first {shown_count} files are shown."),
            Self::RefExpires { name, kind } => write!(f, "The {kind} {name} is past its own retention, and goes too."),
            Self::FlinkCheckpointStays { snapshot_id, key } => write!(
                f,
                "Snapshot {snapshot_id} and those after it stay: it is a job's last with {key}, which Flink needs to restart."
            ),
            Self::PinnedSnapshotStays { entry_id, snapshot_id } => {
                write!(f, "Snapshot {snapshot_id} stays for the dropped partition in entry {entry_id}.")
            }
            Self::NoOldCheckpoint => {
                write!(f, "The log is trimmed only up to a checkpoint, and there is none that is old enough.")
            }
            Self::FilesStayReferenced { file_count } => {
                write!(f, "{file_count} of its files stay while a branch, tag or pin has them.")
            }

            // The bin
            Self::HasFaults { faults } => write!(f, "It has {faults}."),
            Self::UnrecoverableWithoutFile => {
                write!(f, "It cannot be recovered without this file, and stays in the bin.")
            }
            Self::FilesUnchecked => write!(f, "Its files could not be checked, so it stays in the bin."),
            Self::RecoverLaterCleanup => write!(f, "If a later clean-up holds them, recover that first."),
            Self::EntryStays => write!(f, "The entry stays in the bin."),
            Self::HoldStays { label } => write!(f, "{label} is on hold, and stays."),
            Self::Undeleted { size } => write!(f, "Undeleted {size}."),
            Self::FileTimesReset => write!(
                f,
                "The move reset its log's file times, so unless it has in-commit timestamps, engines must travel to earlier versions by number instead of by timestamp."
            ),
            Self::DatabaseRecoverable { period } => {
                write!(f, "It can be recovered with its tables for {}.", period.to_long_string())
            }
            Self::TableBypassesBin { name } => {
                write!(f, "{name} sets auto.purge or skip.trash, so it is deleted for good.")
            }
            Self::ShorterRule { name, period } => {
                write!(f, "A rule keeps {name} only for {}.", period.to_long_string())
            }
            Self::DatabaseStays { table_count } => {
                write!(f, "The database stays; {} had been dropped.", format_count(*table_count, "table"))
            }
            Self::Recoverable { period } => write!(f, "It can be recovered for {}.", period.to_long_string()),
            Self::UnregisterKeepsFiles => write!(f, "Its files stay where they are, and it does not enter the bin."),
            Self::External { reason } => {
                write!(f, "It is external, because {reason}: lakebin never moves or deletes its files.")
            }
            Self::NotDropped { name } => write!(f, "{name} was not dropped."),
            Self::VersionsLost { version_count } => {
                write!(f, "{} can no longer be read.", format_count(*version_count, "older version"))
            }
            Self::DueForDeletion => write!(f, "Its time is up, so the next expiry deletes it."),
            Self::TablesStillOnHold => write!(f, "Its tables still are."),
            Self::ExternalFilesStay { name } => write!(f, "{name} is external, so the files stay."),
            Self::VersionsMustExpire { version_count, name } => write!(
                f,
                "To free the files, {} of {name} must go too; they are listed.",
                format_count(*version_count, "version")
            ),
            Self::ReceiptSkipped { directory, error } => write!(f, "\nSkipped the receipt in {directory}: {error}"),
            Self::BinOff => write!(f, "The bin itself is off."),
            Self::DatabaseNotRecovered => write!(f, "The database was not recovered."),
            Self::ChildReport { message } => write!(f, "\n  {message}"),
            Self::KeepsName => write!(f, "It keeps its name."),
            Self::NowProtected => write!(f, "It is now protected from drops."),
            Self::ExistingRenamed { new_name } => write!(f, "The table that had its name is now {new_name}."),
            Self::Relocated { other, directory } => {
                write!(f, "{other} lives in its old directory, so it was copied to {directory}.")
            }
            Self::SharesDirectory { other } => write!(
                f,
                "It could not be copied whole, and shares its directory with {other}: an engine's orphan removal on either would destroy the other."
            ),
            Self::ReleaseRestoresFiles => write!(
                f,
                "Its files go back to where they were, and lakebin forgets it: it will neither recover nor delete them."
            ),
            Self::CanRegister { metadata } => write!(f, "Another catalog can then register {metadata}"),
            Self::MetadataFile { metadata } => write!(f, "Its metadata file is {metadata}"),
            Self::BinCostsStorage => write!(
                f,
                "Dropped tables keep their files while they are in the bin, and those files still cost storage."
            ),
            Self::ExpiryDeletes { period } => write!(
                f,
                "After {} a managed table's files are deleted for good. An external table's files are never touched.",
                period.to_long_string()
            ),
            Self::AppliesAtOnce => write!(f, "This applies at once to what is already in the bin."),
            Self::EntriesBecomeDue { entry_count } => write!(
                f,
                "The time of {} is then up. Confirming deletes them for good:",
                format_count(*entry_count, "entry")
            ),
            Self::NewCatalog { error } => {
                write!(f, "lakebin will try to create the catalog as a new, empty one ({error}).")
            }
            Self::OwnershipCounts { catalog, managed_count, external_count, unreadable_count } => {
                write!(
                    f,
                    "{catalog} has {} and {} external.",
                    format_count(*managed_count, "managed table"),
                    format_number(*external_count)
                )?;
                if *unreadable_count > 0 { write!(f, " {unreadable_count} cannot be read.") } else { Ok(()) }
            }
            Self::PurgesBecomePermanent => write!(
                f,
                "A drop in lakebin, Trino's DROP TABLE, Spark's DROP TABLE … PURGE and PyIceberg's purge_table will be immediate and permanent."
            ),
            Self::PlainDropsLeaveFiles => write!(
                f,
                "A plain drop from Spark, Flink, StarRocks, DuckDB or PyIceberg will leave the table's files behind, and nothing will ever delete them."
            ),
            Self::InBinWithAllFiles { name } => write!(f, "{name} is in the bin with all its files."),
            Self::NoDropRecorded => write!(f, "No table was taken for dropped."),
            Self::DetectedDrop { label, recoverability } => write!(f, "\n  {label}: {recoverability}"),
            Self::StaleFormats { formats } => write!(
                f,
                "The table uses UniForm, so its {formats} readers see this change only after an engine's next commit."
            ),

            // Tables
            Self::CommitOverwritten { file, name } => {
                write!(f, "Another writer overwrote {file}, so lakebin's change to {name} is not in effect.")
            }

            // Undo
            Self::SchemaChange { change } => write!(f, "Schema: {change}"),
            Self::PartitioningChange { change } => write!(f, "Partitioning: {change}"),
            Self::VersionDifference { rows, added_count, removed_count } => write!(
                f,
                "{rows}; {} added, {} removed.",
                format_count(*added_count, "file"),
                format_number(*removed_count)
            ),
            Self::SchemaRestored => write!(f, "The schema goes back too, with its partitioning and sort order."),
            Self::SchemaKept => write!(f, "The schema stays as it is now, unless you restore it too (--with-schema)."),
            Self::RestoreTime { time } => write!(f, "The moment is {}.", format_exact_time(*time)),
            Self::TablesFrozen => write!(
                f,
                "They are frozen until you say that the job is fixed. Pause any writer that does not go through `lakebin serve`: a new commit stops the restore."
            ),
            Self::TableToRerun { name } => write!(f, "{name} stays as it is, to be rerun."),
            Self::IncidentReport { incident } => write!(f, "\n{}", format_incident(incident)),
            Self::RevertEffect => write!(
                f,
                "Each table goes back to the version that it had before. What was written since stays in its history only."
            ),
            Self::NoTableChanged => write!(f, "No table was changed."),
            Self::AlreadyAtVersion { name } => write!(f, "{name} is at that version already."),
            Self::EarlierSchema { name, change } => write!(f, "{name} had another schema then: {change}"),
            Self::AboutTable { name, note } => write!(f, "{name}: {note}"),
            Self::TableNeedsEntry { name, id } => write!(f, "{name} needs the entry {id}, which is recovered first."),
            Self::NothingChanged => write!(f, "Nothing was changed."),
            Self::VersionTime { time } => write!(f, "That version was current at {}.", format_exact_time(*time)),
            Self::EntryRecoveredFirst { id } => write!(f, "The entry {id} is recovered from the bin first."),
            Self::RestoreIsReversible { undo_point } => write!(
                f,
                "Nothing is deleted: restoring {} undoes this.",
                undo_point.to_string().trim_start_matches('-')
            ),
            Self::ReadableAtTag { tag } => write!(f, "An engine can read the dropped rows at the tag {tag}."),
            Self::PauseWriters => write!(f, "Pause the table's writers, and try again."),
            Self::SourceDamaged => write!(f, "The source is damaged, so it does not replace its copy."),

            // Backups
            Self::BackupRisk { risk } => write!(f, "\nWarning: {risk}"),
            Self::BackupResumes => write!(f, "Earlier runs are whole, and the next one goes on from here."),
            Self::BackupHadLostFiles { file_count } => write!(f, "It had lost {}.", format_count(*file_count, "file")),
            Self::ChooseBackupName => write!(f, "It stays as it is; choose another name for the backup."),
            Self::BackupRemedy { backup, time, coverage } => {
                let coverage = coverage.map_or(String::new(), |(found_count, checked_count)| {
                    format!(" holds {found_count} of {} and", format_count(checked_count, "missing file"))
                });
                write!(
                    f,
                    "The backup {backup}{coverage} is from {}: `lakebin backup restore {backup} --as NAME`.",
                    format_local_time(*time)
                )
            }

            // Repair
            Self::RunUndeleteCommands { name, file_count } => write!(
                f,
                "{name} misses {}. lakebin undeletes only on S3: run the commands, then this again, since a file that is back may name more.",
                format_count(*file_count, "file")
            ),
            Self::FilesLost { file, file_count } => {
                write!(f, "{} cannot be had, such as {file}.", format_count(*file_count, "needed file"))
            }
            Self::OlderFilesStayDeleted { file_count } => write!(
                f,
                "{} of older versions went earlier, and stay deleted unless --since says otherwise.",
                format_count(*file_count, "file")
            ),
            Self::EarlierTableStaysDeleted { time } => write!(
                f,
                "An earlier table in this directory was deleted at {}. It stays deleted.",
                format_exact_time(*time)
            ),
            Self::LifecycleRuleMayDelete { rule } => {
                write!(f, "Undeleted files keep their age, so the lifecycle rule {rule} may delete them again.")
            }
            Self::RegisteredAgain { name } => write!(f, "It is then registered as {name} again."),
            Self::CurrentVersionComplete { name, lost } => {
                write!(f, "The current version of {name} is complete. Of its history, {lost}.")
            }
            Self::TableComplete { name } => write!(f, "{name} has all of its files."),
            Self::LostHistory { lost } => write!(f, "Of its history, {lost}."),
            Self::UndeleteRemedy { source } => {
                write!(f, "If the bucket keeps deleted files, `lakebin storage undelete {source}` brings them back.")
            }
            Self::KeptAsVersions { bucket, duration } => {
                write!(f, "{bucket} keeps the deleted files as old versions {duration}.")
            }
            Self::KeptBySoftDelete { bucket, period } => {
                write!(f, "{bucket} keeps the deleted files for {}, by soft delete.", period.to_long_string())
            }
        }
    }
}

/// Completes "Kept 3 files …".
impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReferencedBy(root) => write!(f, "that {root} needs"),
            Self::ReferencedInTrashBy(root) => write!(f, "that {root} reads in the trash directory"),
            Self::ReachableAgain => write!(f, "that the table needs again"),
            Self::PendingCommit => write!(f, "that another writer needs"),
            Self::Modified => write!(f, "that changed since"),
            Self::Unreachable => write!(f, "that the table does not reach"),
            Self::Unmanaged => write!(f, "outside the table's managed directories"),
        }
    }
}

impl fmt::Display for PurgeCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requested => "A purge bypasses the bin",
            Self::BinOff => "The bin of this catalog is off",
            Self::HonorPurge => "The catalog sets honor_purge",
            Self::TableProperty => "The table sets auto.purge or skip.trash",
        })
    }
}
