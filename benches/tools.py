"""How to call lakebin and each peer on an input."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

import services
from inputs import RCLONE, Input
from measure import Sample, time_command

from support.lakebin import CATALOG, Lakebin, Server
from support.spark import Spark


def time_lakebin(lakebin: Lakebin, *arguments: str) -> Sample:
    sample = time_command(*lakebin.command, *arguments, "--json")
    return sample.with_result(json.loads(sample.result))


@contextmanager
def run_server(lakebin: Lakebin) -> Iterator[Server]:
    with ExitStack() as stack:
        server = stack.enter_context(lakebin.serve())
        try:
            yield server
        finally:
            # The tests' helper prints the server's log as it stops.
            with redirect_stdout(None):
                stack.close()


def time_iceops(lakebin: Lakebin, *arguments: str) -> Sample:
    config = lakebin.directory / "iceops.toml"
    keys = {"type": "sql", "uri": lakebin.catalog_url, **lakebin.storage.properties}
    lines = [f"[catalogs.{CATALOG}]", *(f'"{k}" = "{v}"' for k, v in keys.items())]
    config.write_text("\n".join(lines))
    os.environ["ICEOPS_CONFIG"] = str(config)
    program = services.TOOLS / "iceops/bin/iceops"
    # It exits with 1 when a dry run finds work.
    sample = time_command(
        program, *arguments, "--catalog", CATALOG, "--json", exit_codes=(0, 1)
    )
    return sample.with_result(json.loads(sample.result))


def time_iceberg_go(lakebin: Lakebin, *arguments: str) -> Sample:
    return time_command(
        services.TOOLS / "go/iceberg",
        *("--catalog", "sql", "--catalog-name", CATALOG, "--output", "json"),
        *("--sql-driver", "sqliteshim", "--sql-dialect", "sqlite"),
        *("--uri", f"file:{lakebin.directory}/catalog.db"),
        *("--warehouse", lakebin.warehouse, *arguments),
    )


def time_rclone(*arguments: str) -> Sample:
    # The defaults, 4 and 8, would understate rclone's speed on a high-latency bucket.
    return time_command(
        RCLONE, *arguments, "--transfers=32", "--checkers=32", "--fast-list"
    )


def time_library(*arguments: str) -> Sample:
    sample = time_command(
        sys.executable, Path(__file__).with_name("libraries.py"), *arguments
    )
    seconds, result = json.loads(sample.result)
    return replace(sample, seconds=seconds, result=result)


def connect_spark(source: Input) -> Spark:
    """Spark on a new catalog, in which the table of `source` is registered."""
    engine = services.connect_spark(source.storage)
    engine.sql(
        f"CALL system.register_table('db.t', '{source.get_metadata_location()}')"
    )
    return engine
