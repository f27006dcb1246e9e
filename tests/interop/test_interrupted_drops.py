"""Drops during a catalog outage, a concurrent commit or a crash."""

import subprocess
from contextlib import contextmanager
from threading import Event

import pytest

from support.lakes import (
    DELTA_LAKES,
    ORDERS,
    TABLE,
    get_batch_ids,
    on_lakes,
    run_command,
)
from support.relay import build_s3_error
from support.server_calls import post, wait_for_jobs

pytest_plugins = ["support.lake_fixtures"]

RECOVERED = "sales.recovered"


@on_lakes(*DELTA_LAKES, "iceberg-disk")
def test_a_drop_during_an_outage_survives_the_clean_up_of_a_successor(lake):
    lake.append(1, 2)
    lake.configure_other_catalog()
    data_files = lake.read_data_files()

    with lake.disconnect_other_catalog():
        drop = run_command(lake.lakebin, "table", "drop", ORDERS, "--yes")
        lake.append(3)
        lake.remove_unreferenced_files()

        assert data_files <= lake.read_data_files()
        assert drop.returncode == 0, drop.stderr

    lake.lakebin.run("bin", "recover", ORDERS, "--as", RECOVERED, "--yes")
    assert lake.read_ids(RECOVERED) == get_batch_ids(1, 2)
    assert lake.read_ids() == get_batch_ids(3)


@on_lakes("delta-disk")
def test_a_delta_table_is_recovered_but_not_renamed_during_an_outage(lake):
    lake.append(1, 2)
    lake.configure_other_catalog()
    lake.lakebin.drop(ORDERS)

    with lake.disconnect_other_catalog():
        lake.lakebin.recover(ORDERS)
        rename = ("table", "rename", ORDERS, "prod.sales.renamed", "--yes")
        assert run_command(lake.lakebin, *rename).returncode == 1

    assert lake.read_ids() == get_batch_ids(1, 2)


def drop_before_commit(lake):
    """Drops a Delta table with batches 1 and 2, then writes the commit of batch 3."""
    lake.append(1, 2)
    late_files = lake.prepare_append(3)
    lake.lakebin.drop(ORDERS)
    for url, content in late_files.items():
        lake.storage.write(url, content)


@on_lakes("delta-minio")
def test_a_late_delta_commit_is_not_listed_as_a_table(lake):
    drop_before_commit(lake)

    assert lake.lakebin.list_tables() == []
    lake.lakebin.run("bin", "sync", "prod")
    assert lake.lakebin.list_entry_names() == [ORDERS]


@pytest.mark.parametrize(
    ("lake", "name"),
    [("delta-minio", TABLE), ("delta-disk", TABLE), ("delta-disk", RECOVERED)],
    indirect=["lake"],
)
def test_a_late_delta_commit_is_recovered_with_its_table(lake, name):
    drop_before_commit(lake)

    rename = () if name == TABLE else ("--as", name)
    lake.lakebin.run("bin", "recover", ORDERS, *rename, "--yes")

    assert lake.read_ids(name) == get_batch_ids(1, 2, 3)
    assert lake.lakebin.list_tables() == [f"prod.{name}"]
    assert lake.lakebin.list_entries() == []
    lake.append(4, name=name)
    assert lake.read_ids(name) == get_batch_ids(1, 2, 3, 4)


def is_write(request):
    return request.method == "PUT"


def is_delete(request):
    return request.method == "DELETE" or "delete" in request.query


@contextmanager
def stall_drop(lake, relay, is_stalled):
    """Runs `table drop` up to the first S3 request that matches `is_stalled`.

    The request never reaches the bucket, and the process gets SIGKILL after the block.
    """
    stalled, killed = Event(), Event()

    def stall_request(request):
        if not is_stalled(request):
            return None
        stalled.set()
        killed.wait()
        return build_s3_error(503, "SlowDown")

    relay.interceptor = stall_request
    process = subprocess.Popen(
        [*lake.lakebin.command, "table", "drop", ORDERS, "--yes"],
        stdin=subprocess.DEVNULL,
    )
    try:
        assert stalled.wait(60), "the drop sent no matching request"
        yield
    finally:
        process.kill()
        process.wait()
        relay.interceptor = lambda request: None
        killed.set()


@pytest.mark.parametrize(
    ("lake", "is_stalled"),
    [
        ("iceberg-minio", is_write),
        ("delta-minio", is_write),
        ("delta-minio", is_delete),
    ],
    indirect=["lake"],
)
def test_a_drop_after_a_killed_drop_leaves_one_entry(lake, is_stalled):
    lake.append(1)

    # A process reconciles interrupted entries when it starts, so the competing drop
    # goes through a server that is already running.
    with lake.relay_storage() as relay, lake.lakebin.serve() as server:
        with stall_drop(lake, relay, is_stalled):
            lake.append(2)
        reply = post(server, "/api/table.drop?confirm=unseen", {"name": ORDERS})
        # 404 if reconciling the killed drop completed it.
        assert reply.status in (200, 404), reply.body
        wait_for_jobs(lake.lakebin)
    lake.lakebin.run("bin", "expire", "--yes")

    assert [entry["state"] for entry in lake.lakebin.list_entries()] == ["held"]
    assert lake.lakebin.list_tables() == []
    lake.lakebin.recover(ORDERS)
    assert lake.read_ids() == get_batch_ids(1, 2)
    assert lake.list_files(f"{lake.warehouse}/.Trash") == set()
