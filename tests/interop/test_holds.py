"""A hold keeps an entry's files until an administrator lifts it, also after a recovery."""

from datetime import timedelta

import pytest

from support.clock_offset import offset_clock
from support.lakes import (
    DELTA_LAKES,
    ICEBERG_LAKES,
    ORDERS,
    get_batch_ids,
    on_lakes,
    run_command,
    scan_snapshots,
)
from support.server_calls import wait_for_optimizer_run

pytest_plugins = ["support.lake_fixtures"]

AS_EDITOR = ("--as-user", "editor")
DROP_TABLE = ("table", "drop", ORDERS)
DROP_PARTITION = ("table", "drop-partition", ORDERS, "region=north")


def hold_and_recover(lake, command, *recover_flags):
    """Puts the entry that `command` creates on hold, recovers it and returns its id."""
    entry_id = lake.create_entry(*command)
    lake.lakebin.run("bin", "hold", entry_id)
    lake.lakebin.run("bin", "recover", entry_id, *recover_flags, "--yes")
    return entry_id


def get_entry_on_hold(lake):
    [entry] = (entry for entry in lake.lakebin.list_entries() if entry["on_hold"])
    return entry


def test_a_hold_persists_after_a_recovery_and_an_editors_optimizer(lake):
    lake.append(1)
    held_data = lake.read_data_files()
    lake.overwrite(2)
    metadata_location = lake.load_table().metadata_location
    versions = lake.read_versions()
    lake.add_user("edit")
    entry_id = hold_and_recover(lake, lake.clean_history_command, *AS_EDITOR)
    assert lake.read_versions() == versions

    settings = ("--type", "snapshots", "--older-than", "0s", "--retain-last", "1")
    lake.lakebin.run("optimizer", "enable", ORDERS, *settings, *AS_EDITOR)
    with lake.lakebin.serve():
        wait_for_optimizer_run(lake.lakebin)
    with offset_clock(lake.lakebin, timedelta(days=8)):
        lake.lakebin.run("bin", "expire", "--yes")

    assert held_data <= lake.read_data_files()
    assert get_entry_on_hold(lake)["id"] == entry_id
    lake.lakebin.recover(entry_id)
    assert scan_snapshots(lake.load_metadata(metadata_location)) == versions


@on_lakes("iceberg-disk", "delta-disk")
def test_a_recovered_clean_up_keeps_its_files_until_the_hold_is_lifted(lake):
    lake.append(1)
    held_data = lake.read_data_files()
    lake.overwrite(2)
    entry_id = hold_and_recover(lake, lake.clean_history_command)

    lake.lakebin.run(*lake.clean_history_command, "--yes")
    lake.delete_entries()

    assert held_data <= lake.read_data_files()
    lake.lakebin.run_expecting_refusal("bin", "delete", entry_id, "--yes")

    lake.lakebin.run("bin", "unhold", entry_id)
    lake.delete_entries()
    lake.lakebin.run(*lake.clean_history_command, "--yes")
    lake.delete_entries()
    assert not held_data & lake.read_data_files()
    assert lake.read_ids() == get_batch_ids(2)


@on_lakes(*DELTA_LAKES)
def test_a_recovered_vacuum_on_hold_survives_an_engines_vacuum(lake):
    lake.append(1)
    held_data = lake.read_data_files()
    lake.overwrite(2)
    versions = lake.read_versions()
    entry_id = hold_and_recover(lake, lake.clean_history_command)

    assert lake.remove_history()

    assert held_data <= lake.read_data_files()
    lake.lakebin.recover(entry_id)
    # VACUUM adds versions of its own.
    assert versions.items() <= lake.read_versions().items()
    assert get_entry_on_hold(lake)["id"] == entry_id


