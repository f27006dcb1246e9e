"""lakebin with one catalog of either format, and the engine that writes its tables."""

import json
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable, Table

from .catalogs import (
    ConfiguredLakebin,
    Section,
    create_sql_catalog,
    get_warehouse_url,
    make_two_rows,
)
from .delta import DeltaWarehouse
from .lakebin import CATALOG, Lakebin
from .relay import Relay, run_relay
from .storage import Disk, Storage

TABLE = "sales.orders"
ORDERS = f"{CATALOG}.{TABLE}"
ICEBERG_LAKES = ("iceberg-disk", "iceberg-minio")
DELTA_LAKES = ("delta-disk", "delta-minio")


def get_batch_ids(*batches: int) -> list[int]:
    """The values of `id` in the rows that `Lake.append(*batches)` writes."""
    return [id for batch in batches for id in make_two_rows(batch)["id"].to_pylist()]


def scan_ids(table: Table, snapshot_id: int | None = None) -> list[int]:
    return sorted(table.scan(snapshot_id=snapshot_id).to_arrow()["id"].to_pylist())


def scan_snapshots(table: Table) -> dict[int, list[int]]:
    """The values of `id` in each snapshot of `table`, by snapshot id."""
    snapshot_ids = (snapshot.snapshot_id for snapshot in table.snapshots())
    return {each: scan_ids(table, each) for each in snapshot_ids}


def run_command(lakebin: Lakebin, *args: str) -> subprocess.CompletedProcess[str]:
    """Runs a command without checking its exit code."""
    return lakebin.run_unchecked(*args)


