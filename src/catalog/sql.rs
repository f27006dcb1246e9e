//! Iceberg's standard SQL catalog, shared with Java's `JdbcCatalog` and PyIceberg's `SqlCatalog`.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use sqlx::any::AnyRow;
use sqlx::query::Query;
use sqlx::{AnyConnection, AssertSqlSafe, query};
use tokio::sync::OnceCell;

use super::{Catalog, Pointer, PointerSwap, build_already_exists_error, build_conflict_error, build_not_found_error};
use crate::catalog::{CatalogCapabilities, RemovalResult};
use crate::config::DatabaseUrl;
use crate::domain::{DropRoute, EntryKind, Error, ErrorKind, Location, Name, Properties, Result};
use crate::format::ICEBERG;
use crate::sql::{Database, RowExt, is_unique_violation};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key))";

/// The marker property with which Java and PyIceberg persist a database that has no other properties.
const EXISTS_PROPERTY: &str = "exists";

/// A catalog in the `iceberg_tables` and `iceberg_namespace_properties` tables. It connects on first use.
pub struct SqlCatalog {
    name: String,
    url: DatabaseUrl,
    connection: OnceCell<Connection>,
}

struct Connection {
    database: Database,
    /// Whether the `iceberg_type` column exists. Java omits it by default; lakebin never alters the shared schema.
    has_views: bool,
}

impl SqlCatalog {
    pub fn new(name: &str, url: &DatabaseUrl) -> Self {
        Self { name: name.into(), url: url.clone(), connection: OnceCell::new() }
    }

    async fn connect(&self, create: bool) -> Result<&Connection> {
        let initialization = self.connection.get_or_try_init(|| async {
            let database = Database::connect(&self.url, create, 16).await?;
            let probe = |sql: &'static str| query(sql).fetch_optional(&database.pool);
            if let Err(error) = probe("SELECT table_name FROM iceberg_tables LIMIT 1").await {
                if !create {
                    return Err(Error::from(error));
                }
                sqlx::raw_sql(SCHEMA).execute(&database.pool).await?;
            }
            let has_views = match probe("SELECT iceberg_type FROM iceberg_tables LIMIT 1").await {
                Ok(_) => true,
                Err(sqlx::Error::Database(error)) if error.message().contains("iceberg_type") => false,
                Err(error) => return Err(error.into()),
            };
            Ok(Connection { database, has_views })
        });
        initialization
            .await
            .map_err(|error| error.context(format!("cannot open the catalog {} at {}", self.name, self.url)))
    }

    async fn get_database(&self) -> Result<&Database> {
        Ok(&self.connect(false).await?.database)
    }

    fn parse_namespace(&self, namespace: &str) -> Name {
        Name::new(&self.name, namespace.split('.'))
    }

    fn parse_pointer(&self, row: &AnyRow) -> Result<Pointer> {
        let is_view = row.get_optional_text("iceberg_type").ok().flatten().is_some_and(|kind| kind == "VIEW");
        let name = self.parse_namespace(&row.get_text("table_namespace")?).child(&row.get_text("table_name")?);
        let kind = if is_view { EntryKind::View } else { EntryKind::Table };
        Ok(Pointer::from_text(&name, kind, row.get_optional_text("metadata_location")?.unwrap_or_default()))
    }

    /// Whether `database` contains a table or a nested database, at any depth.
    async fn has_descendants(&self, connection: &mut AnyConnection, database: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM iceberg_tables
                   WHERE catalog_name = $1 AND (table_namespace = $2 OR substr(table_namespace, 1, length($3)) = $3)
                   UNION ALL SELECT 1 FROM iceberg_namespace_properties
                   WHERE catalog_name = $1 AND substr(namespace, 1, length($3)) = $3 LIMIT 1";
        Ok(query(sql)
            .bind(&self.name)
            .bind(database)
            .bind(format!("{database}."))
            .fetch_optional(connection)
            .await?
            .is_some())
    }

    async fn put_property(&self, connection: &mut AnyConnection, database: &str, key: &str, value: &str) -> Result<()> {
        if key.chars().count() > 255 || value.chars().count() > 1000 {
            return Err(Error::invalid("a database property's key may have 255 characters and its value 1,000"));
        }
        let sql = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (catalog_name, namespace, property_key) DO UPDATE SET property_value = $4";
        query(sql).bind(&self.name).bind(database).bind(key).bind(value).execute(connection).await?;
        Ok(())
    }

