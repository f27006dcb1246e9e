"""The console on a pseudo-terminal, with timestamps for its output."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pexpect

from support.console import Console, open_console
from support.lakebin import Lakebin

READ_TIMEOUT_SECONDS = 0.03


class Terminal:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.start_time = time.perf_counter()
        self.pending_output: list[tuple[float, bytes]] = []
        console.child.delaybeforesend = None

    def press_keys(self, keys: str, text: str) -> float:
        """Sends `keys`, and returns the seconds until the screen shows `text`."""
        assert text not in self.console.get_text(), (
            f"{text!r} is already on the screen before sending {keys!r}"
        )
        self.start_time = time.perf_counter()
        self.console.child.send(keys)
        return self.wait_for_text(text)

    def wait_for_text(self, text: str) -> float:
        """The seconds from `start_time` until the screen shows `text`."""
        while text not in (screen := self.console.get_text()):
            assert time.perf_counter() < self.start_time + 60, (
                f"no {text!r} in:\n{screen}"
            )
            # The emulator is slower than the console, so output is recorded first and
            # parsed afterwards.
            if not self.pending_output:
                self._record_output()
            if self.pending_output:
                self.arrival_time, output = self.pending_output.pop(0)
                self.console.stream.feed(output)
        return self.arrival_time - self.start_time

    def _record_output(self) -> None:
        with suppress(pexpect.TIMEOUT):
            for _ in range(100):
                output = self.console.child.read_nonblocking(
                    1 << 16, READ_TIMEOUT_SECONDS
                )
                self.pending_output.append((time.perf_counter(), output))


@contextmanager
def open_terminal(lakebin: Lakebin) -> Iterator[Terminal]:
    with open_console(lakebin) as console:
        yield Terminal(console)
