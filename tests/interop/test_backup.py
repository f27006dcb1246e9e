"""Backups of tables that engines wrote, read by engines after the source is deleted."""

import json
import os
import re
import time
import zlib
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.table.statistics import StatisticsFile

from support.azure import run_azurite
from support.delta import load_public_tables
from support.orders import REGIONS, make_batch, read_contents
from support.relay import build_s3_error, run_relay
from support.sites import DeltaSite, IcebergSite, build_site, create_lakebin
from support.storage import Bucket, Disk

PUBLIC_TABLES = load_public_tables()
# These tables have a log but no data files.
LOG_ONLY = {"table-with-domain-metadata", "with_checkpoint_no_last_checkpoint"}
PROD, VAULT = "prod.sales.orders", "vault.sales.orders"
ALL_STATS = {"delta.dataSkippingNumIndexedCols": "-1"}
LONG_PREFIX = "a/prefix/that/is/much/longer/than/that/of/the/source"

each_format = pytest.mark.parametrize("catalog_type", ["iceberg", "delta"])
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


@pytest.fixture
def create_site(request, tmp_path):
    """Returns a function that creates a catalog on new storage."""

    def create(catalog_type, name, storage_type="bucket", directory=""):
        if storage_type == "disk":
            storage = Disk(tmp_path / uuid4().hex[:8])
        elif storage_type == "azure":
            storage, directory = request.getfixturevalue("container"), uuid4().hex
        else:
            storage = Bucket(request.getfixturevalue("minio"))
        if catalog_type == "spark":
            database = request.getfixturevalue("postgres").create_database()
            return IcebergSite(name, storage, database, directory)
        return build_site(catalog_type, name, storage, tmp_path, directory)

    return create


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    with run_azurite(tmp_path_factory.mktemp("azurite") / "azurite.log") as service:
        yield service


@pytest.fixture
def relay(minio):
    with run_relay(minio.endpoint) as service:
        yield service


def route_through_relay(relay, *sites):
    """Affects only lakebin's requests, since the engines are already connected."""
    for each in sites:
        each.storage.properties["s3.endpoint"] = relay.endpoint


def create_backup(lakebin, *flags):
    return lakebin.run("backup", "create", PROD, VAULT, *flags)


def list_run_versions(lakebin):
    [backup] = lakebin.run_json("backup", "list")
    return [run["version"] for run in backup["runs"]]


def assert_backup_verifies(lakebin):
    report = lakebin.run_json("backup", "verify", VAULT, "--contents")
    assert report["faults"] == []
    assert report["compared"] + report["decoded"] > 0


def decompress_content(content):
    """`content` with its Parquet rows or Avro blocks decompressed."""
    if content.startswith(b"PAR1"):
        return content + repr(pq.read_table(pa.py_buffer(content)).to_pylist()).encode()
    if content.startswith(b"Obj\x01"):
        header, *blocks, _ = content.split(content[-16:])
        # Each block begins with two variable-length numbers.
        blocks = [re.sub(rb"^([\x80-\xff]*[\x00-\x7f]){2}", b"", b) for b in blocks]
        if b"avro.codec\x08null" not in header:
            blocks = [zlib.decompress(block, -15) for block in blocks]
        return header + b"".join(blocks)
    return content


def find_referencing_files(site, other):
    """The files of `site` that contain the storage location of `other`."""
    name = other.storage.url.partition("://")[2].encode()
    return {
        file
        for file in site.list_files()
        if name in decompress_content(site.storage.read(file))
    }


def assert_recorded_sizes_match(site):
    table = site.load_table()
    sizes = {file: len(site.storage.read(file)) for file in site.list_files()}
    for file in [*table.metadata.statistics, *table.metadata.partition_statistics]:
        assert file.file_size_in_bytes == sizes[file.statistics_path]
    for snapshot in table.snapshots():
        files = []
        for manifest in snapshot.manifests(table.io):
            assert manifest.manifest_length == sizes[manifest.manifest_path]
            files += [e.data_file for e in manifest.fetch_manifest_entry(table.io)]
        assert files
        for file in files:
            assert file.file_size_in_bytes == sizes[file.file_path]
        if not any(file.file_path.endswith(".puffin") for file in files):
            total = sum(file.file_size_in_bytes for file in files)
            assert int(snapshot.summary["total-files-size"]) == total


