//! Makes an earlier version the current one, with one new commit.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::history::Difference;
use crate::domain::{
    Caller, Clock, Entry, EntryKind, EntryState, Error, ErrorKind, Location, Name, Outcome, Plan, Result, ResultExt,
    Role, text,
};
use crate::format::{ReachabilityOptions, SchemaMode, Table};
use crate::service::catalogs::Catalogs;
use crate::service::files::{Point, TableReader};
use crate::service::gc::read_file_list;
use crate::service::recycle_bin::{PartialRecovery, Recover};
use crate::service::registry::{EntryFinder, TableLoader};
use crate::service::tables::{Committer, Source, TableOpener};
use crate::storage::SymlinkResolver;

/// Restores a table to a version or a time. It works on a frozen table, and can itself be undone.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Restore {
    pub name: Name,
    pub to: Point,
    /// For Iceberg, always restore that version's schema, partition spec and sort order. By default they are
    /// restored only if the current schema cannot read all of its columns. Delta always restores them.
    #[serde(default)]
    pub with_schema: bool,
    /// For Iceberg, keep the current schema even if it lacks columns of that version.
    #[serde(default)]
    pub keep_schema: bool,
    /// First recover the clean-ups in the bin that hold that version or its files.
    #[serde(default)]
    pub recover_files: bool,
}

impl Restore {
    fn get_schema_mode(&self) -> Result<SchemaMode> {
        match (self.with_schema, self.keep_schema) {
            (true, true) => Err(Error::invalid("with_schema and keep_schema exclude each other")),
            (true, false) => Ok(SchemaMode::Restore),
            (false, true) => Ok(SchemaMode::Keep),
            (false, false) => Ok(SchemaMode::Auto),
        }
    }
}

/// What planning a restore passes to applying it.
pub struct PreparedRestore {
    pub uuid: String,
    pub difference: Difference,
    /// The table's state ids before and after the restore.
    pub from_state: String,
    pub to_state: String,
    pub restores_schema: bool,
    /// The clean-ups to recover first.
    pub entries: Vec<String>,
}

/// Plans and commits restores.
pub struct Restorer {
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub loader: Arc<TableLoader>,
    pub entries: Arc<EntryFinder>,
    pub opener: Arc<TableOpener>,
    pub committer: Arc<Committer>,
    pub partial_recovery: Arc<PartialRecovery>,
}

impl Restorer {
    pub async fn plan_restore(&self, caller: &Caller, request: &Restore) -> Result<(Plan, PreparedRestore)> {
        let name = &request.name;
        let stale_formats = self
            .loader
            .load_authorized(caller, name, Some(EntryKind::Table), Role::Edit)
            .await?
            .describe_stale_formats();
        let current = self.opener.open_source(caller, &Source::Table(name.clone())).await?;
        let info = current.table.info();
        let mut cleanups = self.entries.list_partial_entries(&info.uuid, &info.location).await?;
        cleanups.retain(|entry| entry.kind == EntryKind::Files && entry.state == EntryState::SoftDeleted);
        let (past, entries) = self.find_version(&current, &request.to, &cleanups).await?;
        if !entries.is_empty() && !request.recover_files {
            let message =
                format!("what this version of {name} needs is in the bin, in the entries {}", entries.join(", "));
            return Err(ErrorKind::FilesMissing
                .with_message(message)
                .with_hint("Nothing was changed; --recover-files recovers them first"));
        }

        let from_state = current.table.get_state_id();
        let to_state = current.table.get_restored_state_id(&*past, request.get_schema_mode()?)?;
        let restores_schema = to_state == past.get_state_id();
        if request.keep_schema && info.is_delta() && info.summary.columns != past.info().summary.columns {
            return Err(Error::invalid("a Delta restore always restores the schema, so --keep-schema cannot apply"));
        }
        let difference = Difference::between(&*current.table, &*past).await?;
        let mut plan =
            Plan::new(format!("Restore {name} from version {} to {}", difference.from_version, difference.to_version));
        if let Point::Time(time) = request.to {
            plan.add_note(format!("That version was current at {}.", text::format_exact_time(time)));
        }
        plan.notes.extend(difference.lines());
        plan.notes.extend(stale_formats);
        plan.notes.extend(difference.describe_schema_effect(restores_schema).map(str::to_owned));
        plan.notes.extend(entries.iter().map(|id| format!("The entry {id} is recovered from the bin first.")));
        let undo_arguments = build_undo_arguments(&*current.table, &*past, &from_state).await?;
        plan.add_note(format!("Nothing is deleted: restoring {} undoes this.", undo_arguments.trim_start_matches('-')));
        plan.files_digest = xxhash_rust::xxh3::xxh3_128(format!("{from_state} {to_state}").as_bytes());
        if entries.is_empty() {
            // A dry run, so that planning fails if the format cannot restore this version.
            current.table.restore(&*current.table.load_version(&to_state).await?, self.clock.now()).await?;
        }
        Ok((
            plan,
            PreparedRestore { uuid: info.uuid.clone(), difference, from_state, to_state, restores_schema, entries },
        ))
    }

