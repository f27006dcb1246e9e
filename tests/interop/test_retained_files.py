"""What the bin lists as recoverable survives the clean-up that an engine runs meanwhile."""

import time
from datetime import timedelta

import pytest

from support.catalogs import make_two_rows
from support.clock_offset import offset_clock
from support.lakes import (
    DELTA_LAKES,
    ICEBERG_LAKES,
    ORDERS,
    TABLE,
    get_batch_ids,
    on_lakes,
    scan_ids,
    scan_snapshots,
)
from support.server_calls import commit_updates
from support.sites import IcebergSite, create_lakebin
from support.storage import Disk

pytest_plugins = ["support.lake_fixtures"]

DELETE_AFTER_COMMIT = {
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "1",
}


def list_tags(table, prefix):
    return sorted(name for name in table.refs() if name.startswith(prefix))


@on_lakes(*ICEBERG_LAKES, *DELTA_LAKES)
def test_cleaned_history_is_recovered_after_an_engine_deleted_its_files(lake):
    lake.append(1)
    lake.overwrite(2)
    versions, files = lake.read_versions(), lake.list_files()

    entry_id = lake.create_entry(*lake.clean_history_command)
    assert files <= lake.list_files()
    assert lake.remove_unreferenced_files()
    lake.lakebin.recover(entry_id)

    # VACUUM adds versions of its own.
    assert versions.items() <= lake.read_versions().items()
    assert lake.list_files(f"{lake.warehouse}/.Trash") == set()


@on_lakes(*ICEBERG_LAKES)
def test_orphans_are_recovered_after_an_engine_deleted_them(lake):
    lake.append(1)
    orphan = lake.write_orphan()
    files, content = lake.list_files(), lake.storage.read(orphan)

    entry_id = lake.create_entry("clean", "orphans", ORDERS)
    assert lake.remove_unreferenced_files() == {orphan}
    lake.lakebin.recover(entry_id)

    assert lake.list_files() == files
    assert lake.storage.read(orphan) == content
    assert lake.read_ids() == get_batch_ids(1)


@on_lakes(*DELTA_LAKES)
def test_a_trimmed_delta_log_is_recovered_after_an_engine_deleted_it(lake):
    lake.engine.write(
        lake.get_location(),
        make_two_rows(1),
        partition_by=["region"],
        configuration={"delta.logRetentionDuration": "interval 1 day"},
    )
    lake.append(2, 3)
    lake.load_table().create_checkpoint()
    versions = lake.read_versions()
    lake.backdate_files(sorted(lake.list_files()))

    entry_id = lake.create_entry("clean", "log", ORDERS, "--older-than", "0s")
    first_commit = f"{lake.get_location()}/_delta_log/{0:020}.json"
    assert first_commit in lake.list_files()
    lake.load_table().cleanup_metadata()
    assert first_commit not in lake.list_files()
    lake.lakebin.recover(entry_id)

    assert lake.read_versions() == versions


@on_lakes("iceberg-disk", "delta-disk")
def test_files_on_disk_are_retained_as_hard_links(lake):
    lake.append(1)
    old_files = [file for file in lake.list_files() if file.endswith(".parquet")]
    lake.overwrite(2)

    lake.create_entry(*lake.clean_history_command)

    assert [Disk.get_path(file).stat().st_nlink for file in old_files] == [2, 2]


@on_lakes("iceberg-disk", "delta-minio")
def test_deleting_a_clean_up_frees_the_originals_and_the_retained_files(lake):
    lake.append(1)
    old_data = lake.read_data_files()
    lake.overwrite(2)

    lake.create_entry(*lake.clean_history_command)
    lake.delete_entries()

    assert not old_data & lake.read_data_files()
    assert lake.list_files(f"{lake.warehouse}/.Trash") == set()
    assert lake.read_ids() == get_batch_ids(2)


def test_expired_snapshots_are_recovered_after_an_engine_expired_later_ones(lake):
    lake.append(1, 2)
    first_snapshot = lake.load_table().snapshots()[0].snapshot_id
    # The files of batch 1 are not in the entry, since the second snapshot has them too.
    entry_id = lake.create_entry(*lake.clean_history_command)

    lake.overwrite(3)
    lake.remove_history()
    lake.lakebin.recover(entry_id)

    assert lake.read_versions()[first_snapshot] == get_batch_ids(1)
    assert lake.read_ids() == get_batch_ids(3)


@pytest.mark.parametrize("removal", ["recover", "delete", "expire"])
def test_the_expiry_tag_is_removed_with_its_entry(lake, removal):
    lake.append(1, 2, 3)
    oldest_survivor = lake.load_table().snapshots()[1].snapshot_id

    entry_id = lake.create_entry(*lake.clean_history_command, "--retain-last", "2")
    table = lake.load_table()
    tags = list_tags(table, f"lakebin-expiry-{entry_id}")
    assert [table.refs()[tag].snapshot_id for tag in tags] == [oldest_survivor]

    if removal == "expire":
        with offset_clock(lake.lakebin, timedelta(days=8)):
            lake.lakebin.run("bin", "expire", "--yes")
    else:
        lake.lakebin.run("bin", removal, entry_id, "--yes")

    assert lake.lakebin.list_entries() == []
    assert list(lake.load_table().refs()) == ["main"]
    assert lake.read_ids() == get_batch_ids(1, 2, 3)


