"""The cost of one operation beside many unrelated tables and entries."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from statistics import median
from typing import Any

import inputs
from inputs import TABLE, Input
from measure import (
    format_duration,
    format_goal_status,
    print_header,
    print_row,
    time_call,
)

from support.lakebin import CATALOG, Lakebin, Server
from support.server_calls import post

ENTRY_COUNT = 100_000
REPETITION_COUNT = 31
SCHEMA = {
    "type": "struct",
    "fields": [{"id": 1, "name": "id", "type": "long", "required": False}],
}


def insert_entries(lakebin: Lakebin, entry_count: int) -> None:
    """Copies one real entry and its index rows to other locations."""
    entry_id = lakebin.run_json("table", "drop", f"{TABLE}1", "--yes")["entry"]
    # The scheduler's first visit would measure the copies, which have no files.
    lakebin.run("bin", "expire", "--yes")
    with closing(sqlite3.connect(lakebin.directory / "state.db")) as db, db:
        db.row_factory = sqlite3.Row
        entry = dict(db.execute("SELECT * FROM lakebin_entries").fetchone())
        select = "SELECT relation, prefix_key FROM lakebin_prefixes WHERE root_id = ?"
        prefixes = db.execute(select, [entry_id]).fetchall()
        placeholders = ", ".join(f":{column}" for column in entry)
        for index in range(1, entry_count):
            copy = entry | {
                "id": f"{index:08}",
                "name": f"{TABLE}_{index}",
                "table_uuid": f"{index:032}",
                "measured": 1,
                "next_visit_at": entry["dropped_at"] + 3_600_000,
            }
            db.execute(f"INSERT INTO lakebin_entries VALUES ({placeholders})", copy)
            db.executemany(
                "INSERT INTO lakebin_prefixes VALUES (?, ?, ?)",
                [(name, f"{key[:-6]}{index:06}", copy["id"]) for name, key in prefixes],
            )


def call_server(server: Server, path: str, body: dict[str, Any]) -> Any:
    reply = post(server, path, body)
    assert reply.status == 200, reply
    return reply.body


def measure_operations(source: Input, entry_count: int) -> dict[str, float]:
    """The median time of each operation through a running server."""
    lakebin = source.open(will_modify=True)
    lakebin.enable_bin()
    insert_entries(lakebin, entry_count)
    seconds = defaultdict(list)
    with lakebin.serve() as server:

        def time_request(operation: str, path: str, body: dict[str, Any]) -> Any:
            sample = time_call(lambda: call_server(server, path, body))
            seconds[operation].append(sample.seconds)
            return sample.result

        # Waits for the server's first sync.
        call_server(server, "/api/bin.sync", {"catalog": CATALOG})
        for index in range(REPETITION_COUNT):
            table = {"name": f"new{index}", "schema": SCHEMA}
            name = {"name": f"{CATALOG}.db.new{index}"}
            time_request("Create", f"/v1/{CATALOG}/namespaces/db/tables", table)
            outcome = time_request("Drop", "/api/table.drop?confirm=unseen", name)
            time_request("Recover", "/api/bin.recover", {"entry": outcome["entry"]})
            preview = {"source": {"table": TABLE}, "limit": 10}
            time_request("Preview", "/api/table.preview", preview)
    return {operation: median(times) for operation, times in seconds.items()}


def run_growth_job() -> None:
    """One operation beside many tables and entries

    Through a running server, beside 20 tables and 20 entries, and beside 20,000 tables
    and 100,000 entries. The goal is at most twice the time.
    """
    small = measure_operations(inputs.GROWTH_BASE, 20)
    large = measure_operations(inputs.GROWTH_TABLES, ENTRY_COUNT)
    print_header("Operation", "Small", "Large", "Ratio", "Goal")
    for operation, seconds in small.items():
        ratio = large[operation] / seconds
        print_row(
            operation,
            format_duration(seconds),
            format_duration(large[operation]),
            f"{ratio:.1f}×",
            format_goal_status("2×", ratio <= 2),
        )
