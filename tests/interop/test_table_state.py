"""An Iceberg restore covers the snapshot, schema, partition spec and sort order."""

import gzip
import time
from dataclasses import replace

import pytest
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import SortField, SortOrder
from pyiceberg.transforms import BucketTransform, IdentityTransform
from pyiceberg.types import (
    DoubleType,
    IntegerType,
    LongType,
    NestedField,
    StringType,
    StructType,
)

from support.iceberg_state import (
    append_rows,
    edit_metadata,
    get_snapshot_id,
    overwrite_rows,
    read_state,
    replace_table,
)
from support.lakes import run_command
from support.results import (
    preview_rows,
    run_undo_hint,
    sample_time,
)

NAME = "prod.sales.orders"
ID = NestedField(1, "id", IntegerType())
REGION = NestedField(2, "region", StringType())
ADDRESS = NestedField(
    3,
    "address",
    StructType(
        NestedField(4, "city", StringType()), NestedField(5, "zip", StringType())
    ),
)
SCHEMA = Schema(ID, REGION, ADDRESS)
SPEC = PartitionSpec(PartitionField(1, 1000, BucketTransform(2), "id_bucket"))
SORT_ORDER = SortOrder(SortField(1, IdentityTransform()))
OTHER_SCHEMA = Schema(
    NestedField(6, "sku", StringType()), NestedField(7, "price", DoubleType())
)
OTHER_ROWS = [{"sku": "a-1", "price": 9.5}]

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)
each_route = pytest.mark.parametrize("route", ["version", "at", "undo-load"])
with_and_without_rows = pytest.mark.parametrize(
    "new_rows", [OTHER_ROWS, []], ids=["with-rows", "without-rows"]
)


def make_order(order_id):
    return {"id": order_id, "region": "north", "address": {"city": "Oslo", "zip": "1"}}


@pytest.fixture
def table(catalog):
    catalog.create_namespace("sales")
    table = catalog.create_table(
        "sales.orders", SCHEMA, partition_spec=SPEC, sort_order=SORT_ORDER
    )
    append_rows(table, *map(make_order, (1, 2, 3)))
    return table


def prepare_restore(table, route):
    """Returns the command that restores the table to its present version."""
    if route == "version":
        return ["table", "restore", NAME, "--version", get_snapshot_id(table), "--yes"]
    command = ["undo-load"] if route == "undo-load" else ["table", "restore"]
    return [*command, NAME, "--at", sample_time(), "--yes"]


def add_note_column(table):
    table.update_schema().add_column("note", StringType()).commit()


def assert_accepts_append(lakebin, table):
    row_count = len(read_state(table).rows.rows)
    append_rows(table, make_order(99))
    assert len(read_state(table).rows.rows) == lakebin.count_rows(NAME) == row_count + 1


@on_disk
@each_route
@with_and_without_rows
def test_restore_undoes_a_replace(lakebin, table, route, new_rows):
    expected = read_state(table)
    command = prepare_restore(table, route)
    replace_table(table, OTHER_SCHEMA, new_rows)

    lakebin.run(*command)

    assert read_state(table) == expected
    assert_accepts_append(lakebin, table)


@pytest.mark.parametrize("lakebin", ["minio"], indirect=True)
def test_restore_undoes_a_replace_on_a_bucket(lakebin, table):
    expected = read_state(table)
    command = prepare_restore(table, "version")
    replace_table(table, OTHER_SCHEMA, OTHER_ROWS)

    lakebin.run(*command)

    assert read_state(table) == expected
    assert_accepts_append(lakebin, table)


@on_disk
@pytest.mark.parametrize("route", ["version", "at"])
def test_with_schema_restores_spec_and_sort_order(lakebin, table, route):
    expected = read_state(table)
    command = prepare_restore(table, route)
    replace_table(table, SCHEMA, [make_order(9)])

    lakebin.run(*command, "--with-schema")

    assert read_state(table) == expected


