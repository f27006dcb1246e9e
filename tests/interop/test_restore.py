"""PyIceberg and Spark read and write the Iceberg tables that lakebin restored."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from pyiceberg.exceptions import RESTError
from pyiceberg.transforms import DayTransform
from pyiceberg.types import StringType

from support.orders import create_orders, make_batch, read_rows

ORDERS = "prod.sales.orders"
SELECT = "SELECT id FROM sales.orders ORDER BY id"

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)


def get_timestamp():
    return datetime.now(UTC).isoformat()


def get_spark_snapshot_id(spark):
    return spark.sql("SELECT snapshot_id FROM sales.orders.refs")[0][0]


def read_spark_ids(spark):
    spark.sql("REFRESH TABLE sales.orders")
    return [each for (each,) in spark.sql(SELECT)]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("flag", ["--version", "--at"])
def test_pyiceberg_writes_after_a_restore(lakebin, catalog, flag, version):
    table = create_orders(catalog, version=version)
    good = read_rows(table)
    target = {
        "--version": str(table.current_snapshot().snapshot_id),
        "--at": get_timestamp(),
    }
    table.overwrite(make_batch(9))
    bad = table.current_snapshot().snapshot_id

    lakebin.run("table", "restore", ORDERS, flag, target[flag], "--yes")

    assert read_rows(table.refresh()) == good
    assert set(table.refs()) == {"main", "audited"}
    table.append(make_batch(3))
    assert read_rows(table) == good + make_batch(3).to_pylist()

    lakebin.restore(ORDERS, bad)
    assert read_rows(table.refresh()) == make_batch(9).to_pylist()


@on_disk
@pytest.mark.parametrize("with_schema", [False, True])
def test_restore_after_a_new_column(lakebin, catalog, with_schema):
    table = create_orders(catalog)
    good, snapshot = read_rows(table), table.current_snapshot().snapshot_id
    table.update_schema().add_column("note", StringType()).commit()
    table.append(make_batch(3).append_column("note", pa.array(["bad"] * 6)))

    plan = ("table", "restore", ORDERS, "--version", str(snapshot), "--dry-run")
    assert "note" in lakebin.run(*plan)
    lakebin.restore(ORDERS, snapshot, *(["--with-schema"] if with_schema else []))

    extra = {} if with_schema else {"note": None}
    assert read_rows(table.refresh()) == [row | extra for row in good]
    table.append(make_batch(4))
    assert len(read_rows(table)) == 18


def test_undo_load_freezes_until_it_is_finished(lakebin, server):
    client = server.connect_pyiceberg()
    tables = [create_orders(client, name) for name in ("sales.orders", "sales.daily")]
    good, timestamp = read_rows(tables[0]), get_timestamp()
    for table in tables:
        table.overwrite(make_batch(9))

    result = lakebin.run_json(
        "undo-load", ORDERS, "prod.sales.daily", "--at", timestamp, "--yes"
    )
    for table in tables:
        assert read_rows(table.refresh()) == good
        with pytest.raises(RESTError, match="frozen"):
            table.append(make_batch(3))

    lakebin.run("incident", "finish", str(result["incident"]), "--yes")
    for table in tables:
        table.refresh().append(make_batch(3))
        assert read_rows(table) == good + make_batch(3).to_pylist()


@on_disk
@pytest.mark.parametrize("version", [2, 3], ids=["position-deletes", "vectors"])
def test_spark_writes_after_a_restore_with_deletes(lakebin, spark, version):
    spark.sql("CREATE SCHEMA sales")
    spark.sql(f"""
        CREATE TABLE sales.orders (id bigint) TBLPROPERTIES (
            'format-version' = '{version}', 'write.delete.mode' = 'merge-on-read'
        )
    """)
    spark.sql("INSERT INTO sales.orders SELECT id FROM range(0, 10, 1, 1)")
    ten_row_snapshot = get_spark_snapshot_id(spark)
    spark.sql("DELETE FROM sales.orders WHERE id IN (0, 1)")
    eight_row_snapshot, timestamp = get_spark_snapshot_id(spark), get_timestamp()
    spark.sql("DELETE FROM sales.orders WHERE id IN (2, 3, 4)")
    assert spark.sql("SELECT * FROM sales.orders.delete_files")

    assert lakebin.count_rows(ORDERS, "--version", str(ten_row_snapshot)) == 10
    assert lakebin.count_rows(ORDERS, "--version", str(eight_row_snapshot)) == 8
    assert lakebin.count_rows(ORDERS) == 5

    lakebin.restore(ORDERS, ten_row_snapshot)
    assert read_spark_ids(spark) == list(range(10))
    lakebin.run("table", "restore", ORDERS, "--at", timestamp, "--yes")
    assert read_spark_ids(spark) == list(range(2, 10))

    spark.sql("INSERT INTO sales.orders VALUES (10)")
    spark.sql("DELETE FROM sales.orders WHERE id = 2")
    assert read_spark_ids(spark) == list(range(3, 11))
    assert lakebin.count_rows(ORDERS) == 8


@on_disk
def test_spark_after_undo_load_and_a_restored_schema(lakebin, spark):
    spark.sql("CREATE SCHEMA sales")
    spark.sql("CREATE TABLE sales.orders (id bigint)")
    spark.sql("INSERT INTO sales.orders VALUES (1)")
    good, timestamp = get_spark_snapshot_id(spark), get_timestamp()
    spark.sql("INSERT OVERWRITE sales.orders VALUES (9)")

    result = lakebin.run_json("undo-load", ORDERS, "--at", timestamp, "--yes")
    assert read_spark_ids(spark) == [1]
    with pytest.raises(Exception, match="frozen"):
        spark.sql("INSERT INTO sales.orders VALUES (2)")
    lakebin.run("incident", "finish", str(result["incident"]), "--yes")

    spark.sql("ALTER TABLE sales.orders ADD COLUMN note string")
    spark.sql("INSERT INTO sales.orders VALUES (2, 'bad')")
    lakebin.restore(ORDERS, good, "--with-schema")
    assert read_spark_ids(spark) == [1]
    spark.sql("INSERT INTO sales.orders VALUES (3)")
    assert spark.sql("SELECT * FROM sales.orders ORDER BY id") == [(1,), (3,)]


def test_preview_with_a_space_in_a_partition_name(lakebin, catalog):
    create_orders(catalog)

    assert lakebin.count_rows(ORDERS) == 12
    output = lakebin.run("table", "preview", ORDERS)
    for text in ("order date", "2024-01-01", "2024-01-02", "Gävle", "a%20b"):
        assert text in output


def test_drop_partition_with_a_space_in_its_name(lakebin, catalog):
    table = create_orders(catalog)
    before = read_rows(table)

    lakebin.run("table", "drop-partition", ORDERS, "order date=2024-01-01", "--yes")
    assert read_rows(table.refresh()) == make_batch(2).to_pylist()
    table.append(make_batch(3))

    lakebin.recover(lakebin.list_entries()[0]["id"])
    assert read_rows(table.refresh()) == before + make_batch(3).to_pylist()
    first = table.scan(row_filter="\"order date\" = '2024-01-01'").to_arrow()
    assert first["order date"].to_pylist() == [date(2024, 1, 1)] * 6


def test_drop_partition_removes_exactly_one_day(lakebin, catalog):
    times = ["01T23:59:59.999999", "02T00:00:00", "02T23:59:59.999999", "03T00:00:00"]
    timestamps = [datetime.fromisoformat(f"2024-01-{time}") for time in times]
    data = pa.table({"id": [0, 1, 2, 3], "ts": timestamps})
    catalog.create_namespace("sales")
    table = catalog.create_table("sales.orders", data.schema)
    table.update_spec().add_field("ts", DayTransform()).commit()
    for row in range(len(data)):
        table.append(data.slice(row, 1))
    assert "2024-01-03" in lakebin.run("table", "preview", ORDERS)

    lakebin.run("table", "drop-partition", ORDERS, "ts=2024-01-02", "--yes")
    assert [row["id"] for row in read_rows(table.refresh())] == [0, 3]
    assert lakebin.count_rows(ORDERS) == 2

    lakebin.recover(lakebin.list_entries()[0]["id"])
    assert read_rows(table.refresh()) == data.to_pylist()
