"""An engine's DROP, sent to `lakebin serve`, moves the table to the bin."""

import os
import time
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from support.duck import connect_duckdb
from support.orders import create_orders, make_batch, read_contents, read_rows
from support.spark import Spark
from support.storage import Disk

ORDERS = "prod.sales.orders"
SELECT = "SELECT id, item FROM sales.orders ORDER BY id"
ROWS = [(1, "tea"), (2, "rye"), (3, "jam")]


def populate_table(sql, table="sales.orders", text_type="varchar"):
    """Creates `table` with ROWS in two commits, through an engine's `sql`."""
    sql("CREATE SCHEMA IF NOT EXISTS sales")
    sql(f"CREATE TABLE {table} (id bigint, item {text_type})")
    sql(f"INSERT INTO {table} VALUES (1, 'tea'), (2, 'rye')")
    sql(f"INSERT INTO {table} VALUES (3, 'jam')")


@pytest.mark.parametrize(
    ("drop", "oauth"),
    [("drop_table", False), ("purge_table", True)],
    ids=["drop-with-token", "purge-with-oauth"],
)
def test_pyiceberg(lakebin, server, drop, oauth):
    client = server.connect_pyiceberg(oauth)
    before = read_contents(create_orders(client))

    getattr(client, drop)("sales.orders")
    assert not client.table_exists("sales.orders")
    [entry] = lakebin.list_entries()
    assert (entry["name"], entry["dropped_by"]) == (ORDERS, server.user)

    lakebin.recover(ORDERS)
    table = client.load_table("sales.orders")
    assert read_contents(table) == before
    table.append(make_batch(3))
    assert len(read_rows(table)) == 18


def test_pyiceberg_keeps_the_tag_of_a_v1_table(server):
    client = server.connect_pyiceberg()
    create_orders(client, version=1)

    assert set(client.load_table("sales.orders").refs()) == {"main", "audited"}


@pytest.mark.parametrize("purge", ["", "PURGE"], ids=["plain", "purge"])
def test_spark_drop(lakebin, spark, purge):
    populate_table(spark.sql, text_type="string")

    spark.sql(f"DROP TABLE sales.orders {purge}")
    assert spark.sql("SHOW TABLES IN sales") == []

    lakebin.recover(ORDERS)
    assert spark.sql(SELECT) == ROWS

    spark.sql(f"DROP TABLE sales.orders {purge}")
    lakebin.empty_bin()
    assert lakebin.list_files() == set()


@pytest.mark.parametrize("lakebin", ["disk"], indirect=True)
def test_spark_with_oauth(lakebin, server, spark_session):
    spark = Spark.connect_rest(spark_session, server, oauth=True)
    populate_table(spark.sql, text_type="string")

    spark.sql("DROP TABLE sales.orders")
    assert [entry["dropped_by"] for entry in lakebin.list_entries()] == [server.user]


def test_spark_purge_with_a_stale_cache(lakebin, server, spark):
    populate_table(spark.sql, text_type="string")
    spark.sql("""
        ALTER TABLE sales.orders
        SET TBLPROPERTIES ('write.metadata.previous-versions-max' = '1')
    """)
    assert spark.sql(SELECT) == ROWS

    # Enough commits that the file in Spark's cache drops out of the metadata log.
    table = server.connect_pyiceberg().load_table("sales.orders")
    cached = table.metadata_location
    later_rows = [(4, "oat"), (5, "fig")]
    for row_id, item in later_rows:
        table.append(pa.table({"id": [row_id], "item": [item]}))
    assert cached not in [each.metadata_file for each in table.metadata.metadata_log]
    assert spark.sql(SELECT) == ROWS, "Spark's cache should be stale"

    spark.sql("DROP TABLE sales.orders PURGE")
    lakebin.recover(ORDERS)
    assert spark.sql(SELECT) == ROWS + later_rows


