"""Parses lakebin's previews and hints, and samples times between commits."""

import re
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from .lakebin import Lakebin


@dataclass(frozen=True)
class TextRows:
    """Column names and sorted rows, with each non-null value as text."""

    columns: list[str]
    rows: list[list[str | None]]

    @classmethod
    def from_values(
        cls, columns: Sequence[str], rows: Iterable[Iterable[object]]
    ) -> Self:
        text = [[None if cell is None else str(cell) for cell in row] for row in rows]
        return cls(list(columns), sorted(text, key=repr))

    @classmethod
    def from_arrow(cls, data: Any) -> Self:
        rows: list[Mapping[str, object]] = data.to_pylist()
        return cls.from_values(data.column_names, (row.values() for row in rows))


def preview_rows(lakebin: Lakebin, name: str, *flags: str) -> TextRows:
    result = lakebin.run_json("table", "preview", name, "--limit", "1000", *flags)
    return TextRows.from_values(result["columns"], result["rows"])


def run_undo_hint(lakebin: Lakebin, message: str) -> str:
    """Runs the `table restore` command in `message`. Returns that run's message."""
    [command] = re.findall(r"`lakebin (table restore [^`]+)`", message)
    return lakebin.run_json(*shlex.split(command), "--yes")["message"]


def sample_time(margin_seconds: float = 0.03) -> str:
    """Returns the time in RFC 3339, `margin_seconds` away from adjacent commits."""
    time.sleep(margin_seconds)
    timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
    time.sleep(margin_seconds)
    return timestamp
