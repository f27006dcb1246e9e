"""Losses and wrong results that arise after a command has reported success."""

import json
from uuid import uuid4

from support.lakes import ORDERS, TABLE, get_batch_ids, on_lakes, scan_ids
from support.server_calls import commit_updates
from support.sites import IcebergSite, create_lakebin
from support.storage import Disk

pytest_plugins = ["support.lake_fixtures"]


def list_lost_commits(lake):
    records = lake.lakebin.run_json("audit")
    return [
        each["subject"] for each in records if each["action"] == "table.commit_lost"
    ]


@on_lakes("delta-minio")
def test_a_commit_that_is_overwritten_later_is_reported_once(lake):
    lake.append(1, 2)
    competing_files = lake.prepare_append(3)
    lake.lakebin.restore(ORDERS, 0)
    lake.lakebin.run("bin", "expire", "--yes")
    assert list_lost_commits(lake) == []

    for url, content in competing_files.items():
        lake.storage.write(url, content)
    assert lake.read_ids() == get_batch_ids(1, 2, 3)
    for _ in range(2):
        lake.lakebin.run("bin", "expire", "--yes")

    assert list_lost_commits(lake) == [ORDERS]


@on_lakes("delta-minio")
def test_a_successor_with_the_same_version_is_no_lost_commit(lake):
    lake.append(1, 2)
    lake.lakebin.restore(ORDERS, 0)
    lake.lakebin.drop(ORDERS)
    lake.append(3, 4, 5)

    lake.lakebin.run("bin", "expire", "--yes")

    assert list_lost_commits(lake) == []


@on_lakes("delta-disk")
def test_a_restore_says_that_uniform_readers_lag(lake):
    lake.append(1, 2)
    first_commit = f"{lake.get_location()}/_delta_log/{0:020}.json"
    actions = [
        json.loads(line) for line in lake.storage.read(first_commit).splitlines()
    ]
    [metadata] = (action["metaData"] for action in actions if "metaData" in action)
    metadata["configuration"]["delta.universalFormat.enabledFormats"] = "iceberg"
    lake.storage.write(first_commit, "\n".join(map(json.dumps, actions)).encode())

    output = lake.lakebin.run("table", "restore", ORDERS, "--version", "0", "--yes")

    assert "its iceberg readers see this change only after" in output
    assert lake.read_ids() == get_batch_ids(1)


@on_lakes("iceberg-disk", "iceberg-minio")
def test_an_engines_drop_returns_after_the_files_are_retained(lake):
    lake.append(1, 2, 3)
    data = lake.read_data_files()
    with lake.lakebin.serve() as server:
        server.connect_pyiceberg().drop_table(TABLE)
        server.process.kill()

    assert lake.read_data_files(f"{lake.warehouse}/.Trash") == data
    lake.append(4)
    assert lake.remove_unreferenced_files()
    lake.lakebin.run("bin", "recover", ORDERS, "--as", "sales.recovered", "--yes")
    assert lake.read_ids("sales.recovered") == get_batch_ids(1, 2, 3)


def test_row_counts_of_versions_ignore_a_wrong_snapshot_summary(lake):
    lake.append(1, 2)
    metadata_location = lake.load_table().metadata_location
    metadata = json.loads(lake.storage.read(metadata_location))
    metadata["snapshots"][-1]["summary"]["total-records"] = "400"
    lake.storage.write(metadata_location, json.dumps(metadata).encode())
    lake.append(3)
    table = lake.load_table()
    expected = [len(scan_ids(table, each.snapshot_id)) for each in table.snapshots()][
        ::-1
    ]

    history = lake.lakebin.run_json("table", "history", ORDERS)
    [changed] = lake.lakebin.run_json("table", "changes", "prod", "--since", "1d ago")

    assert [version["rows"] for version in history] == expected == [6, 4, 2]
    assert [version["rows"] for version in changed["commits"]] == expected
    assert lake.lakebin.run_json("table", "show", ORDERS)["summary"]["rows"] == 6
    entry_id = lake.create_entry("table", "drop", ORDERS)
    assert lake.lakebin.run_json("bin", "show", entry_id)["summary"]["rows"] == 6


def test_a_clean_up_is_deleted_with_its_table_after_a_location_change(lake):
    lake.append(1)
    lake.overwrite(2)
    lake.create_entry(*lake.clean_history_command)
    location = f"{lake.warehouse}/sales/orders-{uuid4().hex}"
    with lake.lakebin.serve() as server:
        update = {"action": "set-location", "location": location}
        assert commit_updates(server, update) == 200
    lake.append(3)
    assert lake.read_ids() == get_batch_ids(2, 3)

    lake.lakebin.run(
        "bin", "delete", lake.create_entry("table", "drop", ORDERS), "--yes"
    )

    assert lake.lakebin.list_entries() == []
    assert lake.list_files() == set()


def test_an_external_table_is_deleted_together_with_its_partition(lake):
    lake.append(1)
    lake.set_properties({"gc.enabled": "false"})
    lake.create_entry("table", "drop-partition", ORDERS, "region=north")
    metadata_location = lake.load_table().metadata_location
    lake.lakebin.drop(ORDERS)

    lake.delete_entries()

    assert lake.lakebin.list_entries() == []
    assert scan_ids(lake.load_metadata(metadata_location)) == [11]


def test_a_backup_run_replaces_a_copy_that_was_overwritten(tmp_path, postgres):
    prod, vault = (
        IcebergSite(name, Disk(tmp_path / name), postgres.create_database())
        for name in ("prod", "vault")
    )
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    lakebin.run("backup", "create", ORDERS, vault.orders, "--yes")
    copy = next(iter(vault.load_table().scan().plan_files())).file.file_path
    vault.storage.write(copy, bytes(len(vault.storage.read(copy))))

    lakebin.run("backup", "create", ORDERS, vault.orders, "--yes")

    assert vault.read_rows() == prod.read_rows()
