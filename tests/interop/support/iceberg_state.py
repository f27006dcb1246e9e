"""Reads an Iceberg table's state, and makes commits that PyIceberg has no API for."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER, SortOrder
from pyiceberg.typedef import Record

from .results import TextRows
from .storage import Storage


@dataclass(frozen=True)
class TableState:
    """What a reader and the next writer see, without the ids of schema, spec or order."""

    snapshot_id: int | None
    columns: tuple[Any, ...]
    partition_fields: tuple[Any, ...]
    sort_fields: tuple[Any, ...]
    rows: TextRows


def read_state(table: Table) -> TableState:
    snapshot = table.refresh().current_snapshot()
    return TableState(
        snapshot.snapshot_id if snapshot else None,
        tuple(table.schema().fields),
        tuple(table.spec().fields),
        tuple(table.sort_order().fields),
        TextRows.from_arrow(table.scan().to_arrow()),
    )


def get_snapshot_id(table: Table) -> str:
    return str(table.refresh().metadata.current_snapshot_id)


def append_rows(table: Table, *rows: dict[str, Any], branch: str = "main") -> None:
    data = pa.Table.from_pylist(list(rows), table.schema().as_arrow())
    table.append(data, branch=branch)


def overwrite_rows(table: Table, *rows: dict[str, Any]) -> None:
    """Overwrites in one snapshot, as Spark does. `Table.overwrite` makes two."""
    data = pa.Table.from_pylist(list(rows), table.schema().as_arrow())
    with (
        table.transaction() as transaction,
        transaction.update_snapshot().overwrite() as overwrite,
    ):
        for task in table.scan().plan_files():
            overwrite.delete_data_file(task.file)
        for data_file in _dataframe_to_data_files(table.metadata, data, table.io):
            overwrite.append_data_file(data_file)


def replace_table(
    table: Table,
    schema: Schema,
    rows: Iterable[dict[str, Any]] = (),
    spec: PartitionSpec = UNPARTITIONED_PARTITION_SPEC,
    sort_order: SortOrder = UNSORTED_SORT_ORDER,
) -> None:
    """Makes the single commit of Java's CREATE OR REPLACE TABLE.

    The field ids in `schema` are used as given. Without `rows` it adds no snapshot.
    """
    metadata = table.refresh().metadata
    updates: list[Any] = [_build_model(update.RemoveSnapshotRefUpdate, ref_name="main")]

    schema_ids = {each.schema_id: each.fields for each in metadata.schemas}
    schema_id = _find_or_assign_id(schema_ids, schema.fields)
    if schema_id not in schema_ids:
        numbered_schema = Schema(*schema.fields, schema_id=schema_id)
        updates.append(update.AddSchemaUpdate(schema=numbered_schema))
    updates.append(_build_model(update.SetCurrentSchemaUpdate, schema_id=schema_id))

    spec_ids = {each.spec_id: each.fields for each in metadata.partition_specs}
    spec_id = _find_or_assign_id(spec_ids, spec.fields)
    if spec_id not in spec_ids:
        numbered_spec = PartitionSpec(*spec.fields, spec_id=spec_id)
        updates.append(update.AddPartitionSpecUpdate(spec=numbered_spec))
    updates.append(_build_model(update.SetDefaultSpecUpdate, spec_id=spec_id))

    order_ids = {each.order_id: each.fields for each in metadata.sort_orders}
    order_id = _find_or_assign_id(order_ids, sort_order.fields)
    if order_id not in order_ids:
        # The specification reserves the id 0 for "unsorted".
        order_id = order_id if sort_order.fields else 0
        numbered_order = SortOrder(*sort_order.fields, order_id=order_id)
        updates.append(
            _build_model(update.AddSortOrderUpdate, sort_order=numbered_order)
        )
    updates.append(
        _build_model(update.SetDefaultSortOrderUpdate, sort_order_id=order_id)
    )

    requirement = _build_model(
        update.AssertRefSnapshotId, ref="main", snapshot_id=metadata.current_snapshot_id
    )
    with table.transaction() as transaction:
        transaction._apply(tuple(updates), (requirement,))
        if data := pa.Table.from_pylist(list(rows), schema.as_arrow()):
            transaction.append(data)


def _build_model(model: Any, **fields: Any) -> Any:
    """Instantiates `model` by field names. mypy knows only their hyphenated aliases."""
    return model(**fields)


def _find_or_assign_id(fields_by_id: dict[int, Any], fields: Any) -> int:
    matches = (key for key, value in fields_by_id.items() if value == fields)
    return next(matches, max(fields_by_id) + 1)


def import_parquet_files(
    table: Table,
    urls: Iterable[str],
    file_size: int,
    record_count: int,
    partition: Iterable[Any] = (),
) -> None:
    """Appends files to `partition` without reading them. They need no field ids."""
    name_mapping = table.schema().name_mapping.model_dump_json()
    with table.transaction() as transaction:
        transaction.set_properties({"schema.name-mapping.default": name_mapping})
        with transaction.update_snapshot().fast_append() as append:
            for url in urls:
                data_file = DataFile.from_args(
                    content=DataFileContent.DATA,
                    file_path=url,
                    file_format=FileFormat.PARQUET,
                    partition=Record(*partition),
                    record_count=record_count,
                    file_size_in_bytes=file_size,
                )
                data_file.spec_id = table.spec().spec_id
                append.append_data_file(data_file)


@contextmanager
def edit_metadata(table: Table, storage: Storage) -> Iterator[dict[str, Any]]:
    """Yields the current metadata file's JSON, then overwrites the file with it."""
    metadata = json.loads(storage.read(table.refresh().metadata_location))
    yield metadata
    storage.write(table.metadata_location, json.dumps(metadata).encode())
    table.refresh()
