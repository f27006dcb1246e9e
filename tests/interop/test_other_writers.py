"""Files that a writer outside lakebin's catalogs needs are neither moved nor deleted."""

from datetime import timedelta

import pytest

from support.catalogs import create_lakebin_with_bin, make_two_rows
from support.clock_offset import offset_clock
from support.gateway import run_gateway
from support.iceberg_writers import FlinkJob, HadoopTable
from support.lakes import (
    ICEBERG_LAKES,
    ORDERS,
    TABLE,
    get_batch_ids,
    on_lakes,
    scan_ids,
    scan_snapshots,
)

pytest_plugins = ["support.lake_fixtures", "support.upstream_fixtures"]

CLEAN_ORPHANS = ("clean", "orphans", ORDERS, "--yes")
CLEAN_SNAPSHOTS = ("clean", "snapshots", ORDERS, "--older-than", "0s", "--yes")


def register_in_other_catalog(lake):
    """Returns a catalog that lakebin does not know, in which `TABLE` is registered too."""
    other = lake.create_other_catalog()
    other.register_table(TABLE, lake.load_table().metadata_location)
    return other


@pytest.mark.parametrize(
    ("lake", "route"),
    [
        ("iceberg-disk", "command"),
        ("iceberg-disk", "rest"),
        ("iceberg-minio", "command"),
    ],
    indirect=["lake"],
)
def test_a_table_with_newer_metadata_is_soft_deleted_as_external(lake, route):
    lake.append(1)
    other = register_in_other_catalog(lake)
    other.load_table(TABLE).append(make_two_rows(2))
    files = lake.list_files()

    if route == "rest":
        with lake.lakebin.serve() as server:
            server.connect_pyiceberg().drop_table(TABLE)
    else:
        lake.lakebin.drop(ORDERS)

    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 2)
    [entry] = lake.lakebin.list_entries()
    assert entry["external"]

    lake.delete_entries()
    assert lake.list_files() == files
    other.load_table(TABLE).append(make_two_rows(3))
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 2, 3)


@pytest.mark.parametrize(
    "command",
    [
        ("table", "drop", ORDERS),
        ("table", "drop", ORDERS, "--purge"),
        ("database", "drop", "prod.sales", "--cascade"),
    ],
    ids=["drop", "purge", "cascade"],
)
def test_expiry_and_purge_keep_a_table_with_newer_metadata(lake, command):
    lake.append(1)
    other = register_in_other_catalog(lake)
    other.load_table(TABLE).append(make_two_rows(2))
    files = lake.list_files()

    lake.lakebin.run(*command, "--yes")
    with offset_clock(lake.lakebin, timedelta(days=8)):
        lake.lakebin.run("bin", "expire", "--yes")

    assert lake.lakebin.list_entries() == []
    assert lake.list_files() == files
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 2)


@on_lakes(*ICEBERG_LAKES)
def test_orphan_removal_keeps_the_newest_commit_of_a_hadoop_table(lake):
    hadoop = HadoopTable(lake, f"{lake.warehouse}/sales/orders")
    hadoop.append(1)
    lake.catalog.create_namespace("sales")
    lake.catalog.register_table(TABLE, hadoop.metadata_location)
    hadoop.append(2)
    files = lake.list_files()
    lake.backdate_files(sorted(files))
    lake.write_orphan()

    lake.lakebin.run(*CLEAN_ORPHANS)
    lake.delete_entries()

    assert lake.list_files() == files
    assert scan_ids(lake.load_metadata(hadoop.location)) == get_batch_ids(1, 2)


def test_orphan_removal_keeps_the_commits_of_another_catalog(lake):
    lake.append(1)
    other = register_in_other_catalog(lake)
    for batch in (2, 3):
        other.load_table(TABLE).append(make_two_rows(batch))
    files = lake.list_files()
    lake.backdate_files(sorted(files))
    lake.write_orphan()

    lake.lakebin.run(*CLEAN_ORPHANS)
    lake.delete_entries()

    assert lake.list_files() == files
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 2, 3)


