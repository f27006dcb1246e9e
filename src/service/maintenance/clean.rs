//! Removes orphan files and history that is past its retention.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{
    Caller, Clock, Error, ErrorKind, Location, Name, Outcome, Period, Plan, Result, generate_short_id, intersection,
    text,
};
use crate::format::ExpireSnapshotsOptions;
use crate::service::catalogs::Catalogs;
use crate::service::gc::OrphanFinder;
use crate::service::recycle_bin::{Cleanup, CleanupEntries};
use crate::service::tables::count_versions_in_runs;
use crate::state::State;
use crate::storage::SymlinkResolver;

const DEFAULT_ORPHAN_AGE: Period = Period::days(3);

/// A younger file may belong to a write that has not committed yet.
pub const MIN_ORPHAN_AGE: Period = Period::days(1);

/// Finds the files in a table's directory that it does not need: Iceberg's orphans, or what Delta's VACUUM takes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CleanOrphans {
    pub name: Name,
    /// For Iceberg 3 days by default and at least 1; for Delta the table's retention.
    pub older_than: Option<Period>,
    /// Look only here, inside the table's directories.
    pub location: Option<Location>,
    /// The table's name again, to go under a Delta table's retention.
    pub force: Option<Name>,
    /// Return every location in `locations`.
    #[serde(default)]
    pub list: bool,
}

/// Expires an Iceberg table's old snapshots, or trims a Delta table's log.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CleanSnapshots {
    pub name: Name,
    /// By default `history.expire.max-snapshot-age-ms` or 5 days; for Delta `delta.logRetentionDuration` or 30 days.
    pub older_than: Option<Period>,
    /// Keep at least this many versions of each branch.
    pub retain_last: Option<u32>,
    /// Return every location in `locations`.
    #[serde(default)]
    pub list: bool,
}

/// Plans orphan removal, vacuum, snapshot expiry and log clean-up.
pub struct Cleaner {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub clock: Clock,
    pub orphan_finder: Arc<OrphanFinder>,
    pub cleanup_entries: Arc<CleanupEntries>,
}

impl Cleaner {
    pub async fn plan_orphan_removal(&self, caller: &Caller, request: &CleanOrphans) -> Result<(Plan, Cleanup)> {
        let name = &request.name;
        let (live, managed_prefixes) = self.cleanup_entries.load_managed(caller, &request.name).await?;
        let retention = live.info.file_retention;
        let description = if live.info.is_delta() { "vacuumed files" } else { "orphan files" };
        if retention == Some(Period::MAX) {
            return Err(Error::refused(format!(
                "delta.deletedFileRetentionDuration of {name} cannot be read; set it to an interval such as `interval 7 days`"
            )));
        }
        let age = request.older_than.or(retention).unwrap_or(DEFAULT_ORPHAN_AGE);
        let verb = if retention.is_some() { "Vacuum" } else { "Clean the orphan files of" };
        let mut plan = Plan::new(format!("{verb} {name}, keeping the last {}", age.to_long_string()));
        match retention {
            None if age < MIN_ORPHAN_AGE => {
                return Err(Error::refused(
                    "an orphan must be at least 1 day old, since a younger file may belong to a write that is under way",
                ));
            }
            Some(retention) if age < retention => {
                let warning = format!(
                    "{name} keeps removed files for {}. Going under that loses the versions in between, and can break running readers and writers",
                    retention.to_long_string()
                );
                if request.force.as_ref() != Some(name) {
                    return Err(ErrorKind::RetentionTooShort.with_message(warning));
                }
                plan.add_note(format!("{warning}."));
            }
            _ => {}
        }
        let mut cleanup = Cleanup::new(live, managed_prefixes, description.into());
        let requested =
            SymlinkResolver::default().canonicalize(request.location.as_ref().unwrap_or(&cleanup.live.info.location));
        if request.location.is_some() && !requested.is_within(&cleanup.directories) {
            return Err(Error::invalid(format!("{requested} is not inside the managed directories of {name}")));
        }
        let mut scanned_directories = vec![requested];
        if request.location.is_none() {
            // The table's write paths too, unless one is a directory that other tables are created in.
            let handle = self.catalogs.get(name.catalog())?;
            let mut roots = SymlinkResolver::default().canonicalize_all(&handle.config.managed_locations);
            roots.extend(
                [handle.get_database_root(&cleanup.live.database)?, cleanup.live.info.location.clone()]
                    .map(|root| SymlinkResolver::default().canonicalize(&root)),
            );
            scanned_directories.extend(
                cleanup.directories.iter().filter(|path| !roots.iter().any(|root| path.contains(root))).cloned(),
            );
        }
        let cutoff = self.clock.now() - age.to_delta();
        let mut orphans = self
            .orphan_finder
            .find_orphans(
                &cleanup.live,
                &cleanup.directories,
                &intersection(&scanned_directories, &cleanup.directories),
                cutoff,
            )
            .await?;
        plan.notes.append(&mut orphans.notes);
        cleanup.files = orphans.files;
        cleanup.since = Some(cutoff);
        Ok((self.cleanup_entries.complete_cleanup_plan(&mut cleanup, plan, &[], request.list).await?, cleanup))
    }

    pub async fn apply_orphan_removal(
        &self,
        caller: &Caller,
        _request: CleanOrphans,
        cleanup: Cleanup,
    ) -> Result<Outcome> {
        self.cleanup_entries.apply_cleanup(caller, cleanup).await
    }

    pub async fn plan_snapshot_expiry(&self, caller: &Caller, request: &CleanSnapshots) -> Result<(Plan, Cleanup)> {
        if request.retain_last == Some(0) {
            return Err(Error::invalid("at least 1 version must be retained"));
        }
        let (live, managed_prefixes) = self.cleanup_entries.load_managed(caller, &request.name).await?;
        live.refuse_if_frozen()?;
        let retain_last = request.retain_last.max(count_versions_in_runs(&live.info));
        let entry_id = self.state.get_retention(request.name.catalog()).await?.map(|_| generate_short_id());
        let options = ExpireSnapshotsOptions {
            older_than: request.older_than,
            retain_last,
            entry_id,
            ..ExpireSnapshotsOptions::default()
        };
        let mut expiry = live.table.plan_expiry(&options, self.clock.now()).await?;
        let versions = expiry.versions.clone();
        let mut plan =
            Plan::new(format!("Expire {} of {}", text::format_count(versions.len() as u64, "version"), request.name));
        plan.notes.append(&mut expiry.notes);
        let mut cleanup = self.cleanup_entries.prepare_expiry(live, managed_prefixes, expiry).await?;
        cleanup.entry_id = options.entry_id;
        Ok((self.cleanup_entries.complete_cleanup_plan(&mut cleanup, plan, &versions, request.list).await?, cleanup))
    }

    pub async fn apply_snapshot_expiry(
        &self,
        caller: &Caller,
        _request: CleanSnapshots,
        cleanup: Cleanup,
    ) -> Result<Outcome> {
        self.cleanup_entries.apply_cleanup(caller, cleanup).await
    }
}
