"""Times a tool, and prints the results as Markdown."""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile
from typing import Any

import proxy
from inputs import SIZES, Input

TIMEOUT_SECONDS = 180
MEGABYTE = 10**6


@dataclass
class Options:
    sizes: list[str] = field(default_factory=lambda: SIZES)
    max_run_count: int = 5
    # A tool is not run again once it has taken this long, set-up included.
    seconds: float = 4
    peers: bool = True


options = Options()
failures: list[str] = []


@dataclass(frozen=True)
class Sample:
    seconds: float
    result: Any = None
    peak_memory: int | None = None
    requests: Counter[str] = field(default_factory=Counter)
    run_count: int = 1

    def with_result(self, result: Any) -> "Sample":
        return replace(self, result=result)


Goal = Callable[[Sample], str]


def select_inputs(*inputs: Input) -> list[Input]:
    return [each for each in inputs if each.size in options.sizes]


@contextmanager
def record_failure(description: str) -> Iterator[None]:
    """Records an exception in `failures` as `description`, and suppresses it."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        failures.append(description)
        print(
            f"FAILED: {description}: {type(error).__name__}: {error}"[:5000],
            file=sys.stderr,
        )


def time_call(operation: Callable[[], Any]) -> Sample:
    proxy.requests.clear()
    start = time.perf_counter()
    result = operation()
    return Sample(time.perf_counter() - start, result, None, proxy.requests.copy())


def time_command(*arguments: str | Path, exit_codes: tuple[int, ...] = (0,)) -> Sample:
    """Times a whole process. The sample's `result` is its standard output."""
    with NamedTemporaryFile("r") as usage:
        # A direct child would inherit this process's peak memory.
        wrapper = ["time", "-qf%M", "-o", usage.name]
        wrapper += ["timeout", "--foreground", "-k5", str(TIMEOUT_SECONDS)]
        sample = time_call(
            lambda: subprocess.run(
                [*wrapper, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        )
        process = sample.result
        if process.returncode not in exit_codes:
            output = (process.stdout[-500:] + process.stderr[-1000:]).decode(
                errors="replace"
            )
            line = " ".join(map(str, arguments))
            raise RuntimeError(f"{line} exited with {process.returncode}:\n{output}")
        memory = int(usage.read()) * 1024
    return replace(sample, result=process.stdout.decode(), peak_memory=memory)


def read_peak_memory(pid: int) -> int:
    """The peak resident memory, in bytes, of the running process `pid`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def repeat_measurement(run: Callable[[], Sample], time_fraction: float = 1) -> Sample:
    deadline = time.monotonic() + options.seconds * time_fraction
    samples = [run()]
    while len(samples) < options.max_run_count and time.monotonic() < deadline:
        samples.append(run())
        assert_equal(samples[0].result, samples[-1].result)
    return summarize_samples(samples)


def summarize_samples(samples: list[Sample]) -> Sample:
    """The last of `samples`, with their median time and maximum peak memory."""
    return replace(
        samples[-1],
        seconds=median(sample.seconds for sample in samples),
        peak_memory=max(sample.peak_memory or 0 for sample in samples),
        run_count=len(samples),
    )


def assert_equal(expected: Any, actual: Any) -> None:
    if isinstance(expected, set):
        missing, extra = sorted(expected - actual), sorted(actual - expected)
        assert expected == actual, (
            f"{len(missing)} missing, e.g. {missing[:2]}; {len(extra)} extra, e.g. {extra[:2]}"
        )
    assert expected == actual, f"expected {expected!r}, found {actual!r}"


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{0 if seconds > 0.01 else 1}f} ms"
    return f"{seconds:.{1 if seconds > 10 else 2}f} s"


def format_megabytes(size: int | None) -> str:
    return f"{size / MEGABYTE:,.0f} MB" if size else ""


def format_goal_status(goal: str, is_met: bool) -> str:
    return f"{goal}: {'met' if is_met else '**missed**'}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


class Comparison:
    """Table rows for one input: lakebin as the baseline, then each peer."""

    def __init__(self, source: Input) -> None:
        self.source = source
        self.baseline: Sample | None = None

    @staticmethod
    def print_header() -> None:
        titles = "Runs", "Median", "÷ lakebin", "Peak memory", "Requests", "Goal"
        print_header("Input", "Tool", *titles)

    def measure_lakebin(
        self, run: Callable[[], Sample], task: str = "", goal: Goal | None = None
    ) -> None:
        self.baseline = None
        with record_failure(f"lakebin {task} on {self.source.name}"):
            self.print_lakebin_row(task, repeat_measurement(run), goal)

    def print_lakebin_row(
        self, task: str, sample: Sample, goal: Goal | None = None
    ) -> None:
        """Prints a row for lakebin. The memory goal is shown only if it is missed."""
        self.baseline = sample
        goals = [goal(sample) if goal else ""]
        limit = 100 * MEGABYTE + 40 * self.source.shape.file_count
        if (sample.peak_memory or 0) > limit:
            goals.append(format_goal_status(format_megabytes(limit), False))
        name = f"lakebin, {task}" if task else "lakebin"
        self._print_row(name, sample, "", "; ".join(filter(None, goals)))

    def measure_peer(
        self, name: str, run: Callable[[], Sample], goal: float = 0
    ) -> None:
        """`goal` is the minimum ratio of the peer's time to lakebin's."""
        if options.peers:
            with record_failure(f"{name} on {self.source.name}"):
                self.print_peer_row(name, repeat_measurement(run), goal)

    def print_peer_row(self, name: str, sample: Sample, goal: float) -> None:
        if not self.baseline:
            return self._print_row(name, sample, "", "")
        ratio = sample.seconds / self.baseline.seconds
        outcome = format_goal_status(f"{goal:g}×", ratio >= goal) if goal else ""
        self._print_row(name, sample, f"{ratio:.{1 if ratio > 2 else 2}f}×", outcome)
        assert_equal(self.baseline.result, sample.result)

    def _print_row(self, tool: str, sample: Sample, ratio: str, goal: str) -> None:
        requests = ", ".join(
            f"{n:,} {kind}" for kind, n in sample.requests.most_common()
        )
        cells = (
            format_duration(sample.seconds),
            ratio,
            format_megabytes(sample.peak_memory),
            requests,
        )
        print_row(self.source.name, tool, sample.run_count, *cells, goal)