@pytest.mark.parametrize("other_commit", ["before-clean", "before-delete"])
def test_snapshot_expiry_keeps_the_snapshots_of_another_catalog(lake, other_commit):
    lake.append(1)
    lake.overwrite(2)
    other = register_in_other_catalog(lake)

    if other_commit == "before-clean":
        other.load_table(TABLE).append(make_two_rows(3))
    lake.lakebin.run(*CLEAN_SNAPSHOTS)
    if other_commit == "before-delete":
        other.load_table(TABLE).append(make_two_rows(3))
    lake.delete_entries()

    assert list(scan_snapshots(other.load_table(TABLE)).values()) == [
        get_batch_ids(1),
        [],
        get_batch_ids(2),
        get_batch_ids(2, 3),
    ]
    assert lake.read_ids() == get_batch_ids(2)


@pytest.fixture(params=["properties", "config"])
def gc_disabled_lakebin(request, reference_catalog, tmp_path):
    """lakebin on a REST catalog that sets `gc.enabled=false` only in its load replies."""
    reference_catalog.append(TABLE, 1, 2)
    with run_gateway(reference_catalog.section["uri"]) as gateway:

        @gateway.add_rule(r"GET .*/tables/[^/?]+(\?|$)")
        def add_property(load_request):
            reply = gateway.forward(load_request)
            if reply.status == 200:
                parent = reply.body
                if request.param == "properties":
                    parent = reply.body["metadata"]
                parent.setdefault(request.param, {})["gc.enabled"] = "false"
            return reply

        yield create_lakebin_with_bin(tmp_path, reference_catalog, uri=gateway.uri)


def test_gc_disabled_in_a_load_reply_refuses_clean_ups(
    gc_disabled_lakebin, reference_catalog
):
    files = gc_disabled_lakebin.list_files()

    gc_disabled_lakebin.run_expecting_refusal("clean", "orphans", ORDERS, "--dry-run")
    gc_disabled_lakebin.run_expecting_refusal(*CLEAN_ORPHANS)
    gc_disabled_lakebin.run_expecting_refusal(*CLEAN_SNAPSHOTS)

    assert gc_disabled_lakebin.list_files() == files
    assert len(scan_snapshots(reference_catalog.client.load_table(TABLE))) == 2


def test_gc_disabled_in_a_load_reply_makes_a_drop_external(
    gc_disabled_lakebin, reference_catalog
):
    table, files = (
        reference_catalog.client.load_table(TABLE),
        gc_disabled_lakebin.list_files(),
    )

    gc_disabled_lakebin.drop(ORDERS)
    [entry] = gc_disabled_lakebin.list_entries()
    assert entry["external"]
    gc_disabled_lakebin.empty_bin()

    assert gc_disabled_lakebin.list_files() == files
    assert scan_ids(table) == get_batch_ids(1, 2)


@on_lakes(*ICEBERG_LAKES)
def test_orphan_removal_keeps_uncommitted_flink_checkpoints(lake):
    lake.append()
    job, other_job = FlinkJob(lake), FlinkJob(lake)
    committed = job.write_checkpoint(9, batch=1)
    job.commit_checkpoint(committed)
    other_committed = other_job.write_checkpoint(100, batch=2)
    other_job.commit_checkpoint(other_committed)
    # Each checkpoint id is compared, as a number, with its own job's last commit.
    pending = job.write_checkpoint(10, batch=3)
    abandoned = other_job.write_checkpoint(50, batch=4)
    files = lake.list_files()
    lake.backdate_files(sorted(files))

    lake.lakebin.run(*CLEAN_ORPHANS)
    lake.delete_entries()

    assert files - lake.list_files() == abandoned.list_files() | {
        committed.manifest_location,
        other_committed.manifest_location,
    }
    job.commit_checkpoint(pending)
    assert lake.read_ids() == get_batch_ids(1, 2, 3)


