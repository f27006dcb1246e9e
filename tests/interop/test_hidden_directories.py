"""A directory named `_name=value` is cleaned only if `_name` is a partition column."""

import pyarrow as pa

from support.lakes import DELTA_LAKES, ORDERS, TABLE, get_batch_ids, on_lakes

pytest_plugins = ["support.lake_fixtures"]

CLEAN = ("clean", "orphans", ORDERS, "--yes")


@on_lakes("iceberg-disk", *DELTA_LAKES)
def test_a_hidden_directory_that_is_not_a_partition_is_kept(lake):
    lake.append(1)
    hidden_files = {
        lake.write_orphan("_export_date=2026-01-01/export.parquet"),
        lake.write_orphan("region=north/_attempt=1/part.parquet"),
        lake.write_orphan("data/_region=north/part.parquet"),
        lake.write_orphan(".staging=1/part.parquet"),
    }
    orphan = lake.write_orphan("region=north/orphan.parquet")

    lake.lakebin.run(*CLEAN)
    lake.delete_entries()

    assert hidden_files <= lake.list_files()
    assert orphan not in lake.list_files()
    assert lake.read_ids() == get_batch_ids(1)


@on_lakes("delta-disk")
def test_vacuum_cleans_a_partition_column_with_a_leading_underscore(lake):
    rows = pa.table({"id": [1], "_day": ["monday"]})
    lake.engine.write(lake.get_location(), rows, partition_by=["_day"])
    orphan = lake.write_orphan("_day=monday/orphan.parquet")
    hidden_file = lake.write_orphan("_day_export=monday/export.parquet")

    lake.lakebin.run(*CLEAN)
    lake.delete_entries()

    assert lake.list_files() & {orphan, hidden_file} == {hidden_file}
    assert lake.read_ids() == [1]


def test_orphan_removal_cleans_a_partition_field_with_a_leading_underscore(lake):
    rows = pa.table({"id": [1], "_day": ["monday"]})
    lake.catalog.create_namespace("sales")
    table = lake.catalog.create_table(TABLE, rows.schema)
    table.update_spec().add_identity("_day").commit()
    table.append(rows)
    orphan = lake.write_orphan("data/_day=monday/orphan.parquet")
    hidden_file = lake.write_orphan("data/_day_export=monday/export.parquet")

    lake.lakebin.run(*CLEAN)
    lake.delete_entries()

    assert lake.list_files() & {orphan, hidden_file} == {hidden_file}
    assert lake.read_ids() == [1]
