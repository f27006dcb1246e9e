"""A pytest plugin: moto and the reference server start once, and are emptied for each test."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from .catalogs import IcebergCatalogClient, create_rest_catalog
from .storage import Disk
from .upstreams import Moto, run_moto, run_reference_rest


@pytest.fixture(scope="session")
def shared_moto(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Moto]:
    with run_moto(tmp_path_factory.mktemp("moto")) as moto:
        yield moto


@pytest.fixture
def empty_moto(shared_moto: Moto) -> Moto:
    shared_moto.reset()
    return shared_moto


@pytest.fixture(scope="session")
def shared_reference_server(
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[tuple[str, Path]]:
    directory = tmp_path_factory.mktemp("reference")
    with run_reference_rest(
        directory, f"file://{directory}/storage/warehouse", {}
    ) as uri:
        yield uri, directory


@pytest.fixture
def reference_catalog(
    shared_reference_server: tuple[str, Path],
) -> IcebergCatalogClient:
    """Apache's reference server on local disk, emptied."""
    uri, directory = shared_reference_server
    with closing(sqlite3.connect(directory / "reference.db")) as database, database:
        database.execute("DELETE FROM iceberg_tables")
        database.execute("DELETE FROM iceberg_namespace_properties")
    shutil.rmtree(directory / "storage", ignore_errors=True)
    return create_rest_catalog(uri, Disk(directory / "storage"))
