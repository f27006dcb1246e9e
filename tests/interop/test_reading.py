"""Previews, counts and file traversal on less common, but valid, tables."""

import binascii
import json
import os
import re
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest
from pyiceberg.avro.codecs import KNOWN_CODECS
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import (
    DecimalType,
    LongType,
    NestedField,
    StringType,
    StructType,
    TimestampType,
    TimestamptzType,
)

from support.catalogs import SCHEMA, SPEC, make_two_rows
from support.delta import DeltaLake
from support.iceberg_state import (
    append_rows,
    edit_metadata,
    get_snapshot_id,
    import_parquet_files,
    read_state,
)
from support.lakes import run_command
from support.results import TextRows, preview_rows
from support.sites import build_site, create_lakebin
from support.storage import Disk

NAME = "prod.sales.orders"
ID = NestedField(1, "id", LongType())
# The second value is outside the range of 64-bit nanoseconds.
TIMESTAMPS = [
    datetime(2024, 3, 1, 12, 30, 45, 123456, UTC),
    datetime(9999, 12, 31, tzinfo=UTC),
]

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)


def create_table(catalog, schema=SCHEMA, name="sales.orders", **options):
    catalog.create_namespace_if_not_exists("sales")
    return catalog.create_table(name, schema, **options)


def make_address_field(*names):
    fields = (NestedField(id, name, StringType()) for id, name in enumerate(names, 3))
    return NestedField(2, "address", StructType(*fields))


