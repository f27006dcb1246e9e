"""Calls a peer's Python library in a separate process, to measure its peak memory.

Prints the call's duration, excluding Python's startup and the imports, and its result.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any


def prepare_vacuum(url: str) -> Callable[[], Any]:
    from deltalake import DeltaTable

    options = {"allow_http": "true"}
    return lambda: DeltaTable(url, storage_options=options).vacuum(
        full=True, dry_run=True
    )


def prepare_purge(uri: str) -> Callable[[], Any]:
    import pyiceberg.io.pyarrow  # noqa: F401
    from pyiceberg.catalog.sql import SqlCatalog

    return lambda: SqlCatalog("prod", uri=uri).purge_table("db.t")


if __name__ == "__main__":
    operation = {"vacuum": prepare_vacuum, "purge": prepare_purge}[sys.argv[1]](
        sys.argv[2]
    )
    start = time.perf_counter()
    result = operation()
    print(json.dumps([time.perf_counter() - start, result]))