@each_format
@pytest.mark.parametrize(
    ("source", "target"), [("bucket", "bucket"), ("disk", "bucket"), ("bucket", "disk")]
)
def test_a_backup_is_readable_after_its_source_is_deleted(
    create_site, tmp_path, catalog_type, source, target
):
    prod, vault = (
        create_site(catalog_type, "prod", source),
        create_site(catalog_type, "vault", target, LONG_PREFIX),
    )
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    old_rows = prod.read_rows()
    create_backup(lakebin)
    prod.overwrite(4)
    new_rows = prod.read_rows()
    create_backup(lakebin)
    assert_backup_verifies(lakebin)
    prod.storage.destroy()

    assert find_referencing_files(vault, prod) == set()
    assert vault.read_rows() == new_rows != old_rows
    # A new machine, with only the backup's catalog.
    lakebin = create_lakebin(tmp_path, vault)
    first, _ = list_run_versions(lakebin)
    assert vault.read_rows(version=first) == old_rows
    assert_backup_verifies(lakebin)
    lakebin.run("backup", "restore", VAULT, "vault.sales.old", "--version", first)
    assert vault.read_rows("sales.old") == old_rows

    prod = create_site(catalog_type, "prod", source)
    create_lakebin(tmp_path, prod, vault).run("backup", "restore", VAULT)
    vault.storage.destroy()
    assert find_referencing_files(prod, vault) == set()
    assert prod.read_rows() == new_rows
    prod.append(5)
    assert len(prod.read_rows()) == len(new_rows) + 1


def write_with_spark(spark, version, settings):
    spark.sql("CREATE NAMESPACE sales")
    mode = "merge-on-read" if version > 1 else "copy-on-write"
    spark.sql(f"""
        CREATE TABLE sales.orders USING iceberg PARTITIONED BY (region) TBLPROPERTIES (
            'format-version' = '{version}', 'write.delete.mode' = '{mode}' {settings}
        ) AS {build_orders_query(0, 8)}
    """)
    spark.sql(f"INSERT INTO sales.orders {build_orders_query(8, 16)}")
    spark.sql("DELETE FROM sales.orders WHERE id IN (0, 1, 8)")
    spark.sql("ALTER TABLE sales.orders CREATE TAG audited")
    spark.sql("ALTER TABLE sales.orders CREATE BRANCH staging")
    spark.sql("INSERT INTO sales.orders.branch_staging VALUES (100, 'north')")
    spark.sql("DELETE FROM sales.orders WHERE id IN (2, 3, 10)")


def build_orders_query(start, end):
    return f"""
        SELECT id, if(id % 2 = 0, 'a b+c', '100% #ä') AS region
        FROM range({start}, {end}, 1, 1)
    """


def read_spark_rows(spark, version, ref="main"):
    lineage = ", _row_id, _last_updated_sequence_number" if version == 3 else ""
    return sorted(
        spark.sql(f"SELECT id, region{lineage} FROM sales.orders VERSION AS OF '{ref}'")
    )


# Delete files that each reference many data files, all outside the table location.
PARTITION_DELETE_SETTINGS = """, 'write.delete.granularity' = 'partition',
    'write.data.path' = '{}/elsewhere', 'write.object-storage.enabled' = 'true'"""


