"""One test suite for every catalog type. `direct_catalog` bypasses lakebin."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from uuid import uuid4

import pytest

from support import catalogs
from support.delta import DeltaLake
from support.orders import create_orders, make_batch, read_contents
from support.storage import Bucket, Disk
from support.upstreams import run_reference_rest

pytest_plugins = ["support.upstream_fixtures"]

ORDERS, TABLE = "prod.sales.orders", "sales.orders"
IDS = [10, 11, 20, 21]
ICEBERG, DELTA = ["sql", "rest", "glue"], ["delta", "delta-in-glue"]


@pytest.fixture(params=ICEBERG + DELTA)
def catalog_type(request):
    return request.param


@pytest.fixture
def direct_catalog(catalog_type, request, tmp_path):
    """A catalog with one table, written in two commits."""
    disk, get_fixture = Disk(tmp_path / "storage"), request.getfixturevalue
    direct_catalog = {
        "sql": lambda: catalogs.create_sql_catalog(tmp_path, disk),
        "rest": lambda: get_fixture("reference_catalog"),
        "glue": lambda: catalogs.create_glue_catalog(get_fixture("empty_moto"), disk),
        "delta": lambda: catalogs.create_delta_catalog(disk),
        "delta-in-glue": lambda: catalogs.create_delta_glue_catalog(
            get_fixture("empty_moto"), disk
        ),
    }[catalog_type]()
    direct_catalog.append(TABLE, 1, 2)
    return direct_catalog


@pytest.fixture
def lakebin(direct_catalog, tmp_path):
    return catalogs.create_lakebin_with_bin(tmp_path, direct_catalog)


@pytest.fixture
def other_catalog(catalog_type, lakebin, tmp_path):
    """A second catalog for the same format, on separate storage."""
    disk = Disk(tmp_path / "other")
    if catalog_type in DELTA:
        other_catalog = catalogs.create_delta_catalog(disk)
    else:
        other_catalog = catalogs.create_sql_catalog(tmp_path, disk, "other")
    lakebin.sections["other"] = other_catalog.section
    lakebin.configure()
    lakebin.run("bin", "enable", "other", "--retention", "7d", "--yes")
    return other_catalog


def list_table_files(lakebin):
    """All files except Hadoop's checksums and the directory and database markers."""
    ignored = (".crc", "/", "/_lakebin_database.json")
    return {file for file in lakebin.list_files() if not file.endswith(ignored)}


def test_drop_and_recover(lakebin, direct_catalog):
    uuid, versions = direct_catalog.get_uuid(TABLE), direct_catalog.list_versions(TABLE)
    files = list_table_files(lakebin)

    lakebin.drop(ORDERS)
    assert not direct_catalog.exists(TABLE)
    assert lakebin.list_tables() == []
    assert lakebin.sync() == {ORDERS: None}

    # The receipt in the trash directory is sufficient for a recovery.
    lakebin.state_url += ".new"
    lakebin.configure()
    lakebin.enable_bin()
    lakebin.run("bin", "rebuild", "prod", "--yes")
    lakebin.recover(ORDERS)
    assert (direct_catalog.get_uuid(TABLE), direct_catalog.list_versions(TABLE)) == (
        uuid,
        versions,
    )
    assert list_table_files(lakebin) == files
    direct_catalog.append(TABLE, 3)
    assert direct_catalog.read_ids(TABLE) == [*IDS, 30, 31]
    assert lakebin.sync() == {}


@pytest.mark.parametrize("catalog_type", [*ICEBERG, "delta"])
def test_recover_with_a_new_table_of_the_same_name(lakebin, direct_catalog):
    uuid = direct_catalog.get_uuid(TABLE)
    lakebin.drop(ORDERS)
    direct_catalog.append(TABLE, 3)
    assert "taken" in lakebin.run_expecting_refusal("bin", "recover", ORDERS, "--yes")

    lakebin.run("bin", "recover", ORDERS, "--as", "sales.earlier", "--yes")
    assert direct_catalog.get_uuid("sales.earlier") == uuid
    assert direct_catalog.get_directory(
        "sales.earlier"
    ) != direct_catalog.get_directory(TABLE)
    assert direct_catalog.read_ids(TABLE) == [30, 31]

    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert direct_catalog.read_ids("sales.earlier") == IDS
    assert lakebin.sync() == {}


@pytest.mark.parametrize("catalog_type", ["delta-in-glue"])
def test_recovery_is_refused_while_a_new_table_uses_the_directory(
    lakebin, direct_catalog
):
    lakebin.drop(ORDERS)
    [entry] = lakebin.list_entries()
    direct_catalog.append(TABLE, 3)
    recover = ["bin", "recover", entry["id"], "--as", "sales.earlier", "--yes"]
    assert "another table lies" in lakebin.run_expecting_refusal(*recover)

    lakebin.drop(ORDERS)
    lakebin.run(*recover)
    lakebin.empty_bin()
    assert direct_catalog.read_ids("sales.earlier") == IDS