    pub async fn apply_restore(&self, caller: &Caller, request: Restore, prepared: PreparedRestore) -> Result<Outcome> {
        let PreparedRestore { uuid, difference, from_state, to_state, entries, .. } = prepared;
        let name = &request.name;
        let to_version = &difference.to_version;
        for id in &entries {
            self.partial_recovery
                .recover_partial_entry(caller, id, &Recover { allow_missing: true, ..Recover::default() })
                .await?;
        }
        let live = self.loader.load_authorized(caller, name, None, Role::Edit).await?;
        let _cleanup_locks = self.entries.lock_cleanups(&live.info, "").await?;
        let current = self.opener.open_source(caller, &Source::Table(name.clone())).await?;
        let info = current.table.info();
        if info.uuid != uuid || current.table.get_state_id() != from_state {
            return Err(ErrorKind::Conflict.with_message(format!(
                "{name} got a new commit meanwhile, and was not restored; look at its history again"
            )));
        }
        let past = current.table.load_version(&to_state).await?;
        if let Some(problem) =
            current.with_table(past.clone()).verify(&ReachabilityOptions::current()).await?.describe_faults()
        {
            return Err(Error::refused(format!("version {to_version} of {name} has {problem}")));
        }
        let commit = current.table.restore(&*past, self.clock.now()).await?;
        let undo_arguments = build_undo_arguments(&*current.table, &*past, &from_state).await?;
        self.committer.apply_commit(caller, &live, commit).await?;
        let rows = difference.describe_row_counts();
        let warning = live.describe_stale_formats().map(|warning| format!(" {warning}")).unwrap_or_default();
        Ok(Outcome::new(format!(
            "Restored {name} to version {to_version} ({rows}); `lakebin table restore {name} {undo_arguments}` undoes that.{warning}"
        )))
    }

    /// The version, from the table or from an expiry in the bin, and the entries without which it cannot be read.
    async fn find_version(
        &self,
        current: &TableReader,
        point: &Point,
        cleanups: &[Entry],
    ) -> Result<(Arc<dyn Table>, Vec<String>)> {
        let trash_reader = current.with_trash(cleanups.iter().map(|entry| entry.trash.clone())).await?;
        // The table's metadata log may know the state at a time although its snapshot has expired.
        let now = self.clock.now();
        let point = &point.resolve_version(&*trash_reader.table, now).await.map_or(point.clone(), Point::Version);
        let mut result = point.open(&*trash_reader.table, now).await;
        let mut entries = Vec::new();
        for entry in cleanups
            .iter()
            .filter(|entry| entry.as_partial().is_some_and(|partial| partial.detached_metadata.is_some()))
            .rev()
        {
            if result.as_ref().is_err_and(|error| error.is(ErrorKind::NotFound))
                && let Ok(past) = point
                    .open(
                        &*trash_reader
                            .reopen(entry.as_partial().and_then(|partial| partial.detached_metadata.as_ref()))
                            .await?,
                        now,
                    )
                    .await
                && past.info().version.is_some()
            {
                result = Ok(past);
                entries = vec![entry.id.clone()];
            }
        }
        let past = result.map_err_kind(ErrorKind::NoSuchFile, Error::refused)?;
        let version = past.info().version_name();
        if let Some(problem) =
            trash_reader.with_table(past.clone()).verify(&ReachabilityOptions::current()).await?.describe_faults()
        {
            return Err(Error::refused(format!("version {version} cannot be restored, because it has {problem}")));
        }
        // A file that is readable only through the trash directories has been moved there.
        let mut resolver = SymlinkResolver::default();
        let moved_files: HashSet<Location> = resolver
            .canonicalize_all(&current.with_table(past.clone()).list_missing_files().await?)
            .into_iter()
            .collect();
        // The oldest files of a Delta log may have been moved too.
        let lacks_log = entries.is_empty() && current.table.load_version(&version).await.is_err();
        let log = resolver.canonicalize(&current.table.info().metadata);
        let is_needed = |file: &Location| moved_files.contains(file) || (lacks_log && log.contains(file));
        for entry in cleanups.iter().filter(|_| lacks_log || !moved_files.is_empty()) {
            let handle = self.catalogs.get(entry.name.catalog())?;
            if !entries.contains(&entry.id)
                && read_file_list(&handle.storage, &entry.trash).await?.iter().any(is_needed)
            {
                entries.push(entry.id.clone());
            }
        }
        Ok((past, entries))
    }
}

/// The shortest arguments of `table restore` that take `past` back to exactly `state_id`, the state of `current`.
async fn build_undo_arguments(current: &dyn Table, past: &dyn Table, state_id: &str) -> Result<String> {
    let version = current.info().version_name();
    // A version without a snapshot has the schema of the table that it is opened from.
    let origin = if current.info().version.is_some() { current } else { past };
    let is_implied = version == state_id
        || past.get_restored_state_id(&*origin.load_version(&version).await?, SchemaMode::Auto)? == state_id;
    Ok(match is_implied {
        true => format!("--version {version}"),
        false => format!("--version {state_id} --with-schema"),
    })
}
