"""Benchmark inputs: built once, cached, and reset after a job modifies them."""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from services import CACHE, MINIO, TOOLS, PersistentBucket, PersistentDisk
from writers import delta, engines, iceberg
from writers.seeds import BASE_TIMESTAMP, TableShape

from support.lakebin import CATALOG, Lakebin
from support.storage import Storage

RCLONE = TOOLS / "rclone/bin/rclone"
SIZES = ["small", "large", "huge", "bucket"]
TABLE = f"{CATALOG}.db.t"


def run_program(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=1800)


@dataclass(frozen=True)
class Input:
    """A warehouse with the table `db.t`, and `db.t1` and so on if it has several."""

    name: str
    size: str
    shape: TableShape
    write: Callable[[Path, str, TableShape], None] = iceberg.write_table

    @property
    def on_bucket(self) -> bool:
        return self.size == "bucket"

    @property
    def is_delta(self) -> bool:
        return self.write is delta.write_table

    @property
    def cache_directory(self) -> Path:
        return CACHE / "inputs" / self.name

    @property
    def root(self) -> Path:
        """The input's directory on disk. MinIO stores each object as a directory."""
        return (
            MINIO / "data" / self.name
            if self.on_bucket
            else self.cache_directory / "lake"
        )

    @property
    def storage(self) -> Storage:
        return (
            PersistentBucket(self.name) if self.on_bucket else PersistentDisk(self.root)
        )

    @property
    def url(self) -> str:
        return f"{self.storage.url}/warehouse/db/t"

    def get_rclone_path(self, path: str) -> str:
        """`path`, which is relative to `root`, in rclone's syntax."""
        return f"slow:{self.name}/{path}" if self.on_bucket else f"{self.root}/{path}"

    def list_tables(self) -> list[str]:
        return [f"t{n or ''}" for n in range(self.shape.table_count)]

    def get_metadata_location(self, table: str = "t", commits_back: int = 0) -> str:
        """The location of the metadata file `commits_back` before the last one built."""
        directory = f"warehouse/db/{table}/metadata"
        names = os.listdir(self.cache_directory / "original" / directory)
        name = sorted(n for n in names if n.endswith(".metadata.json"))[
            -1 - commits_back
        ]
        return f"{self.storage.url}/{directory}/{name}"

    def list_files(self, prefix: str = "") -> set[str]:
        """Data files and manifests under `prefix`. Tools leave different JSON files."""
        return {
            f"{directory}/{name}"
            for directory, subdirectories, names in os.walk(self.root / prefix)
            for name in (subdirectories if self.on_bucket else names)
            if name.endswith((".parquet", ".avro"))
        }

    def open(self, will_modify: bool = False) -> Lakebin:
        """Resets the input, with a new catalog, new state and the bin disabled."""
        storage, marker_file = self.storage, self.cache_directory / "built"
        if not marker_file.exists() or marker_file.read_text() != repr(self.shape):
            self._build()
            marker_file.write_text(repr(self.shape))
        if (self.cache_directory / "changed").exists():
            run_program("find", self.root, "-mindepth", "1", "-delete")
            run_program(
                "cp", "-al", self.cache_directory / "original/warehouse", self.root
            )
            self.mark_unchanged()
        if will_modify:
            (self.cache_directory / "changed").touch()
        work_directory = self.cache_directory / "work"
        run_program("rm", "-rf", work_directory)
        work_directory.mkdir()
        databases = (
            f"sqlite:///{work_directory}/{name}.db" for name in ("catalog", "state")
        )
        lakebin = Lakebin(work_directory, storage, *databases)
        if self.is_delta:
            text = lakebin.config.read_text().replace('"sql"', '"delta"')
            lines = (line for line in text.splitlines(True) if '"uri"' not in line)
            lakebin.config.write_text("".join(lines))
        else:
            self.register(lakebin)
        # Otherwise the next tool's time would include flushing the copy.
        os.sync()
        return lakebin

    def mark_unchanged(self) -> None:
        """Records that a job has reverted its own changes, so no reset is needed."""
        (self.cache_directory / "changed").unlink()

    def register(self, lakebin: Lakebin, commits_back: int = 0) -> None:
        with lakebin.open_sql_catalog() as catalog:
            catalog.create_namespace_if_not_exists("db")
        rows = [
            (CATALOG, name, self.get_metadata_location(name, commits_back))
            for name in self.list_tables()
        ]
        with closing(sqlite3.connect(lakebin.directory / "catalog.db")) as db, db:
            db.executemany(
                "INSERT OR REPLACE INTO iceberg_tables (catalog_name, table_namespace,"
                " table_name, metadata_location, iceberg_type)"
                " VALUES (?, 'db', ?, ?, 'TABLE')",
                rows,
            )

    def warm_page_cache(self) -> None:
        """Reads the directories and the metadata files into the page cache."""
        metadata = ("-type", "f", "-size", "+0", "-not", "-path", "*/part=*")
        run_program("find", self.root, *metadata, "-exec", "cat", "{}", "+")

    def _build(self) -> None:
        print(f"Building {self.name}", file=sys.stderr)
        run_program("rm", "-rf", self.cache_directory, self.root / "warehouse")
        lake = self.cache_directory / "lake"
        for table in self.list_tables():
            path = f"warehouse/db/{table}"
            self.write(lake / path, f"{self.storage.url}/{path}", self.shape)
        # Cleanup commands skip recently modified files.
        modified_at = datetime.fromtimestamp(BASE_TIMESTAMP, UTC).strftime(
            "%Y-%m-%dT%H:%M:%SZ"
        )
        if self.on_bucket:
            mtime_flag = f"--header=X-Minio-Source-Mtime: {modified_at}"
            flags = ("--transfers=8", "--no-check-dest", "--s3-no-head", mtime_flag)
            run_program(RCLONE, "copy", lake, f"fast:{self.name}", *flags)
            run_program("rm", "-rf", lake)
        else:
            run_program(
                "find",
                lake,
                "-type",
                "f",
                "-exec",
                "touch",
                "-d",
                modified_at,
                "{}",
                "+",
            )
        run_program("cp", "-al", self.root, self.cache_directory / "original")


