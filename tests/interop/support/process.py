"""Installed programs, and running them in the background."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

CACHE = Path(os.environ["LAKEBIN_INTEROP_CACHE"])
JAVA_HOME = CACHE / "conda/lib/jvm"
JAVA = JAVA_HOME / "bin/java"
# These JVMs are short-lived, so start-up time matters more than peak speed.
JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def http_get(url: str) -> bytes | None:
    """The response body, or None if the request fails."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=5) as response:
            return response.read()
    except OSError:
        return None


@contextmanager
def run_in_background(
    command: Sequence[str | Path],
    log: Path,
    is_ready: Callable[[], bool],
    stop_signal: signal.Signals = signal.SIGTERM,
    **options: Any,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `command` during the block, which is entered once `is_ready()` is true."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        deadline = time.monotonic() + 180
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                tail = log.read_text(errors="replace")[-4000:]
                raise RuntimeError(f"{command[0]} did not start:\n{tail}")
            time.sleep(0.05)
        yield process
    finally:
        process.send_signal(stop_signal)
        try:
            process.wait(timeout=20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