@on_disk
def test_spark_reads_and_writes_a_restored_replace(lakebin, spark):
    spark.sql("CREATE SCHEMA sales")
    spark.sql(
        "CREATE TABLE sales.orders (id bigint, region string)"
        " PARTITIONED BY (bucket(2, id))"
    )
    spark.sql("INSERT INTO sales.orders VALUES (1, 'north'), (2, 'south')")
    description = spark.sql("DESCRIBE sales.orders")
    timestamp = sample_time()
    spark.sql("CREATE OR REPLACE TABLE sales.orders USING iceberg AS SELECT 'a' sku")

    lakebin.run("table", "restore", NAME, "--at", timestamp, "--yes")

    spark.sql("REFRESH TABLE sales.orders")
    assert spark.sql("DESCRIBE sales.orders") == description
    spark.sql("INSERT INTO sales.orders VALUES (3, 'east')")
    assert spark.sql("SELECT * FROM sales.orders ORDER BY id") == [
        (1, "north"),
        (2, "south"),
        (3, "east"),
    ]


@on_disk
@pytest.mark.parametrize("usage", ["partition", "sort"])
def test_with_schema_removes_a_column_that_is_in_use(lakebin, table, usage):
    expected = read_state(table)
    command = [*prepare_restore(table, "version"), "--with-schema"]
    add_note_column(table)
    if usage == "partition":
        table.update_spec().add_identity("note").commit()
    else:
        table.update_sort_order().asc("note", IdentityTransform()).commit()
    append_rows(table, make_order(4) | {"note": "late"})

    lakebin.run(*command, "--dry-run")
    lakebin.run(*command)

    assert read_state(table) == expected
    assert_accepts_append(lakebin, table)


def make_incompatible_change(table, change):
    match change:
        case "dropped-column":
            table.update_schema().delete_column("region").commit()
        case "dropped-nested-field":
            table.update_schema().delete_column("address.zip").commit()
        case "other-type":
            # A replace keeps the field id of a column whose name stays.
            replace_table(
                table, Schema(ID, NestedField(2, "region", LongType()), ADDRESS)
            )
        case "required-column":
            required = NestedField(6, "note", StringType(), required=True)
            replace_table(table, Schema(*SCHEMA.fields, required))
    append_rows(table, {"id": 4, "note": "late"})


@on_disk
@pytest.mark.parametrize("route", ["version", "undo-load"])
@pytest.mark.parametrize(
    "change",
    ["dropped-column", "dropped-nested-field", "other-type", "required-column"],
)
def test_default_restores_an_incompatible_schema(lakebin, table, change, route):
    expected = read_state(table)
    command = prepare_restore(table, route)
    make_incompatible_change(table, change)

    lakebin.run(*command)

    assert read_state(table) == expected


@on_disk
def test_default_keeps_a_compatible_schema_and_its_spec(lakebin, table):
    command = prepare_restore(table, "version")
    with table.update_schema() as schema:
        schema.update_column("id", LongType())
        schema.rename_column("region", "area")
        schema.add_column("note", StringType())
    table.update_spec().add_identity("note").commit()
    expected = read_state(table)
    append_rows(table, {"id": 4, "note": "late"})

    lakebin.run(*command)

    assert read_state(table) == expected


@on_disk
def test_keep_schema_keeps_a_schema_that_lacks_a_column(lakebin, table):
    command = prepare_restore(table, "version")
    table.update_schema().delete_column("region").commit()
    expected = read_state(table)
    append_rows(table, {"id": 4})

    lakebin.run(*command, "--keep-schema")

    assert read_state(table) == expected


@on_disk
@with_and_without_rows
def test_incident_revert_returns_to_a_replaced_table(lakebin, table, new_rows):
    original = read_state(table)
    command = prepare_restore(table, "undo-load")
    replace_table(table, OTHER_SCHEMA, new_rows)
    replaced = read_state(table)
    incident = lakebin.run_json(*command)["incident"]
    undone = read_state(table)

    lakebin.run("incident", "revert", incident, "--yes")

    assert (undone, read_state(table)) == (original, replaced)


@on_disk
def test_undo_load_and_revert_of_a_schema_only_change(lakebin, table):
    original = read_state(table)
    command = prepare_restore(table, "undo-load")
    table.update_schema().delete_column("region").commit()
    changed = read_state(table)

    result = lakebin.run_json(*command)
    assert read_state(table) == original

    lakebin.run("incident", "revert", result["incident"], "--yes")
    assert read_state(table) == changed


