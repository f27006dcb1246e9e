"""Object times, encryption, storage classes, directory markers and regions on S3."""

import base64
import re
from datetime import datetime

import pytest

from support.catalogs import SCHEMA, SPEC, make_two_rows
from support.relay import Reply, build_s3_error, run_relay
from support.results import TextRows, preview_rows, sample_time
from support.sites import DeltaSite, build_site, create_lakebin
from support.storage import Bucket, Disk

pytest_plugins = ["support.upstream_fixtures"]

NAME = "prod.sales.orders"
KMS_KEY = "arn:aws:kms:us-east-1:123456789012:key/11111111-2222-3333-4444-555555555555"
CUSTOMER_KEY = base64.b64encode(bytes(range(32))).decode()
SSE_HEADER = "x-amz-server-side-encryption"


def configure_lakebin(tmp_path, *sites):
    lakebin = create_lakebin(tmp_path, *sites)
    lakebin.enable_bin()
    return lakebin


def create_table(site):
    """Writes a table with one row in each of two partitions. Returns its rows."""
    if isinstance(site, DeltaSite):
        site.delta.write("sales/orders", make_two_rows(1), partition_by=["region"])
    else:
        site.catalog.create_namespace("sales")
        table = site.catalog.create_table("sales.orders", SCHEMA, partition_spec=SPEC)
        table.append(make_two_rows(1))
    return site.read_rows()


def read_commit_times(site):
    bucket = site.storage
    prefix = bucket.get_key(f"{site.warehouse}/sales/orders/_delta_log/")
    listing = bucket.client.list_objects_v2(Bucket=bucket.name, Prefix=prefix)
    return {item["Key"]: item["LastModified"] for item in listing["Contents"]}


@pytest.mark.parametrize("scope", ["table", "database"])
def test_a_versioned_bucket_keeps_delta_commit_times(minio, tmp_path, scope):
    prod = DeltaSite("prod", Bucket(minio).set_versioning())
    for day in (1, 2):
        prod.append(day)
    # delta-rs compares modification times, which S3 reports in whole seconds.
    timestamp = datetime.fromisoformat(sample_time(1.05))
    prod.append(3)
    expected_rows, expected_times = prod.read_rows(), read_commit_times(prod)
    lakebin = configure_lakebin(tmp_path, prod)
    target = [NAME] if scope == "table" else ["prod.sales", "--cascade"]
    entry = lakebin.run_json(scope, "drop", *target, "--yes")["entry"]

    result = lakebin.run_json("bin", "recover", entry, "--yes")

    assert read_commit_times(prod) == expected_times
    assert "timestamp" not in result["message"]
    assert prod.read_rows() == expected_rows
    table = prod.load_table()
    table.load_as_version(timestamp)
    assert table.version() == 1


def test_an_unversioned_bucket_warns_about_delta_commit_times(minio, tmp_path):
    prod = DeltaSite("prod", Bucket(minio))
    expected = create_table(prod)
    lakebin = configure_lakebin(tmp_path, prod)
    lakebin.drop(NAME)

    result = lakebin.run_json("bin", "recover", NAME, "--yes")

    assert "timestamp" in result["message"]
    assert prod.read_rows() == expected


def encrypt_with_kms(site):
    bucket = site.storage
    for url in site.list_files():
        bucket.client.put_object(
            Bucket=bucket.name,
            Key=bucket.get_key(url),
            Body=bucket.read(url),
            ServerSideEncryption="aws:kms",
            SSEKMSKeyId=KMS_KEY,
            StorageClass="STANDARD_IA",
        )


def assert_keeps_kms_key_and_class(site, file_names):
    """Checks each object that has one of `file_names`, in the trash too."""
    bucket = site.storage
    urls = [url for url in site.list_files() if url.rpartition("/")[2] in file_names]
    assert {url.rpartition("/")[2] for url in urls} == file_names
    for url in urls:
        head = bucket.client.head_object(Bucket=bucket.name, Key=bucket.get_key(url))
        attributes = ("ServerSideEncryption", "SSEKMSKeyId", "StorageClass")
        actual = [head.get(attribute) for attribute in attributes]
        assert actual == ["aws:kms", KMS_KEY, "STANDARD_IA"], url


