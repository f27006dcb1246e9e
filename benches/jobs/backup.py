"""Deep-clone backups, compared with copying the table's directory."""

from functools import partial

import inputs
import tools
from inputs import TABLE, Input, run_program
from measure import (
    Comparison,
    Sample,
    assert_equal,
    record_failure,
    repeat_measurement,
    select_inputs,
    summarize_samples,
)

from support.lakebin import CATALOG, Lakebin

BACKUP_TABLE = "vault.db.t"


def open_with_backup_catalog(source: Input) -> Lakebin:
    """The input before its last commit, and a second catalog with an empty warehouse."""
    lakebin = source.open()
    run_program("rm", "-rf", source.root / "vault")
    source.register(lakebin, commits_back=1)
    text = lakebin.config.read_text()
    vault = text[text.index("[catalogs") :].replace(
        f"catalogs.{CATALOG}", "catalogs.vault"
    )
    vault = vault.replace(lakebin.warehouse, f"{source.storage.url}/vault")
    lakebin.config.write_text(text + vault.replace("catalog.db", "vault.db"))
    return lakebin


def attach_copy_count(source: Input, sample: Sample) -> Sample:
    """`sample` with the number of data files in the backup as its result."""
    copies = source.list_files("vault")
    return sample.with_result(sum(file.endswith(".parquet") for file in copies))


def measure_backup(source: Input, incremental_samples: list[Sample]) -> Sample:
    lakebin = open_with_backup_catalog(source)
    create = partial(
        tools.time_lakebin, lakebin, "backup", "create", TABLE, BACKUP_TABLE
    )
    first = attach_copy_count(source, create())
    source.register(lakebin)
    incremental_samples.append(attach_copy_count(source, create()))
    assert_equal(lakebin.count_rows(TABLE), lakebin.count_rows(BACKUP_TABLE))
    lakebin.run("backup", "verify", BACKUP_TABLE)
    return first


def measure_rclone_copy(source: Input, incremental_samples: list[Sample]) -> Sample:
    run_program("rm", "-rf", source.root / "vault")
    paths = (
        source.get_rclone_path("warehouse/db/t"),
        source.get_rclone_path("vault/db/t"),
    )
    # Like the backup, the copy excludes orphans and the history's metadata.
    exclude_flags = (f"--exclude={glob}" for glob in ("stray-*", "*.json", "*-snap-*"))
    copy = partial(tools.time_rclone, "copy", *paths, "--size-only", *exclude_flags)
    first = attach_copy_count(
        source, copy(f"--exclude={source.shape.commit_count - 1:05}-*")
    )
    incremental_samples.append(attach_copy_count(source, copy()))
    return first


def compare_backups(source: Input) -> None:
    comparison = Comparison(source)
    lakebin_samples: list[Sample] = []
    rclone_samples: list[Sample] = []
    comparison.print_lakebin_row(
        "first",
        first := repeat_measurement(partial(measure_backup, source, lakebin_samples)),
    )
    comparison.measure_peer(
        "rclone copy, first", partial(measure_rclone_copy, source, rclone_samples), 1
    )
    time_ratio = summarize_samples(lakebin_samples).seconds / first.seconds
    note = f"{time_ratio:.0%} of the time for {1 / source.shape.commit_count:.0%} of the files"
    comparison.print_lakebin_row(
        "next", summarize_samples(lakebin_samples), lambda _: note
    )
    if rclone_samples:
        comparison.print_peer_row(
            "rclone copy, next", summarize_samples(rclone_samples), 1
        )


def run_backup_job() -> None:
    """First and next backup

    To another directory of the same disk or bucket. The next backup follows one more
    commit. rclone has 32 transfers, and does not sync local files to disk.
    """
    Comparison.print_header()
    for source in select_inputs(inputs.SMALL, inputs.MEDIUM, inputs.BUCKET_SMALL):
        with record_failure(f"backup of {source.name}"):
            try:
                compare_backups(source)
            finally:
                run_program("rm", "-rf", source.root / "vault")
