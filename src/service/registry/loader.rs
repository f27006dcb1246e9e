//! Loads a live table from its catalog.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::refresh::build_observed_table;
use crate::catalog::Pointer;
use crate::domain::{
    Caller, EntryKind, Error, ErrorKind, Hint, Location, Name, Note, ObservedTable, Reason, Result, ResultExt, Role,
    TableUuid,
};
use crate::format;
use crate::format::iceberg::{IcebergTable, MetadataFile};
use crate::format::{Table, TableInfo, infer_location_from_metadata};
use crate::service::audit_log::AuditDetail;
use crate::service::auth::Authorizer;
use crate::service::catalogs::{Catalogs, Database};
use crate::state::{State, TableAttribute, TableAttributes};

/// A live table or view at the version that `pointer` refers to. `info` describes that same version.
#[derive(Clone)]
pub struct LoadedTable {
    pub database: Database,
    pub pointer: Pointer,
    pub table: Arc<dyn Table>,
    pub info: TableInfo,
    pub attributes: TableAttributes,
}

impl LoadedTable {
    pub fn to_observed(&self) -> ObservedTable {
        build_observed_table(&self.pointer, &self.info, self.database.id().unwrap_or_default())
    }

    /// Its earlier locations and write paths, from its metadata and from the commits through lakebin.
    pub fn list_past_locations(&self) -> Vec<Location> {
        let mut locations = self.table.list_past_locations();
        locations.extend(self.attributes.list_past_locations(&self.info.location, &self.info.metadata));
        locations.retain(|location| !location.is_within(&self.info.own_locations));
        Location::remove_nested(locations)
    }

    pub fn list_failed_commits(&self) -> Vec<Location> {
        self.attributes.list_failed_commits(&self.pointer.name)
    }

    pub fn metadata_file(&self) -> Result<&MetadataFile> {
        IcebergTable::from_table(&*self.table).map(|table| &table.metadata_file)
    }

    /// The metadata as it is stored.
    pub fn json(&self) -> Result<Bytes> {
        IcebergTable::from_table(&*self.table).map(|table| table.json.clone())
    }

    /// A warning if readers of the table's other formats do not see a commit by lakebin.
    pub fn describe_stale_formats(&self) -> Option<Note> {
        self.info.get_uniform_formats().map(|formats| Note::StaleFormats { formats: formats.to_string() })
    }

    pub fn refuse_if_frozen(&self) -> Result<()> {
        let name = &self.pointer.name;
        match self.attributes.has(&TableAttribute::Frozen) {
            true => {
                Err(Error::refused(Reason::Frozen { name: name.clone() })
                    .with_hint(Hint::Unfreeze { name: name.clone() }))
            }
            false => Ok(()),
        }
    }
}

/// A table's metadata as it is served to an engine.
#[derive(Clone)]
pub struct LoadTableResult {
    /// Absent for a table that is only staged.
    pub location: Option<Location>,
    pub json: Bytes,
    /// From a REST catalog behind lakebin: the reply's `config`, credentials and the like.
    pub access: serde_json::Map<String, serde_json::Value>,
}

impl LoadTableResult {
    pub fn new(location: Option<Location>, json: Bytes) -> Self {
        Self { location, json, access: Default::default() }
    }
}

impl AuditDetail for LoadTableResult {
    fn describe(&self) -> String {
        self.location.as_ref().map_or_else(|| "staged".into(), Location::to_string)
    }
}

/// The load results of the last second, since a query's tasks all load the same tables at once.
/// A metadata file never changes, but whether its table has a duplicate registration does.
pub type LoadCache = moka::sync::Cache<Name, LoadTableResult>;

/// Loads the current version of a live table or view.
pub struct TableLoader {
    pub state: Arc<State>,
    pub catalogs: Arc<Catalogs>,
    pub authorizer: Arc<Authorizer>,
}

impl TableLoader {
    /// Loads the table itself, since a listing may omit tables that lakebin is no longer allowed to see.
    pub async fn may_be_live(&self, name: &Name, uuid: &TableUuid) -> bool {
        self.load_uuid(name).await.ok().is_none_or(|live| live.as_ref() == Some(uuid))
    }

    /// `None` if the name is free or its metadata file is gone.
    pub async fn load_uuid(&self, name: &Name) -> Result<Option<TableUuid>> {
        let handle = self.catalogs.get(name.catalog())?;
        let Some(pointer) = handle.catalog.load_table(name).await? else { return Ok(None) };
        let table = format::open_table(handle.reader(), &pointer.parse_metadata_location()?)
            .await
            .ignore_kind(ErrorKind::NoSuchFile);
        Ok(table.map_err(|error| error.context(name))?.map(|table| table.info().uuid.clone()))
    }

    pub fn load_authorized<'a>(
        &'a self,
        caller: &'a Caller,
        name: &'a Name,
        kind: Option<EntryKind>,
        role: Role,
    ) -> BoxFuture<'a, Result<LoadedTable>> {
        Box::pin(async move {
            let (database, mut pointer) = self.authorizer.authorize_table(caller, name, kind, role).await?;
            let handle = self.catalogs.get(name.catalog())?;
            let table = loop {
                match format::open_table(handle.reader(), &pointer.parse_metadata_location()?).await {
                    // A drop may have moved the file, or a commit retired it, since the pointer was read.
                    Err(error) if error.is(ErrorKind::NoSuchFile) => {
                        match self.authorizer.authorize_table(caller, name, kind, role).await?.1 {
                            same if same.metadata == pointer.metadata => return Err(error),
                            newer => pointer = newer,
                        }
                    }
                    table => break table?,
                }
            };
            let mut info = table.info().clone();
            info.gc_disabled |= pointer.gc_disabled;
            Ok(LoadedTable {
                attributes: self.state.get_attributes(name.catalog(), &info.uuid).await?,
                database,
                pointer,
                table,
                info,
            })
        })
    }

    /// Loads a table for lakebin itself, without authorization.
    pub async fn load_table(&self, name: &Name) -> Result<LoadedTable> {
        let any_kind = None;
        self.load_authorized(Caller::system(), name, any_kind, Role::Admin).await
    }

    /// Builds a table from metadata that is already in memory.
    pub async fn build_loaded_table(
        &self,
        database: Database,
        pointer: Pointer,
        metadata_file: MetadataFile,
        json: Bytes,
    ) -> Result<LoadedTable> {
        let catalog = pointer.name.catalog();
        let metadata = pointer.parse_metadata_location()?;
        let table: Arc<dyn Table> =
            Arc::new(IcebergTable::new(self.catalogs.get(catalog)?.reader(), metadata_file, json, &metadata)?);
        let info = table.info().clone();
        Ok(LoadedTable {
            attributes: self.state.get_attributes(catalog, &info.uuid).await?,
            database,
            pointer,
            table,
            info,
        })
    }
}

/// The info of a table whose metadata file cannot be read. Its location substitutes for its UUID.
pub fn build_placeholder_info(metadata: Location) -> TableInfo {
    let location = infer_location_from_metadata(&metadata);
    let uuid = TableUuid::new(format!("at:{}", location.canonical()));
    let own_locations = vec![location.clone()];
    TableInfo {
        uuid,
        metadata,
        location,
        own_locations,
        version: None,
        file_retention: None,
        updated_at: None,
        partition_directories: Vec::new(),
        has_absolute_paths: true,
        gc_disabled: true,
        auto_purge: false,
        summary: Default::default(),
    }
}

pub fn build_load_cache() -> LoadCache {
    LoadCache::builder().time_to_live(Duration::from_secs(1)).max_capacity(256).build()
}
