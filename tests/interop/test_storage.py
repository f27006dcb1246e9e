"""Equivalent path syntaxes, trash directories on other storage, and Azure."""

import pyarrow as pa
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from support.azure import run_azurite
from support.lakebin import Lakebin
from support.orders import create_orders, read_contents
from support.storage import Bucket, Disk

on_minio = pytest.mark.parametrize("lakebin", ["minio"], indirect=True)

ORDERS = "prod.sales.orders"
DATA = pa.table({"id": [1, 2, 3]})


def create_table(catalog, name, **options):
    catalog.create_namespace_if_not_exists("sales")
    return catalog.create_table(f"sales.{name}", DATA.schema, **options)


def list_data_files(table):
    return [task.file.file_path for task in table.scan().plan_files()]


def commit_data_file(table, url):
    """Commits a data file with exactly the path `url`, without opening it."""
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=url,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=4,
    )
    with (
        table.transaction() as transaction,
        transaction.update_snapshot().fast_append() as append,
    ):
        append.append_data_file(file)


def replace_scheme(url, scheme):
    return url.replace("s3://", f"{scheme}://")


@on_minio
@pytest.mark.parametrize("keys", [{}, {"trash": "move"}], ids=["in-place", "move"])
@pytest.mark.parametrize(
    ("owner_scheme", "referrer_scheme"), [("s3a", "s3"), ("s3", "s3a")]
)
def test_s3a_and_s3_urls_are_equivalent(
    lakebin, catalog, keys, owner_scheme, referrer_scheme
):
    lakebin.configure(**keys)
    location = f"{lakebin.warehouse}/sales/orders"
    orders = create_table(
        catalog, "orders", location=replace_scheme(location, owner_scheme)
    )
    orders.append(DATA)
    [shared_file] = list_data_files(orders)
    assert shared_file.startswith(f"{owner_scheme}://")
    shared_file = shared_file.replace("s3a://", "s3://")
    orders.append(DATA)
    copy = create_table(catalog, "copy")
    copy.add_files([replace_scheme(shared_file, referrer_scheme)])
    before, files = read_contents(orders), lakebin.list_files()

    lakebin.drop(ORDERS)
    assert copy.scan().to_arrow() == DATA
    lakebin.recover(ORDERS)
    assert read_contents(catalog.load_table("sales.orders")) == before
    assert lakebin.list_files() == files

    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert lakebin.list_files() == lakebin.storage.list_files(copy.location()) | {
        shared_file
    }
    assert copy.scan().to_arrow() == DATA


def test_double_slash_in_a_manifest(lakebin, catalog):
    # MinIO refuses such keys. Hadoop records them, and writes with one slash.
    orders, copy = create_table(catalog, "orders"), create_table(catalog, "copy")
    data = f"{orders.location()}/data"
    for name in ["own", "lent"]:
        lakebin.storage.write(f"{data}/{name}.parquet", b"PAR1")
        commit_data_file(orders, f"{data}//{name}.parquet")
    commit_data_file(copy, f"{data}//lent.parquet")
    kept = lakebin.storage.list_files(copy.location()) | {f"{data}/lent.parquet"}
    files_to_delete = lakebin.list_files() - kept

    lakebin.drop(ORDERS)
    outcome = lakebin.run_json("bin", "delete", ORDERS, "--yes")
    assert lakebin.list_files() == kept
    assert outcome["files"] == len(files_to_delete)


@on_minio
@pytest.mark.parametrize("trash", ["metadata", "move"])
@pytest.mark.parametrize("storage_type", ["bucket", "disk"])
def test_trash_directory_on_other_storage(
    lakebin, catalog, minio, tmp_path, storage_type, trash
):
    other = Bucket(minio) if storage_type == "bucket" else Disk(tmp_path / "other")
    lakebin.configure(trash=trash, trash_location=f"{other.url}/trash")
    before, files = read_contents(create_orders(catalog)), lakebin.list_files()
    moved = {f for f in files if trash == "move" or f.endswith(".metadata.json")}

    lakebin.drop(ORDERS)
    assert lakebin.list_files() == files - moved
    assert len(other.list_files(f"{other.url}/trash")) >= len(moved)

    lakebin.recover(ORDERS)
    assert lakebin.list_files() == files
    assert other.list_files(other.url) == set()
    assert read_contents(catalog.load_table("sales.orders")) == before

    lakebin.drop(ORDERS)
    lakebin.empty_bin()
    assert lakebin.list_files() == set()
    assert other.list_files(other.url) == set()


@on_minio
def test_a_directory_marker_with_a_dot_does_not_stop_a_move(lakebin, catalog):
    lakebin.configure(trash="move")
    table = create_orders(catalog)
    before = read_contents(table)
    lakebin.storage.write(f"{table.location()}/data/price=1.5/", b"")

    lakebin.drop(ORDERS)
    assert not any(
        file.endswith(".parquet")
        for file in lakebin.storage.list_files(table.location())
    )
    lakebin.recover(ORDERS)
    assert read_contents(catalog.load_table("sales.orders")) == before


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    with run_azurite(tmp_path_factory.mktemp("azurite") / "azurite.log") as service:
        yield service


@pytest.mark.parametrize("trash", ["metadata", "move"])
def test_azure(container, tmp_path, trash):
    databases = (f"sqlite:///{tmp_path}/{name}.db" for name in ["catalog", "state"])
    lakebin = Lakebin(tmp_path, container, *databases)
    lakebin.configure(trash=trash)

    with lakebin.serve() as server:
        lakebin.enable_bin()
        catalog = server.connect_pyiceberg()
        before, files = read_contents(create_orders(catalog)), lakebin.list_files()
        assert any(file.endswith(".parquet") for file in files)

        catalog.drop_table("sales.orders")
        assert lakebin.list_entry_names() == [ORDERS]
        lakebin.recover(ORDERS)
        assert lakebin.list_files() == files
        assert read_contents(catalog.load_table("sales.orders")) == before

        catalog.drop_table("sales.orders")
        lakebin.empty_bin()
        assert lakebin.list_files() == set()