@pytest.mark.parametrize(
    ("version", "settings", "history"),
    [
        (1, "", True),
        (2, "", True),
        (2, PARTITION_DELETE_SETTINGS, False),
        (2, ", 'write.delete.format.default' = 'avro'", False),
        (3, "", True),
    ],
    ids=["v1-history", "v2-history", "v2-scattered", "v2-avro", "v3-history"],
)
def test_backup_and_restore_of_a_spark_table(
    create_site, tmp_path, spark_session, version, settings, history
):
    prod, vault = (
        create_site("spark", "prod"),
        create_site("spark", "vault", directory=LONG_PREFIX),
    )
    lakebin, spark = (
        create_lakebin(tmp_path, prod, vault),
        prod.connect_spark(spark_session),
    )
    write_with_spark(spark, version, settings.format(prod.warehouse))
    spark.sql("CALL system.compute_table_stats('sales.orders')")
    spark.sql("CALL system.compute_partition_stats('sales.orders')")
    refs = ["main", "audited", "staging"] if history else ["main"]
    expected = {ref: read_spark_rows(spark, version, ref) for ref in refs}
    snapshot_count = len(prod.load_table().snapshots()) if history else 1
    # Checks that the search covers manifests and delete files.
    referencing_files = {
        file for file in prod.list_files() if re.search("-deletes|-m0", file)
    }
    assert find_referencing_files(prod, prod) > referencing_files > set()
    flags = ["--history"] if history else []

    def check_copy(copy, original):
        original.storage.destroy()
        assert find_referencing_files(copy, original) == set()
        assert_recorded_sizes_match(copy)
        metadata = copy.load_table().metadata
        assert (metadata.format_version, len(metadata.snapshots)) == (
            version,
            snapshot_count,
        )
        assert len(metadata.statistics) == len(metadata.partition_statistics) == 1
        spark = copy.connect_spark(spark_session)
        assert {ref: read_spark_rows(spark, version, ref) for ref in refs} == expected
        if "avro" not in settings:  # PyIceberg reads no deletes in Avro
            assert [row["id"] for row in copy.read_rows()] == ids
        return spark

    ids = [row[0] for row in expected["main"]]
    create_backup(lakebin, *flags)
    assert_backup_verifies(lakebin)
    check_copy(vault, prod)

    prod = create_site("spark", "prod")
    create_lakebin(tmp_path, prod, vault).run("backup", "restore", VAULT, *flags)
    spark = check_copy(prod, vault)
    # This merges the rewritten deletes with new ones.
    spark.sql("DELETE FROM sales.orders WHERE id = 4")
    assert read_spark_rows(spark, version) == [
        row for row in expected["main"] if row[0] != 4
    ]


def test_spark_cleanup_of_a_backup_keeps_every_run(
    create_site, tmp_path, spark_session
):
    prod, vault = create_site("spark", "prod"), create_site("spark", "vault")
    lakebin, spark = (
        create_lakebin(tmp_path, prod, vault),
        prod.connect_spark(spark_session),
    )
    write_with_spark(spark, 2, "")
    expected = []
    for change in [
        "DELETE FROM sales.orders WHERE id = 4",
        "CALL system.rewrite_data_files('sales.orders', options => map('rewrite-all', 'true'))",
        f"INSERT OVERWRITE sales.orders {build_orders_query(20, 24)}",
    ]:
        spark.sql(change)
        create_backup(lakebin, "--history")
        expected.append(read_spark_rows(spark, 2))

    spark, before = (
        vault.connect_spark(spark_session),
        len(vault.load_table().snapshots()),
    )
    orphan = f"{vault.load_table().location()}/data/stray.parquet"
    vault.storage.write(orphan, b"PAR1")
    cutoff_ms = int(time.time() * 1000) + 60_000
    table = spark.load_java_table("sales.orders")
    spark.get_actions().expireSnapshots(table).expireOlderThan(cutoff_ms).execute()
    orphans = spark.get_actions().deleteOrphanFiles(table).usePrefixListing(True)
    orphans.olderThan(cutoff_ms).execute()
    assert len(vault.load_table().snapshots()) < before
    assert orphan not in vault.list_files()

    assert_backup_verifies(lakebin)
    assert [
        read_spark_rows(spark, 2, run) for run in list_run_versions(lakebin)
    ] == expected
    create_backup(lakebin, "--history")
    assert len(list_run_versions(lakebin)) == 4


def test_deltalake_cleanup_of_a_backup_keeps_every_run(create_site, tmp_path):
    prod, vault = create_site("delta", "prod"), create_site("delta", "vault")
    lakebin, expected = create_lakebin(tmp_path, prod, vault), []
    prod.create()
    zero_interval = "interval 0 seconds"
    retentions = ["delta.deletedFileRetentionDuration", "delta.logRetentionDuration"]
    for day in (4, 5):
        create_backup(lakebin)
        expected.append(prod.read_rows())
        prod.load_table().alter.set_table_properties(
            dict.fromkeys(retentions, zero_interval)
        )
        prod.overwrite(day)
    create_backup(lakebin)
    expected.append(prod.read_rows())

    for each in (prod, vault):
        each.load_table().create_checkpoint()
        each.load_table().vacuum(dry_run=False, full=True)
        each.load_table().cleanup_metadata()
    assert len(prod.list_data_files()) < len(vault.list_data_files())

    assert [
        vault.read_rows(version=run) for run in list_run_versions(lakebin)
    ] == expected
    create_backup(lakebin)
    assert_backup_verifies(lakebin)
    lakebin.run("backup", "restore", VAULT, "prod.sales.back")
    properties = prod.load_table("sales.back").metadata().configuration
    assert properties == prod.load_table().metadata().configuration


