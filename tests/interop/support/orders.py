"""A sample table for PyIceberg, with partition values that need escaping in a path."""

from datetime import date
from typing import Any

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import DateType, LongType, NestedField, StringType

REGIONS = ["north east", "~home", "100%", "#1", "Gävle", "a%20b"]
SCHEMA = Schema(
    NestedField(1, "id", LongType()),
    NestedField(2, "region", StringType()),
    NestedField(3, "order date", DateType()),
)
SPEC = PartitionSpec(
    PartitionField(2, 1000, IdentityTransform(), "region"),
    PartitionField(3, 1001, IdentityTransform(), "order date"),
)


def make_batch(day: int) -> pa.Table:
    """One order from each region."""
    orders = [
        {"id": day * 100 + n, "region": region, "order date": date(2024, 1, day)}
        for n, region in enumerate(REGIONS)
    ]
    return pa.Table.from_pylist(orders, SCHEMA.as_arrow())


def create_orders(
    catalog: Catalog, name: str = "sales.orders", version: int = 2
) -> Table:
    """Two snapshots of one batch each, the first with a tag."""
    catalog.create_namespace_if_not_exists(Catalog.namespace_from(name))
    properties = {"format-version": str(version), "team": "billing"}
    table = catalog.create_table(
        name, SCHEMA, partition_spec=SPEC, properties=properties
    )
    table.append(make_batch(1))
    table.manage_snapshots().create_tag(
        table.snapshots()[0].snapshot_id, "audited"
    ).commit()
    table.append(make_batch(2))
    return table


def read_rows(table: Table, snapshot_id: int | None = None) -> list[dict[str, Any]]:
    return table.scan(snapshot_id=snapshot_id).to_arrow().sort_by("id").to_pylist()


def read_contents(table: Table) -> dict[str, Any]:
    """The metadata and rows of `table` that a drop and a recovery must preserve."""
    return {
        "uuid": table.metadata.table_uuid,
        "format version": table.format_version,
        "schema": table.schema(),
        "spec": table.spec(),
        "snapshots": table.snapshots(),
        "refs": table.refs(),
        "properties": table.properties,
        "rows": read_rows(table),
        "history": [read_rows(table, each.snapshot_id) for each in table.snapshots()],
    }
