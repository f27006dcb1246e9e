"""Delta for Spark reads, and then writes to, the tables that lakebin has changed."""

import shutil
from pathlib import Path

import pytest

from support.sites import DeltaSite, create_lakebin
from support.storage import Disk

NAME = "prod.sales.orders"
INSERTED_ROWS = [(1, "a b"), (2, "a b"), (3, "a b"), (4, "100%"), (5, "100%")]
# The rows after the DELETE, which is the last commit.
CURRENT_ROWS = [row for row in INSERTED_ROWS if row[0] not in (2, 5)]
PROPERTIES = {
    "deletion-vectors": "'delta.enableDeletionVectors' = 'true'",
    "column-mapping": "'delta.columnMapping.mode' = 'name'",
}


class SparkTable:
    """A Delta table with the columns `id` and `region`, accessed by path."""

    def __init__(self, session, path: Path):
        self.session, self.path = session, path
        self.identifier = f"spark_catalog.delta.`{path}`"

    def execute(self, statement):
        """Runs `statement` with the table's identifier in place of `{table}`."""
        return self.session.sql(statement.format(table=self.identifier)).collect()

    def read_rows(self, version=None):
        clause = "" if version is None else f"VERSION AS OF {version}"
        rows = self.execute(f"SELECT id, region FROM {{table}} {clause}")
        return sorted(tuple(row) for row in rows)

    def get_version(self):
        return max(int(file.stem) for file in self.path.glob("_delta_log/*.json"))


@pytest.fixture(scope="module", params=PROPERTIES)
def template(request, spark_session, tmp_path_factory):
    """The directory of a table that Spark wrote. Each test gets a copy."""
    table = SparkTable(spark_session, tmp_path_factory.mktemp("template"))
    has_column_mapping = request.param == "column-mapping"
    partition_column = "area" if has_column_mapping else "region"
    table.execute(f"""
        CREATE TABLE {{table}} (id bigint, {partition_column} string) USING delta
        PARTITIONED BY ({partition_column}) TBLPROPERTIES ({PROPERTIES[request.param]})
    """)
    if has_column_mapping:
        table.execute("ALTER TABLE {table} RENAME COLUMN area TO region")
    values = ", ".join(map(repr, INSERTED_ROWS))
    # One file for each partition, so that the DELETE removes only part of a file.
    table.execute(
        f"INSERT INTO {{table}} SELECT /*+ COALESCE(1) */ * FROM VALUES {values}"
    )
    table.execute("DELETE FROM {table} WHERE id IN (2, 5)")
    has_deletion_vectors = any(table.path.rglob("deletion_vector_*.bin"))
    assert has_deletion_vectors == (request.param == "deletion-vectors")
    return table.path


@pytest.fixture
def prod(tmp_path):
    return DeltaSite("prod", Disk(tmp_path / "prod"))


@pytest.fixture
def vault(tmp_path):
    return DeltaSite("vault", Disk(tmp_path / "vault"))


@pytest.fixture
def lakebin(tmp_path, prod, vault):
    lakebin = create_lakebin(tmp_path, prod, vault)
    lakebin.enable_bin()
    return lakebin


@pytest.fixture
def orders(spark_session, template, prod):
    path = Disk.get_path(prod.delta.get_url("sales/orders"))
    shutil.copytree(template, path)
    return SparkTable(spark_session, path)


def assert_readable_and_writable(lakebin, table, expected_rows, name=NAME):
    assert table.read_rows() == expected_rows

    table.execute("UPDATE {table} SET id = 9 WHERE id = 1")

    assert table.read_rows() == [*expected_rows[1:], (9, "a b")]
    assert lakebin.count_rows(name) == len(expected_rows)


def test_drop_and_recover(lakebin, orders):
    assert orders.read_rows() == CURRENT_ROWS

    lakebin.drop(NAME)
    assert not (orders.path / "_delta_log").exists()
    lakebin.recover(NAME)

    assert orders.read_rows(orders.get_version() - 1) == INSERTED_ROWS
    assert_readable_and_writable(lakebin, orders, CURRENT_ROWS)


def test_a_pruned_backup_is_read_from_its_checkpoint(
    lakebin, orders, vault, spark_session
):
    backup_name = "vault.sales.orders"
    for _ in range(2):
        lakebin.run("backup", "create", NAME, backup_name, "--history")
    orders.execute("DELETE FROM {table} WHERE id = 3")
    lakebin.run("backup", "create", NAME, backup_name)

    lakebin.run("backup", "prune", backup_name, "--keep", "2", "--yes")
    for entry in lakebin.run_json("bin", "list"):
        lakebin.run("bin", "delete", entry["id"], "--yes")

    path = Disk.get_path(vault.delta.get_url("sales/orders"))
    assert not (path / f"_delta_log/{0:020}.json").exists()
    backup = SparkTable(spark_session, path)
    [listed] = lakebin.run_json("backup", "list")
    expected_rows = [row for row in CURRENT_ROWS if row[0] != 3]
    assert [backup.read_rows(run["version"]) for run in listed["runs"]] == [
        CURRENT_ROWS,
        expected_rows,
    ]
    assert_readable_and_writable(lakebin, backup, expected_rows, backup_name)


def test_restore(lakebin, orders):
    version = orders.get_version()

    lakebin.restore(NAME, version - 1)
    assert orders.read_rows() == INSERTED_ROWS
    [commit] = orders.execute("DESCRIBE HISTORY {table} LIMIT 1")
    assert (commit.version, commit.operation) == (version + 1, "RESTORE")

    lakebin.restore(NAME, version)
    assert_readable_and_writable(lakebin, orders, CURRENT_ROWS)


def test_recover_partition_after_spark_vacuum(lakebin, orders):
    lakebin.run("table", "drop-partition", NAME, "region=a b", "--yes")
    assert orders.read_rows() == [(4, "100%")]

    retention_check = "spark.databricks.delta.retentionDurationCheck.enabled"
    orders.session.conf.set(retention_check, "false")
    try:
        orders.execute("VACUUM {table} RETAIN 0 HOURS")
    finally:
        orders.session.conf.unset(retention_check)
    assert len(list(orders.path.rglob("*.parquet"))) == 1

    lakebin.recover(NAME)
    assert_readable_and_writable(lakebin, orders, CURRENT_ROWS)


def test_backup_and_restore(lakebin, orders, vault):
    lakebin.run("backup", "create", NAME, vault.orders)
    shutil.rmtree(orders.path)
    backup = SparkTable(
        orders.session, Disk.get_path(vault.delta.get_url("sales/orders"))
    )
    assert backup.read_rows() == CURRENT_ROWS

    lakebin.run("backup", "restore", vault.orders, "--as", "prod.sales.restored")

    restored = SparkTable(orders.session, orders.path.with_name("restored"))
    assert_readable_and_writable(lakebin, restored, CURRENT_ROWS, "prod.sales.restored")
