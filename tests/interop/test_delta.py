"""Delta tables, public ones and those that `deltalake` writes, in a Delta catalog."""

import pyarrow as pa
import pytest
from deltalake import TableFeatures

from support.delta import DeltaLake, load_public_tables
from support.storage import Disk

PUBLIC_TABLES = load_public_tables()
# These tables have a log but no data files.
LOG_ONLY = {"table-with-domain-metadata", "with_checkpoint_no_last_checkpoint"}
# `deltalake` does not write identity columns, row tracking or clustering.
NOT_WRITABLE = {"checkpoint-v2-table", "table_with_liquid_clustering"}

NAME, DIRECTORY = "prod.sales.orders", "sales/orders"
REGIONS = ["north east", "100%", "#1", "Gävle", "a%20b", None]

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)


def parametrize_public_tables(predicate=lambda table: True):
    names = [name for name, table in PUBLIC_TABLES.items() if predicate(table)]
    return pytest.mark.parametrize("public_table", names, indirect=True)


@pytest.fixture
def delta(lakebin):
    return DeltaLake(lakebin)


@pytest.fixture
def public_table(request, delta):
    """A copy of a public table, as NAME."""
    table = PUBLIC_TABLES[request.param]
    table.copy_to(Disk.get_path(delta.get_url(DIRECTORY)))
    return table


@pytest.fixture
def orders(delta):
    """The rows of NAME, written in versions 0 and 1."""
    for day in (1, 2):
        delta.write(DIRECTORY, make_batch(day), partition_by=["region"])
    return delta.read_rows(DIRECTORY)


def make_batch(day):
    ids = [day * 100 + n for n in range(len(REGIONS))]
    return pa.table({"id": ids, "region": REGIONS})


def list_table_files(lakebin):
    """All files except the marker of an empty database."""
    return lakebin.list_files() - {f"{lakebin.warehouse}/sales/_lakebin_database.json"}


def run_vacuum(lakebin, *flags):
    lakebin.run(
        "clean", "vacuum", NAME, "--retain", "0s", "--force", NAME, "--yes", *flags
    )


def run_deltalake_vacuum(delta, dry_run):
    return delta.load_table(DIRECTORY).vacuum(
        retention_hours=0, enforce_retention_duration=False, full=True, dry_run=dry_run
    )


def assert_accepts_append(lakebin, delta, directory=DIRECTORY, name=NAME):
    before = delta.read(directory)
    delta.write(directory, before.slice(0, 1))
    assert (
        len(delta.read_rows(directory)) == lakebin.count_rows(name) == len(before) + 1
    )


def test_the_public_tables_exist():
    assert PUBLIC_TABLES, (
        "set LAKEBIN_DELTA_TABLES to the directory of public Delta tables"
    )
    directory = next(iter(PUBLIC_TABLES.values())).source.parent
    assert set(PUBLIC_TABLES) == {
        log.parent.name for log in directory.glob("*/_delta_log")
    }


@on_disk
@parametrize_public_tables()
def test_public_drop_and_recover(lakebin, public_table):
    files = list_table_files(lakebin)
    assert lakebin.count_rows(NAME) == public_table.row_count

    lakebin.drop(NAME)
    assert lakebin.list_entry_names() == [NAME]
    flags = []
    if public_table.source.name in LOG_ONLY:
        lakebin.run_expecting_refusal("bin", "recover", NAME, "--yes")
        flags = ["--allow-missing"]
    lakebin.run("bin", "recover", NAME, "--yes", *flags)

    assert lakebin.count_rows(NAME) == public_table.row_count
    assert list_table_files(lakebin) == files


@on_disk
@parametrize_public_tables(lambda table: table.source.name not in LOG_ONLY)
def test_public_vacuum(lakebin, delta, public_table):
    before = delta.read_rows(DIRECTORY)

    run_vacuum(lakebin)
    assert lakebin.count_rows(NAME) == public_table.row_count
    if lakebin.list_entries():
        lakebin.empty_bin()

    assert lakebin.count_rows(NAME) == public_table.row_count
    assert delta.read_rows(DIRECTORY) == before


@on_disk
@parametrize_public_tables(lambda table: table.source.name in LOG_ONLY)
def test_public_vacuum_without_data_files(lakebin, public_table):
    run_vacuum(lakebin)
    if lakebin.list_entries():
        lakebin.empty_bin()

    assert lakebin.count_rows(NAME) == public_table.row_count


