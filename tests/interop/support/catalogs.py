"""One client interface for every catalog type. The clients bypass lakebin."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType

from .lakebin import CATALOG, Lakebin
from .storage import Disk, Storage
from .upstreams import Moto

Section = dict[str, Any]

SCHEMA = Schema(
    NestedField(1, "id", LongType()), NestedField(2, "region", StringType())
)
SPEC = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "region"))


def make_two_rows(batch: int) -> pa.Table:
    """One row for each region, with the ids `batch * 10` and `batch * 10 + 1`."""
    columns = {"id": [batch * 10, batch * 10 + 1], "region": ["north", "south"]}
    return pa.table(columns, SCHEMA.as_arrow())


class ConfiguredLakebin(Lakebin):
    """lakebin with one catalog for each of `sections`, and the warehouse of `prod`."""

    def __init__(self, directory: Path, storage: Storage, **sections: Section) -> None:
        self.sections = sections
        super().__init__(directory, storage, "", f"sqlite:///{directory}/state.db")

    def configure(self, **catalog_keys: Any) -> None:
        """Merges `catalog_keys`, including `properties`, into the section `prod`."""
        prod = self.sections[CATALOG]
        properties = prod.get("properties", {}) | catalog_keys.get("properties", {})
        self.sections[CATALOG] = prod | catalog_keys | {"properties": properties}
        lines = [f"state = {json.dumps(self.state_url)}"]
        for name, section in self.sections.items():
            keys = {k: v for k, v in section.items() if k != "properties"}
            tables = {name: keys, f"{name}.properties": section.get("properties", {})}
            for table, pairs in tables.items():
                lines.append(f"[catalogs.{table}]")
                lines += (f'"{k}" = {json.dumps(v)}' for k, v in pairs.items())
        self.config.write_text("\n".join(lines))

    def run_expecting_failure(self, *args: str) -> str:
        """Runs a command that must exit with 1, and returns its standard error."""
        return self._expect_exit_code(1, args).stderr

    def run_expecting_usage_error(self, *args: str) -> str:
        """Runs a command that must exit with 2, and returns its standard error."""
        return self._expect_exit_code(2, args).stderr

    def list_tables(self, scope: str = CATALOG) -> list[str]:
        return [row["name"] for row in self.run_json("table", "list", scope)]

    def sync(self) -> dict[str, str]:
        """Runs `bin sync`, and returns the `found` field of each entry by name."""
        self.run("bin", "sync", CATALOG)
        return {entry["name"]: entry["found"] for entry in self.list_entries()}


@dataclass
class IcebergCatalogClient:
    """Tables are named `database.table`."""

    section: Section
    storage: Storage
    client: Catalog

    def append(self, name: str, *batches: int) -> None:
        """Commits once for each batch. Creates a missing namespace or table."""
        database = Catalog.namespace_from(name)
        if not self.client.namespace_exists(database):
            self.client.create_namespace(database)
        if not self.client.table_exists(name):
            self.client.create_table(name, SCHEMA, partition_spec=SPEC)
        for batch in batches:
            self.client.load_table(name).append(make_two_rows(batch))

    def delete_all_rows(self, name: str) -> None:
        self.client.load_table(name).delete()

    def read_ids(self, name: str, version: int | None = None) -> list[int]:
        scan = self.client.load_table(name).scan(snapshot_id=version)
        return sorted(scan.to_arrow()["id"].to_pylist())

    def list_versions(self, name: str) -> list[int]:
        snapshots = self.client.load_table(name).snapshots()
        ordered = sorted(snapshots, key=lambda each: each.sequence_number or 0)
        return [each.snapshot_id for each in ordered]

    def get_uuid(self, name: str) -> str:
        return str(self.client.load_table(name).metadata.table_uuid)

    def get_directory(self, name: str) -> Path:
        location = self.client.load_table(name).location()
        return Path(location.removeprefix("file:").removeprefix("//"))

    def exists(self, name: str) -> bool:
        return self.client.table_exists(name)

    def has_database(self, name: str) -> bool:
        return self.client.namespace_exists(name)

    def unregister(self, name: str) -> None:
        self.client.drop_table(name)

    def rename(self, name: str, new_name: str) -> None:
        self.client.rename_table(name, new_name)


@dataclass
class DeltaDirectoryClient:
    section: Section
    storage: Storage

    def get_default_directory(self, name: str) -> Path:
        return Disk.get_path(self.section["warehouse"]).joinpath(*name.split("."))

    def get_directory(self, name: str) -> Path:
        return self.get_default_directory(name)

    def append(self, name: str, *batches: int) -> None:
        for batch in batches:
            write_deltalake(
                self.get_directory(name),
                make_two_rows(batch),
                mode="append",
                partition_by=["region"],
            )

    def delete_all_rows(self, name: str) -> None:
        DeltaTable(self.get_directory(name)).delete()

    def read_ids(self, name: str, version: int | None = None) -> list[int]:
        query = QueryBuilder().register(
            "t", DeltaTable(self.get_directory(name), version)
        )
        result = pa.table(query.execute("SELECT id FROM t").read_all())
        return sorted(result["id"].to_pylist())

    def list_versions(self, name: str) -> list[int]:
        return list(range(DeltaTable(self.get_directory(name)).version() + 1))

    def get_uuid(self, name: str) -> str:
        return str(DeltaTable(self.get_directory(name)).metadata().id)

    def exists(self, name: str) -> bool:
        return any(self.get_default_directory(name).glob("_delta_log/*.json"))

    def has_database(self, name: str) -> bool:
        return any(
            path.is_file() for path in self.get_default_directory(name).rglob("*")
        )

    def unregister(self, name: str) -> None:
        shutil.rmtree(self.get_directory(name))

    def rename(self, name: str, new_name: str) -> None:
        self.get_default_directory(name).rename(self.get_default_directory(new_name))


@dataclass
class DeltaGlueClient(DeltaDirectoryClient):
    """Delta tables registered in Glue, with the table records that Spark writes."""

    glue: Any

    def get_table_record(self, name: str) -> dict[str, Any]:
        database, table = name.split(".")
        return self.glue.get_table(DatabaseName=database, Name=table)["Table"]

    def register(self, name: str, directory: Path) -> None:
        database, table = name.split(".")
        if not self.has_database(database):
            self.glue.create_database(DatabaseInput={"Name": database})
        record = {
            "Name": table,
            "TableType": "EXTERNAL_TABLE",
            "Parameters": {"spark.sql.sources.provider": "delta"},
            "StorageDescriptor": {
                "Location": f"file://{self.get_default_directory(name)}-__PLACEHOLDER__",
                "SerdeInfo": {"Parameters": {"path": f"file://{directory}"}},
            },
        }
        self.glue.create_table(DatabaseName=database, TableInput=record)

    def get_directory(self, name: str) -> Path:
        serde = self.get_table_record(name)["StorageDescriptor"]["SerdeInfo"]
        return Disk.get_path(serde["Parameters"]["path"])

    def append(self, name: str, *batches: int) -> None:
        if not self.exists(name):
            self.register(name, self.get_default_directory(name))
        super().append(name, *batches)

    def exists(self, name: str) -> bool:
        try:
            return bool(self.get_table_record(name))
        except self.glue.exceptions.EntityNotFoundException:
            return False

    def has_database(self, name: str) -> bool:
        databases = self.glue.get_databases()["DatabaseList"]
        return any(each["Name"] == name for each in databases)

    def unregister(self, name: str) -> None:
        database, table = name.split(".")
        self.glue.delete_table(DatabaseName=database, Name=table)

    def rename(self, name: str, new_name: str) -> None:
        self.register(new_name, self.get_directory(name))
        self.unregister(name)


def create_sql_catalog(
    directory: Path, storage: Storage, name: str = CATALOG
) -> IcebergCatalogClient:
    keys = {
        "uri": f"sqlite:///{directory}/{name}.db",
        "warehouse": get_warehouse_url(storage),
    }
    section = {"type": "sql", **keys, "properties": storage.properties}
    return IcebergCatalogClient(
        section, storage, SqlCatalog(name, **keys, **storage.properties)
    )


def create_rest_catalog(uri: str, storage: Storage) -> IcebergCatalogClient:
    keys = {"uri": uri, "warehouse": get_warehouse_url(storage)}
    section = {"type": "rest", **keys, "properties": storage.properties}
    return IcebergCatalogClient(
        section, storage, RestCatalog(CATALOG, **keys, **storage.properties)
    )


def create_glue_catalog(moto: Moto, storage: Storage) -> IcebergCatalogClient:
    properties = moto.glue_properties | storage.properties
    section = {"type": "glue", "warehouse": get_warehouse_url(storage)}
    client = GlueCatalog(CATALOG, warehouse=get_warehouse_url(storage), **properties)
    return IcebergCatalogClient(section | {"properties": properties}, storage, client)


def create_delta_glue_catalog(moto: Moto, storage: Disk) -> DeltaGlueClient:
    return DeltaGlueClient(
        create_glue_catalog(moto, storage).section, storage, moto.create_client("glue")
    )


def create_delta_catalog(storage: Disk) -> DeltaDirectoryClient:
    Disk.get_path(get_warehouse_url(storage)).mkdir()
    return DeltaDirectoryClient(
        {"type": "delta", "warehouse": get_warehouse_url(storage)}, storage
    )


def get_warehouse_url(storage: Storage) -> str:
    return f"{storage.url}/warehouse"


def create_lakebin_with_bin(
    directory: Path, catalog: IcebergCatalogClient | DeltaDirectoryClient, **keys: Any
) -> ConfiguredLakebin:
    """lakebin with `catalog` as `prod`, and its bin enabled."""
    lakebin = ConfiguredLakebin(directory, catalog.storage, prod=catalog.section)
    lakebin.configure(**keys)
    lakebin.enable_bin()
    return lakebin