def test_orphan_removal_keeps_the_first_checkpoint_of_a_flink_job(lake):
    lake.append(1)
    job = FlinkJob(lake)
    pending = job.write_checkpoint(1, batch=2)
    files = lake.list_files()
    lake.backdate_files(sorted(files))
    lake.write_orphan()

    lake.lakebin.run(*CLEAN_ORPHANS)
    lake.delete_entries()

    assert lake.list_files() == files
    job.commit_checkpoint(pending)
    assert lake.read_ids() == get_batch_ids(1, 2)


def test_snapshot_expiry_keeps_the_last_checkpoint_of_every_flink_job(lake):
    lake.append()
    job, other_job = FlinkJob(lake), FlinkJob(lake)
    job.commit_checkpoint(job.write_checkpoint(1, batch=1))
    last_of_job = job.commit_checkpoint(job.write_checkpoint(2, batch=2))
    last_of_other = other_job.commit_checkpoint(other_job.write_checkpoint(1, batch=3))
    lake.append(4)
    head = lake.load_table().current_snapshot().snapshot_id

    lake.lakebin.run(*CLEAN_SNAPSHOTS)
    lake.delete_entries()

    assert lake.read_versions() == {
        last_of_job: get_batch_ids(1, 2),
        last_of_other: get_batch_ids(1, 2, 3),
        head: get_batch_ids(1, 2, 3, 4),
    }


@pytest.mark.parametrize(
    ("idle_timeout", "idle_days", "is_kept"),
    [(None, 29, True), (None, 31, False), ("2d", 3, False), ("60d", 31, True)],
)
def test_an_idle_flink_job_blocks_snapshot_expiry_until_its_timeout(
    lake, idle_timeout, idle_days, is_kept
):
    lake.append()
    if idle_timeout:
        lake.set_properties({"lakebin.flink.idle-timeout": idle_timeout})
    job = FlinkJob(lake)
    checkpoint_snapshot = job.commit_checkpoint(job.write_checkpoint(1, batch=1))
    lake.backdate_snapshots(timedelta(days=idle_days))
    lake.append(2)

    lake.lakebin.run(*CLEAN_SNAPSHOTS)
    lake.delete_entries()

    assert (checkpoint_snapshot in lake.read_versions()) == is_kept
    assert lake.read_ids() == get_batch_ids(1, 2)


@pytest.mark.parametrize("next_step", ["delete-entry", "drop-table"])
def test_a_partition_drop_keeps_the_files_of_another_catalog(lake, next_step):
    lake.append(1)
    other = register_in_other_catalog(lake)
    other.load_table(TABLE).append(make_two_rows(2))

    lake.create_entry("table", "drop-partition", ORDERS, "region=north")
    if next_step == "drop-table":
        # A partition entry cannot be deleted while its table is in the bin.
        table_id = lake.create_entry("table", "drop", ORDERS)
        lake.lakebin.run("bin", "delete", table_id, "--yes")
    lake.delete_entries()

    assert lake.lakebin.list_entries() == []
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 2)


def test_a_drop_keeps_an_older_diverged_commit_of_another_catalog(lake):
    lake.append(1)
    other = register_in_other_catalog(lake)
    other.load_table(TABLE).append(make_two_rows(2))
    lake.append(3)

    lake.lakebin.drop(ORDERS)
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 2)

    lake.lakebin.empty_bin()
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 2)


def test_expiry_of_a_dropped_tables_clean_up_keeps_another_catalogs_files(lake):
    lake.append(1)
    other = register_in_other_catalog(lake)
    lake.overwrite(2)
    lake.create_entry(*lake.clean_history_command)
    other.load_table(TABLE).append(make_two_rows(3))
    lake.lakebin.drop(ORDERS)

    with offset_clock(lake.lakebin, timedelta(days=8)):
        lake.lakebin.run("bin", "expire", "--yes")

    assert lake.lakebin.list_entries() == []
    assert scan_ids(other.load_table(TABLE)) == get_batch_ids(1, 3)