@pytest.mark.parametrize(
    ("table_format", "trash", "command"),
    [
        ("iceberg", "metadata", f"table drop {NAME}"),
        ("iceberg", "move", f"table drop {NAME}"),
        ("delta", "move", f"table drop {NAME}"),
        ("delta", "move", f"table drop-partition {NAME} region=north"),
        ("delta", "move", f"table rename {NAME} prod.sales.renamed"),
    ],
    ids=["iceberg", "iceberg-move", "delta", "delta-partition", "delta-rename"],
)
def test_moves_keep_the_kms_key_and_storage_class(
    empty_moto, tmp_path, table_format, trash, command
):
    prod = build_site(table_format, "prod", Bucket(empty_moto), tmp_path)
    prod.settings["trash"] = trash
    expected = create_table(prod)
    encrypt_with_kms(prod)
    # A partition entry has a new log, with a file name that the table's log has too.
    files = prod.list_data_files() if "drop-partition" in command else prod.list_files()
    file_names = {url.rpartition("/")[2] for url in files}
    lakebin = configure_lakebin(tmp_path, prod)

    result = lakebin.run_json(*command.split(), "--yes")
    assert_keeps_kms_key_and_class(prod, file_names)

    if "entry" in result:
        lakebin.recover(result["entry"])
    else:
        lakebin.run("table", "rename", "prod.sales.renamed", NAME, "--yes")
    assert_keeps_kms_key_and_class(prod, file_names)
    assert prod.read_rows() == expected


SSE_CASES = {
    "s3": ({}, {SSE_HEADER: "AES256"}),
    "kms": (
        {"s3.sse.key": KMS_KEY},
        {SSE_HEADER: "aws:kms", f"{SSE_HEADER}-aws-kms-key-id": KMS_KEY},
    ),
    "dsse-kms": (
        {"s3.sse.key": KMS_KEY},
        {SSE_HEADER: "aws:kms:dsse", f"{SSE_HEADER}-aws-kms-key-id": KMS_KEY},
    ),
    "custom": (
        {"s3.sse.key": CUSTOMER_KEY},
        {
            f"{SSE_HEADER}-customer-algorithm": "AES256",
            f"{SSE_HEADER}-customer-key": CUSTOMER_KEY,
        },
    ),
}


def is_object_creation(request):
    """PutObject, CopyObject or CreateMultipartUpload."""
    if request.method == "PUT":
        return "uploadId" not in request.query
    return request.method == "POST" and "uploads" in request.query


@pytest.mark.parametrize(
    ("table_format", "sse_type"),
    [("iceberg", "kms"), *(("delta", sse_type) for sse_type in SSE_CASES)],
)
def test_sse_settings_apply_to_every_write(
    empty_moto, tmp_path, table_format, sse_type
):
    sse_properties, expected_headers = SSE_CASES[sse_type]
    prod, vault = (
        build_site(table_format, name, Bucket(empty_moto), tmp_path)
        for name in ("prod", "vault")
    )
    expected_rows = create_table(prod)
    with run_relay(empty_moto.endpoint) as relay:
        for site in (prod, vault):
            site.storage.properties = site.storage.properties | sse_properties
            site.storage.properties |= {
                "s3.endpoint": relay.endpoint,
                "s3.sse.type": sse_type,
            }
        lakebin = configure_lakebin(tmp_path, prod, vault)

        lakebin.run("backup", "create", NAME, vault.orders)
        # The other types differ only in their headers.
        commands = [["drop-partition", NAME, "region=north"], ["drop", NAME]]
        for command in commands if sse_type == "kms" else []:
            lakebin.recover(lakebin.run_json("table", *command, "--yes")["entry"])

    writes = list(filter(is_object_creation, relay.requests))
    assert writes
    for write in writes:
        headers = {name: write.headers.get(name) for name in expected_headers}
        assert headers == expected_headers, write.target
    assert prod.read_rows() == vault.read_rows() == expected_rows


def write_directory_markers(site):
    """Writes Hadoop's empty `directory/` objects. Returns the table's location."""
    root = f"{site.warehouse}/sales/orders"
    directories = {url.rpartition("/")[0] for url in site.storage.list_files(root)}
    for directory in {root, f"{root}/_delta_log/_staged_commits", *directories}:
        site.storage.write(f"{directory}/", b"")
    return root


@pytest.mark.parametrize("is_versioned", [False, True], ids=["plain", "versioned"])
def test_directory_markers_are_removed_with_a_dropped_delta_table(
    empty_moto, tmp_path, is_versioned
):
    bucket = Bucket(empty_moto)
    prod = DeltaSite("prod", bucket.set_versioning() if is_versioned else bucket)
    expected = create_table(prod)
    root = write_directory_markers(prod)
    bucket.write(f"{root}_2/", b"")
    lakebin = configure_lakebin(tmp_path, prod)

    lakebin.drop(NAME)
    assert bucket.list_files(root) == set()

    lakebin.recover(NAME)
    assert prod.read_rows() == expected

    lakebin.drop(NAME)
    lakebin.empty_bin()
    assert (
        bucket.list_files(root)
        == bucket.list_files(f"{prod.warehouse}/.Trash")
        == set()
    )
    assert bucket.list_files(f"{root}_2") == {f"{root}_2/"}


