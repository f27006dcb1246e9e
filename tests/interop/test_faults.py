"""The binary under kill -9, a full disk, a throttling store and database disconnects.

LAKEBIN_PROOF=long disconnects PostgreSQL at every statement rather than at a sample.
"""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
import requests
from pyiceberg.exceptions import CommitFailedException

from support.lakebin import Lakebin
from support.orders import create_orders, read_contents
from support.proxies import DisconnectingProxy, ThrottlingProxy
from support.storage import Disk

on_disk = pytest.mark.parametrize("lakebin", ["disk"], indirect=True)
on_minio = pytest.mark.parametrize("lakebin", ["minio"], indirect=True)

IS_LONG = os.environ.get("LAKEBIN_PROOF") == "long"
SMALL_DISK = Path(__file__).with_name("support") / "small_disk"
TABLE = "prod.db.t"
DROP, RECOVER = ("table", "drop", TABLE), ("bin", "recover", TABLE)
DELETE = ("bin", "delete", TABLE)


def make_row(id):
    return pa.table({"id": [id]})


def create_table(catalog, name="db.t"):
    catalog.create_namespace_if_not_exists("db")
    catalog.create_table(name, make_row(0).schema).append(make_row(0))


def read_ids(catalog, name="db.t"):
    return sorted(catalog.load_table(name).scan().to_arrow()["id"].to_pylist())


