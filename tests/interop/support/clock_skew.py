"""Writers whose clock is wrong. File modification times stay correct."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

from .storage import Storage


@contextmanager
def skew_pyiceberg_clock(offset: timedelta) -> Iterator[None]:
    """Adds `offset` to each timestamp that PyIceberg writes to table metadata."""
    skewed_time = SimpleNamespace(time=lambda: time.time() + offset.total_seconds())
    skewed_datetime = SimpleNamespace(now=lambda: datetime.now().astimezone() + offset)
    with (
        patch("pyiceberg.table.snapshots.time", skewed_time),
        patch("pyiceberg.table.update.datetime", skewed_datetime),
    ):
        yield


def skew_last_delta_commit(storage: Storage, table_url: str, offset: timedelta) -> None:
    """Adds `offset` to `commitInfo.timestamp` in the table's newest commit file."""
    log_files = storage.list_files(f"{table_url}/_delta_log")
    url = max(file for file in log_files if file.endswith(".json"))
    actions = [json.loads(line) for line in storage.read(url).splitlines()]
    [commit_info] = (each["commitInfo"] for each in actions if "commitInfo" in each)
    commit_info["timestamp"] += offset // timedelta(milliseconds=1)
    storage.write(url, "\n".join(map(json.dumps, actions)).encode())