@pytest.mark.parametrize(
    "command",
    [
        f"table drop {NAME} --purge",
        f"table rename {NAME} prod.sales.renamed",
        "database drop prod.sales --cascade",
    ],
    ids=["purge", "rename", "cascade"],
)
def test_directory_markers_are_removed_from_the_old_location(minio, tmp_path, command):
    prod = DeltaSite("prod", Bucket(minio))
    expected = create_table(prod)
    root = write_directory_markers(prod)

    configure_lakebin(tmp_path, prod).run(*command.split(), "--yes")

    assert prod.storage.list_files(root) == set()
    if "rename" in command:
        assert prod.read_rows("sales.renamed") == expected


def get_signing_region(request):
    return re.search(r"/\d{8}/([^/]+)/s3/", request.headers.get("authorization", ""))[1]


def get_bucket_name(request):
    return request.path.split("/")[1]


def is_head_bucket(request):
    return request.method == "HEAD" and "/" not in request.path.strip("/")


def enforce_regions(relay, regions, head_status=301):
    """Rejects a request that is signed for another region than `regions[bucket]`."""

    def intercept_request(request):
        region = regions[get_bucket_name(request)]
        is_correct = get_signing_region(request) == region
        if is_head_bucket(request):
            status = 200 if is_correct else head_status
            return Reply(status=status, headers={"x-amz-bucket-region": region})
        return (
            None if is_correct else build_s3_error(400, "AuthorizationHeaderMalformed")
        )

    relay.interceptor = intercept_request


@pytest.mark.parametrize(
    ("table_format", "head_status"), [("iceberg", 301), ("delta", 400)]
)
def test_requests_are_signed_for_the_buckets_region(
    empty_moto, tmp_path, table_format, head_status
):
    prod = build_site(table_format, "prod", Bucket(empty_moto), tmp_path)
    rows = create_table(prod)
    with run_relay(empty_moto.endpoint) as relay:
        enforce_regions(relay, {prod.storage.name: "eu-north-1"}, head_status)
        prod.storage.properties["s3.endpoint"] = relay.endpoint
        lakebin = create_lakebin(tmp_path, prod)

        preview = preview_rows(lakebin, NAME)

        assert preview == TextRows.from_values(rows[0], map(dict.values, rows))
        assert len(list(filter(is_head_bucket, relay.requests))) == 1
        lakebin.enable_bin()
        lakebin.drop(NAME)
        lakebin.recover(NAME)

    assert prod.read_rows() == rows
    requests = [each for each in relay.requests if not is_head_bucket(each)]
    assert set(map(get_signing_region, requests)) == {"eu-north-1"}


def test_one_catalog_has_buckets_in_two_regions(empty_moto, tmp_path):
    prod = build_site("iceberg", "prod", Bucket(empty_moto), tmp_path)
    vault = build_site("iceberg", "vault", Disk(tmp_path / "vault"), tmp_path)
    data_bucket = Bucket(empty_moto)
    prod.catalog.create_namespace("sales")
    properties = {"write.data.path": f"{data_bucket.url}/orders"}
    table = prod.catalog.create_table("sales.orders", SCHEMA, properties=properties)
    table.append(make_two_rows(1))
    regions = {prod.storage.name: "us-east-1", data_bucket.name: "ap-south-1"}
    with run_relay(empty_moto.endpoint) as relay:
        enforce_regions(relay, regions)
        prod.storage.properties["s3.endpoint"] = relay.endpoint

        create_lakebin(tmp_path, prod, vault).run(
            "backup", "create", NAME, vault.orders
        )

    assert vault.read_rows() == prod.read_rows()


def test_an_empty_success_file_survives_drop_and_recovery(empty_moto, tmp_path):
    prod = DeltaSite("prod", Bucket(empty_moto))
    expected = create_table(prod)
    success_file = f"{prod.warehouse}/sales/orders/_SUCCESS"
    prod.storage.write(success_file, b"")
    lakebin = configure_lakebin(tmp_path, prod)

    lakebin.drop(NAME)
    lakebin.recover(NAME)

    assert success_file in prod.list_files()
    assert prod.read_rows() == expected