def test_rename(lakebin, direct_catalog):
    lakebin.run("database", "create", "prod.archive")
    lakebin.sync()

    lakebin.run("table", "rename", ORDERS, "archive.sold")
    assert not direct_catalog.exists(TABLE)
    assert direct_catalog.read_ids("archive.sold") == IDS
    assert lakebin.list_tables() == ["prod.archive.sold"]
    assert lakebin.sync() == {}


def test_permanent_deletion(lakebin, direct_catalog):
    own_files = list_table_files(lakebin)
    direct_catalog.append("sales.orders_2", 3)
    sibling_files = list_table_files(lakebin) - own_files

    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert list_table_files(lakebin) == sibling_files
    assert direct_catalog.read_ids("sales.orders_2") == [30, 31]
    assert lakebin.sync() == {}


def test_database_drop_with_cascade(lakebin, direct_catalog):
    lakebin.configure(trash="move")
    direct_catalog.append("sales.returns", 3)
    assert "not empty" in lakebin.run_expecting_refusal(
        "database", "drop", "prod.sales", "--yes"
    )

    lakebin.run("database", "drop", "prod.sales", "--cascade", "--yes")
    assert not direct_catalog.has_database("sales")
    assert lakebin.run_json("database", "list", "prod") == []

    lakebin.recover("prod.sales")
    assert (
        direct_catalog.read_ids(TABLE),
        direct_catalog.read_ids("sales.returns"),
    ) == (IDS, [30, 31])
    assert lakebin.sync() == {}


def test_drop_and_recover_partition(lakebin, direct_catalog):
    lakebin.run("table", "drop-partition", ORDERS, "region=north", "--yes")
    assert direct_catalog.read_ids(TABLE) == [11, 21]
    lakebin.run("table", "set", ORDERS, "team=billing")

    [entry] = lakebin.list_entries()
    lakebin.recover(entry["id"])
    direct_catalog.append(TABLE, 3)
    assert direct_catalog.read_ids(TABLE) == [*IDS, 30, 31]

    lakebin.run("table", "drop-partition", ORDERS, "region=south", "--yes")
    lakebin.empty_bin()
    assert direct_catalog.read_ids(TABLE) == [10, 20, 30]
    assert not any("region=south/" in file for file in list_table_files(lakebin))


def test_orphan_removal(lakebin, direct_catalog, catalog_type):
    files = list_table_files(lakebin)
    orphan = direct_catalog.get_directory(TABLE) / "data/stray.parquet"
    orphan.parent.mkdir(exist_ok=True)
    orphan.write_bytes(b"left by a failed job")
    old_timestamp = time.time() - 30 * 24 * 60 * 60
    for file in lakebin.list_files():
        os.utime(Disk.get_path(file), (old_timestamp, old_timestamp))

    lakebin.run(
        "clean", "vacuum" if catalog_type in DELTA else "orphans", ORDERS, "--yes"
    )
    lakebin.empty_bin()
    assert not orphan.exists()
    assert files <= list_table_files(lakebin)
    assert direct_catalog.read_ids(TABLE) == IDS


@pytest.mark.parametrize("bin_command", ["recover", "delete"])
def test_expiry_of_history(lakebin, direct_catalog, catalog_type, bin_command):
    first = direct_catalog.list_versions(TABLE)[0]
    direct_catalog.delete_all_rows(TABLE)
    direct_catalog.append(TABLE, 3)
    if catalog_type in DELTA:
        lakebin.run(
            "clean", "vacuum", ORDERS, "--retain=0s", "--force", ORDERS, "--yes"
        )
    else:
        lakebin.run("clean", "snapshots", ORDERS, "--older-than=0s", "--yes")
        assert first not in direct_catalog.list_versions(TABLE)
    direct_catalog.append(TABLE, 4)

    [entry] = lakebin.list_entries()
    lakebin.run("bin", bin_command, entry["id"], "--yes")
    assert direct_catalog.read_ids(TABLE) == [30, 31, 40, 41]
    if bin_command == "recover":
        assert direct_catalog.read_ids(TABLE, first) == [10, 11]
    else:
        assert sum(file.endswith(".parquet") for file in lakebin.list_files()) == 4
    assert lakebin.sync() == {}