class Lake(ABC):
    """The catalog `prod` with its bin enabled.

    The methods that read and write tables use PyIceberg or delta-rs and bypass lakebin.
    Their `name` is `database.table`.
    """

    # The command that puts every file that the current version does not need in the bin.
    clean_history_command: tuple[str, ...]

    def __init__(self, directory: Path, storage: Storage, section: Section) -> None:
        self.directory = directory
        self.storage = storage
        self.warehouse = get_warehouse_url(storage)
        self.lakebin = ConfiguredLakebin(directory, storage, prod=section)
        self.lakebin.enable_bin()

    @abstractmethod
    def append(self, *batches: int, name: str = TABLE) -> None:
        """Commits two rows for each batch, and creates the table if it is missing."""

    @abstractmethod
    def overwrite(self, batch: int) -> None:
        """Replaces all rows of `TABLE` with those of `batch`."""

    @abstractmethod
    def read_ids(self, name: str = TABLE) -> list[int]:
        """The sorted values of `id` in the current version."""

    @abstractmethod
    def read_versions(self) -> dict[int, list[int]]:
        """The sorted values of `id` in each version of `TABLE`."""

    @abstractmethod
    def get_location(self, name: str = TABLE) -> str:
        """The URL of the table's directory."""

    @abstractmethod
    def remove_unreferenced_files(self) -> set[str]:
        """Runs an engine's orphan removal or VACUUM on `TABLE` with no minimum age.

        Returns the URLs of the deleted files.
        """

    @abstractmethod
    def remove_history(self) -> set[str]:
        """Deletes the data of all but the current version, as an engine's clean-up does."""

    def list_files(self, prefix: str | None = None) -> set[str]:
        """The files under `prefix`, by default the warehouse and its trash directory."""
        files = self.storage.list_files(prefix or self.warehouse)
        # PyArrow writes directory markers to a bucket.
        return {file for file in files if not file.endswith("/")}

    def read_data_files(self, prefix: str | None = None) -> set[bytes]:
        """The contents of the Parquet files under `prefix`, whatever their paths."""
        files = (file for file in self.list_files(prefix) if file.endswith(".parquet"))
        return {self.storage.read(file) for file in files}

    def backdate_files(self, files: Iterable[str]) -> None:
        """Sets the modification time of `files` to ten days ago."""
        modified = datetime.now(UTC) - timedelta(days=10)
        if isinstance(self.storage, Disk):
            for file in files:
                os.utime(
                    Disk.get_path(file), (modified.timestamp(), modified.timestamp())
                )
            return

        def add_header(request: Any, **_: Any) -> None:
            request.headers["x-minio-source-mtime"] = f"{modified:%Y-%m-%dT%H:%M:%SZ}"

        events = self.storage.client.meta.events
        events.register("before-sign.s3.PutObject", add_header)
        try:
            for file in files:
                self.storage.write(file, self.storage.read(file))
        finally:
            events.unregister("before-sign.s3.PutObject", add_header)

    def write_orphan(self, relative_path: str = "data/orphan.parquet") -> str:
        """Writes an old file that `TABLE` does not reference, and returns its URL."""
        url = f"{self.get_location()}/{relative_path}"
        self.storage.write(url, f"orphan {relative_path}".encode())
        self.backdate_files([url])
        return url

    def create_entry(self, *command: str) -> str:
        """Runs a command that creates a bin entry, and returns the entry's id."""
        return self.lakebin.run_json(*command, "--yes")["entry"]

    def delete_entries(self) -> None:
        """Deletes every entry that is not on hold, if there is one."""
        ids = [
            entry["id"] for entry in self.lakebin.list_entries() if not entry["on_hold"]
        ]
        if ids:
            self.lakebin.run("bin", "delete", *ids, "--yes")

    def add_user(self, access: str) -> str:
        """Adds `editor` or `reader` for `access` on `sales`, and returns the token."""
        user = {"edit": "editor", "read": "reader"}[access]
        token = self.lakebin.run_json("user", "add", user)["token"]
        self.lakebin.run("user", "grant", user, access, f"{CATALOG}.sales")
        return token

    def create_other_catalog(self) -> SqlCatalog:
        """A SQL catalog named `other` on the same storage. lakebin does not know it."""
        (self.directory / "other").mkdir()
        catalog = SqlCatalog(
            "other",
            uri=f"sqlite:///{self.directory}/other/catalog.db",
            warehouse=f"{self.storage.url}/other",
            **self.storage.properties,
        )
        catalog.create_namespace("sales")
        return catalog

    def configure_other_catalog(self) -> SqlCatalog:
        """Creates the catalog `other` and adds it to lakebin's configuration."""
        catalog = self.create_other_catalog()
        self.lakebin.sections["other"] = {
            "type": "sql",
            "uri": catalog.properties["uri"],
            "warehouse": catalog.properties["warehouse"],
            "properties": self.storage.properties,
        }
        self.lakebin.configure()
        return catalog

    @contextmanager
    def disconnect_other_catalog(self) -> Iterator[None]:
        """Makes the database of the catalog `other` unreachable."""
        online, offline = self.directory / "other", self.directory / "other-offline"
        online.rename(offline)
        # A regular file, so that the directory cannot be created again.
        online.touch()
        try:
            yield
        finally:
            online.unlink()
            offline.rename(online)

    @contextmanager
    def relay_storage(self) -> Iterator[Relay]:
        """Sends lakebin's S3 requests, but not the engine's, through a relay."""
        endpoint = self.storage.properties["s3.endpoint"]
        with run_relay(endpoint) as relay:
            self.lakebin.configure(properties={"s3.endpoint": relay.endpoint})
            try:
                yield relay
            finally:
                self.lakebin.configure(properties={"s3.endpoint": endpoint})


