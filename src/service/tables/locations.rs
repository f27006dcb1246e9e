//! The rules for a table that takes new locations or a UUID.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use crate::catalog::build_already_exists_error;
use crate::domain::{Caller, Entry, Error, JobKind, JobState, Location, Name, Properties, Result, Role};
use crate::format::iceberg::{MetadataFile, PURGE_PROPERTIES};
use crate::format::infer_table_location;
use crate::service::auth::Authorizer;
use crate::service::catalogs::{Catalogs, Database};
use crate::service::jobs::JobRunner;
use crate::service::registry::{Freshness, LoadedTable, RegistryRefresher, TableRegistry};
use crate::state::{Record, State, TableAttribute};
use crate::storage::SymlinkResolver;

/// A table that the catalog has staged, by its UUID. The catalog chose both that and the directories, not the user.
#[derive(Serialize, Deserialize)]
pub struct StagedUpstreamTable {
    pub name: Name,
    #[serde(rename = "folders")]
    pub directories: Vec<Location>,
}

impl Record for StagedUpstreamTable {
    const KIND: &str = "staged upstream";
}

/// Checks and records what a create, a register or a commit claims.
pub struct LocationGuard {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub jobs: Arc<JobRunner>,
    pub authorizer: Arc<Authorizer>,
    pub registry: Arc<TableRegistry>,
    pub refresher: Arc<RegistryRefresher>,
}

impl LocationGuard {
    /// The database of a name that the caller may create and that is free.
    pub async fn ensure_name_available(&self, caller: &Caller, name: &Name) -> Result<Database> {
        name.expect_table()?;
        let database = self.authorizer.authorize_database(caller, &name.parent(), Role::Edit).await?;
        match self.catalogs.get(name.catalog())?.catalog.load_table(name).await? {
            Some(_) => Err(build_already_exists_error(name)),
            None => Ok(database),
        }
    }

    /// Checks that the caller may give `directories` to the table `name`. Returns the entries of the dropped tables
    /// whose files are there.
    pub async fn check_locations(
        &self,
        caller: &Caller,
        database: &Database,
        name: &Name,
        directories: &[Location],
    ) -> Result<Vec<Entry>> {
        if directories.is_empty() {
            return Ok(Vec::new());
        }
        let handle = self.catalogs.get(name.catalog())?;
        let mut resolver = SymlinkResolver::default();
        let directories = resolver.canonicalize_all(directories);
        let trash_directories = self.catalogs.list_trash_directories();
        if let Some(directory) = directories.iter().find(|directory| directory.is_within(&trash_directories)) {
            return Err(Error::invalid(format!("{directory} lies in the bin's trash directory")));
        }
        let mut overlaps = |other: &Location| {
            let other = resolver.canonicalize(other);
            directories.iter().any(|directory| directory.overlaps(&other))
        };
        let conflicting_entries = self.registry.find_dropped_tables(&directories).await?;
        if caller.is_admin() {
            return Ok(conflicting_entries);
        }

        let root = SymlinkResolver::default().canonicalize(&handle.get_database_root(database)?);
        if let Some(directory) =
            directories.iter().find(|directory| root.get_relative_path(directory).is_none_or(str::is_empty))
        {
            return Err(Error::forbidden(format!(
                "{directory} is not under {root}, and only an administrator can put a table of {} elsewhere",
                database.name
            )));
        }
        // Only its metadata shows the write paths of a table that another program has made since the last sync.
        self.refresher.refresh_registry().await?;
        let other_tables =
            self.registry.find_owned_locations(&directories, |table| table != name, Freshness::Current).await?;
        let other_roots =
            handle.catalog.list_databases().await?.into_iter().filter(|(other, _)| *other != database.name);
        let mut other_roots =
            other_roots.filter_map(|(name, properties)| handle.get_database_root(&Database { name, properties }).ok());
        let is_taken = !other_tables.is_empty()
            || conflicting_entries.iter().any(|entry| Some(entry.database_id.as_str()) != database.id())
            || other_roots.any(|other| !other.contains(&root) && overlaps(&other))
            || trash_directories.iter().any(&mut overlaps);
        if is_taken {
            return Err(Error::forbidden(
                "that location overlaps another table's or database's; leave it out to get a directory of its own",
            ));
        }
        Ok(conflicting_entries)
    }