def encode_parquet(data, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(data, sink, store_schema=False, **options)
    return sink.getvalue().to_pybytes()


def import_parquet(lakebin, table, data, partition=(), **options):
    url, content = f"{table.location()}/import.parquet", encode_parquet(data, **options)
    lakebin.storage.write(url, content)
    import_parquet_files(table, [url], len(content), len(data), partition)


def upgrade_to_v3(metadata):
    """PyIceberg reads format version 3, but does not write it."""
    metadata.update({"format-version": 3, "next-row-id": 0})


def parse_timestamps(preview):
    """Parses the last column. A value without an offset is in UTC."""
    values = [row[-1] and datetime.fromisoformat(row[-1]) for row in preview.rows]
    return [value and value.replace(tzinfo=value.tzinfo or UTC) for value in values]


@pytest.mark.parametrize(
    ("lakebin", "total_records"),
    [("disk", "2"), ("minio", "400")],
    indirect=["lakebin"],
)
def test_counts_ignore_a_wrong_snapshot_summary(lakebin, catalog, total_records):
    table = create_table(catalog)
    table.append(make_two_rows(1))
    table.append(make_two_rows(2))
    with edit_metadata(table, lakebin.storage) as metadata:
        metadata["snapshots"][-1]["summary"]["total-records"] = total_records
    snapshot_id = get_snapshot_id(table)

    assert lakebin.count_rows(NAME) == len(table.scan().to_arrow()) == 4

    # The next snapshot's summary inherits the error.
    table.append(make_two_rows(3))
    difference = lakebin.run_json("table", "diff", NAME, "--version", snapshot_id)
    assert (difference["from_rows"], difference["to_rows"]) == (4, 6)
    assert (
        lakebin.count_rows(lakebin.run_json("table", "drop", NAME, "--yes")["entry"])
        == 6
    )


@on_disk
@pytest.mark.parametrize("column_type", [TimestampType(), TimestamptzType()], ids=str)
def test_iceberg_preview_of_int96_timestamps(lakebin, catalog, column_type):
    table = create_table(catalog, Schema(ID, NestedField(2, "at", column_type)))
    data = pa.table({"id": [1, 2], "at": TIMESTAMPS})
    import_parquet(lakebin, table, data, use_deprecated_int96_timestamps=True)

    assert parse_timestamps(preview_rows(lakebin, NAME)) == TIMESTAMPS


@on_disk
def test_delta_preview_of_int96_timestamps(lakebin):
    delta = DeltaLake(lakebin)
    data = pa.table({"id": [1, 2], "at": TIMESTAMPS})
    delta.write("sales/orders", data.slice(0, 0))
    root = delta.get_url("sales/orders")
    content = encode_parquet(data, use_deprecated_int96_timestamps=True)
    lakebin.storage.write(f"{root}/import.parquet", content)
    add = {
        "path": "import.parquet",
        "size": len(content),
        "partitionValues": {},
        "modificationTime": 0,
        "dataChange": True,
    }
    commit = json.dumps({"add": add}).encode()
    lakebin.storage.write(f"{root}/_delta_log/{1:020}.json", commit)

    assert parse_timestamps(preview_rows(lakebin, NAME)) == TIMESTAMPS


@on_disk
@pytest.mark.parametrize("column_type", ["timestamp_ns", "timestamptz_ns"])
@pytest.mark.parametrize("is_partitioned", [False, True], ids=["column", "partition"])
def test_preview_of_nanosecond_timestamps(
    lakebin, catalog, column_type, is_partitioned
):
    nanoseconds = 1_709_296_245_123_456_789
    table = create_table(catalog, Schema(ID, NestedField(2, "at", TimestampType())))
    if is_partitioned:
        table.update_spec().add_identity("at").commit()
    with edit_metadata(table, lakebin.storage) as metadata:
        metadata["schemas"][0]["fields"][1]["type"] = column_type
    data = pa.table([[1], [nanoseconds]], schema=table.schema().as_arrow())
    import_parquet(lakebin, table, data, [nanoseconds] if is_partitioned else [])
    with edit_metadata(table, lakebin.storage) as metadata:
        upgrade_to_v3(metadata)
    # PyIceberg writes, but cannot read, a manifest with nanosecond partition values.
    assert is_partitioned or table.scan().to_arrow()["at"][0].value == nanoseconds

    [[_, timestamp]] = preview_rows(lakebin, NAME).rows

    assert re.match(r"2024-03-01[T ]12:30:45\.123456789", timestamp)


@on_disk
@pytest.mark.parametrize(
    ("column_type", "default", "expected_pattern"),
    [
        ("string", "north", "north"),
        ("decimal(9, 2)", "12.50", r"12\.50"),
        ("time", "12:30:45", "12:30:45.*"),
        ("timestamptz", "2024-03-01T12:30:45+00:00", "2024-03-01[T ]12:30:45.*"),
        ("uuid", "f79c3e09-677c-4bbd-a479-3f349cb785e7", "f79c3e09-?677c.*"),
        ("fixed[2]", "0102", ".*0102"),
    ],
)
def test_preview_of_a_column_default(
    lakebin, catalog, column_type, default, expected_pattern
):
    table = create_table(catalog, Schema(ID))
    append_rows(table, {"id": 1})
    table.update_schema().add_column("added", StringType()).commit()
    with edit_metadata(table, lakebin.storage) as metadata:
        upgrade_to_v3(metadata)
        metadata["schemas"][-1]["fields"][1].update(
            {"type": column_type, "initial-default": default, "write-default": default}
        )

    [[_, value]] = preview_rows(lakebin, NAME).rows

    assert re.fullmatch(expected_pattern, value or "NULL")


@on_disk
@pytest.mark.parametrize("default", [None, "Norway"])
def test_preview_of_an_added_nested_field(lakebin, catalog, default):
    table = create_table(catalog, Schema(ID, make_address_field("city")))
    append_rows(table, {"id": 1, "address": {"city": "Oslo"}})
    table.update_schema().add_column(("address", "country"), StringType()).commit()
    if default:
        with edit_metadata(table, lakebin.storage) as metadata:
            upgrade_to_v3(metadata)
            country = metadata["schemas"][-1]["fields"][1]["type"]["fields"][1]
            country["initial-default"] = default

    [[_, address]] = preview_rows(lakebin, NAME).rows

    assert all(text in address for text in ("Oslo", "country", default or ""))


@on_disk
def test_preview_after_dropping_a_partition_source(lakebin, catalog):
    table = create_table(catalog, partition_spec=SPEC)
    table.append(make_two_rows(1))
    snapshot_id, original = get_snapshot_id(table), read_state(table).rows
    table.update_spec().remove_field("region").commit()
    table.update_schema().delete_column("region").commit()
    append_rows(table, {"id": 12})

    expected = TextRows.from_values(["id"], [[10], [11], [12]])
    assert preview_rows(lakebin, NAME) == expected
    assert lakebin.count_rows(NAME) == 3
    assert preview_rows(lakebin, NAME, "--version", snapshot_id) == original


@on_disk
@pytest.mark.parametrize("is_in_file", [True, False], ids=["in-file", "in-manifest"])
def test_preview_with_a_nested_partition_source(lakebin, catalog, is_in_file):
    schema = Schema(ID, make_address_field("street", "city"))
    spec = PartitionSpec(PartitionField(4, 1000, IdentityTransform(), "address.city"))
    table = create_table(catalog, schema, partition_spec=spec)
    file_schema = schema if is_in_file else Schema(ID, make_address_field("street"))
    row = {"id": 1, "address": {"street": "Storgata", "city": "Oslo"}}
    data = pa.Table.from_pylist([row], file_schema.as_arrow())
    import_parquet(lakebin, table, data, partition=["Oslo"])
    assert table.scan().to_arrow().to_pylist() == [row]

    [[_, address]] = preview_rows(lakebin, NAME).rows

    assert "Storgata" in address and "Oslo" in address


VARIANT_QUERY = """
    SELECT id, parse_json(text) AS payload
    FROM VALUES (1, '{"a": [1, true], "b": "x"}'), (2, '7'), (3, NULL) AS t(id, text)
"""


def assert_previews_variants(lakebin):
    rows = preview_rows(lakebin, NAME).rows
    values = [payload and json.loads(payload) for _, payload in rows]
    assert values == [{"a": [1, True], "b": "x"}, 7, None]
    assert lakebin.count_rows(NAME) == 3


@on_disk
def test_iceberg_preview_of_variants(lakebin, spark):
    spark.sql("CREATE SCHEMA sales")
    spark.sql(f"""
        CREATE TABLE sales.orders USING iceberg TBLPROPERTIES ('format-version' = '3')
        AS {VARIANT_QUERY}
    """)

    assert_previews_variants(lakebin)


@on_disk
def test_delta_preview_of_variants(lakebin, spark_session):
    path = Disk.get_path(DeltaLake(lakebin).get_url("sales/orders"))
    spark_session.sql(VARIANT_QUERY).write.format("delta").save(str(path))

    assert_previews_variants(lakebin)


@on_disk
@pytest.mark.parametrize("file_format", ["orc", "avro"])
def test_preview_names_an_unsupported_file_format(lakebin, spark, file_format):
    spark.sql("CREATE SCHEMA sales")
    spark.sql(f"""
        CREATE TABLE sales.orders USING iceberg
        TBLPROPERTIES ('write.format.default' = '{file_format}')
        AS SELECT id FROM range(0, 4, 1, 1)
    """)

    result = run_command(lakebin, "table", "preview", NAME)

    assert result.returncode in (1, 3)
    text_without_paths = re.sub(r"\S*/\S*", "", result.stderr).lower()
    assert re.search(rf"\b{file_format}\b", text_without_paths), result.stderr
    assert "corrupt" not in text_without_paths
    assert lakebin.count_rows(NAME) == 4


class ArrowSnappyCodec:
    """Avro's snappy codec on PyArrow, since PyIceberg's needs `python-snappy`."""

    @staticmethod
    def compress(data):
        checksum = binascii.crc32(data).to_bytes(4)
        block = pa.compress(data, "snappy", asbytes=True) + checksum
        return block, len(block)

    @staticmethod
    def decompress(block):
        # A snappy block starts with its uncompressed size, as a varint.
        size = 0
        for index, byte in enumerate(block):
            size |= (byte & 0x7F) << (7 * index)
            if byte < 0x80:
                break
        return pa.decompress(block[:-4], size, "snappy", asbytes=True)


def write_old_orphan(storage, url):
    storage.write(url, b"orphan")
    backdate_files([url])
    return url


def list_orphans(lakebin, name=NAME):
    output_file = lakebin.directory / "orphans.txt"
    lakebin.run("clean", "orphans", name, "--dry-run", "--list", str(output_file))
    return output_file.read_text().splitlines()


def backdate_files(files):
    """Makes `files` older than the minimum age of an orphan."""
    for file in files:
        os.utime(Disk.get_path(file), (0, 0))


@pytest.mark.parametrize("codec", ["bzip2", "snappy", "zstd", "gzip", "null"])
def test_each_avro_codec(tmp_path, monkeypatch, codec):
    monkeypatch.setitem(KNOWN_CODECS, "snappy", ArrowSnappyCodec)
    prod, vault = (
        build_site("iceberg", name, Disk(tmp_path / name), tmp_path)
        for name in ("prod", "vault")
    )
    properties = {"write.avro.compression-codec": codec}
    table = create_table(prod.catalog, partition_spec=SPEC, properties=properties)
    table.append(make_two_rows(1))
    table.append(make_two_rows(2))
    expected = prod.read_rows()
    lakebin = create_lakebin(tmp_path, prod, vault)
    lakebin.enable_bin()

    assert preview_rows(lakebin, NAME) == read_state(table).rows

    lakebin.run("backup", "create", NAME, vault.orders, "--history")
    assert vault.read_rows() == expected

    backdate_files(prod.list_files())
    orphan = write_old_orphan(prod.storage, f"{table.location()}/data/orphan.parquet")
    assert list_orphans(lakebin) == [orphan]

    result = lakebin.run_json("table", "drop-partition", NAME, "region=north", "--yes")
    assert [row["id"] for row in prod.read_rows()] == [11, 21]
    lakebin.recover(result["entry"])
    assert prod.read_rows() == expected


def create_table_with_data_path(catalog, data_path, name="sales.orders"):
    table = create_table(catalog, name=name, properties={"write.data.path": data_path})
    table.append(make_two_rows(1))
    return table


@on_disk
def test_orphan_removal_covers_the_data_path(lakebin, catalog):
    data_path = f"{lakebin.warehouse}/data/orders"
    table = create_table_with_data_path(catalog, data_path)
    expected, live_files = read_state(table), lakebin.storage.list_files(data_path)
    backdate_files(live_files)
    orphan = write_old_orphan(lakebin.storage, f"{data_path}/orphan.parquet")
    sibling = write_old_orphan(lakebin.storage, f"{data_path}_2/orphan.parquet")

    assert list_orphans(lakebin) == [orphan]

    lakebin.run("clean", "orphans", NAME, "--yes")
    lakebin.empty_bin()
    assert lakebin.storage.list_files(data_path) == live_files
    assert sibling in lakebin.list_files()
    assert read_state(table) == expected


@on_disk
@pytest.mark.parametrize("reason", ["shared", "shared-without-files", "unmanaged"])
def test_orphan_removal_skips_a_foreign_data_path(lakebin, catalog, reason):
    parent = lakebin.storage.url if reason == "unmanaged" else lakebin.warehouse
    data_path = f"{parent}/data"
    create_table_with_data_path(catalog, data_path)
    if reason == "shared":
        create_table_with_data_path(catalog, data_path, "sales.other")
    elif reason == "shared-without-files":
        properties = {"write.data.path": data_path}
        create_table(catalog, name="sales.other", properties=properties)
    write_old_orphan(lakebin.storage, f"{data_path}/orphan.parquet")
    files = lakebin.storage.list_files(data_path)
    backdate_files(files)

    result = run_command(lakebin, "clean", "orphans", NAME, "--yes")

    assert result.returncode in (0, 3), result.stderr
    assert lakebin.list_entries() == []
    assert lakebin.storage.list_files(data_path) == files


class DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def commit_position_delete(lakebin, table, position):
    """Deletes a row of the only data file. PyIceberg has no API for delete files."""
    [task] = table.scan().plan_files()
    schema = Schema(
        NestedField(2147483546, "file_path", StringType(), required=True),
        NestedField(2147483545, "pos", LongType(), required=True),
    )
    data = pa.table([[task.file.file_path], [position]], schema=schema.as_arrow())
    url, content = f"{table.location()}/data/deletes.parquet", encode_parquet(data)
    lakebin.storage.write(url, content)
    # Without `referenced_data_file` or bounds, the delete file is partition-scoped.
    delete_file = manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=url,
        file_format=manifest.FileFormat.PARQUET,
        partition=task.file.partition,
        record_count=1,
        file_size_in_bytes=len(content),
    )
    delete_file.spec_id = table.spec().spec_id

    # An empty append creates the snapshot, whose manifest list is replaced below.
    table.append(table.schema().as_arrow().empty_table())
    snapshot = table.current_snapshot()
    output_file = table.io.new_output(f"{table.location()}/metadata/deletes.avro")
    with DeleteManifestWriter(
        table.spec(), table.schema(), output_file, snapshot.snapshot_id, "deflate"
    ) as writer:
        writer.add(
            manifest.ManifestEntry.from_args(
                status=manifest.ManifestEntryStatus.ADDED,
                snapshot_id=snapshot.snapshot_id,
                data_file=delete_file,
            )
        )
    manifest_list = f"{table.location()}/metadata/snap-deletes.avro"
    with manifest.write_manifest_list(
        2,
        table.io.new_output(manifest_list),
        snapshot.snapshot_id,
        snapshot.parent_snapshot_id,
        snapshot.sequence_number,
        "deflate",
    ) as list_writer:
        manifests = [writer.to_manifest_file(), *snapshot.manifests(table.io)]
        list_writer.add_manifests(manifests)
    with edit_metadata(table, lakebin.storage) as metadata:
        metadata["snapshots"][-1].update(
            {"manifest-list": manifest_list, "summary": {"operation": "delete"}}
        )


@on_disk
def test_a_position_delete_applies_to_a_promoted_decimal_partition(lakebin, catalog):
    schema = Schema(ID, NestedField(2, "price", DecimalType(5, 2)))
    spec = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "price"))
    table = create_table(catalog, schema, partition_spec=spec)
    append_rows(table, *({"id": id, "price": Decimal("1.50")} for id in (1, 2)))
    table.update_schema().update_column("price", DecimalType(18, 2)).commit()
    commit_position_delete(lakebin, table, position=0)
    expected = read_state(table).rows
    assert expected.rows == [["2", "1.50"]]

    assert preview_rows(lakebin, NAME) == expected
    assert lakebin.count_rows(NAME) == 1
