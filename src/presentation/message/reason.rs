//! The text of the reasons of errors.

use std::fmt;

use crate::domain::text::{format_count, format_exact_time, format_local_time};
use crate::domain::{EntryId, Reason};

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),

            // Access
            Self::MissingRole { user, required, subject } => {
                write!(f, "{user} needs {required} access on {subject}; an administrator can grant it")
            }
            Self::NotAdministrator { user, privilege } => {
                write!(f, "only an administrator can {privilege}, and {user} is not one")
            }
            Self::StalePlan => write!(
                f,
                "things changed after the plan was shown. Nothing was done; review the new plan and confirm again"
            ),
            Self::ReadOnly => write!(f, "lakebin runs with --read-only, so nothing was changed"),
            Self::NoCatalogAccess { catalog, user } => write!(f, "{user} has no access to the catalog {catalog}"),
            Self::CatalogNotServed { catalog } => {
                write!(f, "{catalog} is a Delta catalog, which the Iceberg REST protocol does not serve")
            }
            Self::NoAccessAtAll { user } => write!(f, "{user} has no access to any catalog"),
            Self::AmbiguousCatalog { catalogs } => write!(f, "set `warehouse` to one of the catalogs {catalogs:?}"),
            Self::InvalidUserName => write!(f, "a user's name has 1 to 128 characters, and no colon or space"),
            Self::LastAdministrator { user } => write!(f, "{user} is the last administrator; add another one first"),
            Self::NoSuchGrant { user, database } => write!(f, "{user} has no grant on {database}"),
            Self::UnknownToken => write!(f, "the token is unknown or was revoked"),

            // Catalogs
            Self::UnknownCatalog { catalog } => write!(f, "no catalog named {catalog} is configured"),
            Self::UnknownIdentity { catalog, identity } => {
                write!(f, "[catalogs.{catalog}.identities.{identity}] is not in the configuration")
            }
            Self::PropertyNotKept { key, name } => write!(f, "the catalog does not keep the property {key} on {name}"),

            // Jobs
            Self::Cancelled => write!(f, "it was cancelled"),
            Self::ShuttingDown => write!(f, "lakebin is shutting down"),
            Self::JobEnded { job_id } => write!(f, "the job {job_id} has ended already"),
            Self::JobInterrupted { job_id } => write!(f, "the job {job_id} was interrupted"),

            // Optimizers
            Self::MetadataFileMissing => write!(f, "the table's metadata file is missing"),
            Self::OptimizerTargetMismatch => write!(f, "a backup needs a target, and nothing else takes one"),
            Self::InvalidBackupSetting => write!(f, "a backup takes neither an age nor a storage identity"),
            Self::IntervalTooShort => write!(f, "an optimizer runs at most once a minute"),
            Self::OrphanAgeTooShort => write!(f, "an orphan must be at least 1 day old"),
            Self::InvalidRetainLast => write!(f, "retain-last is for snapshots and backups, and is at least 1"),
            Self::InvalidOptimizerLocation => write!(f, "a location is for the orphans of one table"),
            Self::OutsideTableDirectories { location, name } => {
                write!(f, "{location} is not inside the directories of {name}")
            }
            Self::NoSuchTableOrDatabase { name } => write!(f, "there is no table or database {name}"),

            // Deletion
            Self::UnknownParentTable => {
                write!(f, "its table is in no catalog that lakebin knows, and may need the files again")
            }
            Self::DroppedMeanwhile { name } => write!(f, "{name} was dropped meanwhile"),
            Self::GcDisabledMeanwhile { name } => {
                write!(f, "{name} now sets gc.enabled=false; recover the entry, or remove that")
            }
            Self::DeletionIncomplete { size, failed_count } => {
                write!(f, "deleted {size}, and failed on {}", format_count(*failed_count, "file"))
            }
            Self::UnknownPendingFiles => write!(f, "cannot tell which files other writers need"),
            Self::UnknownAlias { referenced, listed } => write!(
                f,
                "the table names {referenced}, which may be {listed} under an alias that lakebin does not know. Nothing is cleaned"
            ),
            Self::UnexplainedFile { file } => {
                write!(f, "{file} was written after the drop, and no known table explains it")
            }
            Self::EntryCatalogUnknown => write!(f, "its catalog is not configured"),
            Self::UnreadableRoot { label } => write!(f, "{label} might need these files, and it cannot be read"),
            Self::CatalogCannotLoad => write!(f, "its catalog cannot load it"),
            Self::UnexplainedVersion { file } => {
                write!(f, "{file} is a newer version of it, and no known table explains it")
            }
            Self::WriterStillCommits { log } => write!(f, "a writer keeps committing to {log}; stop it first"),
            Self::OriginalLocationTaken { file } => {
                write!(f, "a different file has taken the place of {file}; move that one away first")
            }
            Self::DerivedFilesStale => {
                write!(f, "the table was changed, but its symlink manifests could not be regenerated")
            }

            // Clean-ups
            Self::UnreadableFileRetention { name } => write!(
                f,
                "delta.deletedFileRetentionDuration of {name} cannot be read; set it to an interval such as `interval 7 days`"
            ),
            Self::BelowFileRetention { name, period } => write!(
                f,
                "{name} keeps removed files for {}. Going under that loses the versions in between, and can break running readers and writers",
                period.to_long_string()
            ),
            Self::OutsideManagedDirectories { location, name } => {
                write!(f, "{location} is not inside the managed directories of {name}")
            }
            Self::NoVersionRetained => write!(f, "at least 1 version must be retained"),
            Self::EmptyPartitionFilter => write!(f, "name the partition as COLUMN=VALUE"),
            Self::EmptyPartition { name, partition } => write!(f, "{name} has no files in {partition}"),
            Self::ExternalTable { name, reason } => write!(f, "lakebin deletes no files of {name}, because {reason}"),

            // The bin
            Self::HasFaults { label, faults } => write!(f, "{label} has {faults}"),
            Self::ClockJumped { label, time } => write!(
                f,
                "the clock has jumped by over a year to {} since {label} entered the bin, so nothing expires",
                format_exact_time(*time)
            ),
            Self::ClockRejected { time } => write!(
                f,
                "this machine's clock says {}, which the bucket rejects. Nothing expires until they agree",
                format_exact_time(*time)
            ),
            Self::ClocksDisagree { local_time, source, second_time } => write!(
                f,
                "this machine's clock says {}, and that of {source} says {}. Nothing expires until they agree",
                format_exact_time(*local_time),
                format_exact_time(*second_time)
            ),
            Self::NoSuchExclusionTarget { target } => write!(f, "there is no catalog, table or entry {target}"),
            Self::DirectoryTaken { location } => {
                write!(f, "another table lies in {location} now; move that one away first")
            }
            Self::NameTakenDuringRecovery { name } => {
                write!(f, "another table has taken {name} during the recovery; move it away, and the recovery goes on")
            }
            Self::DatabaseNotEmpty { name } => write!(f, "the database {name} is not empty"),
            Self::Protected { name } => write!(f, "{name} is protected, so nothing was dropped"),
            Self::DirectoryMustStay { name, external_reason } => {
                let reason = external_reason.as_ref().map_or("its files are to stay".into(), ToString::to_string);
                write!(
                    f,
                    "{name} leaves the catalog only when its directory moves, which lakebin will not do, because {reason}"
                )
            }
            Self::CannotUnregisterView => write!(
                f,
                "a REST catalog deletes a view's metadata with it; drop it into the bin, and release it from there"
            ),
            Self::InTransition { label } => write!(f, "{label} is still on its way into or out of the bin"),
            Self::MayBeLive { name } => write!(f, "{name} is live again, or its catalog does not say that it is not"),
            Self::PinnedByDroppedTable => write!(f, "its table is in the bin, and it stays as long as that does"),
            Self::InvalidCursor => write!(f, "`after` is not from an earlier page"),
            Self::DatabaseNotInBin { database } => write!(f, "the database {database} is not in the bin"),
            Self::CannotRenameDatabase => write!(f, "a database cannot be renamed"),
            Self::ParentDatabaseInBin { label } => write!(f, "recover the database that holds it first: {label}"),
            Self::TablesStayInBin { message, failures } => {
                write!(f, "{message} These stay in the bin:")?;
                failures.iter().try_for_each(|failure| write!(f, "\n  {failure}"))
            }
            Self::LaterPruneInBin { label } => write!(f, "recover the later prune first: {label}"),
            Self::PartialEntryRenamed => {
                write!(f, "this entry is a part of a table, and can only go back into that table")
            }
            Self::NotPartialEntry => write!(f, "this entry is not a part of a table"),
            Self::ParentTableInBin { name } => write!(f, "its table {name} is in the bin; recover that first"),
            Self::ParentTableGone { name } => write!(f, "its table {name} is gone"),
            Self::DirectoryInUse { location } => write!(f, "another table lies in {location} now; drop that one first"),
            Self::AbsolutePaths { name } => {
                write!(f, "{name} names its files by their full paths, so it cannot move to another name")
            }
            Self::DatabaseGone { database } => write!(f, "the database {database} does not exist"),
            Self::CannotRegisterOver { name } => {
                write!(f, "{name} is frozen or is a different table; drop it first, so that it enters the bin")
            }
            Self::WrongMetadataKind { metadata, kind } => write!(f, "{metadata} is not the metadata of a {kind}"),
            Self::CannotReleasePartition => write!(f, "a partition cannot be released; recover it, or delete it"),
            Self::ReleaseDirectoryTaken { label } => write!(f, "another table lies in the directory of {label} now"),
            Self::RelocationTargetNotEmpty { directory } => write!(f, "{directory} holds other files; try again"),
            Self::NotATable { label } => write!(f, "{label} is not a table"),
            Self::CannotRelocate => write!(f, "a path-based table moves with its name"),
            Self::RuleTooLong { period } => {
                write!(f, "a rule can only shorten the bin's retention of {}", period.to_long_string())
            }
            Self::NoSuchRule { pattern } => write!(f, "there is no rule {pattern}"),
            Self::BinOff { catalog } => write!(f, "the bin of {catalog} is off"),
            Self::BinNotEmpty { catalog } => {
                write!(f, "the bin of {catalog} is not empty, so it stays on; recover or delete its entries first")
            }
            Self::ChangedDuringDrop { name } => write!(f, "{name} changed while it was being dropped"),
            Self::DeletionBegun { label } => write!(f, "the deletion of {label} has begun, and cannot be undone"),
            Self::EntryLeftBin { id } => write!(f, "the entry {id} has left the bin"),
            Self::OnHold { label } => write!(f, "{label} is on hold"),
            Self::AmbiguousEntry { name, entries } => {
                write!(f, "{name} has {} entries in the bin; give the id of one:", entries.len())?;
                entries.iter().take(50).try_for_each(|entry| {
                    let contents =
                        entry.as_partial().map_or(entry.kind().to_string(), |partial| partial.description.clone());
                    let time = format_local_time(entry.dropped_at);
                    write!(f, "\n  {}  {contents} dropped {time} by {} ({})", entry.id, entry.dropped_by, entry.size)
                })
            }
            Self::NoSuchEntry { name } => write!(f, "the bin has no entry {name}"),
            Self::NoRows { label } => write!(f, "{label} is not a table, and has no rows of its own"),
            Self::Frozen { name } => write!(f, "{name} is frozen, so it takes no commits"),
            Self::NewerReceipt => write!(f, "a newer lakebin wrote it"),
            Self::Busy { subject } => {
                write!(f, "{subject} is busy with other work. Nothing was changed; try again when that has ended")
            }

            // Tables
            Self::TableRepeatedInTransaction => write!(f, "a transaction can change each table once"),
            Self::TableAlreadyExists => write!(f, "Requirement failed: table already exists"),
            Self::PinChanged { pin } => {
                write!(f, "the tag {pin} keeps the files of an entry in the bin, and only lakebin changes it")
            }
            Self::ForeignMetadataDirectory { name } => write!(f, "the metadata directory of {name} is not its own"),
            Self::ProtectedHistory { name, snapshot_id, period } => write!(
                f,
                "{name} is protected, so it keeps its history for {}, and snapshot {snapshot_id} was current within that time",
                period.to_long_string()
            ),
            Self::CannotAddByPath => {
                write!(f, "only a Delta or Glue catalog takes tables by their path; an engine registers Iceberg tables")
            }
            Self::AlreadyAdded { other } => write!(f, "that table is {other} already"),
            Self::ReservedProperty { key } => write!(f, "the property {key} is lakebin's own"),
            Self::NulInProperty => write!(f, "a database's properties cannot contain NUL"),
            Self::InTrashDirectory { directory } => write!(f, "{directory} lies in the bin's trash directory"),
            Self::OutsideDatabaseRoot { directory, root, database } => write!(
                f,
                "{directory} is not under {root}, and only an administrator can put a table of {database} elsewhere"
            ),
            Self::LocationTaken => write!(
                f,
                "that location overlaps another table's or database's; leave it out to get a directory of its own"
            ),
            Self::LocationNotVacated { job_id } => write!(
                f,
                "a dropped table's files lie in that location and could not be moved away (job {job_id}); choose another"
            ),
            Self::UuidTaken { uuid } => write!(f, "the UUID {uuid} belongs to another table"),
            Self::ExternalLogStore { name } => {
                write!(f, "the writers of {name} use the DynamoDB log store, and could overwrite a commit of lakebin's")
            }
            Self::CannotSign { name } => write!(f, "that request is not about one file in the directories of {name}"),
            Self::NoUpstreamCatalog => write!(f, "only a REST catalog behind lakebin has this route"),

            // Undo
            Self::IncidentClosed { id, state } => write!(f, "the incident {id} is {state} already"),
            Self::TableReplaced { name } => write!(f, "{name} is another table by now"),
            Self::NoSuchIncident { id } => write!(f, "there is no incident {id}"),
            Self::ConflictingSchemaFlags => write!(f, "with_schema and keep_schema exclude each other"),
            Self::VersionInBin { name, entry_ids } => {
                let ids: Vec<&str> = entry_ids.iter().map(EntryId::as_str).collect();
                write!(f, "what this version of {name} needs is in the bin, in the entries {}", ids.join(", "))
            }
            Self::CannotKeepSchema => {
                write!(f, "a Delta restore always restores the schema, so --keep-schema cannot apply")
            }
            Self::ChangedSincePlan { name } => {
                write!(f, "{name} got a new commit meanwhile, and was not restored; look at its history again")
            }
            Self::DamagedVersion { version, name, faults } => write!(f, "version {version} of {name} has {faults}"),
            Self::UnrestorableVersion { version, faults } => {
                write!(f, "version {version} cannot be restored, because it has {faults}")
            }

            // Backups
            Self::UnsupportedFormat { catalog, format } => write!(f, "the catalog {catalog} holds no {format} tables"),
            Self::CloneOverlapsSource { directory } => {
                write!(f, "{directory} overlaps the directory of the table that is to be copied")
            }
            Self::CloneTargetNotEmpty { directory } => write!(f, "{directory} holds other files; choose another name"),
            Self::MissingBackupTarget => write!(f, "a backup needs a target"),
            Self::BackupInSameCatalog => write!(f, "a backup goes to another catalog, so that it outlives this one"),
            Self::BackupOfOtherTable { target, name } => {
                write!(f, "{target} is the backup of another table, once named {name}")
            }
            Self::BackupModified { target } => write!(f, "someone has written to {target} since its last run"),
            Self::ShallowClone { name, file, file_count } => write!(
                f,
                "{name} is a shallow clone, not a backup: it is lost with {} outside its directory, such as {file}",
                format_count(*file_count, "file")
            ),
            Self::NotABackup { name } => write!(f, "{name} is not a backup that lakebin made"),
            Self::NoRunKept => write!(f, "at least 1 run must be kept"),
            Self::NewRunMeanwhile { name } => write!(f, "{name} got a new run meanwhile. Nothing was changed"),
            Self::NoSuchRun { name, time } => {
                write!(f, "{name} has no run from {} or before", format_exact_time(*time))
            }
            Self::CopyDiffers { location } => write!(f, "it differs from {location}"),

            // Repair
            Self::NoMetadataFound { name } => {
                write!(f, "{name} is not in the catalog or the bin, and no metadata of it was found")
            }
            Self::LiveUnderOtherName { other } => write!(f, "that table is live as {other}"),
            Self::CannotUndelete { name, file_count, file, is_on_bucket } => {
                let cause = if *is_on_bucket {
                    "the bucket has no version to undelete"
                } else {
                    "a local disk keeps no deleted files"
                };
                write!(f, "{name} misses {}, such as {file}, and {cause}", format_count(*file_count, "file"))
            }

            // Partitions and versions
            Self::FileSpansFilter { path } => write!(
                f,
                "{path} may hold rows both inside and outside this filter, and lakebin drops only whole files"
            ),
            Self::ColumnBecameRequired { column } => {
                write!(f, "the column {column} has become required, and these rows may lack it")
            }
            Self::PartitionMayHaveRows { path } => write!(f, "{path} may have rows of the partition again"),
            Self::LaterEqualityDeletes { path } => {
                write!(f, "the equality deletes in {path} were written since the drop, and would delete recovered rows")
            }
            Self::PartitionHasRows { file } => write!(
                f,
                "the partition has rows again (in {file}), and they would be mixed with the old ones; drop those first"
            ),
            Self::InvalidPartitionValue { text, kind } => write!(f, "{text:?} is not a value of the type {kind}"),
            Self::NoSuchSnapshot { snapshot } => write!(f, "the table has no snapshot, branch or tag {snapshot}"),
            Self::NoVersionAt { time } => {
                write!(f, "the table's history has no version from {} or before", format_exact_time(*time))
            }
            Self::DefinitionChanged => write!(
                f,
                "the table's column types, partitioning or constraints have changed since the drop; restore the table to a version before that instead"
            ),
            Self::ReadOutsideTable { location } => write!(
                f,
                "{location} lies outside the table's own directories, where lakebin reads only for an administrator"
            ),
            Self::RetentionBelowMinimum { period } => {
                write!(f, "a retention of {} is under the minimum of one minute", period.to_long_string())
            }
        }
    }
}
