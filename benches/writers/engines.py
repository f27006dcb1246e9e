"""Iceberg tables written by PyIceberg and by Spark, which lay out Avro differently."""

from pathlib import Path

import services
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.manifest import DataFile
from pyiceberg.typedef import Record

from .seeds import (
    COLUMNS,
    ROWS_PER_FILE,
    SCHEMA,
    SPEC,
    TableShape,
    link_seed,
    write_orphans,
)


def write_with_pyiceberg(directory: Path, url: str, shape: TableShape) -> None:
    catalog = InMemoryCatalog("writer", warehouse=url)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", SCHEMA, url, SPEC)
    for commit in range(shape.commit_count):
        with (
            table.transaction() as transaction,
            transaction.update_snapshot().fast_append() as append,
        ):
            for n in shape.get_file_numbers(commit):
                file = DataFile.from_args(
                    file_path=f"{url}/{shape.get_path(n)}",
                    partition=Record(n % shape.partition_count),
                    **link_seed(n, f"{directory}/{shape.get_path(n)}").statistics,
                )
                file.spec_id = SPEC.spec_id
                append.append_data_file(file)
    write_orphans(directory / "data", shape)


def write_with_spark(directory: Path, url: str, shape: TableShape) -> None:
    """Spark writes the data files too, so these are not links."""
    engine = services.connect_spark(services.PersistentDisk(directory))
    columns = ", ".join(f"{c.name} {c.field_type}" for c in SCHEMA.fields)
    engine.sql(
        f"CREATE TABLE db.t ({columns}) USING iceberg"
        f" PARTITIONED BY (part) LOCATION '{url}'"
    )
    values = ", ".join(f"CAST(rand() * 1e9 AS {c.field_type})" for c in COLUMNS)
    for commit in range(shape.commit_count):
        numbers = shape.get_file_numbers(commit)
        engine.sql(
            f"INSERT INTO db.t SELECT {values}, id DIV {ROWS_PER_FILE} % {shape.partition_count}"
            f" FROM range({numbers.start * ROWS_PER_FILE}, {numbers.stop * ROWS_PER_FILE})"
        )
    write_orphans(directory / "data", shape)
