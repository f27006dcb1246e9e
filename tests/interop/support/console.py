"""The console on a pseudo-terminal, read through a terminal emulator."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pexpect
import pyte

from .lakebin import Lakebin

ROWS, COLUMNS = 30, 120
ENTER, ESCAPE, TAB = "\r", "\x1b", "\t"


class Console:
    def __init__(self, child: pexpect.spawn) -> None:
        self.child = child
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.stream = pyte.ByteStream(self.screen)

    def get_text(self) -> str:
        return "\n".join(self.screen.display)

    def press_keys(self, *keys: str) -> None:
        # pexpect pauses before each send, so Escape and the next key are not parsed as
        # Alt.
        for key in keys:
            self.child.send(key)

    def wait_for_text(self, text: str) -> None:
        deadline = time.monotonic() + 20
        self._read_output()
        while text not in self.get_text():
            assert time.monotonic() < deadline, f"no {text!r} in:\n{self.get_text()}"
            self._read_output()

    def _read_output(self) -> None:
        try:
            self.stream.feed(self.child.read_nonblocking(1 << 16, timeout=0.1))
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            raise AssertionError(f"the console exited:\n{self.get_text()}") from None


@contextmanager
def open_console(lakebin: Lakebin) -> Iterator[Console]:
    program, *args = lakebin.command
    env = os.environ | {"TERM": "xterm-256color"}
    child = pexpect.spawn(program, args, env=env, dimensions=(ROWS, COLUMNS))
    try:
        yield Console(child)
    finally:
        child.close(force=True)