    async fn insert_table(&self, connection: &mut AnyConnection, pointer: &Pointer, has_views: bool) -> Result<()> {
        let sql = match (has_views, pointer.kind) {
            (true, EntryKind::View) => {
                "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type) VALUES ($1, $2, $3, $4, 'VIEW')"
            }
            (true, _) => {
                "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type) VALUES ($1, $2, $3, $4, 'TABLE')"
            }
            (false, EntryKind::View) => {
                return Err(Error::invalid(
                    "this SQL catalog has no column for views; let Java add it with jdbc.schema-version=V1, then restart lakebin",
                ));
            }
            (false, _) => {
                "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) VALUES ($1, $2, $3, $4)"
            }
        };
        let inserted = self.bind_table_name(sql, &pointer.name)?.bind(&pointer.metadata).execute(connection).await;
        inserted.map(drop).map_err(|error| {
            if is_unique_violation(&error) { build_already_exists_error(&pointer.name) } else { error.into() }
        })
    }

    /// Binds the catalog, namespace and name of `table` to the first three parameters of `sql`.
    fn bind_table_name(
        &self,
        sql: &'static str,
        table: &Name,
    ) -> Result<sqlx::query::Query<'static, sqlx::Any, sqlx::any::AnyArguments>> {
        Ok(query(sql).bind(self.name.clone()).bind(encode_namespace(&table.parent())?).bind(table.leaf().to_owned()))
    }
}

/// Joins the levels of `database` with dots, as the namespace column stores them.
fn encode_namespace(database: &Name) -> Result<String> {
    let joined = database.levels().join(".");
    if database.levels().iter().any(|level| level.contains('.')) || joined.chars().count() > 255 {
        return Err(Error::invalid(format!(
            "a SQL catalog cannot hold {database}: no dots within a level, and 255 characters in all"
        )));
    }
    Ok(joined)
}

#[async_trait]
impl Catalog for SqlCatalog {
    fn capabilities(&self) -> CatalogCapabilities {
        CatalogCapabilities {
            type_name: "Iceberg",
            formats: const { &[&ICEBERG] },
            is_directory_tree: false,
            bypassing_drop_route: DropRoute::SqlDatabase,
        }
    }
    async fn initialize(&self) -> Result<()> {
        self.connect(true).await.map(drop)
    }

    async fn list_databases(&self) -> Result<Vec<(Name, Properties)>> {
        let sql = "SELECT namespace, property_key, property_value FROM iceberg_namespace_properties WHERE catalog_name = $1
                   UNION ALL SELECT DISTINCT table_namespace, 'exists', 'true' FROM iceberg_tables WHERE catalog_name = $1";
        let mut databases = BTreeMap::<Name, Properties>::new();
        for row in query(sql).bind(&self.name).fetch_all(&self.get_database().await?.pool).await? {
            let mut name = self.parse_namespace(&row.get_text("namespace")?);
            let properties = databases.entry(name.clone()).or_default();
            properties
                .insert(row.get_text("property_key")?, row.get_optional_text("property_value")?.unwrap_or_default());
            properties.remove(EXISTS_PROPERTY);
            while name.levels().len() > 1 {
                name = name.parent();
                databases.entry(name.clone()).or_default();
            }
        }
        Ok(databases.into_iter().collect())
    }

    async fn load_database(&self, name: &Name) -> Result<Option<Properties>> {
        let Ok(database) = encode_namespace(name) else { return Ok(None) };
        let mut connection = self.get_database().await?.pool.acquire().await?;
        let sql = "SELECT property_key, property_value FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2";
        let rows = query(sql).bind(&self.name).bind(&database).fetch_all(&mut *connection).await?;
        if rows.is_empty() && !self.has_descendants(&mut connection, &database).await? {
            return Ok(None);
        }
        let pairs = rows.iter().map(|row| {
            Ok((row.get_text("property_key")?, row.get_optional_text("property_value")?.unwrap_or_default()))
        });
        let mut properties = pairs.collect::<Result<Properties>>()?;
        properties.remove(EXISTS_PROPERTY);
        Ok(Some(properties))
    }

