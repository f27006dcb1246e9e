"""`--at T` selects what a reader saw at T, regardless of the writers' clock skew.

LAKEBIN_SEEDS is the number of seeds for each property test.
"""

import os
import random
from datetime import timedelta
from itertools import count

import pyarrow as pa
import pytest
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import ancestors_of
from pyiceberg.types import LongType, NestedField

from support.clock_skew import skew_last_delta_commit, skew_pyiceberg_clock
from support.delta import DeltaLake
from support.iceberg_state import (
    append_rows,
    overwrite_rows,
    read_state,
    replace_table,
)
from support.results import TextRows, preview_rows, sample_time
from support.storage import Bucket

NAME, DIRECTORY = "prod.sales.orders", "sales/orders"
SCHEMA = Schema(NestedField(1, "id", LongType()))
SEEDS = range(int(os.environ.get("LAKEBIN_SEEDS", "3")))
CLOCK_OFFSETS = [timedelta(hours=hours) for hours in (0, 0, 0, 0, 3, -3, 48, -48)]

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)
fast_and_slow = pytest.mark.parametrize(
    "offset", [timedelta(days=1), timedelta(days=-1)], ids=["fast", "slow"]
)
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def create_table(catalog):
    catalog.create_namespace("sales")
    return catalog.create_table("sales.orders", SCHEMA)


def sample_storage_time(lakebin):
    """A bucket reports modification times in whole seconds."""
    is_bucket = isinstance(lakebin.storage, Bucket)
    return sample_time(1.05) if is_bucket else sample_time()


@pytest.mark.parametrize(
    ("lakebin", "writer", "command", "offset_days"),
    [
        ("disk", "rest", "table restore", 1),
        ("disk", "rest", "undo-load", 1),
        ("disk", "rest", "table restore", -1),
        ("disk", "sql", "table restore", 1),
        ("disk", "sql", "table restore", -1),
        ("minio", "rest", "table restore", 1),
    ],
    indirect=["lakebin"],
)
def test_iceberg_restore_after_a_skewed_commit(
    request, lakebin, catalog, writer, command, offset_days
):
    if writer == "rest":
        catalog = request.getfixturevalue("server").connect_pyiceberg()
    table = create_table(catalog)
    append_rows(table, {"id": 1})
    # A slow clock misleads only if its commit comes after the requested time.
    offsets = [offset_days, 0, 0] if offset_days > 0 else [0, 0, 0]
    for row_id, days in enumerate(offsets, start=2):
        with skew_pyiceberg_clock(timedelta(days=days)):
            append_rows(table, {"id": row_id})
    expected = read_state(table)
    timestamp = sample_storage_time(lakebin)
    with skew_pyiceberg_clock(timedelta(days=min(offset_days, 0))):
        append_rows(table, {"id": 5})
    changes = lakebin.run_json("table", "changes", "prod", "--since", timestamp)

    lakebin.run(*command.split(), NAME, "--at", timestamp, "--yes")

    assert read_state(table) == expected
    assert [len(each["commits"]) for each in changes] == [1]


@on_disk
@fast_and_slow
@pytest.mark.parametrize("command", ["table restore", "undo-load"])
def test_delta_restore_around_skewed_commits(lakebin, command, offset):
    delta = DeltaLake(lakebin)

    def append_skewed(row_id):
        delta.write(DIRECTORY, pa.table({"id": [row_id]}))
        skew_last_delta_commit(lakebin.storage, delta.get_url(DIRECTORY), offset)

    delta.write(DIRECTORY, pa.table({"id": [1]}))
    append_skewed(2)
    expected = delta.read_rows(DIRECTORY)
    timestamp = sample_time()
    append_skewed(3)

    lakebin.run(*command.split(), NAME, "--at", timestamp, "--yes")

    assert delta.read_rows(DIRECTORY) == expected


@on_disk
@pytest.mark.parametrize("state", ["created", "replaced", "new-column"])
def test_preview_after_a_commit_without_a_snapshot(lakebin, catalog, state):
    table = create_table(catalog)
    if state != "created":
        append_rows(table, {"id": 1})
    if state == "replaced":
        replace_table(table, Schema(NestedField(2, "sku", LongType())))
    if state == "new-column":
        table.update_schema().add_column("sku", LongType()).commit()
    expected = read_state(table).rows
    timestamp = sample_time()
    assert preview_rows(lakebin, NAME, "--at", timestamp) == expected

    append_rows(table, {"id": 2, "sku": 2})
    assert preview_rows(lakebin, NAME, "--at", timestamp) == expected
    assert lakebin.count_rows(NAME, "--at", timestamp) == len(expected.rows)