@each_format
def test_history_and_prune(create_site, tmp_path, catalog_type):
    prod, vault = create_site(catalog_type, "prod"), create_site(catalog_type, "vault")
    lakebin, expected = create_lakebin(tmp_path, prod, vault), []
    lakebin.run("bin", "enable", "vault", "--retention", "7d", "--yes")
    prod.create()
    first = (
        prod.load_table().snapshots()[0].snapshot_id if catalog_type == "iceberg" else 0
    )
    for day in (4, 5, 6):
        prod.overwrite(day)
        create_backup(lakebin, "--history")
        expected.append(prod.read_rows())
    assert vault.read_rows(version=first) == prod.read_rows(version=first)
    before = vault.list_data_files()

    lakebin.run("backup", "prune", VAULT, "--keep", "2", "--yes")
    [entry] = lakebin.run_json("bin", "list", "vault")
    lakebin.run("bin", "delete", entry["id"], "--yes")

    assert vault.list_data_files() < before
    assert [
        vault.read_rows(version=run) for run in list_run_versions(lakebin)
    ] == expected[1:]
    assert_backup_verifies(lakebin)
    lakebin.run("backup", "restore", VAULT, "prod.sales.back", "--history")
    assert prod.read_rows("sales.back") == expected[-1]


def test_a_deleted_manifest_entry_whose_file_is_missing(create_site, tmp_path):
    prod, vault = create_site("iceberg", "prod"), create_site("iceberg", "vault")
    prod.create()
    table = prod.load_table()
    table.delete("id = 200")
    entries = table.inspect.entries().to_pylist()
    [deleted_file] = [
        each["data_file"]["file_path"] for each in entries if each["status"] == 2
    ]
    prod.storage.delete([deleted_file])
    lakebin = create_lakebin(tmp_path, prod, vault)

    create_backup(lakebin, "--history")

    assert vault.read_rows() == prod.read_rows()
    assert find_referencing_files(vault, prod) == set()
    assert_backup_verifies(lakebin)


@each_format
def test_only_new_files_are_copied_and_server_side(
    create_site, tmp_path, relay, catalog_type
):
    prod, vault = create_site(catalog_type, "prod"), create_site(catalog_type, "vault")
    route_through_relay(relay, prod, vault)
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    for day in (4, 5):
        new = len(prod.list_data_files()) - len(vault.list_data_files())
        relay.requests.clear()
        create_backup(lakebin)
        data_requests = [
            (each.method, "x-amz-copy-source" in each.headers, each.body)
            for each in relay.requests
            if each.path.endswith(".parquet") and each.method != "HEAD"
        ]
        assert data_requests == [("PUT", True, b"")] * new
        assert vault.read_rows() == prod.read_rows()
        prod.append(day)


def test_a_large_file_is_copied_on_the_server_in_parts(create_site, tmp_path, relay):
    prod, vault = create_site("delta", "prod"), create_site("delta", "vault")
    route_through_relay(relay, prod, vault)
    random_data = pa.table({"noise": [os.urandom(1 << 20) for _ in range(130)]})
    prod.delta.write("sales/orders", random_data, target_file_size=1 << 30)
    [large] = prod.list_data_files()

    create_backup(create_lakebin(tmp_path, prod, vault))

    data_requests = [each for each in relay.requests if each.path.endswith(".parquet")]
    assert "GET" not in {each.method for each in data_requests}
    assert sum("x-amz-copy-source-range" in each.headers for each in data_requests) > 1
    [copy] = vault.list_data_files()
    assert vault.storage.read(copy) == prod.storage.read(large)


