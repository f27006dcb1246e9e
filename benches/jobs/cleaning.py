"""Orphan scans, snapshot expiry and vacuum."""

import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial

import inputs
import tools
from inputs import TABLE, Input
from measure import (
    Comparison,
    Sample,
    assert_equal,
    format_goal_status,
    options,
    record_failure,
    select_inputs,
    time_call,
)

from support.lakebin import Lakebin

SPARK_WARM_UPS = 3


def get_file_names(locations: Iterable[str]) -> set[str]:
    """Base names only: tools differ on path prefixes, old metadata JSON and `.crc`."""
    file_names = (location.rpartition("/")[2] for location in locations)
    return {name for name in file_names if name.endswith((".parquet", ".avro"))}


def measure_dry_run(source: Input, lakebin: Lakebin, subcommand: str) -> Sample:
    listing = lakebin.directory / "files.txt"
    arguments = "clean", subcommand, TABLE, "--dry-run", "--list", str(listing)
    sample = tools.time_lakebin(lakebin, *arguments)
    file_names = get_file_names(listing.read_text().splitlines())
    assert_equal(source.shape.file_count // 100, len(file_names))
    return sample.with_result(file_names)


def warm_up_spark(spark_job: Callable[[], Sample]) -> None:
    with record_failure("warming Spark up"):
        for _ in range(SPARK_WARM_UPS if options.peers else 0):
            spark_job()


def measure_iceops_orphans(lakebin: Lakebin) -> Sample:
    sample = tools.time_iceops(lakebin, "clean-orphans", "db.t")
    return sample.with_result(
        get_file_names(f["path"] for f in sample.result["candidates"])
    )


def measure_go_orphans(lakebin: Lakebin) -> Sample:
    sample = tools.time_iceberg_go(lakebin, "clean-orphan-files", "db.t", "--dry-run")
    orphan_files = json.loads(sample.result)["orphan_files"]
    return sample.with_result(get_file_names(file["path"] for file in orphan_files))


def measure_spark_orphans(source: Input) -> Sample:
    engine = tools.connect_spark(source)
    statement = (
        "CALL system.remove_orphan_files(table => 'db.t', dry_run => true,"
        f" prefix_listing => {source.on_bucket})"
    )
    return time_call(lambda: get_file_names(row[0] for row in engine.sql(statement)))


def run_orphans_job() -> None:
    """Iceberg orphan scan

    A dry run that finds one orphan for every 100 files. To save time, iceops and Spark
    get only three inputs, and no peer gets the largest.
    """
    Comparison.print_header()
    inputs.SMALL.open()
    warm_up_spark(partial(measure_spark_orphans, inputs.SMALL))
    times: dict[Input, float] = {}

    def check_scaling(source: Input, sample: Sample) -> str:
        times[source] = sample.seconds
        if source is not inputs.HUGE or inputs.LARGE not in times:
            return ""
        ratio = sample.seconds / times[inputs.LARGE]
        return format_goal_status(
            f"{ratio:.1f}× the time of 100k, at most 11×", ratio <= 11
        )

    for source in select_inputs(
        *(inputs.SMALL, inputs.SPARK, inputs.PYICEBERG, inputs.COMMITS),
        *(inputs.PARTITIONS, inputs.LARGE, inputs.HUGE, inputs.BUCKET),
    ):
        lakebin, comparison = source.open(), Comparison(source)
        source.warm_page_cache()
        scan_orphans = partial(measure_dry_run, source, lakebin, "orphans")
        comparison.measure_lakebin(scan_orphans, goal=partial(check_scaling, source))
        if source is not inputs.HUGE:
            comparison.measure_peer(
                "iceberg-go", partial(measure_go_orphans, lakebin), 3
            )
        if source in (inputs.SPARK, inputs.PYICEBERG, inputs.BUCKET):
            comparison.measure_peer(
                "Spark, warm", partial(measure_spark_orphans, source), 10
            )
            comparison.measure_peer(
                "iceops", partial(measure_iceops_orphans, lakebin), 30
            )


def measure_expiry(source: Input, tool: Callable[[Input, Lakebin], Sample]) -> Sample:
    sample, remaining_files = (
        tool(source, source.open(will_modify=True)),
        source.list_files(),
    )
    file_count = source.shape.file_count
    assert_equal(
        file_count // 2 + file_count // 100,
        sum(name.endswith(".parquet") for name in remaining_files),
    )
    return sample.with_result(remaining_files)


def expire_with_lakebin(_: Input, lakebin: Lakebin) -> Sample:
    retention_flags = "--older-than", "7d", "--retain-last", "1"
    return tools.time_lakebin(
        lakebin, "clean", "snapshots", TABLE, *retention_flags, "--yes"
    )


def expire_with_go(_: Input, lakebin: Lakebin) -> Sample:
    retention_flags = "--older-than", "7d", "--retain-last", "1"
    return tools.time_iceberg_go(
        lakebin, "expire-snapshots", "db.t", *retention_flags, "--yes"
    )


def expire_with_spark(source: Input, _: Lakebin) -> Sample:
    engine, cutoff = tools.connect_spark(source), datetime.now(UTC) - timedelta(days=7)
    statement = f"CALL system.expire_snapshots('db.t', TIMESTAMP '{cutoff:%F %T}', 1)"
    return time_call(partial(engine.sql, statement))


def run_expiry_job() -> None:
    """Snapshot expiry, files deleted

    All snapshots but the last expire, which frees half of the data files. The bin is off.
    """
    Comparison.print_header()
    warm_up_spark(partial(measure_expiry, inputs.SMALL_OVERWRITTEN, expire_with_spark))
    for source in select_inputs(
        inputs.SMALL_OVERWRITTEN, inputs.OVERWRITTEN, inputs.BUCKET_OVERWRITTEN
    ):
        comparison = Comparison(source)
        comparison.measure_lakebin(partial(measure_expiry, source, expire_with_lakebin))
        comparison.measure_peer(
            "iceberg-go", partial(measure_expiry, source, expire_with_go), 3
        )
        comparison.measure_peer(
            "Spark, warm", partial(measure_expiry, source, expire_with_spark), 10
        )


def measure_delta_rs_vacuum(source: Input) -> Sample:
    sample = tools.time_library("vacuum", source.url)
    return sample.with_result(get_file_names(sample.result))


def run_vacuum_job() -> None:
    """Delta full vacuum, dry run

    The time of delta-rs includes loading the table, but not starting Python.
    """
    Comparison.print_header()
    for source in select_inputs(inputs.SMALL_DELTA, inputs.DELTA, inputs.BUCKET_DELTA):
        lakebin, comparison = source.open(), Comparison(source)
        source.warm_page_cache()
        comparison.measure_lakebin(partial(measure_dry_run, source, lakebin, "vacuum"))
        comparison.measure_peer("delta-rs", partial(measure_delta_rs_vacuum, source), 2)
