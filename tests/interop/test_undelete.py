"""Tables whose files were deleted from a versioned bucket, bypassing lakebin."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.relay import run_relay
from support.sites import build_site, create_lakebin
from support.storage import Bucket

PROD = "prod.sales.orders"

each_format = pytest.mark.parametrize("table_format", ["iceberg", "delta"])
iceberg = pytest.mark.parametrize("table_format", ["iceberg"])
delta = pytest.mark.parametrize("table_format", ["delta"])
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


@pytest.fixture
def prod(minio, tmp_path, table_format):
    site = build_site(table_format, "prod", Bucket(minio).set_versioning(), tmp_path)
    site.create()
    return site


@pytest.fixture
def lakebin(prod, tmp_path):
    lakebin = create_lakebin(tmp_path, prod)
    lakebin.enable_bin()
    return lakebin


def run_undelete(lakebin, *flags):
    return lakebin.run("storage", "undelete", PROD, "--yes", *flags)


def list_object_versions(prod):
    listing = prod.storage.client.list_object_versions(Bucket=prod.storage.name)
    return listing["Versions"], listing.get("DeleteMarkers", [])


@each_format
def test_a_fully_deleted_table_is_readable_after_undelete(prod, lakebin):
    # The files that only earlier versions reference are deleted first.
    earlier_files = prod.list_data_files()
    prod.overwrite(4)
    expected, files, versions_before_deletion = (
        prod.read_rows(),
        prod.list_files(),
        list_object_versions(prod),
    )
    prod.storage.delete(earlier_files)
    prod.delete_all_files()
    versions_after_deletion = list_object_versions(prod)

    plan = lakebin.run("storage", "undelete", PROD, "--dry-run")
    assert list_object_versions(prod) == versions_after_deletion
    run_undelete(lakebin)

    assert prod.read_rows() == expected
    assert prod.list_files() == files
    assert f"Undelete {len(files)} files" in plan
    # Only the delete markers were removed, so no object versions were added.
    assert list_object_versions(prod) == versions_before_deletion
    assert "has all of its files" in run_undelete(lakebin)


@each_format
def test_files_expired_before_the_table_was_deleted_stay_deleted(
    prod, lakebin, table_format
):
    expired_files = prod.list_data_files()
    prod.overwrite(4)
    orphan = f"{prod.warehouse}/sales/orders/data/stray.parquet"
    prod.storage.write(orphan, b"PAR1")
    if table_format == "delta":
        prod.load_table().vacuum(0, dry_run=False, enforce_retention_duration=False)
    else:
        table = prod.load_table()
        table.manage_snapshots().remove_tag("audited").commit()
        old = [snapshot.snapshot_id for snapshot in table.snapshots()[:-1]]
        table.maintenance.expire_snapshots().by_ids(old).commit()
        prod.storage.delete(expired_files)
    assert not prod.list_files() & expired_files
    prod.append(5)
    expected = prod.read_rows()
    prod.delete_all_files()

    run_undelete(lakebin)

    assert prod.read_rows() == expected
    assert not prod.list_files() & (expired_files | {orphan})
    assert len(prod.list_data_files()) == len(expected)


@delta
def test_a_vacuum_after_the_last_write_is_not_undone(prod, lakebin):
    prod.overwrite(4)
    prod.load_table().vacuum(0, dry_run=False, enforce_retention_duration=False)
    expected, files = prod.read_rows(), prod.list_files()
    prod.delete_all_files()

    run_undelete(lakebin)

    assert prod.read_rows() == expected
    assert prod.list_files() == files


@pytest.mark.parametrize(
    ("table_format", "trash"),
    [("iceberg", "metadata"), ("iceberg", "move"), ("delta", "move")],
)
def test_a_table_whose_files_are_deleted_in_the_bin(prod, tmp_path, trash):
    prod.settings["trash"] = trash
    lakebin = create_lakebin(tmp_path, prod)
    lakebin.enable_bin()
    expected, files = prod.read_rows(), prod.list_data_files()
    lakebin.drop(PROD)
    prod.delete_all_files()

    assert "bin recover" in run_undelete(lakebin)
    lakebin.recover(PROD)

    assert prod.read_rows() == expected
    assert prod.list_data_files() == files


@iceberg
def test_a_table_that_pyiceberg_purged(prod, lakebin):
    # An earlier table with this name had the same location.
    prod.catalog.purge_table("sales.orders")
    prod.create()
    prod.overwrite(4)
    expected, files = prod.read_rows(), prod.list_files()
    location = prod.load_table().metadata_location
    prod.catalog.purge_table("sales.orders")
    assert prod.list_files() == set()

    run_undelete(lakebin)

    assert prod.load_table().metadata_location == location
    assert prod.read_rows() == expected
    assert prod.list_files() == files


@delta
@pytest.mark.parametrize("flags", [[], ["--since", "1h ago"]], ids=["plain", "since"])
def test_an_earlier_longer_log_in_the_same_directory_stays_deleted(
    prod, lakebin, flags
):
    prod.delete_all_files()
    prod.append(4)
    expected, files = prod.read_rows(), prod.list_files()
    run_undelete(lakebin, *flags)
    assert prod.list_files() == files
    prod.delete_all_files()

    run_undelete(lakebin, *flags)

    assert prod.read_rows() == expected
    assert prod.list_files() == files


@delta
@pytest.mark.parametrize("lost", ["1.json", "2.json", "checkpoint"])
def test_a_partially_deleted_log(prod, lakebin, lost):
    if lost == "checkpoint":
        prod.load_table().create_checkpoint()
        prod.storage.delete(
            f for f in prod.list_files() if f.endswith(("0.json", "1.json"))
        )
        prod.append(4)
    expected, files = prod.read_rows(), prod.list_files()
    prod.storage.delete(file for file in files if lost in file)
    assert prod.list_files() < files

    run_undelete(lakebin)

    assert prod.read_rows() == expected
    assert prod.list_files() == files


@delta
def test_a_commit_written_after_the_deletion(prod, lakebin):
    """Simulates a streaming job, which has the log in memory."""
    before = prod.list_files()
    prod.append(4)
    expected, files = prod.read_rows(), prod.list_files()
    late_files = {file: prod.storage.read(file) for file in files - before}
    prod.delete_all_files()
    for file, content in late_files.items():
        prod.storage.write(file, content)

    run_undelete(lakebin)

    assert prod.read_rows() == expected
    assert prod.list_files() == files


@delta
@pytest.mark.parametrize("scenario", ["suspended", "no-right", "two-markers"])
def test_undelete_when_removing_one_delete_marker_is_insufficient(
    prod, tmp_path, scenario
):
    expected, files = prod.read_rows(), prod.list_files()
    if scenario == "suspended":
        prod.storage.set_versioning("Suspended")
    elif scenario == "no-right":
        prod.storage.restrict_credentials("s3:Get*", "s3:List*", "s3:PutObject")
    prod.storage.delete(files)
    if scenario == "two-markers":
        prod.storage.delete(files)

    run_undelete(create_lakebin(tmp_path, prod))

    assert prod.read_rows() == expected
    assert prod.list_files() == files


@delta
def test_a_file_without_a_version_is_reported(prod, lakebin):
    lost = min(prod.list_data_files())
    [version] = (
        v
        for v in list_object_versions(prod)[0]
        if v["Key"] == prod.storage.get_key(lost)
    )
    prod.storage.client.delete_object(
        Bucket=prod.storage.name, Key=version["Key"], VersionId=version["VersionId"]
    )
    files = prod.list_files()
    prod.delete_all_files()

    assert lost in lakebin.run_expecting_refusal("storage", "undelete", PROD, "--yes")
    assert prod.list_files() == files


@each_format
def test_keys_with_special_characters(minio, tmp_path, table_format):
    prod = build_site(table_format, "prod", Bucket(minio).set_versioning(), tmp_path)
    prod.create_with_special_keys()
    expected, files = prod.read_rows(), prod.list_files()
    prod.delete_all_files()

    run_undelete(create_lakebin(tmp_path, prod))

    assert prod.read_rows() == expected
    assert prod.list_files() == files


@delta
def test_more_than_a_page_of_versions(prod, minio, tmp_path):
    expected, files = prod.read_rows(), prod.list_files()
    # The first page ends within these, so the next key marker has special characters.
    filler_urls = [f"{prod.warehouse}/sales/orders/a b+%#ä/{n}" for n in range(501)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda url: prod.storage.write(url, b""), filler_urls))
    keys = [{"Key": prod.storage.get_key(url)} for url in prod.list_files()]
    prod.storage.client.delete_objects(
        Bucket=prod.storage.name, Delete={"Objects": keys}
    )

    with run_relay(minio.endpoint) as relay:
        prod.storage.properties["s3.endpoint"] = relay.endpoint
        run_undelete(create_lakebin(tmp_path, prod))

    assert any("version-id-marker" in request.query for request in relay.requests)
    assert prod.read_rows() == expected
    assert prod.list_files() == files