@on_lakes(*ICEBERG_LAKES)
def test_a_dropped_table_survives_the_orphan_removal_of_a_successor(lake):
    lake.append(1)
    lake.overwrite(2)
    location, versions = lake.get_location(), lake.read_versions()
    lake.lakebin.drop(ORDERS)

    lake.append(3)
    assert lake.get_location() == location
    lake.remove_unreferenced_files()
    lake.lakebin.run("bin", "recover", ORDERS, "--as", "sales.recovered", "--yes")

    # The recovered table must not depend on the successor's directory.
    lake.remove_unreferenced_files()
    recovered = lake.load_table("sales.recovered")
    assert {each: scan_ids(recovered, each) for each in versions} == versions
    assert lake.read_ids() == get_batch_ids(3)


def test_a_backup_of_a_recovered_partition_survives_javas_expiry(
    tmp_path, postgres, spark_session
):
    prod, vault = (
        IcebergSite(name, Disk(tmp_path / name), postgres.create_database())
        for name in ("prod", "vault")
    )
    lakebin = create_lakebin(tmp_path, prod, vault)
    lakebin.enable_bin()
    prod.create()
    rows = prod.read_rows()
    drop = lakebin.run_json("table", "drop-partition", ORDERS, "region=a+b", "--yes")
    lakebin.recover(drop["entry"])
    # With the tag from `create`, Java would not choose its incremental clean-up.
    prod.load_table().manage_snapshots().remove_tag("audited").commit()

    lakebin.run("backup", "create", ORDERS, vault.orders, "--history", "--yes")
    restore = ("--as", "prod.sales.restored", "--history", "--yes")
    lakebin.run("backup", "restore", vault.orders, *restore)

    clones = [(vault, TABLE), (prod, "sales.restored")]
    for site, name in clones:
        expiry = (
            site.connect_spark(spark_session).load_java_table(name).expireSnapshots()
        )
        expiry.expireOlderThan(int(time.time() * 1000)).commit()
    for site, name in clones:
        assert site.read_rows(name) == rows
        assert list_tags(site.load_table(name), "lakebin-recovered-")


def commit_three_times(lake, route):
    if route == "rest":
        # Not with PyIceberg, whose client deletes the old metadata files itself.
        with lake.lakebin.serve() as server:
            for run in "123":
                update = {"action": "set-properties", "updates": {"run": run}}
                assert commit_updates(server, update) == 200
    else:
        for run in "123":
            lake.lakebin.run("table", "set", ORDERS, f"run={run}", "--yes")
    assert lake.load_table().properties["run"] == "3"


@pytest.mark.parametrize("route", ["command", "rest"])
def test_delete_after_commit_deletes_nothing_during_an_outage(lake, route):
    lake.append(1)
    lake.set_properties(DELETE_AFTER_COMMIT)
    other = lake.configure_other_catalog()
    other.register_table(TABLE, lake.load_table().metadata_location)
    files = lake.list_files()

    with lake.disconnect_other_catalog():
        commit_three_times(lake, route)

    assert files <= lake.list_files()
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1)


def test_delete_after_commit_keeps_a_file_in_the_metadata_log_of_another_table(lake):
    lake.append(1)
    lake.set_properties(DELETE_AFTER_COMMIT)
    shared_metadata = lake.load_table().metadata_location
    other = lake.configure_other_catalog()
    other_properties = {
        "write.metadata.path": f"{lake.storage.url}/other/orders/metadata",
        "write.metadata.delete-after-commit.enabled": "false",
    }
    other_table = other.register_table(TABLE, shared_metadata)
    other_table.transaction().set_properties(other_properties).commit_transaction()
    [log_entry] = other.load_table(TABLE).metadata.metadata_log
    assert log_entry.metadata_file == shared_metadata

    commit_three_times(lake, "command")

    assert scan_ids(lake.load_metadata(shared_metadata)) == get_batch_ids(1)


@pytest.mark.parametrize("route", ["command", "rest"])
def test_delete_after_commit_deletes_unreferenced_metadata(lake, route):
    lake.append(1)
    lake.set_properties(DELETE_AFTER_COMMIT)
    old_metadata = lake.load_table().metadata_location
    lake.configure_other_catalog()

    commit_three_times(lake, route)

    assert old_metadata not in lake.list_files()
    assert lake.read_ids() == get_batch_ids(1)


def test_a_clean_up_is_recovered_after_its_table_was_relocated(lake):
    lake.append(1)
    expired_data = lake.read_data_files()
    lake.overwrite(2)
    versions = lake.read_versions()
    clean_up_id = lake.create_entry(*lake.clean_history_command)
    table_id = lake.create_entry("table", "drop", ORDERS)
    lake.append(3)
    lake.lakebin.run("bin", "recover", table_id, "--as", "sales.recovered", "--yes")
    table = lake.load_table("sales.recovered")
    assert table.location() != lake.get_location()
    live_files = {task.file.file_path for task in table.scan().plan_files()}
    orphans = lake.list_files(f"{table.location()}/data") - live_files
    assert set(map(lake.storage.read, orphans)) == expired_data
    lake.storage.delete(orphans)

    lake.lakebin.recover(clean_up_id)

    assert versions.items() <= scan_snapshots(table.refresh()).items()
    assert lake.read_ids() == get_batch_ids(3)


def test_a_recovered_table_has_no_expiry_tag_of_a_deleted_entry(lake):
    lake.append(1)
    lake.overwrite(2)
    clean_up_id = lake.create_entry(*lake.clean_history_command)
    assert list_tags(lake.load_table(), "lakebin-expiry-")
    lake.lakebin.drop(ORDERS)
    lake.lakebin.run("bin", "delete", clean_up_id, "--yes")

    lake.lakebin.recover(ORDERS)

    assert list(lake.load_table().refs()) == ["main"]
    assert lake.read_ids() == get_batch_ids(2)