def test_a_large_delta_log_keeps_its_statistics(create_site, tmp_path):
    prod, vault = (
        create_site("delta", "prod", "disk"),
        create_site("delta", "vault", "disk"),
    )
    lakebin = create_lakebin(tmp_path, prod, vault)
    lakebin.enable_bin()
    wide_columns = {f"column_{n:0100}": range(8) for n in range(150)}
    data = pa.table({"id": range(8)} | wide_columns)
    prod.delta.write("sales/orders", data, partition_by=["id"], configuration=ALL_STATS)
    [log] = (file for file in prod.list_files() if file.endswith(".json"))
    assert len(prod.storage.read(log)) > 256 << 10

    def read_statistics(site, directory):
        return {
            add["path"]: add["stats"]
            for add in read_log_actions(site, directory, "add")
        }

    expected, rows = read_statistics(prod, "sales/orders"), prod.read_rows()
    create_backup(lakebin)
    lakebin.run("backup", "restore", VAULT, "prod.sales.back", "--history")
    assert (
        read_statistics(vault, "sales/orders")
        == read_statistics(prod, "sales/back")
        == expected
    )

    lakebin.run("table", "drop-partition", PROD, "id=3", "--yes")
    assert len(prod.read_rows()) == 7
    create_backup(lakebin)
    lakebin.recover(lakebin.list_entries()[0]["id"])
    create_backup(lakebin, "--history")
    assert prod.read_rows() == vault.read_rows() == rows
    assert (
        read_statistics(prod, "sales/orders")
        == read_statistics(vault, "sales/orders")
        == expected
    )


def test_a_locked_bucket_that_cannot_read_the_source(
    create_site, tmp_path, minio, relay
):
    prod = create_site("delta", "prod")
    vault = DeltaSite("vault", Bucket(minio, ObjectLockEnabledForBucket=True))
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    vault.storage.client.put_object_lock_configuration(
        Bucket=vault.storage.name,
        ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule},
    )
    vault.storage.restrict_credentials("s3:*")
    vault.storage.properties["s3.checksum-enabled"] = "true"  # the default on AWS
    route_through_relay(relay, prod, vault)
    prod.create()
    # One file is uploaded in parts.
    random_data = make_batch(5).append_column(
        "noise", [[os.urandom(2 << 20) for _ in REGIONS]]
    )
    random_data = random_data.set_column(1, "region", [["north"] * len(REGIONS)])
    prod.delta.write("sales/orders", random_data, schema_mode="merge")

    # AWS requires a checksum on uploads to a bucket with Object Lock; MinIO does not.
    def require_checksum(request):
        has_checksum = any(
            re.match("content-md5|x-amz-checksum-", h) for h in request.headers
        )
        if request.method == "PUT" and request.body and not has_checksum:
            return build_s3_error(400, "InvalidRequest")
        return None

    relay.interceptor = require_checksum
    assert "Object Lock" not in create_backup(create_lakebin(tmp_path, prod, vault))
    assert any("partNumber" in each.query and each.body for each in relay.requests)
    assert vault.read_rows() == prod.read_rows()


@each_format
def test_an_interrupted_run_resumes(create_site, tmp_path, relay, catalog_type):
    prod, vault = (
        create_site(catalog_type, "prod", "disk"),
        create_site(catalog_type, "vault"),
    )
    route_through_relay(relay, vault)
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    create_backup(lakebin)
    old_rows = prod.read_rows()
    prod.overwrite(4)

    def reject_commit(request):
        is_commit = request.method == "PUT" and request.path.endswith(".json")
        return build_s3_error(403, "AccessDenied") if is_commit else None

    relay.interceptor = reject_commit
    assert "Earlier runs are whole" in lakebin.run_expecting_failure(
        "backup", "create", PROD, VAULT
    )
    assert vault.read_rows() == old_rows

    relay.interceptor, relay.requests = lambda request: None, []
    create_backup(lakebin)
    [written] = [each.path for each in relay.requests if each.method == "PUT"]
    assert written.endswith(".json")
    assert vault.read_rows() == prod.read_rows()


@each_format
def test_a_truncated_source_file_fails_the_backup(create_site, tmp_path, catalog_type):
    prod, vault = create_site(catalog_type, "prod"), create_site(catalog_type, "vault")
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    create_backup(lakebin)
    old_rows, old = prod.read_rows(), prod.list_data_files()
    prod.append(4)
    [new] = prod.list_data_files() - old
    prod.storage.write(new, prod.storage.read(new)[:100])

    assert new.rpartition("/")[2] in lakebin.run_expecting_failure(
        "backup", "create", PROD, VAULT
    )
    assert vault.read_rows() == old_rows


@each_format
def test_a_run_repairs_a_damaged_backup(create_site, tmp_path, catalog_type):
    prod, vault = (
        create_site(catalog_type, "prod", "disk"),
        create_site(catalog_type, "vault", "disk"),
    )
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    create_backup(lakebin)
    vault.storage.delete([min(vault.list_data_files())])
    corrupted_file = max(prod.list_data_files())
    prod.append(4)
    expected = prod.read_rows()
    prod.storage.write(corrupted_file, bytes(len(prod.storage.read(corrupted_file))))

    with pytest.raises(AssertionError, match="was overwritten since it was copied"):
        create_backup(lakebin)

    assert vault.read_rows() == expected