def test_restore(lakebin, direct_catalog):
    first, second = direct_catalog.list_versions(TABLE)

    lakebin.restore(ORDERS, first)
    assert direct_catalog.read_ids(TABLE) == [10, 11]
    lakebin.restore(ORDERS, second)
    direct_catalog.append(TABLE, 3)
    assert direct_catalog.read_ids(TABLE) == [*IDS, 30, 31]


@pytest.mark.parametrize("direction", ["from", "into"])
def test_backup(lakebin, direct_catalog, other_catalog, direction):
    other_catalog.append(TABLE, 1, 2)
    endpoints = [("prod", direct_catalog), ("other", other_catalog)]
    (source_name, source), (target_name, target) = (
        endpoints if direction == "from" else reversed(endpoints)
    )
    name, backup = f"{source_name}.{TABLE}", f"{target_name}.vault.orders"

    lakebin.run("backup", "create", name, backup, "--history")
    source.delete_all_rows(TABLE)
    for batch in (3, 4):
        source.append(TABLE, batch)
        lakebin.run("backup", "create", name, backup)
    directory = source.get_directory(TABLE)
    source.unregister(TABLE)
    shutil.rmtree(directory, ignore_errors=True)

    first, *runs = target.list_versions("vault.orders")
    assert target.read_ids("vault.orders", first) == [10, 11]
    assert [target.read_ids("vault.orders", run) for run in runs] == [
        IDS,
        [30, 31],
        [30, 31, 40, 41],
    ]
    lakebin.run("backup", "verify", backup)
    restored = f"{source_name}.sales.restored"
    lakebin.run("backup", "restore", backup, restored, "--version", str(runs[0]))
    source.append("sales.restored", 5)
    assert source.read_ids("sales.restored") == [*IDS, 50, 51]
    lakebin.run("backup", "prune", backup, "--keep=1", "--yes")
    assert target.read_ids("vault.orders") == [30, 31, 40, 41]


def test_roles(lakebin, direct_catalog):
    direct_catalog.append("hr.salaries", 3)
    for user, role in [("reader", "read"), ("editor", "edit")]:
        lakebin.run("user", "add", user)
        lakebin.run("user", "grant", user, role, "prod.sales")
    reader, editor = "--as-user=reader", "--as-user=editor"

    listed = lakebin.run_json("table", "list", "prod", reader)
    assert [row["name"] for row in listed] == [ORDERS]
    lakebin.run_expecting_refusal("table", "drop", ORDERS, "--yes", reader)
    lakebin.run_expecting_refusal("table", "drop", "prod.hr.salaries", "--yes", editor)
    lakebin.run("table", "drop", ORDERS, "--yes", editor)
    lakebin.run_expecting_refusal("bin", "recover", ORDERS, "--yes", reader)
    lakebin.run_expecting_refusal("bin", "delete", ORDERS, "--yes", editor)
    lakebin.run("bin", "recover", ORDERS, "--yes", editor)
    assert direct_catalog.read_ids(TABLE) == IDS


def test_a_direct_drop_is_detected_at_its_last_commit(
    lakebin, direct_catalog, catalog_type
):
    assert lakebin.sync() == {}
    direct_catalog.append(TABLE, 3)
    direct_catalog.unregister(TABLE)

    if catalog_type == "delta":  # the drop deleted the table's directory
        assert lakebin.sync() == {ORDERS: "lost"}
    else:
        assert lakebin.sync() == {ORDERS: "intact"}
        lakebin.recover(ORDERS)
        assert direct_catalog.read_ids(TABLE) == [*IDS, 30, 31]
        assert lakebin.sync() == {}


@pytest.mark.parametrize("catalog_type", ICEBERG)
def test_a_table_that_was_replaced_directly_is_detected(lakebin, direct_catalog):
    lakebin.sync()
    direct_catalog.unregister(TABLE)
    direct_catalog.append(TABLE, 3)
    assert lakebin.sync() == {ORDERS: "intact"}

    lakebin.run("bin", "recover", ORDERS, "--as", "sales.earlier", "--yes")
    assert (
        direct_catalog.read_ids("sales.earlier"),
        direct_catalog.read_ids(TABLE),
    ) == (IDS, [30, 31])

    # Local disk has no old versions.
    direct_catalog.client.purge_table("sales.earlier")
    assert lakebin.sync() == {"prod.sales.earlier": "lost"}
    lakebin.empty_bin()
    assert direct_catalog.read_ids(TABLE) == [30, 31]


def test_a_direct_rename_is_not_detected_as_a_drop(lakebin, direct_catalog):
    lakebin.sync()
    direct_catalog.rename(TABLE, "sales.sold")
    direct_catalog.append("sales.sold", 3)

    assert lakebin.sync() == {}
    assert lakebin.list_tables() == ["prod.sales.sold"]


