"""Cleanup of tables that Spark wrote, verified with Spark."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

ORDERS = "prod.sales.orders"
SECONDS_PER_DAY = 24 * 60 * 60

# Only local files can be backdated.
pytestmark = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)


@pytest.fixture(params=[2, 3], ids=["position-deletes", "deletion-vectors"])
def version(request):
    return request.param


@pytest.fixture
def orders(spark, version):
    """Three partitions with two files and two row-level deletes each."""
    spark.sql("CREATE NAMESPACE sales")
    spark.sql(f"""
        CREATE TABLE sales.orders (id bigint, region string) PARTITIONED BY (region)
        TBLPROPERTIES (
            'format-version' = '{version}', 'write.delete.mode' = 'merge-on-read'
        )
    """)
    insert_rows(spark, 0, 12)
    insert_rows(spark, 12, 24)
    # The second delete supersedes the first one's files.
    spark.sql("DELETE FROM sales.orders WHERE id IN (0, 1, 2)")
    spark.sql("DELETE FROM sales.orders WHERE id IN (3, 4, 5)")
    formats = spark.sql("SELECT DISTINCT file_format FROM sales.orders.delete_files")
    assert formats == [("PUFFIN" if version == 3 else "PARQUET",)]


@pytest.fixture
def history(spark, orders):
    """Adds a tag, a branch, both statistics types, and files that only they reference."""
    spark.sql("ALTER TABLE sales.orders CREATE TAG audited")
    spark.sql("ALTER TABLE sales.orders CREATE BRANCH staging")
    spark.sql("INSERT INTO sales.orders.branch_staging VALUES (100, 'north')")
    spark.sql("INSERT INTO sales.orders VALUES (200, 'passing')")
    spark.sql("CALL system.compute_table_stats('sales.orders')")
    spark.sql("DELETE FROM sales.orders WHERE region IN ('passing', 'west')")
    spark.sql("CALL system.compute_table_stats('sales.orders')")
    spark.sql("CALL system.compute_partition_stats('sales.orders')")


def insert_rows(spark, start, end):
    spark.sql(f"""
        INSERT INTO sales.orders
        SELECT id, element_at(array('north', 'south', 'west'), int(id % 3) + 1)
        FROM range({start}, {end}, 1, 1)
    """)


def read_rows(spark, version, where="true"):
    spark.sql("REFRESH TABLE sales.orders")
    lineage = ", _row_id, _last_updated_sequence_number" if version == 3 else ""
    return spark.sql(
        f"SELECT id, region{lineage} FROM sales.orders WHERE {where} ORDER BY id"
    )


def read_snapshots(spark):
    spark.sql("REFRESH TABLE sales.orders")
    return {
        snapshot: spark.sql(
            f"SELECT * FROM sales.orders VERSION AS OF {snapshot} ORDER BY id"
        )
        for (snapshot,) in spark.sql("SELECT snapshot_id FROM sales.orders.snapshots")
    }


def parse_paths(locations):
    return {Path(each.removeprefix("file:").removeprefix("//")) for each in locations}


def list_spark_orphans(spark):
    spark.sql("REFRESH TABLE sales.orders")
    rows = spark.sql("CALL system.remove_orphan_files('sales.orders', dry_run => true)")
    return parse_paths(location for (location,) in rows)


def backdate_files(files):
    old_timestamp = time.time() - 10 * SECONDS_PER_DAY
    for file in files:
        os.utime(file, (old_timestamp, old_timestamp))


def expire_with_procedure(spark):
    spark.sql("REFRESH TABLE sales.orders")
    spark.sql(f"""
        CALL system.expire_snapshots(
            'sales.orders', older_than => TIMESTAMP '{datetime.now(UTC).isoformat()}'
        )
    """)


def expire_with_java(spark):
    """The call that Flink makes; it picks files to delete differently."""
    table = spark.load_java_table("sales.orders")
    table.refresh()
    table.expireSnapshots().expireOlderThan(int(time.time() * 1000)).commit()


def test_orphans_are_those_that_spark_finds(lakebin, spark, history, tmp_path):
    before = read_snapshots(spark)
    location = spark.load_java_table("sales.orders").location()
    [directory] = parse_paths([location])
    orphans = {
        directory / "data/stray.parquet",
        directory / "data/region=north/stray 100%.parquet",
        directory / "metadata/stray-m0.avro",
        directory / "metadata/stray.stats",
    }
    for orphan in orphans:
        orphan.write_bytes(b"left by a failed job")
    # Live files are backdated too, so that only reachability protects them.
    backdate_files(parse_paths(lakebin.list_files()))
    recent_file = directory / "data/being-written.parquet"
    recent_file.touch()
    expected = list_spark_orphans(spark)
    assert orphans <= expected

    listing = tmp_path / "orphans.txt"
    lakebin.run("clean", "orphans", ORDERS, "--dry-run", "--list", str(listing))
    assert parse_paths(listing.read_text().splitlines()) == expected

    assert lakebin.run_json("clean", "orphans", ORDERS, "--yes")["files"] == len(
        expected
    )
    lakebin.empty_bin()
    assert not expected & parse_paths(lakebin.list_files())
    assert recent_file.exists()
    assert read_snapshots(spark) == before


def test_snapshot_expiry_keeps_what_refs_reach(lakebin, spark, history):
    before = read_snapshots(spark)
    refs = {each for (each,) in spark.sql("SELECT snapshot_id FROM sales.orders.refs")}
    transient_files = {
        file for file in lakebin.list_files() if "region=passing/0" in file
    }
    assert transient_files

    expire = ["--older-than", "0s", "--retain-last", "1", "--yes"]
    lakebin.run("clean", "snapshots", ORDERS, *expire)
    lakebin.empty_bin()

    assert read_snapshots(spark) == {snapshot: before[snapshot] for snapshot in refs}
    assert not transient_files & lakebin.list_files()
    backdate_files(parse_paths(lakebin.list_files()))
    leaked = list_spark_orphans(spark)
    assert {file for file in leaked if not file.name.endswith(".json")} == set()


@pytest.mark.parametrize("expire", [expire_with_procedure, expire_with_java])
def test_dropped_partition_survives_expiry(lakebin, spark, orders, version, expire):
    north_rows = read_rows(spark, version, "region = 'north'")
    other_rows = read_rows(spark, version, "region != 'north'")
    assert len(north_rows) == 6

    lakebin.run("table", "drop-partition", ORDERS, "region=north", "--yes")
    assert read_rows(spark, version) == other_rows
    expire(spark)
    spark.sql("INSERT INTO sales.orders VALUES (300, 'south')")
    later_rows = read_rows(spark, version, "id = 300")

    [entry] = lakebin.list_entries()
    assert entry["kind"] == "partition"
    lakebin.recover(entry["id"])
    all_rows = sorted(north_rows + other_rows + later_rows)
    assert read_rows(spark, version) == all_rows

    # The drop's snapshot, which marks the recovered files as deleted, expires here.
    expire(spark)
    assert read_rows(spark, version) == all_rows