@on_disk
@parametrize_public_tables(lambda table: table.restorable)
def test_public_restore(lakebin, delta, public_table):
    latest, earlier = (
        delta.read_rows(DIRECTORY),
        delta.read_rows(DIRECTORY, public_table.version - 1),
    )
    version_flags = ("--version", str(public_table.version - 1))
    assert lakebin.count_rows(NAME, *version_flags) == public_table.earlier_row_count

    lakebin.restore(NAME, public_table.version - 1)
    assert lakebin.count_rows(NAME) == public_table.earlier_row_count
    assert delta.read_rows(DIRECTORY) == earlier

    lakebin.restore(NAME, public_table.version)
    assert lakebin.count_rows(NAME) == public_table.row_count
    assert delta.read_rows(DIRECTORY) == latest
    assert delta.load_table(DIRECTORY).version() == public_table.version + 2

    if public_table.source.name not in NOT_WRITABLE:
        assert_accepts_append(lakebin, delta)


@on_disk
@parametrize_public_tables(lambda table: table.version > 0 and not table.restorable)
def test_public_restore_is_refused(lakebin, public_table):
    files = list_table_files(lakebin)
    version_flags = ("--version", str(public_table.version - 1))

    lakebin.run_expecting_refusal("table", "restore", NAME, *version_flags, "--yes")

    assert list_table_files(lakebin) == files
    assert lakebin.count_rows(NAME) == public_table.row_count
    if public_table.earlier_row_count is not None:
        assert (
            lakebin.count_rows(NAME, *version_flags) == public_table.earlier_row_count
        )


def test_drop_recover_and_delete(lakebin, delta, orders):
    lakebin.drop(NAME)
    assert not lakebin.storage.list_files(delta.get_url(f"{DIRECTORY}/_delta_log"))

    lakebin.recover(NAME)
    assert delta.read_rows(DIRECTORY) == orders
    assert_accepts_append(lakebin, delta)

    lakebin.drop(NAME)
    lakebin.empty_bin()
    assert list_table_files(lakebin) == set()
    lakebin.run("database", "drop", "prod.sales", "--yes")
    if lakebin.list_entries():
        lakebin.empty_bin()
    assert lakebin.list_files() == set()


def test_recover_with_a_new_table_of_the_same_name(lakebin, delta, orders):
    lakebin.drop(NAME)
    delta.write(DIRECTORY, make_batch(3), partition_by=["region"])
    new = delta.read_rows(DIRECTORY)

    lakebin.run("bin", "recover", NAME, "--as", "prod.sales.old", "--yes")
    assert delta.read_rows("sales/old") == orders
    assert_accepts_append(lakebin, delta, "sales/old", "prod.sales.old")

    lakebin.drop("prod.sales.old")
    lakebin.empty_bin()
    assert delta.read_rows(DIRECTORY) == new
    lakebin.drop(NAME)
    lakebin.empty_bin()
    assert list_table_files(lakebin) == set()


def test_rename(lakebin, delta, orders):
    lakebin.run("table", "rename", NAME, "prod.sales.renamed", "--yes")

    assert delta.read_rows("sales/renamed") == orders
    assert not lakebin.storage.list_files(delta.get_url(DIRECTORY))
    assert_accepts_append(lakebin, delta, "sales/renamed", "prod.sales.renamed")


def test_dropped_partitions_are_recoverable_after_deltalake_vacuum(
    lakebin, delta, orders
):
    remaining_rows = orders
    for region in REGIONS:
        lakebin.run(
            "table", "drop-partition", NAME, f"region={region or 'null'}", "--yes"
        )
        remaining_rows = [row for row in remaining_rows if row["region"] != region]
        assert delta.read_rows(DIRECTORY) == remaining_rows

    run_deltalake_vacuum(delta, dry_run=False)
    for entry in lakebin.list_entries():
        lakebin.recover(entry["id"])

    assert delta.read_rows(DIRECTORY) == orders
    assert_accepts_append(lakebin, delta)


def test_vacuum_finds_what_deltalake_finds(lakebin, delta, orders, tmp_path):
    delta.write(DIRECTORY, make_batch(3), mode="overwrite")
    root = delta.get_url(DIRECTORY)
    lakebin.storage.write(f"{root}/untracked.parquet", b"x")
    lakebin.storage.write(f"{root}/_hidden/kept", b"x")
    rows, files = delta.read_rows(DIRECTORY), lakebin.storage.list_files(root)
    expected = {f"{root}/{path}" for path in run_deltalake_vacuum(delta, dry_run=True)}
    assert len(expected) == len(orders) + 1

    lakebin.run_expecting_refusal("clean", "vacuum", NAME, "--retain", "0s", "--yes")
    run_vacuum(lakebin, "--list", str(tmp_path / "list"))
    assert set((tmp_path / "list").read_text().splitlines()) == expected

    lakebin.empty_bin()
    assert files - lakebin.storage.list_files(root) == expected
    assert delta.read_rows(DIRECTORY) == rows


