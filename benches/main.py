"""Benchmarks lakebin and its peers. Start it with benches/run."""

import argparse
import inspect
import os
import re
import signal
import sys
import time
from pathlib import Path

import inputs
import services
from jobs import backup, cleaning, console, deleting, features, growth, rest
from measure import failures, options, print_header, print_row, record_failure

JOBS = {
    "orphans": cleaning.run_orphans_job,
    "expiry": cleaning.run_expiry_job,
    "vacuum": cleaning.run_vacuum_job,
    "delete": deleting.run_delete_job,
    "drop": deleting.run_drop_job,
    "references": deleting.run_references_job,
    "growth": growth.run_growth_job,
    "backup": backup.run_backup_job,
    "rest": rest.run_rest_job,
    "console": console.run_console_job,
    "features": features.run_features_job,
}


def parse_arguments() -> list[str]:
    parser = argparse.ArgumentParser("benches/run")
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)}; default: all")
    add("--sizes", nargs="+", choices=inputs.SIZES, help="which inputs; default: all")
    add("--quick", action="store_true", help="one run each, by default on small inputs")
    add("--no-peers", action="store_true", help="time only lakebin")
    add("--seconds", type=float, default=options.seconds, help="when to stop repeating")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    options.sizes = arguments.sizes or (["small"] if arguments.quick else inputs.SIZES)
    options.seconds = 0 if arguments.quick else arguments.seconds
    options.peers = not arguments.no_peers
    return arguments.jobs or list(JOBS)


def isolate_environment() -> None:
    """Prevents the caller's environment from selecting a real account or server."""
    prefixes = "AWS_", "CATALOG_", "PYICEBERG_", "RCLONE_", "LAKEBIN_SERVER"
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        RCLONE_CONFIG=os.devnull,
    )


def print_introduction() -> None:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{os.cpu_count()} cores ({model[1] if model else 'unknown'}). A time is the"
        f" median of up to {options.max_run_count} runs; a tool is not run again after"
        f" {options.seconds:g} s. Inputs named `s3-` are on MinIO, with 20 ms added to"
        " each request. A ratio above 1 means that lakebin is faster, and a goal is the"
        " least ratio wanted.\n"
    )
    print_header("Input", "Tables", "Data files in each", "Commits", "Partitions")
    for each in vars(inputs).values():
        if isinstance(each, inputs.Input) and each.size in options.sizes:
            shape = each.shape
            commits = shape.commit_count + shape.property_commit_count
            counts = shape.table_count, shape.file_count, commits, shape.partition_count
            print_row(each.name, *(f"{number:,}" for number in counts))


def main() -> None:
    jobs = parse_arguments()
    isolate_environment()
    # SystemExit unwinds `services.exit_stack`, which stops the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    if len(jobs) == len(JOBS):
        print_introduction()
    with services.exit_stack:
        for name in jobs:
            start = time.monotonic()
            print(f"\n### {inspect.getdoc(JOBS[name])}\n", flush=True)
            with record_failure(name):
                JOBS[name]()
            print(f"({name} took {time.monotonic() - start:.0f} s)", file=sys.stderr)
    if failures:
        sys.exit(f"Failed: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