def test_a_missing_statistics_file_is_omitted(create_site, tmp_path):
    prod, vault = (
        create_site("iceberg", "prod", "disk"),
        create_site("iceberg", "vault", "disk"),
    )
    prod.create()
    table = prod.load_table()
    missing = StatisticsFile(
        snapshot_id=table.current_snapshot().snapshot_id,
        statistics_path=f"{table.location()}/metadata/gone.stats",
        file_size_in_bytes=10,
        file_footer_size_in_bytes=5,
        blob_metadata=[],
    )
    table.update_statistics().set_statistics(missing).commit()

    with pytest.raises(AssertionError, match="gone.stats"):
        create_backup(create_lakebin(tmp_path, prod, vault))

    assert vault.read_rows() == prod.read_rows()
    assert vault.load_table().metadata.statistics == []


@each_format
def test_verify_points_to_the_backup(create_site, tmp_path, catalog_type):
    prod, vault = create_site(catalog_type, "prod"), create_site(catalog_type, "vault")
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    warnings = create_backup(lakebin)
    for warning in ["source's account,", "source's region,", "lacks Object Lock"]:
        assert warning in warnings
    prod.storage.delete(prod.list_data_files())

    output = lakebin.run_expecting_failure("table", "verify", PROD)
    assert f"storage undelete {PROD}" in output
    assert f"{VAULT} holds 13 of 13 missing files" in output
    assert f"backup restore {VAULT}" in lakebin.run_expecting_refusal(
        "storage", "undelete", PROD
    )


@each_format
def test_keys_with_special_characters(create_site, tmp_path, relay, catalog_type):
    prod, vault = create_site(catalog_type, "prod"), create_site(catalog_type, "vault")
    route_through_relay(relay, prod, vault)
    prod.create_with_special_keys()
    expected = prod.read_rows()
    create_backup(create_lakebin(tmp_path, prod, vault))
    prod.storage.destroy()
    assert vault.read_rows() == expected
    assert not any(
        each.method == "GET" and ".parquet" in each.path for each in relay.requests
    )

    prod = create_site(catalog_type, "prod", "disk")
    create_lakebin(tmp_path, prod, vault).run("backup", "restore", VAULT)
    assert prod.read_rows() == expected


@each_format
def test_backup_in_the_source_bucket(create_site, tmp_path, catalog_type):
    prod = create_site(catalog_type, "prod")
    vault = build_site(catalog_type, "vault", prod.storage, tmp_path, "prod2")
    prod.create()
    expected = prod.read_rows()
    assert "source's bucket" in create_backup(create_lakebin(tmp_path, prod, vault))
    prod.delete_all_files()
    assert vault.read_rows() == expected


@each_format
def test_backup_to_azure_and_restore(create_site, tmp_path, catalog_type):
    prod, vault = (
        create_site(catalog_type, "prod"),
        create_site(catalog_type, "vault", "azure"),
    )
    prod.create()
    expected = prod.read_rows()
    create_backup(create_lakebin(tmp_path, prod, vault))
    prod.storage.destroy()
    if catalog_type == "iceberg":
        assert vault.read_rows() == expected

    prod = create_site(catalog_type, "prod", "disk")
    lakebin = create_lakebin(tmp_path, prod, vault)
    assert_backup_verifies(lakebin)
    lakebin.run("backup", "restore", VAULT)
    vault.delete_all_files()
    assert prod.read_rows() == expected


@pytest.mark.parametrize("name", PUBLIC_TABLES)
def test_public_delta_table(create_site, tmp_path, name):
    prod, vault = create_site("delta", "prod", "disk"), create_site("delta", "vault")
    PUBLIC_TABLES[name].copy_to(Disk.get_path(prod.delta.get_url("sales/orders")))
    lakebin = create_lakebin(tmp_path, prod, vault)
    if name in LOG_ONLY:
        assert ".parquet" in lakebin.run_expecting_failure(
            "backup", "create", PROD, VAULT
        )
        assert lakebin.run_json("backup", "list") == []
        return
    versions = [
        prod.read_rows(version=n) for n in range(PUBLIC_TABLES[name].version + 1)
    ]

    create_backup(lakebin, "--history")
    create_backup(lakebin)
    assert_backup_verifies(lakebin)
    prod.delete_all_files()
    assert [vault.read_rows(version=n) for n in range(len(versions))] == versions

    # The remaining run is read from the checkpoint that the prune writes.
    lakebin.run("backup", "prune", VAULT, "--keep", "1", "--yes")
    assert f"{0:020}.json" not in {file.split("/")[-1] for file in vault.list_files()}
    assert vault.read_rows(version=len(versions)) == versions[-1]

    lakebin.run("backup", "restore", VAULT, "prod.sales.back")
    assert prod.read_rows("sales.back") == versions[-1]
    assert lakebin.count_rows("prod.sales.back") == PUBLIC_TABLES[name].row_count
    # A stream from the restored table skips files that claim to change no data.
    assert all(add["dataChange"] for add in read_log_actions(prod, "sales/back", "add"))


