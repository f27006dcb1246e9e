"""The bin on catalogs and tables that other programs created and still use."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.console import ENTER, ESCAPE, open_console
from support.orders import create_orders, make_batch, read_contents, read_rows
from support.spark import Spark

ORDERS = "prod.sales.orders"


@pytest.mark.parametrize("version", [1, 2])
def test_drop_recover_and_delete(lakebin, catalog, version):
    # The location of the table to be deleted is a string prefix of this one's.
    sibling = create_orders(catalog, "sales.orders_2")
    sibling_before, sibling_files = read_contents(sibling), lakebin.list_files()
    before = read_contents(create_orders(catalog, version=version))
    files = lakebin.list_files()
    assert "audited" in before["refs"]

    lakebin.drop(ORDERS)
    assert not catalog.table_exists("sales.orders")
    assert lakebin.list_entry_names() == [ORDERS]

    lakebin.recover(ORDERS)
    table = catalog.load_table("sales.orders")
    assert read_contents(table) == before
    assert lakebin.list_entry_names() == []
    assert lakebin.list_files() == files

    table.append(make_batch(3))
    assert len(read_rows(catalog.load_table("sales.orders"))) == 18

    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert lakebin.list_entry_names() == []
    assert lakebin.list_files() == sibling_files
    assert read_contents(sibling.refresh()) == sibling_before


def test_by_default_only_metadata_json_moves(lakebin, catalog):
    table = create_orders(catalog)
    files = lakebin.list_files()

    lakebin.drop(ORDERS)
    assert lakebin.storage.list_files(table.location()) == {
        file for file in files if not file.endswith(".metadata.json")
    }


def test_trash_move_moves_and_restores_every_file(lakebin, catalog):
    lakebin.configure(trash="move")
    table = create_orders(catalog)
    before, files = read_contents(table), lakebin.list_files()

    lakebin.drop(ORDERS)
    assert lakebin.list_files() == lakebin.storage.list_files(
        f"{lakebin.warehouse}/.Trash"
    )
    assert len(lakebin.list_files()) >= len(files)

    lakebin.recover(ORDERS)
    assert lakebin.list_files() == files
    assert read_contents(catalog.load_table("sales.orders")) == before

    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert lakebin.list_files() == set()


@pytest.mark.parametrize("keys", [{}, {"trash": "move"}], ids=["in-place", "move"])
def test_imported_files_are_kept_when_the_table_is_deleted(lakebin, catalog, keys):
    lakebin.configure(**keys)
    data = pa.table({"id": [1, 2, 3]})
    parquet = io.BytesIO()
    pq.write_table(data, parquet)
    imported = {
        f"{lakebin.storage.url}/landing/part-0.parquet",
        f"{lakebin.warehouse}/landing/part-1.parquet",
    }
    for file in imported:
        lakebin.storage.write(file, parquet.getvalue())
    catalog.create_namespace("sales")
    table = catalog.create_table("sales.orders", data.schema)
    table.add_files(sorted(imported))
    table.append(data)

    lakebin.drop(ORDERS)
    assert imported <= lakebin.storage.list_files(lakebin.storage.url)
    lakebin.empty_bin()
    assert lakebin.storage.list_files(lakebin.storage.url) == imported


@pytest.mark.parametrize("version", [1, 2])
def test_preview_counts_the_rows(lakebin, catalog, version):
    create_orders(catalog, version=version).delete("id = 100")

    assert lakebin.run_json("table", "preview", ORDERS, "--count")["rows"] == 11


def drop_in_console(console):
    console.wait_for_text("Keeps 7 days")
    console.press_keys("t")
    console.wait_for_text("sales")
    console.press_keys(ENTER)
    console.wait_for_text("orders")
    console.press_keys("d")
    console.wait_for_text("Cancel")
    console.press_keys("y")
    console.wait_for_text("is in the bin")


def recover_in_console(console):
    # The first Escape closes the progress dialog of the drop's `retain` job.
    console.wait_for_text("Retained")
    console.press_keys(ESCAPE, ESCAPE, ESCAPE, "m")
    console.wait_for_text("More: prod")
    console.press_keys(ENTER)
    console.wait_for_text("sales.orders")
    console.press_keys("r")
    console.wait_for_text("Recovered")


def test_drop_and_recover_in_the_console(lakebin, catalog):
    before = read_contents(create_orders(catalog))

    with open_console(lakebin) as console:
        drop_in_console(console)
        assert not catalog.table_exists("sales.orders")
        recover_in_console(console)

    assert read_contents(catalog.load_table("sales.orders")) == before


@pytest.mark.parametrize("lakebin", ["minio"], indirect=True)
def test_java_catalog_with_v3_and_gzipped_metadata(lakebin, spark_session):
    spark = Spark.connect_jdbc(spark_session, lakebin)
    spark.sql("CREATE NAMESPACE sales")
    spark.sql("""
        CREATE TABLE sales.orders (id bigint) USING iceberg TBLPROPERTIES (
            'format-version' = '3',
            'write.delete.mode' = 'merge-on-read',
            'write.metadata.compression-codec' = 'gzip'
        )
    """)
    spark.sql("INSERT INTO sales.orders SELECT id FROM range(10)")
    spark.sql("DELETE FROM sales.orders WHERE id = 3")
    select = "SELECT id, _row_id FROM sales.orders ORDER BY id"
    before = spark.sql(select)
    assert any(file.endswith(".gz.metadata.json") for file in lakebin.list_files())
    assert any(file.endswith(".puffin") for file in lakebin.list_files())

    lakebin.enable_bin()
    lakebin.drop(ORDERS)
    assert spark.sql("SHOW TABLES IN sales") == []

    lakebin.recover(ORDERS)
    assert spark.sql(select) == before
    assert lakebin.run_json("table", "preview", ORDERS, "--count")["rows"] == 9
    spark.sql("INSERT INTO sales.orders VALUES (10)")

    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert lakebin.list_files() == set()
    # Java's V0 schema lacks this column, and other programs share the table.
    assert "iceberg_type" not in lakebin.list_catalog_columns()