def try_command(lakebin, command, wrapper=()):
    """Runs a command that may fail, but must terminate and print an error if it does."""
    result = subprocess.run(
        [*wrapper, *lakebin.command, *command, "--yes"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == 0 or "lakebin: " in result.stderr, result
    return result


def recover_if_soft_deleted(lakebin, catalog):
    """Asserts that the table is either live or in the bin, and recovers its rows."""
    states = [entry["state"] for entry in lakebin.list_entries()]
    assert states == ([] if catalog.table_exists("db.t") else ["held"])
    if states:
        lakebin.recover(TABLE)
    assert read_ids(catalog) == [0]


def assert_completed_or_rolled_back(lakebin, catalog, command, result):
    """Checks the state after `command`, then recovers or recreates the table."""
    lakebin.run("bin", "expire", "--yes")
    if command == DELETE and not lakebin.list_entry_names():
        assert lakebin.list_files() == set()
        create_table(catalog)
    elif result.returncode == 0:
        assert catalog.table_exists("db.t") == (command == RECOVER)
        assert command != DELETE
    recover_if_soft_deleted(lakebin, catalog)


@on_disk
def test_kill_9_under_load_loses_no_acknowledged_commit(lakebin, catalog):
    lakebin.configure(trash="move")
    create_table(catalog)
    create_table(catalog, "db.busy")
    numbers, acknowledged, unacknowledged, cycles = count(1), [0], [], []

    def append_rows(server):
        rest = server.connect_pyiceberg()
        while True:
            unacknowledged.append(id := next(numbers))
            with suppress(CommitFailedException):
                rest.load_table("db.busy").append(make_row(id))
                acknowledged.append(id)
            unacknowledged.remove(id)

    def drop_and_recover(server):
        for call_index in count():
            operation = "bin.recover" if call_index % 2 else "table.drop?confirm=unseen"
            requests.post(
                f"{server.uri}/api/{operation}",
                json={"entry": TABLE} if call_index % 2 else {"name": TABLE},
                headers={"Authorization": f"Bearer {server.token}"},
                timeout=120,
            ).raise_for_status()
            cycles.append(call_index)

    for iteration in range(20 if IS_LONG else 2):
        with ThreadPoolExecutor() as pool, lakebin.serve(f"user{iteration}") as server:
            workers = [
                pool.submit(worker, server)
                for worker in (append_rows, append_rows, append_rows)
            ]
            workers.append(pool.submit(drop_and_recover, server))
            target_commit_count, target_call_count = (
                len(acknowledged) + 3,
                len(cycles) + 2,
            )
            while (
                len(acknowledged) < target_commit_count
                or len(cycles) < target_call_count
            ):
                assert not any(worker.done() and worker.result() for worker in workers)
                time.sleep(0.01)
            server.process.kill()
        for worker in workers:
            assert isinstance(worker.exception(), requests.RequestException)
        recover_if_soft_deleted(lakebin, catalog)
        committed_ids = [
            id for id in read_ids(catalog, "db.busy") if id not in unacknowledged
        ]
        assert committed_ids == sorted(acknowledged)
        lakebin.run("table", "verify", "prod.db.busy")


@pytest.fixture
def proxied_postgres_lake(tmp_path, postgres):
    """Yields lakebin on local disk, its catalog, and the proxy for its databases."""
    urls, proxy = (
        [postgres.create_database() for _ in "ab"],
        DisconnectingProxy(postgres.port),
    )
    lakebin = Lakebin(tmp_path, Disk(tmp_path / "storage"), *urls)
    with lakebin.open_sql_catalog() as catalog, proxy.run_in_background():
        config = lakebin.config.read_text()
        lakebin.config.write_text(
            config.replace(f":{postgres.port}/", f":{proxy.port}/")
        )
        lakebin.enable_bin()
        create_table(catalog)
        yield lakebin, catalog, proxy


def build_small_disk_wrapper(lakebin, free_bytes):
    """A command prefix that runs on a copy of the lake with `free_bytes` available."""
    return (
        "unshare",
        "--map-root-user",
        "--mount",
        SMALL_DISK,
        lakebin.directory,
        free_bytes,
    )


@on_disk
@pytest.mark.parametrize(
    "command", [DROP, RECOVER, DELETE], ids=lambda arguments: arguments[1]
)
def test_a_full_disk_for_the_warehouse_and_the_databases(lakebin, catalog, command):
    create_table(catalog)
    failure_count = 0
    for page_count in count():
        if command != DROP:
            lakebin.drop(TABLE)
        catalog.close()
        result = try_command(
            lakebin, command, build_small_disk_wrapper(lakebin, str(page_count * 4096))
        )
        assert_completed_or_rolled_back(lakebin, catalog, command, result)
        if result.returncode == 0:
            break
        failure_count += 1
        assert re.search("disk (is )?full|No space", result.stdout + result.stderr), (
            result
        )
    print(f"{failure_count} free-space sizes made the command fail")
    assert failure_count > 0


def test_a_full_warehouse_changes_nothing_and_can_be_emptied(proxied_postgres_lake):
    lakebin, catalog, _ = proxied_postgres_lake
    files, full_disk_wrapper = (
        lakebin.list_files(),
        build_small_disk_wrapper(lakebin, "0"),
    )
    for command in (DROP, ("table", "set", TABLE, "team=billing")):
        assert "No space" in try_command(lakebin, command, full_disk_wrapper).stderr
        assert (
            lakebin.list_entry_names(),
            read_ids(catalog),
            lakebin.list_files(),
        ) == ([], [0], files)
    lakebin.drop(TABLE)
    assert try_command(lakebin, DELETE, full_disk_wrapper).returncode == 0
    assert lakebin.list_files() == set()


@on_minio
def test_commands_succeed_when_the_store_throttles_every_request(lakebin, catalog):
    before, files = read_contents(create_orders(catalog)), lakebin.list_files()
    proxy = ThrottlingProxy(urlsplit(lakebin.storage.minio.endpoint).port)
    lakebin.storage.properties["s3.endpoint"] = f"http://127.0.0.1:{proxy.port}"
    lakebin.configure(trash="move")
    with proxy.run_in_background():
        lakebin.drop("prod.sales.orders")
        assert all("/.Trash/" in file for file in lakebin.list_files())
        lakebin.recover("prod.sales.orders")
        assert read_contents(catalog.load_table("sales.orders")) == before
        assert lakebin.list_files() == files
        lakebin.run("table", "drop", "prod.sales.orders", "--purge", "--yes")
    assert lakebin.list_files() == set()
    assert {"GET", "HEAD", "PUT", "POST"} <= {method for method, *_ in proxy.attempts}


@pytest.mark.parametrize("is_persistent", [False, True], ids=["briefly", "for good"])
@pytest.mark.parametrize(
    "command", [DROP, RECOVER, DELETE], ids=lambda arguments: arguments[1]
)
def test_postgres_disconnects_after_a_statement_has_run(
    proxied_postgres_lake, command, is_persistent
):
    lakebin, catalog, proxy = proxied_postgres_lake
    failure_count, stride = 0, 23 if command == DELETE else 11
    for statement in count(1) if IS_LONG else count(9 + 5 * is_persistent, stride):
        if command != DROP:
            lakebin.drop(TABLE)
        proxy.disconnect_at(statement, is_persistent)
        result = try_command(lakebin, command)
        was_disconnected = proxy.statement_count >= statement
        proxy.reset_fault()
        failure_count += result.returncode != 0
        assert_completed_or_rolled_back(lakebin, catalog, command, result)
        if not was_disconnected:
            break
    print(f"{failure_count} disconnects up to statement {statement} failed the command")
    assert failure_count > 0
