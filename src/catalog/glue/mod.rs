//! The Iceberg and Delta tables of an AWS Glue Data Catalog. Other tables are neither listed nor modified.
//!
//! It uses Glue's JSON API directly, so that recovery restores every field of a table's record.

mod api;
mod database;
mod record;

use api::check_name;
use async_trait::async_trait;
use database::{build_database_input, parse_database_properties};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    Catalog, Pointer, PointerSwap, build_already_exists_error, build_conflict_error, build_no_such_database_error,
    build_not_found_error, fetch_log_version_token, list_until_stable,
};
use crate::catalog::{CatalogCapabilities, RemovalResult};
use crate::domain::{
    DropRoute, EntryKind, Error, ErrorKind, Name, Note, Properties, Result, ResultExt, generate_short_id,
};
use crate::format;
use crate::format::{DELTA, ICEBERG};
use crate::net::Aws;
use crate::storage::{PARALLEL_REQUESTS, Storage};

const CONCURRENT_DATABASE_LISTINGS: usize = 8;

/// A Glue Data Catalog. AWS credentials are resolved on first use.
pub struct GlueCatalog {
    pub name: String,
    pub properties: Properties,
    pub storage: Storage,
    pub aws: OnceCell<Aws>,
}

impl GlueCatalog {
    /// Builds the `TableInput` that points to the metadata of `pointer`, starting from `base`.
    async fn build_table_input(&self, pointer: &Pointer, base: Value) -> Result<Value> {
        let mut input = match record::get_metadata_location(&base) {
            Some(metadata) if metadata == pointer.metadata => base,
            _ => record::apply_table_info(
                base,
                format::open_table(self.storage.to_file_reader(), &pointer.parse_metadata_location()?).await?.info(),
            ),
        };
        input["Name"] = pointer.name.leaf().into();
        Ok(input)
    }

    async fn create_table_record(&self, pointer: &Pointer) -> Result<()> {
        let name = &pointer.name;
        check_name(name, 2)?;
        if pointer.kind == EntryKind::View {
            return Err(Error::invalid("Glue holds no Iceberg views"));
        }
        self.drop_hidden_table(pointer).await?;
        let saved_input = pointer.catalog_record.as_deref().map(serde_json::from_str).transpose()?.unwrap_or(json!({}));
        let request = json!({"DatabaseName": name.parent().leaf(), "TableInput": self.build_table_input(pointer, saved_input).await?});
        self.call_api("CreateTable", request).await.map(drop).map_err(|error| match error.kind {
            ErrorKind::NameTaken => build_already_exists_error(name),
            ErrorKind::NotFound => build_no_such_database_error(&name.parent()),
            _ => error,
        })
    }

    async fn attach_version_token(&self, mut pointer: Pointer) -> Pointer {
        if let Some(log) = pointer.parse_metadata_location().ok().filter(format::is_delta_log) {
            pointer.version_token =
                fetch_log_version_token(&self.storage, &log).await.ok().flatten().unwrap_or_else(generate_short_id);
        }
        pointer
    }
}

#[async_trait]
impl Catalog for GlueCatalog {
    fn capabilities(&self) -> CatalogCapabilities {
        CatalogCapabilities {
            type_name: "Glue",
            formats: const { &[&ICEBERG, &DELTA] },
            is_directory_tree: false,
            bypassing_drop_route: DropRoute::Glue,
        }
    }
    async fn ping(&self) -> Result<()> {
        self.call_api("GetDatabases", json!({"MaxResults": 1})).await.map(drop)
    }

    async fn list_databases(&self) -> Result<Vec<(Name, Properties)>> {
        let records = self.fetch_all_pages("GetDatabases", json!({}), "DatabaseList").await?;
        let parse_database = |database: &Value| {
            Some((Name::new(&self.name, [database["Name"].as_str()?]), parse_database_properties(database)))
        };
        let mut databases: Vec<_> = records.iter().filter_map(parse_database).collect();
        databases.sort();
        Ok(databases)
    }

    async fn load_database(&self, name: &Name) -> Result<Option<Properties>> {
        Ok(self.get_database_record(name).await?.as_ref().map(parse_database_properties))
    }

    async fn create_database(&self, name: &Name, properties: &Properties) -> Result<()> {
        check_name(name, 1)?;
        let created = self
            .call_api("CreateDatabase", json!({"DatabaseInput": build_database_input(name, properties.clone())}))
            .await;
        created.map(drop).map_err_kind(ErrorKind::NameTaken, |_| build_already_exists_error(name))
    }

    async fn update_database(&self, name: &Name, set: &Properties, remove: &[String]) -> Result<()> {
        let mut properties = self.load_database(name).await?.ok_or_else(|| build_no_such_database_error(name))?;
        properties.retain(|key, _| !remove.contains(key));
        properties.extend(set.clone());
        let request = json!({"Name": name.leaf(), "DatabaseInput": build_database_input(name, properties)});
        self.call_api("UpdateDatabase", request).await.map(drop)
    }

