"""Runs lakebin with a wrong wall clock, using libfaketime."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

from .lakebin import Lakebin


@cache
def find_libfaketime() -> str:
    command = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    return subprocess.check_output(command, text=True).strip()


@contextmanager
def offset_clock(lakebin: Lakebin, offset: timedelta) -> Iterator[None]:
    """Adds `offset` to the wall clock of each lakebin process started in the block.

    The monotonic clock and file modification times are unchanged.
    """
    command = lakebin.command
    # The `faketime` wrapper forks, so a signal sent to it would not reach lakebin.
    lakebin.command = [
        "env",
        f"LD_PRELOAD={find_libfaketime()}",
        f"FAKETIME={offset.total_seconds():+.0f}",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "NO_FAKE_STAT=1",
        *command,
    ]
    try:
        yield
    finally:
        lakebin.command = command
