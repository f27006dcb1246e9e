"""Services and engines start once per session; each test gets its own lake."""

import os

import pytest

from support.lakebin import Lakebin
from support.services import run_minio, run_postgres
from support.spark import Spark, run_spark
from support.storage import Bucket, Disk
from support.trino import Trino, run_trino


def pytest_configure():
    # Prevents the caller's environment from selecting a real account or server.
    for name in list(os.environ):
        if name.startswith(
            ("AWS_", "AZURE_", "CATALOG_", "PYICEBERG_", "LAKEBIN_TOKEN")
        ):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with run_minio(tmp_path_factory.mktemp("minio")) as service:
        yield service


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with run_postgres(tmp_path_factory.mktemp("postgres") / "postgres.log") as service:
        yield service


@pytest.fixture(scope="session")
def spark_session(tmp_path_factory):
    with run_spark(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture(autouse=True)
def reset_spark_catalog(request):
    """Delta paths resolve only in `spark_catalog`, and `Spark` selects another."""
    if "spark_session" in request.fixturenames:
        session = request.getfixturevalue("spark_session")
        session.catalog.setCurrentCatalog("spark_catalog")


@pytest.fixture(scope="session")
def trino_port(tmp_path_factory):
    with run_trino(tmp_path_factory.mktemp("trino")) as port:
        yield port


@pytest.fixture(params=["disk", "minio"])
def lakebin(request, tmp_path):
    """An empty lake: local disk with SQLite, or MinIO with PostgreSQL.

    A test picks one with `parametrize("lakebin", ["disk"], indirect=True)`.
    """
    if request.param == "disk":
        storage = Disk(tmp_path / "storage")
        catalog = f"sqlite:///{tmp_path}/catalog.db"
        state = f"sqlite:///{tmp_path}/state.db"
    else:
        storage = Bucket(request.getfixturevalue("minio"))
        postgres = request.getfixturevalue("postgres")
        catalog, state = postgres.create_database(), postgres.create_database()
    return Lakebin(tmp_path, storage, catalog, state)


@pytest.fixture
def catalog(lakebin):
    """A SQL catalog created by PyIceberg, with the bin enabled."""
    with lakebin.open_sql_catalog() as catalog:
        lakebin.enable_bin()
        yield catalog


@pytest.fixture
def server(lakebin, catalog):
    with lakebin.serve() as service:
        yield service


@pytest.fixture
def spark(spark_session, server):
    return Spark.connect_rest(spark_session, server)


@pytest.fixture
def trino(trino_port, server):
    return Trino(trino_port, server)