    /// `DeleteDatabase` cascades to all tables and functions of the database, including those that lakebin does not
    /// list.
    async fn check_removable(&self, name: &Name) -> Result<()> {
        if self.get_database_record(name).await?.is_some_and(|database| !database["TargetDatabase"].is_null()) {
            return Err(Error::refused(format!(
                "{name} is a link to another database and its tables; delete it in Glue"
            )));
        }
        let request = json!({"DatabaseName": name.leaf(), "Pattern": "*"});
        let functions = match self.fetch_all_pages("GetUserDefinedFunctions", request, "UserDefinedFunctions").await {
            // Some Glue-compatible services do not implement functions.
            Err(error) if error.is(ErrorKind::Failed) && self.properties.contains_key("glue.endpoint") => Vec::new(),
            functions => functions?,
        };
        let tables = self.list_table_records(name).await?;
        let foreign_table =
            tables.iter().find(|table| record::get_metadata_location(table).is_none() && !record::is_tombstone(table));
        match foreign_table.map(|table| &table["Name"]).or(functions.first().map(|function| &function["FunctionName"]))
        {
            Some(object_name) => Err(ErrorKind::DatabaseNotEmpty
                .with_cause(format!("the database {name} is not empty: Glue has {object_name} in it"))),
            None => Ok(()),
        }
    }

    async fn remove_database(&self, name: &Name) -> Result<()> {
        self.check_removable(name).await?;
        if !self.list_tables_cached(Some(name)).await?.is_empty() {
            return Err(ErrorKind::DatabaseNotEmpty.with_cause(format!("the database {name} is not empty")));
        }
        self.call_api("DeleteDatabase", json!({"Name": name.leaf()})).await.ignore_kind(ErrorKind::NotFound).map(drop)
    }

    async fn list_tables(&self, database: Option<&Name>) -> Result<Vec<Pointer>> {
        let list_names =
            async || Ok(self.list_tables_cached(database).await?.into_iter().map(|pointer| pointer.name).collect());
        let token_lookups: Vec<_> = list_until_stable(self, self.list_tables_cached(database), list_names)
            .await?
            .into_iter()
            .map(|pointer| self.attach_version_token(pointer))
            .collect();
        Ok(stream::iter(token_lookups).buffered(PARALLEL_REQUESTS).collect().await)
    }

    async fn list_tables_cached(&self, database: Option<&Name>) -> Result<Vec<Pointer>> {
        let databases = match database {
            Some(name) => vec![name.clone()],
            None => self.list_databases().await?.into_iter().map(|(name, _)| name).collect(),
        };
        let list_database = async |database: Name| -> Result<Vec<Pointer>> {
            Ok(self
                .list_table_records(&database)
                .await?
                .iter()
                .filter_map(|table| record::to_pointer(&database, table))
                .collect())
        };
        let listings: Vec<_> = databases.into_iter().map(list_database).collect();
        let mut pointers = stream::iter(listings).buffer_unordered(CONCURRENT_DATABASE_LISTINGS).try_concat().await?;
        pointers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(pointers)
    }

    async fn load_table(&self, name: &Name) -> Result<Option<Pointer>> {
        Ok(self.get_table_record(name).await?.and_then(|table| record::to_pointer(&name.parent(), &table)))
    }

    async fn commit_swaps(&self, swaps: &[PointerSwap]) -> Result<()> {
        let PointerSwap { from, to } = super::expect_single_swap(swaps)?;
        if from.is_none() {
            return self.create_table_record(to).await;
        }
        let current =
            self.get_table_record(&to.name).await?.filter(|table| record::get_metadata_location(table) == *from);
        let current = current.ok_or_else(|| build_conflict_error(&to.name))?;
        self.update_table_record(
            &to.name,
            &current,
            self.build_table_input(to, record::to_table_input(&current)).await?,
        )
        .await
    }

    /// Glue has no rename, so this creates and then deletes: the table briefly has both names, and never neither.
    async fn rename_table(&self, from: &Pointer, to: &Name) -> Result<()> {
        let current = self.load_table(&from.name).await?.ok_or_else(|| build_not_found_error(from.kind, &from.name))?;
        let copy = Pointer { name: to.clone(), ..current.clone() };
        self.create_table_record(&copy).await?;
        if self.remove_if_unchanged(&current).await? == RemovalResult::Removed {
            return Ok(());
        }
        self.remove_if_unchanged(&copy).await?;
        Err(build_conflict_error(&from.name).with_note(Note::KeepsName))
    }

    /// `DeleteTable` has no version precondition, so a conditional update first writes a tombstone that blocks writers.
    async fn remove_if_unchanged(&self, pointer: &Pointer) -> Result<RemovalResult> {
        let current = self.get_table_record(&pointer.name).await?;
        let Some(current) =
            current.filter(|table| record::get_metadata_location(table).as_ref() == Some(&pointer.metadata))
        else {
            return Ok(RemovalResult::Conflict);
        };
        let mut tombstone = record::to_table_input(&current);
        tombstone["Parameters"]["table_type"] = record::TOMBSTONE_TABLE_TYPE.into();
        if self
            .update_table_record(&pointer.name, &current, tombstone)
            .await
            .ignore_kind(ErrorKind::Conflict)?
            .is_none()
        {
            return Ok(RemovalResult::Conflict);
        }
        let Err(error) = self.delete_table_record(&pointer.name).await else { return Ok(RemovalResult::Removed) };
        // Roll back the tombstone: lakebin may have permission to update but not to delete.
        if let Some(tombstoned) = self.get_table_record(&pointer.name).await?.filter(record::is_tombstone) {
            self.update_table_record(&pointer.name, &tombstoned, record::to_table_input(&current)).await?;
        }
        Err(error)
    }

    /// Deletes the tombstone that an interrupted removal left.
    async fn drop_hidden_table(&self, pointer: &Pointer) -> Result<()> {
        if self.get_table_record(&pointer.name).await?.is_some_and(|table| record::is_tombstone(&table)) {
            self.delete_table_record(&pointer.name).await
        } else {
            Ok(())
        }
    }
}
