"""Several catalogs in one configuration, each on its own storage."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyspark.sql import SparkSession

from .delta import DeltaWarehouse
from .lakebin import Lakebin, _format_toml
from .orders import create_orders, make_batch, read_rows
from .spark import Spark

ORDERS = "sales.orders"
SPECIAL_CHARACTER_NAMES = ["a b", "a+b", "100%", "a%20b", "ä", "a&b<c>", "#1"]


class Site:
    """A catalog and its storage, with format-neutral operations on `sales.orders`."""

    def __init__(self, name: str, storage: Any, directory: str = "") -> None:
        self.name, self.storage = name, storage
        self.warehouse = f"{storage.url}/{directory or name}"
        self.orders = f"{name}.{ORDERS}"
        self.settings = {"warehouse": self.warehouse}

    def list_files(self) -> set[str]:
        # PyArrow writes a directory marker when it deletes a file.
        return {
            f for f in self.storage.list_files(self.warehouse) if not f.endswith("/")
        }

    def list_data_files(self) -> set[str]:
        files = (file for file in self.list_files() if "/_delta_log/" not in file)
        return {file for file in files if file.endswith(".parquet")}

    def write_named_files(self, directory: str, names: list[str]) -> dict[str, int]:
        """Writes a one-row Parquet file for each of `names`. Returns sizes by name."""
        sizes = {}
        for number, name in enumerate(names):
            sink = pa.BufferOutputStream()
            pq.write_table(pa.table({"id": [number]}), sink)
            content = sink.getvalue().to_pybytes()
            self.storage.write(f"{directory}/{name}.parquet", content)
            sizes[f"{name}.parquet"] = len(content)
        return sizes

    def delete_all_files(self) -> None:
        """Deletes in key order, as `aws s3 rm --recursive` does."""
        self.storage.delete(sorted(self.list_files()))


class IcebergSite(Site):
    def __init__(
        self, name: str, storage: Any, database: str, directory: str = ""
    ) -> None:
        super().__init__(name, storage, directory)
        uri = database.replace("postgresql:", "postgresql+psycopg2:")
        self.settings |= {"type": "sql", "uri": uri}
        self.catalog = SqlCatalog(
            name, uri=uri, warehouse=self.warehouse, **storage.properties
        )

    def load_table(self, name: str = ORDERS) -> Any:
        return self.catalog.load_table(name)

    def create(self) -> None:
        create_orders(self.catalog)
        self.append(3, "a+b")

    def create_with_special_keys(self) -> None:
        """The files are outside the table location. PyIceberg truncates a path at `#`."""
        self.catalog.create_namespace("sales")
        directory = f"{self.warehouse}/landing zone+"
        files = self.write_named_files(directory, SPECIAL_CHARACTER_NAMES[:-1])
        table = self.catalog.create_table(ORDERS, pa.schema({"id": pa.int64()}))
        table.add_files([f"{directory}/{name}" for name in files])

    def append(self, day: int, region: str = "north") -> None:
        self.load_table().append(_make_order(day, region))

    def overwrite(self, day: int) -> None:
        self.load_table().overwrite(make_batch(day))

    def read_rows(
        self, name: str = ORDERS, version: object = None
    ) -> list[dict[str, Any]]:
        return read_rows(
            self.load_table(name), None if version is None else int(str(version))
        )

    def connect_spark(self, session: SparkSession) -> Spark:
        """Java's JdbcCatalog, which needs the catalog to be in PostgreSQL."""
        url = urlsplit(self.settings["uri"])
        settings = {
            "type": "jdbc",
            "uri": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
            "jdbc.user": str(url.username),
            "warehouse": self.warehouse,
            "cache-enabled": "false",
        }
        return Spark(session.newSession(), self.name, settings, self.storage)


class DeltaSite(Site):
    def __init__(self, name: str, storage: Any, directory: str = "") -> None:
        super().__init__(name, storage, directory)
        self.settings["type"] = "delta"
        self.delta = DeltaWarehouse(storage, self.warehouse)

    def load_table(self, name: str = ORDERS) -> Any:
        return self.delta.load_table(name.replace(".", "/"))

    def create(self) -> None:
        for day in (1, 2):
            self.delta.write("sales/orders", make_batch(day), partition_by=["region"])
        self.append(3, "a+b")

    def create_with_special_keys(self) -> None:
        self.delta.write("sales/orders", pa.table({"id": [-1]}))
        directory = self.delta.get_url("sales/orders")
        fields = {"partitionValues": {}, "modificationTime": 0, "dataChange": True}
        lines = (
            json.dumps({"add": {"path": quote(name), "size": size} | fields})
            for name, size in self.write_named_files(
                directory, SPECIAL_CHARACTER_NAMES
            ).items()
        )
        self.storage.write(
            f"{directory}/_delta_log/{1:020}.json", "\n".join(lines).encode()
        )

    def append(self, day: int, region: str = "north") -> None:
        self.delta.write("sales/orders", _make_order(day, region))

    def overwrite(self, day: int) -> None:
        self.delta.write("sales/orders", make_batch(day), mode="overwrite")

    def read_rows(
        self, name: str = ORDERS, version: object = None
    ) -> list[dict[str, Any]]:
        version_number = None if version is None else int(str(version))
        return self.delta.read_rows(name.replace(".", "/"), version_number)


def _make_order(day: int, region: str) -> pa.Table:
    first_row = make_batch(day).slice(0, 1)
    return pa.Table.from_pylist(
        [first_row.to_pylist()[0] | {"region": region}], first_row.schema
    )


def build_site(
    table_format: str,
    name: str,
    storage: Any,
    temp_directory: Path,
    directory: str = "",
) -> Any:
    """An Iceberg catalog in SQLite, or a Delta one."""
    if table_format == "delta":
        return DeltaSite(name, storage, directory)
    return IcebergSite(
        name, storage, f"sqlite:///{temp_directory}/{uuid4().hex}.db", directory
    )


def create_lakebin(temp_directory: Path, *sites: Site) -> Lakebin:
    """A lakebin with a new state database, configured with only `sites`."""
    directory = temp_directory / f"lakebin-{uuid4().hex[:8]}"
    directory.mkdir()
    lakebin = Lakebin(
        directory, sites[0].storage, "", f"sqlite:///{directory}/state.db"
    )
    sections = (
        f"[catalogs.{site.name}]\n{_format_toml(site.settings)}"
        f"[catalogs.{site.name}.properties]\n{_format_toml(site.storage.properties)}"
        for site in sites
    )
    lakebin.config.write_text(
        _format_toml({"state": lakebin.state_url}) + "".join(sections)
    )
    return lakebin