def test_spark_expire_snapshots_still_deletes_files(lakebin, spark):
    populate_table(spark.sql, text_type="string")
    replaced = {file for file in lakebin.list_files() if file.endswith(".parquet")}
    spark.sql("INSERT OVERWRITE sales.orders VALUES (4, 'oat')")

    now = f"TIMESTAMP '{datetime.now(UTC).isoformat()}'"
    spark.sql(f"CALL system.expire_snapshots('sales.orders', older_than => {now})")
    assert replaced and not replaced & lakebin.list_files()
    assert spark.sql(SELECT) == [(4, "oat")]


def test_spark_orphan_removal_still_deletes_files(lakebin, spark):
    populate_table(spark.sql, text_type="string")
    files = lakebin.list_files()
    table = spark.load_java_table("sales.orders")
    orphan = f"{table.location()}/data/stray.parquet"
    lakebin.storage.write(orphan, b"left by a failed job")

    if isinstance(lakebin.storage, Disk):
        os.utime(Disk.get_path(orphan), (0, 0))
        spark.sql("CALL system.remove_orphan_files('sales.orders')")
    else:
        # The object is not backdated, and the procedure rejects ages under a day, so
        # this calls the underlying action.
        action = spark.get_actions().deleteOrphanFiles(table).usePrefixListing(True)
        action.olderThan(int(time.time() * 1000)).execute()
    assert lakebin.list_files() == files
    assert spark.sql(SELECT) == ROWS


def test_spark_create_and_replace_as_select(lakebin, spark):
    populate_table(spark.sql, "sales.source", text_type="string")
    spark.sql("""
        CREATE TABLE sales.orders PARTITIONED BY (bucket(2, id))
        AS SELECT * FROM sales.source WHERE id = 1
    """)
    assert spark.sql(SELECT) == ROWS[:1]
    spark.sql("REPLACE TABLE sales.orders AS SELECT item, id FROM sales.source")

    spark.sql("DROP TABLE sales.orders")
    lakebin.recover(ORDERS)
    assert spark.sql(SELECT) == ROWS


def test_spark_view(lakebin, spark):
    populate_table(spark.sql, text_type="string")
    spark.sql("CREATE VIEW sales.recent AS SELECT * FROM sales.orders")
    spark.sql("""
        CREATE OR REPLACE VIEW sales.recent AS SELECT * FROM sales.orders WHERE id > 2
    """)

    spark.sql("DROP VIEW sales.recent")
    assert spark.sql("SHOW VIEWS IN sales") == []
    assert [entry["kind"] for entry in lakebin.list_entries()] == ["view"]

    lakebin.recover("prod.sales.recent")
    assert spark.sql("SELECT * FROM sales.recent") == ROWS[2:]


def test_duckdb(lakebin, server):
    with connect_duckdb(server) as duckdb:
        duckdb.execute("CREATE SCHEMA lake.sales")
        duckdb.execute("USE lake.sales")
        populate_table(duckdb.execute)

        duckdb.execute("DROP TABLE sales.orders")
        assert lakebin.list_entry_names() == [ORDERS]

        lakebin.recover(ORDERS)
        assert duckdb.execute(SELECT).fetchall() == ROWS


def test_trino_drop_table(lakebin, trino):
    populate_table(trino.sql)

    trino.sql("DROP TABLE sales.orders")
    assert trino.sql("SHOW TABLES IN sales") == []

    lakebin.recover(ORDERS)
    assert trino.sql(SELECT) == ROWS


def test_trino_drop_schema_cascade(lakebin, trino):
    populate_table(trino.sql)
    trino.sql("CREATE TABLE sales.copy AS SELECT * FROM sales.orders")

    trino.sql("DROP SCHEMA sales CASCADE")
    assert ("sales",) not in trino.sql("SHOW SCHEMAS")

    lakebin.recover("prod.sales")
    assert trino.sql(SELECT) == ROWS
    assert trino.sql("SELECT * FROM sales.copy ORDER BY id") == ROWS
    assert lakebin.list_entry_names() == []
