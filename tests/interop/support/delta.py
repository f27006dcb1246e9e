"""A Delta catalog, a `deltalake` client for it, and the public Delta tables."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from .lakebin import CATALOG, Lakebin, _format_toml
from .storage import Bucket, Disk


class DeltaWarehouse:
    """A `deltalake` client for the tables in `warehouse`.

    A table's `directory` is `database/table`, or a URL.
    """

    def __init__(self, storage: object, warehouse: str) -> None:
        self.warehouse = warehouse
        self.options: dict[str, str] = {}
        if isinstance(storage, Bucket):
            self.options = {
                "aws_endpoint_url": storage.minio.endpoint,
                "aws_region": storage.minio.region,
                "aws_access_key_id": storage.minio.access_key,
                "aws_secret_access_key": storage.minio.secret_key,
                "aws_allow_http": "true",
            }
        elif isinstance(storage, Disk):
            Disk.get_path(warehouse).mkdir(parents=True, exist_ok=True)

    def get_url(self, directory: str) -> str:
        return directory if "://" in directory else f"{self.warehouse}/{directory}"

    def load_table(self, directory: str, version: int | None = None) -> DeltaTable:
        return DeltaTable(
            self.get_url(directory), version, storage_options=self.options
        )

    def write(
        self, directory: str, data: pa.Table, mode: Any = "append", **options: Any
    ) -> None:
        write_deltalake(
            self.get_url(directory),
            data,
            mode=mode,
            storage_options=self.options,
            **options,
        )

    def read(self, directory: str, version: int | None = None) -> pa.Table:
        # Only QueryBuilder applies deletion vectors and column mapping.
        query = QueryBuilder().register("t", self.load_table(directory, version))
        return pa.table(query.execute("SELECT * FROM t").read_all())

    def read_rows(
        self, directory: str, version: int | None = None
    ) -> list[dict[str, Any]]:
        return sorted(self.read(directory, version).to_pylist(), key=repr)


class DeltaLake(DeltaWarehouse):
    """Configures lakebin's catalog as a Delta catalog, and enables the bin."""

    def __init__(self, lakebin: Lakebin) -> None:
        super().__init__(lakebin.storage, lakebin.warehouse)
        lakebin.config.write_text(
            _format_toml({"state": lakebin.state_url})
            + f"[catalogs.{CATALOG}]\n"
            + _format_toml({"type": "delta", "warehouse": self.warehouse})
            + f"[catalogs.{CATALOG}.properties]\n{_format_toml(lakebin.storage.properties)}"
        )
        lakebin.enable_bin()


@dataclass(frozen=True)
class PublicTable:
    """A row of the table in the README of LAKEBIN_DELTA_TABLES."""

    source: Path
    version: int
    row_count: int
    earlier_row_count: int | None
    restorable: bool

    def copy_to(self, target: Path) -> None:
        # Copies contents only, since the source's permissions are read-only.
        for file in self.source.rglob("*"):
            if file.is_file():
                copy = target / file.relative_to(self.source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)


def load_public_tables() -> dict[str, PublicTable]:
    """The tables in LAKEBIN_DELTA_TABLES; empty if it is unset or has no README."""
    directory = os.environ.get("LAKEBIN_DELTA_TABLES")
    if not directory or not (readme := Path(directory, "README.md")).is_file():
        return {}
    tables = {}
    for line in readme.read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == 5 and cells[1].isdigit():
            name, version, row_count, earlier_cell, note = cells
            earlier_match = re.match(r"\d+", earlier_cell)
            tables[name] = PublicTable(
                Path(directory, name),
                int(version),
                int(row_count),
                int(earlier_match[0]) if earlier_match else None,
                restorable=bool(earlier_match) and "missing" not in note,
            )
    return tables
