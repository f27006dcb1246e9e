"""A wrong wall clock does not empty the bin."""

import time
from datetime import timedelta

import pytest

from support.clock_offset import offset_clock
from support.clock_skew import skew_pyiceberg_clock
from support.lakes import ORDERS, get_batch_ids, on_lakes, run_command
from support.process import find_free_port, http_get, run_in_background
from support.server_calls import wait_for_optimizer_run

pytest_plugins = ["support.lake_fixtures"]

TEN_YEARS = timedelta(days=3653)
EXPIRE = ("bin", "expire", "--yes")


@pytest.fixture
def postgres_state(lake, postgres):
    """Moves the state database of `lake` to PostgreSQL, whose clock is correct."""
    lake.lakebin.state_url = postgres.create_database()
    lake.lakebin.configure()
    lake.lakebin.enable_bin()


def assert_recoverable(lake):
    assert [entry["state"] for entry in lake.lakebin.list_entries()] == ["held"]
    lake.lakebin.recover(ORDERS)
    assert lake.read_ids() == get_batch_ids(1)


@on_lakes("iceberg-disk", "delta-disk", "iceberg-minio")
def test_expiry_is_refused_under_a_clock_ten_years_ahead(lake):
    lake.append(1)
    lake.lakebin.drop(ORDERS)
    files = lake.list_files()

    with offset_clock(lake.lakebin, TEN_YEARS):
        # The audit record of a refusal must not make the clock plausible.
        exit_codes = [run_command(lake.lakebin, *EXPIRE).returncode for _ in range(3)]

    assert lake.list_files() == files
    assert exit_codes == [3, 3, 3]
    lake.lakebin.run(*EXPIRE)
    assert_recoverable(lake)


def test_a_server_expires_nothing_under_a_clock_ten_years_ahead(lake):
    lake.append(1)
    lake.lakebin.drop(ORDERS)
    # A server starts expiry before optimizers, so this one's run marks a complete pass.
    lake.append(1, name="sales.other")
    lake.lakebin.run("optimizer", "enable", "prod.sales.other", "--type", "snapshots")

    address = f"127.0.0.1:{find_free_port()}"
    with offset_clock(lake.lakebin, TEN_YEARS):
        command = [*lake.lakebin.command, "serve", "--listen", address]
    with run_in_background(
        command,
        lake.directory / "serve.log",
        lambda: http_get(f"http://{address}/health") is not None,
    ):
        wait_for_optimizer_run(lake.lakebin)

    assert_recoverable(lake)


@pytest.mark.parametrize(
    ("offset", "flags"),
    [(timedelta(days=300), ()), (TEN_YEARS, ("--trust-clock",))],
    ids=["plausible", "trusted"],
)
def test_expiry_runs_under_a_plausible_or_trusted_clock(lake, offset, flags):
    lake.append(1)
    lake.lakebin.drop(ORDERS)

    with offset_clock(lake.lakebin, offset):
        lake.lakebin.run(*EXPIRE, *flags)

    assert lake.lakebin.list_entries() == []
    assert lake.list_files() == set()


@pytest.mark.usefixtures("postgres_state")
def test_expiry_is_refused_while_the_clock_differs_from_postgres(lake):
    lake.lakebin.run("bin", "retention", "prod", "15m", "--yes")
    lake.append(1)
    lake.lakebin.drop(ORDERS)
    expected = {
        timedelta(minutes=10): 0,
        timedelta(minutes=20): 3,
        timedelta(minutes=-20): 0,
        timedelta(days=8): 3,
        TEN_YEARS: 3,
    }

    exit_codes = {}
    for offset in expected:
        with offset_clock(lake.lakebin, offset):
            exit_codes[offset] = run_command(lake.lakebin, *EXPIRE).returncode

    assert_recoverable(lake)
    assert exit_codes == expected


@pytest.mark.parametrize(
    ("lake", "command", "state_database"),
    [
        ("iceberg-disk", ("drop", ORDERS), "sqlite"),
        ("iceberg-disk", ("drop", ORDERS), "postgres"),
        ("delta-disk", ("drop", ORDERS), "sqlite"),
        ("delta-disk", ("drop-partition", ORDERS, "region=north"), "sqlite"),
    ],
    indirect=["lake"],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_drop_under_a_clock_ten_years_behind_keeps_its_retention(
    lake, command, state_database, request
):
    if state_database == "postgres":
        request.getfixturevalue("postgres_state")
    lake.append(1)

    with offset_clock(lake.lakebin, -TEN_YEARS):
        lake.lakebin.run("table", *command, "--yes")
    lake.lakebin.run(*EXPIRE)

    assert_recoverable(lake)


def test_deleting_a_postdated_entry_keeps_a_file_written_after_the_drop(lake):
    with skew_pyiceberg_clock(timedelta(days=1)):
        lake.append(1)
    new_file = f"{lake.get_location()}/data/export.parquet"
    entry_id = lake.create_entry("table", "drop", ORDERS)
    # Exceeds a modification time resolution of one second.
    time.sleep(1.1)
    lake.storage.write(new_file, b"export")

    result = run_command(lake.lakebin, "bin", "delete", entry_id, "--yes")

    assert lake.storage.read(new_file) == b"export"
    assert result.returncode == 3
    assert new_file in result.stderr