def test_status_reports_drop_coverage(lakebin):
    status = lakebin.run_json("bin", "status", "prod")
    status_text = " ".join(lakebin.run("bin", "status", "prod").split())
    assert set(status["coverage"]) == {"caught", "noticed", "advice"}
    assert all(text and text in status_text for text in status["coverage"].values())


@pytest.mark.parametrize("catalog_type", ["delta"])
def test_a_direct_drop_is_detected_when_a_copy_exists(lakebin, direct_catalog):
    shutil.copytree(
        direct_catalog.get_directory(TABLE), direct_catalog.get_directory("sales.copy")
    )
    lakebin.sync()

    direct_catalog.unregister(TABLE)
    assert lakebin.sync() == {ORDERS: "lost"}


@pytest.fixture
def versioned_bucket(minio):
    bucket = Bucket(minio)
    bucket.client.put_bucket_versioning(
        Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"}
    )
    return bucket


@pytest.fixture(params=ICEBERG)
def versioned_catalog(request, versioned_bucket, tmp_path):
    if request.param == "sql":
        yield catalogs.create_sql_catalog(tmp_path, versioned_bucket)
    elif request.param == "glue":
        yield catalogs.create_glue_catalog(
            request.getfixturevalue("empty_moto"), versioned_bucket
        )
    else:
        warehouse = catalogs.get_warehouse_url(versioned_bucket)
        with run_reference_rest(
            tmp_path, warehouse, versioned_bucket.properties
        ) as uri:
            yield catalogs.create_rest_catalog(uri, versioned_bucket)


def test_a_direct_purge_is_detected_and_undeleted(versioned_catalog, tmp_path):
    direct_catalog = versioned_catalog
    lakebin = catalogs.create_lakebin_with_bin(tmp_path, direct_catalog)
    table = create_orders(direct_catalog.client)
    lakebin.sync()
    table.append(make_batch(3))
    before, files = read_contents(table), list_table_files(lakebin)

    direct_catalog.client.purge_table(TABLE)
    assert list_table_files(lakebin) == set()
    assert lakebin.sync() == {ORDERS: "repairable"}

    lakebin.recover(ORDERS)
    assert read_contents(direct_catalog.client.load_table(TABLE)) == before
    assert list_table_files(lakebin) == files


def test_a_deleted_delta_directory_is_detected_and_undeleted(
    versioned_bucket, tmp_path
):
    lakebin = catalogs.ConfiguredLakebin(tmp_path, versioned_bucket, prod={})
    delta = DeltaLake(lakebin)
    delta.write("sales/orders", catalogs.make_two_rows(1))
    lakebin.sync()
    delta.write("sales/orders", catalogs.make_two_rows(2))

    for file in lakebin.list_files():
        versioned_bucket.client.delete_object(
            Bucket=versioned_bucket.name, Key=versioned_bucket.get_key(file)
        )
    assert lakebin.sync() == {ORDERS: "repairable"}

    lakebin.recover(ORDERS)
    assert [row["id"] for row in delta.read_rows("sales/orders")] == IDS


def test_sync_reads_no_metadata_of_unchanged_tables(tmp_path):
    direct_catalog = catalogs.create_sql_catalog(tmp_path, Disk(tmp_path / "storage"))
    direct_catalog.append(TABLE)
    lakebin = catalogs.create_lakebin_with_bin(tmp_path, direct_catalog)
    template = Disk.get_path(
        direct_catalog.client.load_table(TABLE).metadata_location
    ).read_text()
    uuid, root = (
        direct_catalog.get_uuid(TABLE),
        direct_catalog.get_directory(TABLE).parent,
    )
    files = {f"t{n}": root / f"t{n}.metadata.json" for n in range(1, 10_000)}

    def write_new_tables():
        for file in files.values():
            file.write_text(template.replace(uuid, str(uuid4())))

    write_new_tables()
    with closing(sqlite3.connect(tmp_path / "prod.db")) as database, database:
        database.executemany(
            "INSERT INTO iceberg_tables"
            " (catalog_name, table_namespace, table_name, metadata_location)"
            " VALUES ('prod', 'sales', ?, ?)",
            [(name, f"file://{file}") for name, file in files.items()],
        )
    assert "10,000 tables" in lakebin.run("bin", "sync", "prod")

    # Each file gets a new UUID, so a sync that reads one reports its table as dropped.
    write_new_tables()
    moved = files["t1"].rename(root / "moved.metadata.json")
    with closing(sqlite3.connect(tmp_path / "prod.db")) as database, database:
        database.execute(
            "UPDATE iceberg_tables SET metadata_location = ? WHERE table_name = 't1'",
            [f"file://{moved}"],
        )
    assert list(lakebin.sync()) == ["prod.sales.t1"]