    async fn create_database(&self, name: &Name, properties: &Properties) -> Result<()> {
        let database = encode_namespace(name)?;
        if self.load_database(name).await?.is_some() {
            return Err(build_already_exists_error(name));
        }
        let mut transaction = self.get_database().await?.begin().await?;
        let sql = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value) VALUES ($1, $2, $3, 'true')";
        let inserted =
            query(sql).bind(&self.name).bind(&database).bind(EXISTS_PROPERTY).execute(&mut *transaction).await;
        inserted.map_err(
            |error| if is_unique_violation(&error) { build_already_exists_error(name) } else { error.into() },
        )?;
        for (key, value) in properties {
            self.put_property(&mut transaction, &database, key, value).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn update_database(&self, name: &Name, set: &Properties, remove: &[String]) -> Result<()> {
        let database = encode_namespace(name)?;
        let mut transaction = self.get_database().await?.begin().await?;
        for key in remove {
            let sql = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2 AND property_key = $3";
            query(sql).bind(&self.name).bind(&database).bind(key).execute(&mut *transaction).await?;
        }
        for (key, value) in
            set.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([(EXISTS_PROPERTY, "true")])
        {
            self.put_property(&mut transaction, &database, key, value).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn set_property_if_absent(&self, database: &Name, key: &str, value: &str) -> Result<()> {
        let sql = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value) VALUES ($1, $2, $3, $4)
                   ON CONFLICT DO NOTHING";
        query(sql)
            .bind(&self.name)
            .bind(encode_namespace(database)?)
            .bind(key)
            .bind(value)
            .execute(&self.get_database().await?.pool)
            .await?;
        Ok(())
    }

    async fn remove_database(&self, name: &Name) -> Result<()> {
        let database = encode_namespace(name)?;
        let mut transaction = self.get_database().await?.begin().await?;
        if self.has_descendants(&mut transaction, &database).await? {
            return Err(ErrorKind::DatabaseNotEmpty.with_cause(format!("the database {name} is not empty")));
        }
        let sql = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2";
        query(sql).bind(&self.name).bind(&database).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    async fn list_tables(&self, database: Option<&Name>) -> Result<Vec<Pointer>> {
        let listing = match database {
            Some(name) => query("SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2")
                .bind(&self.name)
                .bind(encode_namespace(name)?),
            None => query("SELECT * FROM iceberg_tables WHERE catalog_name = $1").bind(&self.name),
        };
        let rows = listing.fetch_all(&self.get_database().await?.pool).await?;
        let mut pointers = rows.iter().map(|row| self.parse_pointer(row)).collect::<Result<Vec<_>>>()?;
        pointers.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(pointers)
    }

    /// Matches only the last path segment, which every spelling of a location has. The shared table has no index
    /// on the column, so the database scans it.
    async fn search_tables(&self, locations: &[Location]) -> Result<Option<Vec<Pointer>>> {
        let segments: BTreeSet<String> =
            locations.iter().map(|location| format!("/{}", location.file_name())).collect();
        let database = self.get_database().await?;
        let function = if database.is_sqlite() { "instr" } else { "strpos" };
        let conditions: String =
            (0..segments.len()).map(|index| format!(" OR {function}(metadata_location, ${}) > 0", index + 1)).collect();
        // The catalog is compared afterwards, since its index would only make the scan slower.
        let sql = AssertSqlSafe(format!("SELECT * FROM iceberg_tables WHERE 0 = 1{conditions}"));
        let rows = segments.into_iter().fold(query(sql), Query::bind).fetch_all(&database.pool).await?;
        let own_rows = rows.iter().filter(|row| row.get_text("catalog_name").is_ok_and(|catalog| catalog == self.name));
        own_rows.map(|row| self.parse_pointer(row)).collect::<Result<_>>().map(Some)
    }

    async fn load_table(&self, name: &Name) -> Result<Option<Pointer>> {
        let sql = "SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
        let Ok(lookup) = self.bind_table_name(sql, name) else { return Ok(None) };
        lookup.fetch_optional(&self.get_database().await?.pool).await?.map(|row| self.parse_pointer(&row)).transpose()
    }

    async fn commit_swaps(&self, swaps: &[PointerSwap]) -> Result<()> {
        let connection = self.connect(false).await?;
        // Lock rows in a global order to prevent deadlocks between commits.
        let mut swaps: Vec<&PointerSwap> = swaps.iter().collect();
        swaps.sort_by_key(|swap| &swap.to.name);
        let mut transaction = connection.database.begin().await?;
        for PointerSwap { from, to } in swaps {
            let Some(from) = from else {
                self.insert_table(&mut transaction, to, connection.has_views).await?;
                continue;
            };
            let sql = "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5
                       WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $5";
            if self
                .bind_table_name(sql, &to.name)?
                .bind(&to.metadata)
                .bind(from)
                .execute(&mut *transaction)
                .await?
                .rows_affected()
                == 0
            {
                return Err(build_conflict_error(&to.name));
            }
        }
        Ok(transaction.commit().await?)
    }

    async fn rename_table(&self, from: &Pointer, to: &Name) -> Result<()> {
        let sql = "UPDATE iceberg_tables SET table_namespace = $4, table_name = $5
                   WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
        match self
            .bind_table_name(sql, &from.name)?
            .bind(encode_namespace(&to.parent())?)
            .bind(to.leaf())
            .execute(&self.get_database().await?.pool)
            .await
        {
            Ok(result) if result.rows_affected() == 0 => Err(build_not_found_error(from.kind, &from.name)),
            Ok(_) => Ok(()),
            Err(error) if is_unique_violation(&error) => Err(build_already_exists_error(to)),
            Err(error) => Err(error.into()),
        }
    }

    async fn remove_if_unchanged(&self, pointer: &Pointer) -> Result<RemovalResult> {
        let sql = "DELETE FROM iceberg_tables
                   WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND COALESCE(metadata_location, '') = $4";
        let delete = self.bind_table_name(sql, &pointer.name)?.bind(&pointer.metadata);
        Ok(RemovalResult::from_applied(delete.execute(&self.get_database().await?.pool).await?.rows_affected() > 0))
    }
}
