"""The features that have no peer, through the command line, the API and the console."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import inputs
import tools
from inputs import TABLE, Input
from measure import (
    TIMEOUT_SECONDS,
    Sample,
    assert_equal,
    format_duration,
    format_megabytes,
    options,
    print_header,
    print_row,
    record_failure,
    repeat_measurement,
    select_inputs,
    time_call,
)
from terminal import open_terminal
from writers.seeds import ROWS_PER_FILE

from jobs.console import ENTRY_COUNTS, create_full_bin
from support.console import ENTER, TAB
from support.lakebin import CATALOG, Lakebin, Server

SHIFT_TAB = "\x1b[Z"
SOURCE = {"source": {"table": TABLE}}
# Pairs of keys and the text expected in response. Only the last step is timed.
Steps = list[tuple[str, str]]
TO_TABLES: Steps = [("t", "› db"), (ENTER, "Kind")]
TO_TABLE: Steps = [*TO_TABLES, ("", "Partitions")]
TO_HISTORY: Steps = [*TO_TABLE, (ENTER, "A restore works back")]


@dataclass(frozen=True)
class Feature:
    name: str
    command: str
    operation: str = ""
    body: dict[str, Any] = field(default_factory=dict)
    steps: Steps = field(default_factory=list)
    # The number of items that the command line and the API must both return.
    expected_count: int | None = None
    # Resets the input before each run.
    prepare: Callable[[], object] = lambda: None


def count_items(result: Any) -> int:
    if isinstance(result, dict):
        result = result.get("versions", result.get("rows", result.get("files")))
    return len(result) if isinstance(result, list) else result


def measure_command_line(lakebin: Lakebin, feature: Feature) -> Sample:
    return tools.time_lakebin(lakebin, *feature.command.split())


def measure_api(server: Server, feature: Feature) -> Sample:
    opener = build_opener(ProxyHandler({}))
    url = f"{server.uri}/api/{feature.operation}"
    headers = {"Authorization": f"Bearer {server.token}"}

    def post(body: dict[str, Any]) -> Any:
        request = Request(url, json.dumps(body).encode(), headers)
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)

    def fetch_all_pages() -> Any:
        page = post(feature.body)
        if "items" not in page:
            return page
        items = page["items"]
        while page["next"]:
            page = post(feature.body | {"after": page["next"]})
            items += page["items"]
        return items

    return time_call(fetch_all_pages)


def measure_console(lakebin: Lakebin, feature: Feature) -> Sample:
    with open_terminal(lakebin) as terminal:
        terminal.wait_for_text("› prod")
        for keys, text in feature.steps:
            seconds = (
                terminal.press_keys(keys, text)
                if keys
                else terminal.wait_for_text(text)
            )
        return Sample(seconds)


def measure_and_check(measure: Callable[[Feature], Sample], feature: Feature) -> Sample:
    feature.prepare()
    sample = measure(feature)
    if feature.expected_count is not None and sample.result is not None:
        assert_equal(feature.expected_count, count_items(sample.result))
    return sample.with_result(None)


def measure_features(label: str, lakebin: Lakebin, features: list[Feature]) -> None:
    with tools.run_server(lakebin) as server:
        for feature in features:
            interfaces: dict[str, tuple[Any, Callable[[Feature], Sample]]] = {
                "command line": (
                    feature.command,
                    partial(measure_command_line, lakebin),
                ),
                "API": (feature.operation, partial(measure_api, server)),
                "console": (feature.steps, partial(measure_console, lakebin)),
            }
            cells, memory = dict.fromkeys(interfaces, ""), None
            for name, (is_supported, measure) in interfaces.items():
                if is_supported:
                    cells[name] = "failed"
                    with record_failure(f"{feature.name} of {label} by {name}"):
                        sample = repeat_measurement(
                            partial(measure_and_check, measure, feature),
                            time_fraction=0.125,
                        )
                        cells[name] = format_duration(sample.seconds)
                        memory = memory or sample.peak_memory
            print_row(label, feature.name, *cells.values(), format_megabytes(memory))


def measure_table_features(source: Input) -> None:
    lakebin, shape = source.open(will_modify=True), source.shape
    source.warm_page_cache()
    previous_version = lakebin.run_json("table", "history", TABLE)[1]["version"]
    features = [
        Feature(
            "history",
            f"table history {TABLE}",
            *("table.history", SOURCE, TO_HISTORY, shape.commit_count),
        ),
        Feature(
            "preview",
            f"table preview {TABLE} --limit 100",
            *("table.preview", SOURCE | {"limit": 100}),
            steps=[*TO_TABLE, (TAB * 2, "c1  ")],
            expected_count=100,
        ),
        Feature(
            "count",
            f"table preview {TABLE} --count",
            *("table.count", SOURCE),
            expected_count=shape.file_count * ROWS_PER_FILE,
        ),
        Feature(
            "verify",
            f"table verify {TABLE}",
            *("table.verify", SOURCE, [*TO_TABLE, (SHIFT_TAB, "All files are there")]),
        ),
        Feature(
            "usage", f"storage usage {CATALOG}", "storage.usage", {"catalog": CATALOG}
        ),
        Feature(
            "restore",
            f"table restore {TABLE} --version {previous_version} --yes",
            "table.restore?confirm=unseen",
            {"name": TABLE, "to": {"version": previous_version}},
            [*TO_HISTORY, ("j", " 2 of "), ("r", "Cancel"), ("y", "Restored")],
            prepare=partial(undo_restore, source, lakebin),
        ),
    ]
    measure_features(source.name, lakebin, features)
    restored_file_count = shape.file_count - len(shape.get_file_numbers(0))
    assert_equal(restored_file_count * ROWS_PER_FILE, lakebin.count_rows(TABLE))


def undo_restore(source: Input, lakebin: Lakebin) -> None:
    """Removes the commit that a restore made."""
    if source.is_delta:
        log = source.root / "warehouse/db/t/_delta_log"
        (log / f"{source.shape.commit_count:020}.json").unlink(missing_ok=True)
    else:
        source.register(lakebin)


def measure_catalog_features(source: Input) -> None:
    lakebin, table_count = source.open(), source.shape.table_count
    lakebin.enable_bin()
    listing = Feature(
        "list tables",
        f"table list {CATALOG}",
        *("table.list", {"within": CATALOG}),
        steps=[*TO_TABLES, ("", f" 1 of {table_count:,}")],
        expected_count=table_count,
    )
    sync = Feature("sync", f"bin sync {CATALOG}", "bin.sync", {"catalog": CATALOG})
    with record_failure(f"first sync of {source.name}"):
        first = measure_command_line(lakebin, sync)
        print_row(
            source.name,
            "first sync",
            format_duration(first.seconds),
            "",
            "",
            format_megabytes(first.peak_memory),
        )
    measure_features(source.name, lakebin, [listing, sync])


def measure_bin_features(entry_count: int) -> None:
    listing = Feature(
        "list the bin",
        f"bin list {CATALOG}",
        *(
            "bin.list",
            {"catalog": CATALOG},
            [("b", f" 1 of {entry_count:,}")],
            entry_count,
        ),
    )
    measure_features(
        f"{entry_count:,} entries", create_full_bin(entry_count), [listing]
    )


def run_features_job() -> None:
    """Other features

    The command line's time includes its start, and the memory is its peak. The API's
    time includes every page. The console's is from the last key to the answer.
    """
    print_header("Input", "Feature", "Command line", "API", "Console", "Peak memory")
    for source in select_inputs(
        inputs.SPARK, inputs.COMMITS, inputs.SMALL_DELTA, inputs.DELTA_COMMITS
    ):
        with record_failure(f"features of {source.name}"):
            measure_table_features(source)
    for source in select_inputs(inputs.FEW_TABLES, inputs.TABLES):
        with record_failure(f"features of {source.name}"):
            measure_catalog_features(source)
    for size in sorted(
        ENTRY_COUNTS.keys() & options.sizes, key=ENTRY_COUNTS.__getitem__
    ):
        with record_failure(f"features of a {size} bin"):
            measure_bin_features(ENTRY_COUNTS[size])
