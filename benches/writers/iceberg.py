"""Iceberg v2 tables as raw Avro and JSON, since a library takes a millisecond a file."""

import io
import json
import os
import zlib
from collections.abc import Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

from pyiceberg.avro.encoder import BinaryEncoder
from pyiceberg.avro.resolver import construct_writer
from pyiceberg.manifest import (
    MANIFEST_LIST_FILE_SCHEMAS,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

from .seeds import (
    BASE_TIMESTAMP,
    ROWS_PER_FILE,
    SCHEMA,
    SEED_COUNT,
    SPEC,
    TableShape,
    get_seed,
    link_seed,
    write_orphans,
)

ADDED, DELETED = 1, 2
# About the 64 kB blocks that Java writes.
RECORDS_IN_BLOCK = 64
METADATA_LOG_LENGTH = 100
DATA_FILE = data_file_with_partition(SPEC.partition_type(SCHEMA), 2)
ENTRY = manifest_entry_schema_with_data_file(2, DATA_FILE)
SCHEMA_JSON, SPEC_JSON = (json.loads(x.model_dump_json()) for x in (SCHEMA, SPEC))


def encode_long(value: int) -> bytes:
    """Avro's encoding of an integer that is not negative."""
    value, encoded = value << 1, bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(encoded) + bytes([value])


def encode_bytes(value: bytes) -> bytes:
    return encode_long(len(value)) + value


def encode_optional(encoded: bytes) -> bytes:
    return encode_long(1) + encoded


@cache
def encode_statistics(number: int) -> bytes:
    """The fields of a seed's manifest entry that follow the partition."""
    fields = DATA_FILE.fields[4:]
    values = Record(*(get_seed(number).statistics.get(field.name) for field in fields))
    output: Any = io.BytesIO()
    construct_writer(Schema(*fields)).write(BinaryEncoder(output), values)
    return output.getvalue()


@cache
def encode_header(name: str) -> bytes:
    schema = ENTRY if name == "manifest_entry" else MANIFEST_LIST_FILE_SCHEMAS[2]
    keys = {
        "avro.schema": json.dumps(AvroSchemaConversion().iceberg_to_avro(schema, name)),
        "avro.codec": "deflate",
        "format-version": "2",
    }
    if schema is ENTRY:
        keys |= {
            "schema": json.dumps(SCHEMA_JSON),
            "partition-spec": json.dumps(SPEC_JSON["fields"]),
            "partition-spec-id": "0",
            "content": "data",
        }
    pairs = b"".join(
        encode_bytes(k.encode()) + encode_bytes(v.encode()) for k, v in keys.items()
    )
    return b"Obj\x01" + encode_long(len(keys)) + pairs + encode_long(0)


def write_avro(path: Path, name: str, records: Iterable[bytes]) -> int:
    sync_marker, remaining_records = os.urandom(16), iter(records)
    with path.open("wb") as file:
        file.write(encode_header(name) + sync_marker)
        while block := list(islice(remaining_records, RECORDS_IN_BLOCK)):
            compressed = zlib.compress(b"".join(block), wbits=-15)
            file.write(encode_long(len(block)) + encode_bytes(compressed) + sync_marker)
        return file.tell()


def get_snapshot_id(commit: int) -> int:
    return (commit + 1) * 0x9E3779B97F4A7C15 % 2**63


def get_timestamp_ms(commit: int) -> int:
    return BASE_TIMESTAMP * 1000 + commit * 1000


class TableWriter:
    def __init__(self, directory: Path, url: str, shape: TableShape) -> None:
        self.directory, self.url, self.shape = directory, url, shape
        self.uuid = str(uuid4())
        self.live_manifests: dict[int, bytes] = {}
        self.snapshots: list[dict[str, Any]] = []
        self.log: list[dict[str, Any]] = []
        (directory / "metadata").mkdir(parents=True)

    def write_manifest(self, commit: int, status: int, adding_commit: int) -> bytes:
        """Writes a manifest for the files of `adding_commit`. Returns its list entry."""
        shape, numbers = self.shape, self.shape.get_file_numbers(adding_commit)
        entry_prefix = encode_long(status) + encode_optional(
            encode_long(get_snapshot_id(commit))
        )
        entry_prefix += encode_optional(
            encode_long(adding_commit + 1)
        ) * 2 + encode_long(0)
        entries = (
            entry_prefix
            + encode_bytes(f"{self.url}/{shape.get_path(n)}".encode())
            + encode_bytes(b"PARQUET")
            + encode_optional(encode_long(n % shape.partition_count))
            + encode_statistics(n % SEED_COUNT)
            for n in numbers
        )
        name = f"metadata/{commit:05}-{uuid4()}-m{status}.avro"
        size = write_avro(self.directory / name, "manifest_entry", entries)
        counts = [len(numbers), 0, 0] if status == ADDED else [0, 0, len(numbers)]
        fields = [size, 0, 0, commit + 1, commit + 1, get_snapshot_id(commit), *counts]
        fields += [count * ROWS_PER_FILE for count in counts]
        bounds = (n.to_bytes(8, "little") for n in (0, shape.partition_count - 1))
        summary = (
            b"\0"
            + encode_optional(b"\0")
            + b"".join(encode_optional(encode_bytes(b)) for b in bounds)
        )
        return (
            encode_bytes(f"{self.url}/{name}".encode())
            + b"".join(map(encode_long, fields))
            + encode_optional(encode_long(1) + summary + encode_long(0))
            + encode_long(0)
        )

    def add_snapshot(self, commit: int) -> None:
        numbers = self.shape.get_file_numbers(commit)
        for n in numbers:
            link_seed(n, f"{self.directory}/{self.shape.get_path(n)}")
        self.live_manifests[commit] = self.write_manifest(commit, ADDED, commit)
        removals = []
        if (replaced := self.shape.get_replaced_commit(commit)) is not None:
            del self.live_manifests[replaced]
            removals.append(self.write_manifest(commit, DELETED, replaced))
        name = f"metadata/{commit:05}-snap-{uuid4()}.avro"
        manifests = [*reversed(self.live_manifests.values()), *removals]
        write_avro(self.directory / name, "manifest_file", manifests)
        total = len(self.live_manifests) * len(numbers)
        snapshot = {
            "snapshot-id": get_snapshot_id(commit),
            "sequence-number": commit + 1,
            "timestamp-ms": get_timestamp_ms(commit),
            "manifest-list": f"{self.url}/{name}",
            "schema-id": 0,
            "summary": {
                "operation": "overwrite" if removals else "append",
                "added-data-files": str(len(numbers)),
                "added-records": str(len(numbers) * ROWS_PER_FILE),
                "total-data-files": str(total),
                "total-records": str(total * ROWS_PER_FILE),
                "total-delete-files": "0",
                "total-position-deletes": "0",
                "total-equality-deletes": "0",
            },
        }
        if commit:
            snapshot["parent-snapshot-id"] = get_snapshot_id(commit - 1)
        self.snapshots.append(snapshot)

    def write_metadata(self, commit: int) -> None:
        current = self.snapshots[-1]["snapshot-id"]
        metadata = {
            "format-version": 2,
            "table-uuid": self.uuid,
            "location": self.url,
            "last-sequence-number": len(self.snapshots),
            "last-updated-ms": get_timestamp_ms(commit),
            "last-column-id": SCHEMA.highest_field_id,
            "current-schema-id": 0,
            "schemas": [SCHEMA_JSON],
            "default-spec-id": 0,
            "partition-specs": [SPEC_JSON],
            "last-partition-id": SPEC.last_assigned_field_id,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {},
            "current-snapshot-id": current,
            "refs": {"main": {"snapshot-id": current, "type": "branch"}},
            "snapshots": self.snapshots,
            "snapshot-log": [
                {key: snapshot[key] for key in ("snapshot-id", "timestamp-ms")}
                for snapshot in self.snapshots
            ],
            "metadata-log": self.log[-METADATA_LOG_LENGTH:],
        }
        name = f"metadata/{commit:05}-{uuid4()}.metadata.json"
        (self.directory / name).write_text(json.dumps(metadata, separators=(",", ":")))
        self.log.append(
            {
                "metadata-file": f"{self.url}/{name}",
                "timestamp-ms": get_timestamp_ms(commit),
            }
        )


def write_table(directory: Path, url: str, shape: TableShape) -> None:
    table = TableWriter(directory, url, shape)
    for commit in range(shape.commit_count + shape.property_commit_count):
        if commit < shape.commit_count:
            table.add_snapshot(commit)
        # Older metadata files are omitted, as if the writer deleted them after each
        # commit.
        if commit >= shape.commit_count - METADATA_LOG_LENGTH:
            table.write_metadata(commit)
    write_orphans(directory / "data", shape)