@on_disk
def test_incident_revert_keeps_a_column_added_after_the_undo(lakebin, table):
    command = prepare_restore(table, "undo-load")
    overwrite_rows(table, make_order(9))
    snapshot_id = get_snapshot_id(table)
    incident = lakebin.run_json(*command)["incident"]
    add_note_column(table.refresh())

    lakebin.run("incident", "revert", incident, "--yes")

    assert get_snapshot_id(table) == snapshot_id
    assert table.scan().to_arrow().to_pylist() == [make_order(9) | {"note": None}]


@on_disk
@pytest.mark.parametrize(
    "change", ["schema-only", "spec-only", "schema-after-write", "replace", "empty"]
)
def test_the_hint_undoes_the_restore(lakebin, table, change):
    original = read_state(table)
    command = prepare_restore(table, "version")
    match change:
        case "schema-only":
            add_note_column(table)
        case "spec-only":
            table.update_spec().add_identity("region").commit()
        case "schema-after-write":
            append_rows(table, make_order(4))
            add_note_column(table)
        case "replace":
            replace_table(table, OTHER_SCHEMA, OTHER_ROWS)
        case "empty":
            replace_table(table, OTHER_SCHEMA)
    changed = read_state(table)

    message = lakebin.run_json(*command, "--with-schema")["message"]
    assert read_state(table) == original

    message = run_undo_hint(lakebin, message)
    assert read_state(table) == changed

    run_undo_hint(lakebin, message)
    assert read_state(table) == original


@on_disk
def test_no_snapshot_is_a_version_in_history(lakebin, table):
    def list_versions():
        return lakebin.run_json("table", "history", NAME)

    first_snapshot = get_snapshot_id(table)
    assert [each["version"] for each in list_versions()] == [first_snapshot]

    replace_table(table, SCHEMA)
    append_rows(table, make_order(4))
    second_snapshot = get_snapshot_id(table)
    replace_table(table, OTHER_SCHEMA)

    versions = list_versions()
    assert [
        (each["version"].split(":")[0], each["rows"], each["current"])
        for each in versions
    ] == [
        ("none", 0, True),
        (second_snapshot, 1, False),
        ("none", 0, False),
        (first_snapshot, 3, False),
    ]
    for version, schema in ((versions[0], OTHER_SCHEMA), (versions[2], SCHEMA)):
        preview = preview_rows(lakebin, NAME, "--version", version["version"])
        assert preview.columns == [field.name for field in schema.fields]
        assert preview.rows == []


@on_disk
@pytest.mark.parametrize("change", ["empty-replace", "dropped-column"])
def test_changes_lists_a_commit_without_a_snapshot(lakebin, table, change):
    original = read_state(table)
    timestamp = sample_time()
    if change == "empty-replace":
        replace_table(table, SCHEMA, spec=SPEC, sort_order=SORT_ORDER)
    else:
        table.update_schema().delete_column("region").commit()

    changes = lakebin.run_json("table", "changes", "prod", "--since", timestamp)

    assert [(each["name"], len(each["commits"])) for each in changes] == [(NAME, 1)]
    assert lakebin.run_json("table", "changes", "prod", "--since", sample_time()) == []
    lakebin.restore(NAME, changes[0]["before"]["version"])
    assert read_state(table) == original


@on_disk
def test_no_snapshot_is_a_version_in_diff_and_restore(lakebin, table):
    original = read_state(table)
    replace_table(table, SCHEMA, spec=SPEC, sort_order=SORT_ORDER)
    empty = read_state(table)
    timestamp = sample_time()
    append_rows(table, make_order(4))

    difference = lakebin.run_json("table", "diff", NAME, "--at", timestamp)
    assert (difference["from_rows"], difference["to_rows"]) == (0, 1)
    assert difference["from_version"].startswith("none")

    for flags in (["--at", timestamp], ["--version", "none"]):
        lakebin.restore(NAME, original.snapshot_id)
        assert read_state(table) == original
        lakebin.run("table", "restore", NAME, *flags, "--yes")
        assert read_state(table) == empty
    assert_accepts_append(lakebin, table)


