//! Opens a live or dropped table for reading.

use std::fmt;
use std::fmt::Display;
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::{Caller, Entry, ErrorKind, Location, Name, Result, Role, intersection};
use crate::format;
use crate::format::infer_location_from_metadata;
use crate::service::auth::Authorizer;
use crate::service::catalogs::{Catalogs, Database};
use crate::service::files::TableReader;
use crate::service::registry::{EntryFinder, Freshness, TableRegistry};
use crate::state::State;
use crate::storage::SymlinkResolver;

/// The table to read: a live one, or an entry by its id or name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The live table of this name or, if there is none, its entry in the bin.
    Table(Name),
    Entry(String),
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(name) => name.fmt(f),
            Self::Entry(id) => id.fmt(f),
        }
    }
}

/// Opens tables so that a regular user reads only files in their own locations.
pub struct TableOpener {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub authorizer: Arc<Authorizer>,
    pub registry: Arc<TableRegistry>,
    pub entries: Arc<EntryFinder>,
}

impl TableOpener {
    pub fn open_source<'a>(&'a self, caller: &'a Caller, source: &'a Source) -> BoxFuture<'a, Result<TableReader>> {
        Box::pin(async move {
            let entry = match source {
                Source::Entry(id) => self.entries.find_entry(caller, id, Role::Read).await?,
                Source::Table(name) => match self.authorizer.authorize_table(caller, name, None, Role::Read).await {
                    Ok((database, pointer)) => {
                        let reader = TableReader::new(
                            self.catalogs.get(name.catalog())?.reader(),
                            &pointer.parse_metadata_location()?,
                        )
                        .await?;
                        return self
                            .restrict_to_caller(
                                caller,
                                reader,
                                name,
                                &pointer.parse_metadata_location()?,
                                Some(&database),
                            )
                            .await;
                    }
                    Err(error)
                        if error.is(ErrorKind::NoSuchTable)
                            && !self.state.list_entries_named(name).await?.is_empty() =>
                    {
                        self.entries.find_entry(caller, &name.to_string(), Role::Read).await?
                    }
                    Err(error) => return Err(error),
                },
            };
            let reader = self.entries.open_entry(&entry).await?;
            let database =
                if caller.is_admin() { None } else { self.catalogs.find_database(&entry.database()).await? };
            let metadata_location =
                entry.as_partial().map_or(&reader.table.info().metadata, |partial| &partial.metadata).clone();
            self.restrict_to_caller(
                caller,
                reader,
                &entry.name,
                &metadata_location,
                database.filter(|database| database.id() == Some(&entry.database_id)).as_ref(),
            )
            .await
        })
    }

    /// A manifest can name any file, so for a regular user lakebin reads only in the table's own directories.
    async fn restrict_to_caller(
        &self,
        caller: &Caller,
        reader: TableReader,
        name: &Name,
        metadata_location: &Location,
        database: Option<&Database>,
    ) -> Result<TableReader> {
        if caller.is_admin() {
            return Ok(reader);
        }
        let info = reader.table.info();
        let attributes = self.state.get_attributes(name.catalog(), &info.uuid).await?;
        let trusted =
            self.catalogs.get(name.catalog())?.list_trusted_prefixes(database, metadata_location, &attributes);
        // The directories of its metadata files reveal its past locations.
        let past_locations: Vec<Location> = reader
            .table
            .list_metadata_directories()
            .iter()
            .map(format::infer_table_location)
            .chain(attributes.list_owned_locations(metadata_location))
            .chain(attributes.list_trusted_past_locations(&infer_location_from_metadata(metadata_location)))
            .collect();
        let mut claimed = SymlinkResolver::default().canonicalize_all(past_locations.iter().chain(&reader.directories));
        let hidden_locations = self.list_hidden_locations(caller, name, &claimed).await?;
        claimed.retain(|directory| !hidden_locations.iter().any(|other| other.overlaps(directory)));
        let file_reader = reader.file_reader.clone().with_allowed_directories(&intersection(&claimed, &trusted));
        Ok(TableReader {
            table: format::open_table(file_reader.clone(), &info.metadata).await?,
            file_reader,
            directories: intersection(&intersection(&reader.directories, &claimed), &trusted),
        })
    }

    /// The locations that overlap `directories` and belong to live or dropped tables that the caller may not read.
    async fn list_hidden_locations(
        &self,
        caller: &Caller,
        name: &Name,
        directories: &[Location],
    ) -> Result<Vec<Location>> {
        let mut hidden_locations = Vec::new();
        for (location, table) in self
            .registry
            .find_owned_locations(directories, |table| table.parent() != name.parent(), Freshness::Recent)
            .await?
        {
            if self
                .authorizer
                .authorize_table(caller, &table, None, Role::Read)
                .await
                .is_err_and(|error| error.is(ErrorKind::Forbidden))
            {
                hidden_locations.push(location);
            }
        }
        let entries = self.registry.find_dropped_tables(directories).await?;
        let hidden_tables =
            entries.iter().filter(|entry| caller.get_entry_role(entry) < Role::Read).filter_map(Entry::as_table);
        hidden_locations
            .extend(SymlinkResolver::default().canonicalize_all(hidden_tables.flat_map(|table| &table.own_locations)));
        Ok(hidden_locations)
    }
}