@pytest.mark.parametrize(
    ("lake", "command"),
    [
        *((kind, DROP_TABLE) for kind in ICEBERG_LAKES + DELTA_LAKES),
        ("iceberg-disk", DROP_PARTITION),
        ("delta-disk", DROP_PARTITION),
    ],
    indirect=["lake"],
    ids=lambda value: value if isinstance(value, str) else value[1],
)
def test_a_recovered_drop_on_hold_survives_an_engines_clean_up(lake, command):
    lake.append(1)
    held_files = {
        url: lake.storage.read(url)
        for url in lake.list_files()
        if url.endswith(".parquet") and (command == DROP_TABLE or "=north/" in url)
    }
    dropped_id = hold_and_recover(lake, command)
    assert lake.read_ids() == get_batch_ids(1)

    lake.overwrite(2)
    lake.remove_history()

    assert set(held_files.values()) <= lake.read_data_files()
    entry = get_entry_on_hold(lake)
    assert entry["kind"] == "files"
    assert entry["id"] != dropped_id

    lake.lakebin.recover(entry["id"])
    assert {url: lake.storage.read(url) for url in held_files} == held_files
    assert lake.read_ids() == get_batch_ids(2)


@on_lakes("iceberg-disk", "delta-disk")
def test_a_recovered_table_on_hold_survives_a_purge(lake):
    lake.append(1)
    held_data = lake.read_data_files()
    hold_and_recover(lake, DROP_TABLE)

    purge = run_command(lake.lakebin, *DROP_TABLE, "--purge", "--yes")

    assert held_data <= lake.read_data_files()
    assert purge.returncode in (0, 3), purge.stderr
    assert get_entry_on_hold(lake)["kind"] == "files"


@on_lakes("iceberg-disk", "delta-disk")
def test_lifting_the_hold_of_a_recovered_table_keeps_its_live_files(lake):
    lake.append(1)
    lake.add_user("edit")
    hold_and_recover(lake, DROP_TABLE, *AS_EDITOR)

    entry_id = get_entry_on_hold(lake)["id"]
    lake.lakebin.run_expecting_refusal("bin", "unhold", entry_id, *AS_EDITOR)
    lake.lakebin.run("bin", "unhold", entry_id)
    lake.delete_entries()

    assert lake.read_ids() == get_batch_ids(1)
    assert lake.list_files(f"{lake.warehouse}/.Trash") == set()


def postdate_new_entries(lake):
    """Records a change two days ahead, which is a lower bound for later entry times."""
    lake.append(1, name="sales.other")
    with offset_clock(lake.lakebin, timedelta(days=2)):
        lake.lakebin.run("table", "set", "prod.sales.other", "owner=test", "--yes")


def list_held_files_entries(lake):
    entries = lake.lakebin.list_entries()
    return [each for each in entries if each["on_hold"] and each["kind"] == "files"]


def test_each_postdated_drop_on_hold_gets_a_held_files_entry(lake):
    lake.append(1)
    postdate_new_entries(lake)
    hold_and_recover(lake, DROP_TABLE)
    lake.append(2)
    held_data = lake.read_data_files(lake.get_location())

    hold_and_recover(lake, DROP_TABLE)

    assert len(list_held_files_entries(lake)) == 2
    assert lake.read_ids() == get_batch_ids(1, 2)
    lake.overwrite(3)
    lake.remove_history()
    assert held_data <= lake.read_data_files()


def test_two_postdated_partitions_on_hold_are_both_recovered(lake):
    lake.append(1)
    postdate_new_entries(lake)
    held_data = lake.read_data_files(lake.get_location())
    entry_ids = [
        lake.create_entry("table", "drop-partition", ORDERS, f"region={region}")
        for region in ("north", "south")
    ]
    for entry_id in entry_ids:
        lake.lakebin.run("bin", "hold", entry_id)

    for entry_id in reversed(entry_ids):
        lake.lakebin.recover(entry_id)

    assert len(list_held_files_entries(lake)) == 2
    assert lake.read_ids() == get_batch_ids(1)
    lake.overwrite(2)
    lake.remove_history()
    assert held_data <= lake.read_data_files()


def test_a_refused_recovery_creates_no_held_files_entry(lake):
    lake.append(1)
    lake.add_user("edit")
    entry_id = lake.create_entry(*DROP_TABLE)
    lake.lakebin.run("bin", "hold", entry_id)
    lake.append(2)
    lake.append(3, name="sales.other")
    files = lake.list_files()

    flags = ("--rename-existing", "prod.sales.other", *AS_EDITOR, "--yes")
    lake.lakebin.run_expecting_refusal("bin", "recover", entry_id, *flags)

    assert [entry["id"] for entry in lake.lakebin.list_entries()] == [entry_id]
    assert lake.list_files() == files
    assert lake.read_ids() == get_batch_ids(2)
    assert lake.read_ids("sales.other") == get_batch_ids(3)