class IcebergLake(Lake):
    clean_history_command = ("clean", "snapshots", ORDERS, "--older-than", "0s")

    def __init__(self, directory: Path, storage: Storage) -> None:
        self.engine = create_sql_catalog(directory, storage)
        self.catalog = self.engine.client
        super().__init__(directory, storage, self.engine.section)

    def load_table(self, name: str = TABLE) -> Table:
        return self.catalog.load_table(name)

    def load_metadata(self, metadata_location: str) -> Table:
        """Opens a metadata file, or the directory of a Hadoop table, without a catalog."""
        return StaticTable.from_metadata(metadata_location, self.storage.properties)

    def append(self, *batches: int, name: str = TABLE) -> None:
        self.engine.append(name, *batches)

    def overwrite(self, batch: int) -> None:
        self.load_table().overwrite(make_two_rows(batch))

    def set_properties(self, properties: dict[str, str]) -> None:
        self.load_table().transaction().set_properties(properties).commit_transaction()

    def read_ids(self, name: str = TABLE) -> list[int]:
        return scan_ids(self.load_table(name))

    def read_versions(self) -> dict[int, list[int]]:
        return scan_snapshots(self.load_table())

    def get_location(self, name: str = TABLE) -> str:
        return self.load_table(name).location()

    def remove_unreferenced_files(self) -> set[str]:
        # PyIceberg has no orphan removal. This follows Spark's `remove_orphan_files`.
        table = self.load_table()
        referenced = {entry.metadata_file for entry in table.metadata.metadata_log}
        referenced.add(table.metadata_location)
        for snapshot in table.snapshots():
            referenced.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                referenced.add(manifest.manifest_path)
                entries = manifest.fetch_manifest_entry(table.io)
                referenced.update(entry.data_file.file_path for entry in entries)
        orphans = self.list_files(table.location()) - referenced
        self.storage.delete(orphans)
        return orphans

    def remove_history(self) -> set[str]:
        expiry = self.load_table().maintenance.expire_snapshots()
        expiry.older_than(datetime.now(UTC) + timedelta(days=1)).commit()
        return self.remove_unreferenced_files()

    def backdate_snapshots(self, age: timedelta) -> None:
        """Subtracts `age` from the timestamp of every snapshot of `TABLE`, in place."""
        metadata_location = self.load_table().metadata_location
        metadata = json.loads(self.storage.read(metadata_location))
        for record in metadata["snapshots"] + metadata["snapshot-log"]:
            record["timestamp-ms"] -= age // timedelta(milliseconds=1)
        self.storage.write(metadata_location, json.dumps(metadata).encode())


class DeltaLake(Lake):
    clean_history_command = (
        "clean",
        "vacuum",
        ORDERS,
        "--retain=0s",
        "--force",
        ORDERS,
    )

    def __init__(self, directory: Path, storage: Storage) -> None:
        self.engine = DeltaWarehouse(storage, get_warehouse_url(storage))
        section = {
            "type": "delta",
            "warehouse": get_warehouse_url(storage),
            "properties": storage.properties,
        }
        super().__init__(directory, storage, section)

    def load_table(self, name: str = TABLE) -> Any:
        return self.engine.load_table(self.get_location(name))

    def append(self, *batches: int, name: str = TABLE) -> None:
        for batch in batches:
            location = self.get_location(name)
            self.engine.write(location, make_two_rows(batch), partition_by=["region"])

    def overwrite(self, batch: int) -> None:
        self.engine.write(self.get_location(), make_two_rows(batch), mode="overwrite")

    def read_ids(self, name: str = TABLE, version: int | None = None) -> list[int]:
        rows = self.engine.read(self.get_location(name), version)
        return sorted(rows["id"].to_pylist())

    def read_versions(self) -> dict[int, list[int]]:
        versions = range(self.load_table().version() + 1)
        return {version: self.read_ids(version=version) for version in versions}

    def get_location(self, name: str = TABLE) -> str:
        return self.engine.get_url(name.replace(".", "/"))

    def remove_unreferenced_files(self) -> set[str]:
        files = self.list_files()
        self.load_table().vacuum(
            retention_hours=0,
            enforce_retention_duration=False,
            full=True,
            dry_run=False,
        )
        return files - self.list_files()

    def remove_history(self) -> set[str]:
        return self.remove_unreferenced_files()

    def prepare_append(self, batch: int) -> dict[str, bytes]:
        """The files that an append to `TABLE` writes, by URL, with the commit file last.

        None of them is left on storage.
        """
        files = self.list_files()
        self.append(batch)
        written = sorted(self.list_files() - files, key=lambda url: "_delta_log" in url)
        contents = {url: self.storage.read(url) for url in written}
        self.storage.delete(written)
        return contents


def on_lakes(*kinds: str) -> pytest.MarkDecorator:
    """Runs a test with the `lake` fixture once for each `FORMAT-STORAGE` in `kinds`."""
    return pytest.mark.parametrize("lake", kinds, indirect=True)