def test_restore_recovers_vacuumed_files(lakebin, delta, orders):
    delta.write(DIRECTORY, make_batch(3), mode="overwrite")
    run_vacuum(lakebin)

    lakebin.restore(NAME, 1, "--recover-files")

    assert delta.read_rows(DIRECTORY) == orders


def test_log_is_trimmed_up_to_a_checkpoint(lakebin, delta, orders):
    trim = ("clean", "log", NAME, "--older-than", "0s", "--yes")
    assert lakebin.run_json(*trim)["files"] == 0
    delta.write(DIRECTORY, make_batch(3))
    delta.load_table(DIRECTORY).create_checkpoint()
    delta.write(DIRECTORY, make_batch(4))
    rows = delta.read_rows(DIRECTORY)

    lakebin.run(*trim)
    lakebin.empty_bin()

    log = lakebin.storage.list_files(delta.get_url(f"{DIRECTORY}/_delta_log"))
    commits = {int(url[-25:-5]) for url in log if url.endswith(".json")}
    assert commits == {2, 3}
    assert delta.read_rows(DIRECTORY) == rows
    assert_accepts_append(lakebin, delta)


def test_set_a_property(lakebin, delta, orders):
    lakebin.run("table", "set", NAME, "delta.logRetentionDuration=10d", "--yes")

    # The only interval syntax that every engine parses.
    properties = delta.load_table(DIRECTORY).metadata().configuration
    assert properties["delta.logRetentionDuration"] == "interval 10 days"
    assert delta.read_rows(DIRECTORY) == orders
    assert_accepts_append(lakebin, delta)


def test_an_added_table_keeps_its_files(lakebin, delta):
    external_location = f"{lakebin.storage.url}/outside/orders"
    delta.write(external_location, make_batch(1), partition_by=["region"])
    files = lakebin.storage.list_files(external_location)

    lakebin.run("database", "create", "prod.sales")
    lakebin.run("table", "add", NAME, external_location, "--yes")
    lakebin.drop(NAME)
    lakebin.recover(NAME)
    assert lakebin.count_rows(NAME) == len(REGIONS)

    lakebin.drop(NAME)
    lakebin.empty_bin()
    assert lakebin.storage.list_files(external_location) == files


def test_restore_undoes_an_overwrite_of_the_schema(lakebin, delta, orders):
    bad = make_batch(3).append_column("note", pa.array(["bad"] * len(REGIONS)))
    delta.write(DIRECTORY, bad, mode="overwrite", schema_mode="overwrite")

    lakebin.restore(NAME, 1)

    assert delta.read_rows(DIRECTORY) == orders
    assert next(delta.load_table(DIRECTORY).history())["operation"] == "RESTORE"
    assert_accepts_append(lakebin, delta)
    delta.load_table(DIRECTORY).create_checkpoint()
    assert (
        len(delta.read_rows(DIRECTORY)) == lakebin.count_rows(NAME) == len(orders) + 1
    )


def test_restore_keeps_an_upgraded_protocol(lakebin, delta, orders):
    delta.load_table(DIRECTORY).alter.add_feature(
        TableFeatures.DeletionVectors, allow_protocol_versions_increase=True
    )
    protocol = delta.load_table(DIRECTORY).protocol()
    assert protocol.min_reader_version == 3

    lakebin.restore(NAME, 0)

    assert delta.load_table(DIRECTORY).protocol() == protocol
    assert delta.read_rows(DIRECTORY) == delta.read_rows(DIRECTORY, 0)
    assert_accepts_append(lakebin, delta)


def test_delete_a_dropped_partition(lakebin, delta, orders):
    lakebin.run("table", "drop-partition", NAME, "region=#1", "--yes")
    lakebin.empty_bin()
    assert len(delta.read_rows(DIRECTORY)) == len(orders) - 2


def test_purge_a_partition(lakebin, delta, orders):
    lakebin.run("table", "drop-partition", NAME, "region=#1", "--purge", "--yes")
    assert len(delta.read_rows(DIRECTORY)) == len(orders) - 2


def test_delete_a_dropped_partition_after_a_restore(lakebin, delta, orders):
    lakebin.run("table", "drop-partition", NAME, "region=#1", "--yes")
    lakebin.restore(NAME, 1, "--recover-files")
    assert delta.read_rows(DIRECTORY) == orders
    if lakebin.list_entries():
        lakebin.empty_bin()
    assert delta.read_rows(DIRECTORY) == orders