@on_disk
def test_a_version_can_name_schema_spec_and_sort_order(lakebin, table):
    original = read_state(table)
    ids = (table.schema().schema_id, table.spec().spec_id, table.sort_order().order_id)
    suffix = ".".join(map(str, ids))
    replace_table(table, OTHER_SCHEMA, OTHER_ROWS)

    lakebin.restore(NAME, f"none:{suffix}")
    no_rows = replace(original.rows, rows=[])
    assert read_state(table) == replace(original, snapshot_id=None, rows=no_rows)

    lakebin.restore(NAME, f"{original.snapshot_id}:{suffix}")
    assert read_state(table) == original


@on_disk
def test_undo_load_to_before_the_first_write(lakebin, catalog):
    catalog.create_namespace("sales")
    table = catalog.create_table("sales.orders", SCHEMA)
    empty = read_state(table)
    command = prepare_restore(table, "undo-load")
    append_rows(table, make_order(1))
    loaded = read_state(table)

    incident = lakebin.run_json(*command)["incident"]
    assert read_state(table) == empty

    lakebin.run("incident", "revert", incident, "--yes")
    assert read_state(table) == loaded


@on_disk
@pytest.mark.parametrize(
    ("format_version", "delete_mode"),
    [(3, "merge-on-read"), (2, "copy-on-write")],
    ids=["deletion-vectors", "copy-on-write"],
)
def test_recovering_a_restored_partition_keeps_later_deletes(
    lakebin, spark, format_version, delete_mode
):
    spark.sql("CREATE SCHEMA sales")
    spark.sql(f"""
        CREATE TABLE sales.orders (id bigint, day int) PARTITIONED BY (day)
        TBLPROPERTIES (
            'format-version' = '{format_version}', 'write.delete.mode' = '{delete_mode}'
        )
    """)
    spark.sql("INSERT INTO sales.orders SELECT id, id % 2 FROM range(0, 8, 1, 1)")
    spark.sql("DELETE FROM sales.orders WHERE id = 0")
    [(snapshot_id,)] = spark.sql("SELECT snapshot_id FROM sales.orders.refs")
    entry = lakebin.run_json("table", "drop-partition", NAME, "day=0", "--yes")["entry"]
    lakebin.restore(NAME, snapshot_id)
    spark.sql("REFRESH TABLE sales.orders")
    spark.sql("DELETE FROM sales.orders WHERE id = 2")

    result = run_command(lakebin, "bin", "recover", entry, "--yes")

    assert result.returncode in (0, 3), result.stderr
    spark.sql("REFRESH TABLE sales.orders")
    ids = [row[0] for row in spark.sql("SELECT id FROM sales.orders ORDER BY id")]
    assert ids == [1, 3, 4, 5, 6, 7]
    assert lakebin.count_rows(NAME) == len(ids)


@on_disk
def test_at_ignores_a_fast_commit_that_left_the_metadata_log(lakebin, table):
    properties = {"write.metadata.previous-versions-max": "1"}
    table.transaction().set_properties(properties).commit_transaction()
    append_rows(table, make_order(4))
    with edit_metadata(table, lakebin.storage) as metadata:
        metadata["snapshots"][-1]["timestamp-ms"] += 4000
        metadata["snapshot-log"][-1]["timestamp-ms"] += 4000
    fast_commit_time = table.current_snapshot().timestamp_ms / 1000
    for order_id in (5, 6, 7):
        append_rows(table, make_order(order_id))
    time.sleep(max(0, fast_commit_time - time.time()))

    row_count = lakebin.count_rows(NAME, "--at", sample_time())

    assert row_count == len(table.scan().to_arrow()) == 7


@on_disk
def test_history_skips_a_truncated_gzip_file_in_the_metadata_log(lakebin, table):
    metadata_location = table.metadata_location
    for order_id in (4, 5):
        append_rows(table, make_order(order_id))
    content = gzip.compress(lakebin.storage.read(metadata_location))
    lakebin.storage.write(metadata_location, content[:100])

    versions = lakebin.run_json("table", "history", NAME)

    expected = [str(snapshot.snapshot_id) for snapshot in reversed(table.snapshots())]
    assert [version["version"] for version in versions] == expected