    /// Moves dropped tables out of directories that a new table takes, since its orphan removal would delete their files.
    pub async fn move_conflicting_entries_to_trash(
        &self,
        caller: &Caller,
        mut conflicting_entries: Vec<Entry>,
    ) -> Result<()> {
        conflicting_entries
            .retain(|entry| !entry.is_external() && entry.as_table().is_some_and(|table| !table.all_moved));
        let ids = conflicting_entries.into_iter().map(|entry| entry.id).collect();
        let Some(job_id) = self.jobs.start_job(JobKind::MoveToTrash, ids, &caller.actor()).await? else {
            return Ok(());
        };
        self.jobs.wait_for_job(&job_id).await?;
        if self.state.get_job(&job_id).await?.state == JobState::Done {
            return Ok(());
        }
        Err(Error::refused(format!(
            "a dropped table's files lie in that location and could not be moved away (job {job_id}); choose another"
        )))
    }

    /// Updates the table's attributes for a write. Call it before the commit, so that a crash leaves no table without
    /// its attributes.
    pub async fn record_write(
        &self,
        caller: &Caller,
        name: &Name,
        before: Option<&LoadedTable>,
        (uuid, properties): (&str, &Properties),
        new_directories: &[Location],
    ) -> Result<()> {
        let is_admin = caller.is_admin();
        let mut updates = Vec::new();
        if !is_admin && before.is_none_or(|live| !live.attributes.has(&TableAttribute::WrittenByUser)) {
            updates.push((TableAttribute::WrittenByUser, true));
        }
        let was_created_here =
            before.is_none_or(|live| is_admin && !live.attributes.list_owned_locations(&live.info.metadata).is_empty());
        updates.extend(
            new_directories
                .iter()
                .filter(|_| was_created_here)
                .map(|directory| (TableAttribute::OwnedLocation(directory.clone()), true)),
        );
        let get_old_value = |key: &str| before.and_then(|live| live.info.summary.properties.get(key));
        let changed: Vec<_> = PURGE_PROPERTIES
            .iter()
            .map(|key| (properties.get(*key), get_old_value(key)))
            .filter(|(new_value, old_value)| new_value != old_value)
            .collect();
        if !changed.is_empty() {
            let is_enabled = changed
                .iter()
                .any(|(new_value, _)| new_value.is_some_and(|value| value.trim().eq_ignore_ascii_case("true")));
            updates.push((TableAttribute::BypassApproved, is_admin && is_enabled));
        }
        for (attribute, is_set) in updates {
            self.state.set_attribute(name.catalog(), uuid, &attribute, is_set).await?;
        }
        Ok(())
    }

    /// Attributes follow the UUID, so a regular user cannot register a table with another table's UUID.
    pub async fn check_uuid_is_new(&self, caller: &Caller, name: &Name, uuid: &str) -> Result<()> {
        if caller.is_admin() {
            return Ok(());
        }
        let was_staged_here =
            uuid.parse().is_ok_and(|uuid: Uuid| build_staged_uuid(name, uuid.as_u64_pair().0) == uuid)
                || !self.list_staged_locations(name, uuid).await?.is_empty();
        if !self.state.get_attributes(name.catalog(), uuid).await?.is_empty()
            || !self.state.list_table_entries(uuid).await?.is_empty()
            || (!was_staged_here && self.registry.find_table_by_uuid(name.catalog(), uuid).await?.is_some())
        {
            return Err(Error::forbidden(format!("the UUID {uuid} belongs to another table")));
        }
        Ok(())
    }

    /// The directories that the catalog gave this table when it staged it; none if it did not.
    pub async fn list_staged_locations(&self, name: &Name, uuid: &str) -> Result<Vec<Location>> {
        let staged = self.state.find_record::<StagedUpstreamTable>(uuid).await?.filter(|staged| staged.name == *name);
        Ok(staged.map(|staged| staged.directories).unwrap_or_default())
    }
}

/// A UUID whose second half is a hash of `name` and the first half. Recognizing it avoids a search of the catalog.
pub fn build_staged_uuid(name: &Name, random: u64) -> Uuid {
    let first = Builder::from_random_bytes((u128::from(random) << 64).to_be_bytes()).into_uuid().as_u64_pair().0;
    let digest = Sha256::digest(format!("{first} {name}"));
    let second = digest.iter().fold(0, |half, byte| half << 8 | u64::from(*byte));
    Builder::from_random_bytes(Uuid::from_u64_pair(first, second).into_bytes()).into_uuid()
}

/// The directories that `metadata_file` claims for its table.
pub fn list_claimed_locations(metadata_file: &MetadataFile) -> Result<Vec<Location>> {
    let inferred_location = infer_table_location(&metadata_file.get_metadata_directory()?);
    Ok(Location::remove_nested(metadata_file.own_locations()?.into_iter().chain([inferred_location])))
}
