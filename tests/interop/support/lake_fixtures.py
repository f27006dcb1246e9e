"""A pytest plugin with the `lake` fixture: Iceberg on disk, unless `on_lakes` is used."""

from pathlib import Path

import pytest

from .lakes import DeltaLake, IcebergLake, Lake
from .storage import Bucket, Disk, Storage


@pytest.fixture(name="lake")
def create_lake(request: pytest.FixtureRequest, tmp_path: Path) -> Lake:
    table_format, storage_kind = getattr(request, "param", "iceberg-disk").split("-")
    storage: Storage
    if storage_kind == "disk":
        storage = Disk(tmp_path / "storage")
    else:
        storage = Bucket(request.getfixturevalue("minio"))
    if table_format == "iceberg":
        return IcebergLake(tmp_path, storage)
    return DeltaLake(tmp_path, storage)