def read_log_actions(site, directory, action_type):
    log = sorted(site.storage.list_files(site.delta.get_url(f"{directory}/_delta_log")))
    lines = b"\n".join(site.storage.read(f) for f in log if f.endswith(".json"))
    actions = [json.loads(line) for line in lines.splitlines() if line]
    return [action[action_type] for action in actions if action_type in action]


def create_shallow_clone(source, directory, target, target_directory):
    """Writes a new log with absolute paths to the data files of `source`."""
    root = quote(source.delta.get_url(directory), safe=":/")
    lines = [
        {"protocol": read_log_actions(source, directory, "protocol")[-1]},
        {
            "metaData": read_log_actions(source, directory, "metaData")[-1]
            | {"id": str(uuid4())}
        },
    ] + [
        {"add": add | {"path": f"{root}/{add['path']}"}}
        for add in read_log_actions(source, directory, "add")
    ]
    target.storage.write(
        target.delta.get_url(f"{target_directory}/_delta_log/{0:020}.json"),
        "\n".join(map(json.dumps, lines)).encode(),
    )


def test_a_shallow_clone_is_backed_up_in_full(create_site, tmp_path):
    prod, vault = create_site("delta", "prod"), create_site("delta", "vault")
    prod.create()
    expected = prod.read_rows()
    create_shallow_clone(prod, "sales/orders", prod, "sales/clone")

    create_lakebin(tmp_path, prod, vault).run(
        "backup", "create", "prod.sales.clone", VAULT
    )

    prod.storage.destroy()
    assert find_referencing_files(vault, prod) == set()
    assert vault.read_rows() == expected


def test_a_shallow_clone_is_not_accepted_as_a_backup(create_site, tmp_path):
    prod, vault = create_site("delta", "prod"), create_site("delta", "vault")
    lakebin = create_lakebin(tmp_path, prod, vault)
    prod.create()
    create_shallow_clone(prod, "sales/orders", vault, "sales/orders")
    files = vault.list_files()

    assert "shallow clone" in lakebin.run_expecting_refusal(
        "backup", "create", PROD, VAULT
    )
    assert "shallow clone" in lakebin.run_expecting_refusal("backup", "verify", VAULT)
    assert vault.list_files() == files
    [protection] = lakebin.run_json("table", "protection", PROD)
    assert protection["lost_files"]["can"] is False

    # A shallow clone of a backup is not listed, although it has the backup's
    # properties.
    lakebin.run("backup", "create", PROD, "vault.sales.real")
    create_shallow_clone(vault, "sales/real", vault, "sales/copy")
    backups = lakebin.run_json("backup", "list", "vault")
    assert [backup["name"] for backup in backups] == ["vault.sales.real"]


def test_recovery_with_a_new_table_in_the_same_directory(create_site, tmp_path):
    prod = create_site("iceberg", "prod")
    lakebin = create_lakebin(tmp_path, prod)
    lakebin.enable_bin()
    prod.create()
    prod.overwrite(4)
    before, directory = read_contents(prod.load_table()), prod.load_table().location()
    lakebin.drop(PROD)
    prod.create()
    newer = prod.read_rows()
    assert prod.load_table().location() == directory

    [entry] = lakebin.list_entries()
    lakebin.run("bin", "recover", entry["id"], "--as", "orders_old", "--yes")
    assert prod.read_rows() == newer
    prod.storage.delete(prod.storage.list_files(directory))

    after = read_contents(prod.load_table("sales.orders_old"))
    for each in (before, after):
        each["snapshots"] = [snapshot.snapshot_id for snapshot in each["snapshots"]]
    assert after == before
