"""Dropping, recovering and deleting tables."""

import os
from collections.abc import Callable
from functools import partial
from uuid import uuid4

import inputs
import tools
from inputs import TABLE, Input
from measure import (
    Comparison,
    Sample,
    assert_equal,
    format_goal_status,
    record_failure,
    repeat_measurement,
    select_inputs,
    summarize_samples,
    time_command,
)

from support.lakebin import CATALOG, Lakebin

CHANGED_TABLE_COUNT = 10


def drop_and_delete(lakebin: Lakebin, table: str) -> Sample:
    """Only the deletion is timed."""
    entry = lakebin.run_json("table", "drop", table, "--yes")["entry"]
    return tools.time_lakebin(lakebin, "bin", "delete", entry, "--yes")


def purge_with_lakebin(_: Input, lakebin: Lakebin) -> Sample:
    lakebin.enable_bin()
    return drop_and_delete(lakebin, TABLE)


def remove_directory(source: Input, _: Lakebin) -> Sample:
    directory = source.get_rclone_path("warehouse/db/t")
    return (
        tools.time_rclone("delete", directory)
        if source.on_bucket
        else time_command("rm", "-rf", directory)
    )


def purge_with_crate(source: Input, _: Lakebin) -> Sample:
    return time_command(os.environ["ICEBERG_PURGE_BIN"], source.get_metadata_location())


def purge_with_pyiceberg(_: Input, lakebin: Lakebin) -> Sample:
    return tools.time_library("purge", lakebin.catalog_url)


def measure_purge(source: Input, tool: Callable[[Input, Lakebin], Sample]) -> Sample:
    sample = tool(source, source.open(will_modify=True))
    # A catalog's purge deletes only the files that the metadata references.
    assert_equal(set(), {file for file in source.list_files() if "/stray-" not in file})
    return sample.with_result(None)


def run_delete_job() -> None:
    """Delete a dropped table

    `bin delete`, safety checks included; 0.5× is twice the time of `rm -rf`. PyIceberg
    gets only the smallest input, since it takes minutes on 100,000 files.
    """
    Comparison.print_header()
    for source in select_inputs(inputs.SMALL, inputs.PYICEBERG, inputs.BUCKET_SMALL):
        comparison = Comparison(source)
        comparison.measure_lakebin(partial(measure_purge, source, purge_with_lakebin))
        if source.on_bucket:
            comparison.measure_peer(
                "rclone delete", partial(measure_purge, source, remove_directory)
            )
            continue
        goal = 0 if source is inputs.SMALL else 0.5
        comparison.measure_peer(
            "rm -rf", partial(measure_purge, source, remove_directory), goal
        )
        comparison.measure_peer(
            "iceberg crate", partial(measure_purge, source, purge_with_crate), 3
        )
        if source is inputs.SMALL:
            comparison.measure_peer(
                "PyIceberg", partial(measure_purge, source, purge_with_pyiceberg)
            )


def drop_and_recover(source: Input) -> None:
    lakebin, comparison = source.open(will_modify=True), Comparison(source)
    lakebin.enable_bin()
    before = lakebin.run_json("table", "show", TABLE)
    recoveries: list[Sample] = []

    def run_round_trip() -> Sample:
        dropped = tools.time_lakebin(lakebin, "table", "drop", TABLE, "--yes")
        recoveries.append(
            tools.time_lakebin(lakebin, "bin", "recover", TABLE).with_result(None)
        )
        return dropped.with_result(None)

    def check_goal(sample: Sample) -> str:
        return (
            format_goal_status("2 s", sample.seconds <= 2) if source.on_bucket else ""
        )

    comparison.print_lakebin_row("drop", repeat_measurement(run_round_trip), check_goal)
    comparison.print_lakebin_row("recover", summarize_samples(recoveries), check_goal)
    assert_equal(before, lakebin.run_json("table", "show", TABLE))
    source.mark_unchanged()


def run_drop_job() -> None:
    """Drop and recover an Iceberg table

    A drop retains the data files, and a recovery checks them. The table on the bucket
    has 1,000 metadata files.
    """
    Comparison.print_header()
    for source in select_inputs(
        inputs.SMALL, inputs.LARGE, inputs.HUGE, inputs.BUCKET_METADATA
    ):
        with record_failure(f"drop and recover on {source.name}"):
            drop_and_recover(source)


def measure_deletion_in_catalog(source: Input) -> None:
    lakebin, comparison = source.open(will_modify=True), Comparison(source)
    lakebin.enable_bin()
    tables_to_delete = reversed(source.list_tables())

    def delete_next_table(change_count: int = 0) -> Sample:
        for table in source.list_tables()[:change_count]:
            lakebin.run("table", "set", f"{CATALOG}.db.{table}", f"changed={uuid4()}")
        table = next(tables_to_delete)
        sample = drop_and_delete(lakebin, f"{CATALOG}.db.{table}")
        assert_equal(set(), source.list_files(f"warehouse/db/{table}"))
        return sample.with_result(None)

    def check_goal(change_count: int, sample: Sample) -> str:
        # Allows 20 reads for the entry's files, and 3 for each changed table.
        is_met = (
            sample.requests["GET"] + sample.requests["HEAD"] <= 20 + 3 * change_count
        )
        return (
            format_goal_status("reads only changes", is_met) if source.on_bucket else ""
        )

    comparison.print_lakebin_row("cold", delete_next_table())
    comparison.measure_lakebin(delete_next_table, "warm", partial(check_goal, 0))
    comparison.measure_lakebin(
        partial(delete_next_table, CHANGED_TABLE_COUNT),
        f"warm, {CHANGED_TABLE_COUNT} tables changed",
        partial(check_goal, CHANGED_TABLE_COUNT),
    )


def run_references_job() -> None:
    """Delete one entry in a catalog of many tables

    The first deletion reads every other table, and later ones only those that changed.
    """
    Comparison.print_header()
    for source in select_inputs(inputs.FEW_TABLES, inputs.TABLES, inputs.BUCKET_TABLES):
        with record_failure(f"deleting in {source.name}"):
            measure_deletion_in_catalog(source)
