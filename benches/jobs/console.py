"""The console's latency with many entries in the bin."""

import os
import sqlite3
from contextlib import closing
from copy import copy
from statistics import median

import inputs
import tools
from inputs import TABLE
from measure import (
    format_duration,
    format_goal_status,
    format_megabytes,
    options,
    print_header,
    print_row,
    read_peak_memory,
)
from terminal import open_terminal

from support.lakebin import CATALOG, Lakebin

ENTRY_COUNTS = {"small": 1000, "large": 100_000}
FRAME_SECONDS, KEYSTROKE_SECONDS = 0.1, 0.016
GOALS = {
    "First frame": FRAME_SECONDS,
    "The bin's first rows": FRAME_SECONDS,
    "All entries loaded": None,
}
BACKSPACE = "\x7f"


def create_full_bin(entry_count: int) -> Lakebin:
    """Inserts renamed copies of one real entry, since real drops would take an hour."""
    lakebin = inputs.SMALL.open(will_modify=True)
    lakebin.enable_bin()
    lakebin.drop(TABLE)
    with closing(sqlite3.connect(lakebin.directory / "state.db")) as db, db:
        db.row_factory = sqlite3.Row
        template = dict(db.execute("SELECT * FROM lakebin_entries").fetchone())
        permutation = (n * 7919 % entry_count for n in range(entry_count))
        copies = (
            template
            | {
                "id": f"{n:08}",
                "name": f"{CATALOG}.db.table_{shuffled_index:06}",
                "table_uuid": f"{n:032}",
                "payload": template["payload"].replace(
                    template["table_uuid"], f"{n:032}"
                ),
                "dropped_at": template["dropped_at"] - n * 1000,
                "dropped_by": f"user{shuffled_index % 50}",
                "bytes": shuffled_index * 1000,
                "measured": 1,
            }
            for n, shuffled_index in enumerate(permutation)
            if n
        )
        values = ", ".join(f":{column}" for column in template)
        db.executemany(f"INSERT INTO lakebin_entries VALUES ({values})", copies)
    return lakebin


def measure_session(lakebin: Lakebin, entry_count: int) -> tuple[dict[str, float], int]:
    """The time of each step, and the console's peak memory."""
    total = f"of {entry_count:,}"
    with open_terminal(lakebin) as terminal:
        times = {"First frame": terminal.wait_for_text("Catalogs")}
        terminal.wait_for_text("Keeps 7 days")
        times["The bin's first rows"] = terminal.press_keys("b", "table_")
        times["All entries loaded"] = terminal.wait_for_text(f" 1 {total}")
        times["Next row"] = terminal.press_keys("j", f" 2 {total}")
        times["Last row"] = terminal.press_keys("G", f" {entry_count} {total}")
        times["Sort by name"] = terminal.press_keys("s", "Name▲")
        times["Reverse"] = terminal.press_keys("S", "Name▼")
        terminal.press_keys("/", f"{total} shown")
        # The maximum latency of the keys that extend the filter, and of those that
        # erase it.
        filter_text = "table_00012"
        times["Type in the filter"] = max(
            terminal.press_keys(filter_text[n], f"╭ / {filter_text[: n + 1]} ")
            for n in range(len(filter_text))
        )
        terminal.wait_for_text(f" 10 {total} shown")
        times["Erase in the filter"] = max(
            terminal.press_keys(BACKSPACE, f"╭ / {filter_text[:n]} ")
            for n in reversed(range(1, len(filter_text)))
        )
        return times, read_peak_memory(terminal.console.child.pid)


def measure_sessions(
    lakebin: Lakebin, entry_count: int
) -> tuple[dict[str, float], int]:
    results = [
        measure_session(lakebin, entry_count)
        for _ in range(3 if options.seconds else 1)
    ]
    times = {step: median(each[step] for each, _ in results) for step in results[0][0]}
    return times, max(memory for _, memory in results)


def run_console_job() -> None:
    """The console with a full bin

    From a key until the terminal has been sent the answer; the median of 3 sessions.
    """
    print_header("Entries", "Step", "In process", "Remote", "Goal")
    for entry_count in (
        ENTRY_COUNTS[size] for size in ENTRY_COUNTS if size in options.sizes
    ):
        lakebin = create_full_bin(entry_count)
        local, local_memory = measure_sessions(lakebin, entry_count)
        with tools.run_server(lakebin) as server:
            os.environ["LAKEBIN_TOKEN"] = server.token
            client = copy(lakebin)
            client.command = [lakebin.command[0], "--server", server.uri]
            remote, remote_memory = measure_sessions(client, entry_count)
        for step in local:
            times, limit = (
                (local[step], remote[step]),
                GOALS.get(step, KEYSTROKE_SECONDS),
            )
            goal = (
                format_goal_status(format_duration(limit), max(times) <= limit)
                if limit
                else ""
            )
            print_row(f"{entry_count:,}", step, *map(format_duration, times), goal)
        memory = map(format_megabytes, (local_memory, remote_memory))
        print_row(f"{entry_count:,}", "Peak memory", *memory, "")