SMALL = Input("1k", "small", TableShape(1000, 10, 10))
MEDIUM = Input("10k", "large", TableShape(10_000, 100, 100))
LARGE = Input("100k", "large", TableShape(100_000, 100, 100))
HUGE = Input("1m", "huge", TableShape(1_000_000, 100, 100))
PYICEBERG = Input("100k-pyiceberg", "large", LARGE.shape, engines.write_with_pyiceberg)
SPARK = Input("2k-spark", "small", TableShape(2000, 10, 200), engines.write_with_spark)
COMMITS = Input("100k-commits", "large", TableShape(100_000, 2000, 100))
PARTITIONS = Input("100k-partitions", "large", TableShape(100_000, 4, 20_000))
SMALL_OVERWRITTEN = Input(
    "1k-overwritten", "small", TableShape(1000, 10, 10, overwrites=True)
)
OVERWRITTEN = Input(
    "100k-overwritten", "large", TableShape(100_000, 20, 100, overwrites=True)
)
SMALL_DELTA = Input("1k-delta", "small", SMALL.shape, delta.write_table)
DELTA = Input("100k-delta", "large", LARGE.shape, delta.write_table)
DELTA_COMMITS = Input(
    "30k-delta-commits", "large", TableShape(30_000, 500, 1000), delta.write_table
)
FEW_TABLES = Input("32-tables", "small", TableShape(20, 20, 1, table_count=32))
TABLES = Input("10k-tables", "large", TableShape(1, 1, 1, table_count=10_000))
GROWTH_BASE = Input("20-tables", "small", TableShape(1, 1, 1, table_count=20))
GROWTH_TABLES = Input("20k-tables", "large", TableShape(1, 1, 1, table_count=20_000))

BUCKET = Input("s3-10k", "bucket", TableShape(10_000, 100, 100))
BUCKET_SMALL = Input("s3-1k", "bucket", TableShape(1000, 20, 10))
BUCKET_OVERWRITTEN = Input("s3-1k-overwritten", "bucket", SMALL_OVERWRITTEN.shape)
BUCKET_METADATA = Input(
    "s3-metadata", "bucket", TableShape(100, 10, 10, property_commit_count=990)
)
BUCKET_DELTA = Input("s3-10k-delta", "bucket", BUCKET.shape, delta.write_table)
BUCKET_TABLES = Input("s3-1k-tables", "bucket", TableShape(1, 1, 1, table_count=1000))
