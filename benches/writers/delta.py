"""Delta tables: commits written as JSON, and a checkpoint by delta-rs near the end."""

import json
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from deltalake import DeltaTable

from .seeds import (
    BASE_TIMESTAMP,
    ROWS_PER_FILE,
    SCHEMA,
    SEED_COUNT,
    TableShape,
    get_seed,
    link_seed,
    write_orphans,
)

COMMITS_AFTER_CHECKPOINT = 5


@cache
def format_statistics(number: int) -> str:
    columns = get_seed(number).rows.to_pydict()
    return json.dumps(
        {
            "numRecords": ROWS_PER_FILE,
            "minValues": {name: min(values) for name, values in columns.items()},
            "maxValues": {name: max(values) for name, values in columns.items()},
            "nullCount": dict.fromkeys(columns, 0),
        }
    )


def build_create_actions() -> list[dict[str, Any]]:
    fields = [
        {"name": f.name, "type": str(f.field_type), "nullable": True, "metadata": {}}
        for f in SCHEMA.fields
    ]
    metadata = {
        "id": str(uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": ["part"],
        "configuration": {},
        "createdTime": BASE_TIMESTAMP * 1000,
    }
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    return [{"protocol": protocol}, {"metaData": metadata}]


def get_data_path(shape: TableShape, number: int) -> str:
    return shape.get_path(number).removeprefix("data/")


def write_table(directory: Path, _url: str, shape: TableShape) -> None:
    (directory / "_delta_log").mkdir(parents=True)
    for commit in range(shape.commit_count):
        time = (BASE_TIMESTAMP + commit) * 1000
        actions = [{"commitInfo": {"timestamp": time, "operation": "WRITE"}}]
        actions += [] if commit else build_create_actions()
        for n in shape.get_file_numbers(commit):
            source = link_seed(n, f"{directory}/{get_data_path(shape, n)}")
            add = {
                "path": get_data_path(shape, n),
                "partitionValues": {"part": str(n % shape.partition_count)},
                "size": source.statistics["file_size_in_bytes"],
                "modificationTime": time,
                "dataChange": True,
                "stats": format_statistics(n % SEED_COUNT),
            }
            actions.append({"add": add})
        log = "".join(f"{json.dumps(action)}\n" for action in actions)
        (directory / f"_delta_log/{commit:020}.json").write_text(log)
        if commit == shape.commit_count - 1 - COMMITS_AFTER_CHECKPOINT:
            DeltaTable(directory).create_checkpoint()
    write_orphans(directory, shape)