class IcebergWorkload:
    """Random operations on one table. An operation may make several commits."""

    def __init__(self, lakebin, generator):
        self.lakebin = lakebin
        self.generator = generator
        self.values = count(1)

    def list_operations(self, table):
        """Returns the operations that are valid in the table's present state."""
        operations = [self.append, self.append, self.add_column]
        operations += [self.replace_with_rows, self.replace_without_rows]
        if len(table.schema().fields) > 1:
            operations += [self.drop_column, self.rename_column]
        if table.current_snapshot():
            operations += [self.overwrite, self.write_branch, self.write_branch]
        if self.is_branch_ahead(table):
            operations += [self.fast_forward] * 6
        if self.list_other_snapshots(table):
            operations += [self.roll_back, self.restore] * 2
        return operations

    def is_branch_ahead(self, table):
        ancestors = list(ancestors_of(table.snapshot_by_name("audit"), table.metadata))
        return table.current_snapshot() in ancestors[1:]

    def list_other_snapshots(self, table):
        snapshots = sorted(table.snapshots(), key=lambda each: each.sequence_number)
        current = table.current_snapshot()
        return [each.snapshot_id for each in snapshots if each != current]

    def make_row(self, schema):
        return {field.name: next(self.values) for field in schema.fields}

    def make_column_name(self):
        return f"column_{next(self.values)}"

    def make_schema(self, table):
        kept_fields = self.generator.sample(table.schema().fields, k=1)
        field_id = table.metadata.last_column_id + 1
        new_field = NestedField(field_id, self.make_column_name(), LongType())
        return self.generator.choice([table.schema(), Schema(*kept_fields, new_field)])

    def append(self, table):
        append_rows(table, self.make_row(table.schema()))

    def overwrite(self, table):
        row = self.make_row(table.schema())
        if self.generator.random() < 0.5:
            overwrite_rows(table, row)
        else:
            # One commit with two snapshots, of which no reader sees the first.
            table.overwrite(pa.Table.from_pylist([row], table.schema().as_arrow()))

    def write_branch(self, table):
        if not self.is_branch_ahead(table):
            snapshot_id = table.current_snapshot().snapshot_id
            table.manage_snapshots().create_branch(snapshot_id, "audit").commit()
        append_rows(table, self.make_row(table.schema()), branch="audit")

    def fast_forward(self, table):
        table.manage_snapshots().set_current_snapshot(ref_name="audit").commit()

    def replace_with_rows(self, table):
        schema = self.make_schema(table)
        replace_table(table, schema, [self.make_row(schema)])

    def replace_without_rows(self, table):
        replace_table(table, self.make_schema(table))

    def add_column(self, table):
        table.update_schema().add_column(self.make_column_name(), LongType()).commit()

    def drop_column(self, table):
        name = self.generator.choice(table.schema().column_names)
        table.update_schema().delete_column(name).commit()

    def rename_column(self, table):
        name = self.generator.choice(table.schema().column_names)
        table.update_schema().rename_column(name, self.make_column_name()).commit()

    def roll_back(self, table):
        snapshot_id = self.generator.choice(self.list_other_snapshots(table))
        table.manage_snapshots().set_current_snapshot(snapshot_id).commit()

    def restore(self, table):
        snapshot_id = self.generator.choice(self.list_other_snapshots(table))
        flags = self.generator.choice([[], ["--with-schema"]])
        self.lakebin.restore(NAME, snapshot_id, *flags)


def assert_previews_match(lakebin, samples):
    """`samples` holds a description, a timestamp and the expected rows for each step."""
    for step, (description, timestamp, _) in enumerate(samples):
        print(step, timestamp, description)
    # Newest first, so that the first failure is not always the empty table.
    for step, (_, timestamp, expected) in reversed(list(enumerate(samples))):
        assert preview_rows(lakebin, NAME, "--at", timestamp) == expected, f"{step=}"


@on_disk
@pytest.mark.parametrize("seed", SEEDS)
def test_iceberg_time_travel_matches_a_reader(lakebin, catalog, server, seed):
    generator = random.Random(seed)
    workload = IcebergWorkload(lakebin, generator)
    writers = {"rest": server.connect_pyiceberg(), "sql": catalog}
    table = create_table(generator.choice(list(writers.values())))
    samples = [("create", sample_time(), read_state(table).rows)]
    for _ in range(25):
        writer = generator.choice(list(writers))
        offset = generator.choice(CLOCK_OFFSETS)
        table = writers[writer].load_table("sales.orders")
        operation = generator.choice(workload.list_operations(table))
        with skew_pyiceberg_clock(offset):
            operation(table)
        description = f"{operation.__name__} through {writer}, clock offset {offset}"
        samples.append((description, sample_time(), read_state(table).rows))

    assert_previews_match(lakebin, samples)

    _, timestamp, expected = generator.choice(samples)
    lakebin.run("table", "restore", NAME, "--at", timestamp, "--with-schema", "--yes")
    assert read_state(table).rows == expected


@on_disk
@pytest.mark.parametrize("seed", SEEDS)
def test_delta_time_travel_matches_a_reader(lakebin, seed):
    generator = random.Random(seed)
    delta = DeltaLake(lakebin)

    def read_rows():
        return TextRows.from_arrow(delta.read(DIRECTORY))

    delta.write(DIRECTORY, pa.table({"id": [0]}))
    samples = [("create", sample_time(), read_rows())]
    for step in range(1, 13):
        operations = ["append", "append", "overwrite", "add_column", "replace"]
        operation = generator.choice(operations + ["restore"] * (step > 2))
        offset = generator.choice(CLOCK_OFFSETS)
        row = {name: [step] for name in read_rows().columns}
        match operation:
            case "append" | "overwrite":
                delta.write(DIRECTORY, pa.table(row), mode=operation)
            case "add_column":
                data = pa.table(row | {f"column_{step}": [step]})
                delta.write(DIRECTORY, data, schema_mode="merge")
            case "replace":
                data = pa.table({f"column_{step}": [step]})
                delta.write(DIRECTORY, data, mode="overwrite", schema_mode="overwrite")
            case "restore":
                version = generator.randrange(delta.load_table(DIRECTORY).version())
                lakebin.restore(NAME, version)
        if operation != "restore":
            skew_last_delta_commit(lakebin.storage, delta.get_url(DIRECTORY), offset)
        description = f"{operation}, clock offset {offset}"
        samples.append((description, sample_time(), read_rows()))

    assert_previews_match(lakebin, samples)

    _, timestamp, expected = generator.choice(samples)
    lakebin.run("table", "restore", NAME, "--at", timestamp, "--yes")
    assert read_rows() == expected
