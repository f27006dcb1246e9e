"""Small Parquet files for tables to link to, and the shape of a table."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import PyArrowFileIO, parquet_file_to_data_file
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import DoubleType, LongType, NestedField, StringType
from services import CACHE

# Large enough that statistics do not repeat within deflate's window, as in a real
# manifest.
SEED_COUNT = 250
ROWS_PER_FILE = 10
BASE_TIMESTAMP = int(time.time()) - 20 * 24 * 60 * 60
COLUMN_TYPES: list[tuple[Any, Callable[[random.Random], Any]]] = [
    (LongType(), lambda generator: generator.randrange(10**9)),
    (DoubleType(), lambda generator: generator.random()),
    (StringType(), lambda generator: f"value-{generator.randrange(10**8):08}"),
]
COLUMNS = [NestedField(n, f"c{n}", COLUMN_TYPES[n % 3][0]) for n in range(1, 21)]
# The files omit the column `part`, so any seed is valid in any partition.
SCHEMA = Schema(*COLUMNS, NestedField(21, "part", LongType()))
SPEC = PartitionSpec(PartitionField(21, 1000, IdentityTransform(), "part"))
STATISTICS = [
    *("content", "file_format", "record_count", "file_size_in_bytes", "column_sizes"),
    *("value_counts", "null_value_counts", "nan_value_counts"),
    *("lower_bounds", "upper_bounds", "split_offsets"),
]


@dataclass(frozen=True)
class TableShape:
    file_count: int
    commit_count: int
    partition_count: int
    table_count: int = 1
    # Each commit of the second half replaces the files of one in the first.
    overwrites: bool = False
    # Additional commits that write only a metadata file, as a property change does.
    property_commit_count: int = 0

    def get_file_numbers(self, commit: int) -> range:
        """The numbers of the files that `commit` adds."""
        files_per_commit = self.file_count // self.commit_count
        return range(commit * files_per_commit, (commit + 1) * files_per_commit)

    def get_replaced_commit(self, commit: int) -> int | None:
        replaced_commit = commit - self.commit_count // 2
        return replaced_commit if self.overwrites and replaced_commit >= 0 else None

    def get_path(self, number: int) -> str:
        """A data file's path. Like those of metadata, its name starts with its commit."""
        commit = number // (self.file_count // self.commit_count)
        unique = UUID(int=(number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)
        return (
            f"data/part={number % self.partition_count}/{commit:05}-0-{unique}.parquet"
        )


@dataclass(frozen=True)
class Seed:
    path: Path
    rows: pa.Table
    statistics: dict[str, Any]


@cache
def get_seed(number: int) -> Seed:
    generator = random.Random(number)
    schema = Schema(*COLUMNS)
    values = [
        [COLUMN_TYPES[c.field_id % 3][1](generator) for _ in range(ROWS_PER_FILE)]
        for c in COLUMNS
    ]
    rows = pa.table(values, schema=schema.as_arrow())
    path = CACHE / f"seeds/{number}.parquet"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows, path, store_schema=False)
    table = new_table_metadata(schema, PartitionSpec(), UNSORTED_SORT_ORDER, "", {})
    file = parquet_file_to_data_file(PyArrowFileIO(), table, str(path))
    return Seed(path, rows, {name: getattr(file, name) for name in STATISTICS})


def link_seed(number: int, path: str) -> Seed:
    source = get_seed(number % SEED_COUNT)
    try:
        os.link(source.path, path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path))
        os.link(source.path, path)
    return source


def write_orphans(data_directory: Path, shape: TableShape) -> None:
    """Writes one unreferenced file for every 100 data files."""
    for n in range(shape.file_count // 100):
        link_seed(
            n, f"{data_directory}/part={n % shape.partition_count}/stray-{n}.parquet"
        )
