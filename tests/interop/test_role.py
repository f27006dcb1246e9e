"""An optimizer that assumes an IAM role."""

import json
import time
from base64 import b64decode
from dataclasses import replace
from urllib.parse import parse_qsl
from urllib.request import ProxyHandler, build_opener

import pytest

from support.lakebin import Lakebin
from support.orders import create_orders, read_rows
from support.process import find_free_port, http_get
from support.storage import Bucket
from support.upstreams import run_moto

ORDERS = "prod.sales.orders"
ROLE = "arn:aws:iam::123456789012:role/cleaner"

on_minio = pytest.mark.parametrize("lakebin", ["minio"], indirect=True)


@pytest.fixture
def moto(tmp_path):
    with run_moto(tmp_path) as service:
        yield service


def create_history(catalog):
    """Three snapshots, of which only the second is neither tagged nor current."""
    table = create_orders(catalog)
    table.delete("id = 200")
    assert len(table.snapshots()) == 3
    return table


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was not met within 60 s"
        time.sleep(0.2)
    return result


def run_as_role(lakebin, sts_endpoint, stop_condition=lambda: True):
    """The run record of one snapshot expiry. The server runs until `stop_condition()`."""
    lakebin.storage.properties["sts.endpoint"] = sts_endpoint
    lakebin.configure()
    settings = ["--type", "snapshots", "--older-than", "1s", "--retain-last", "1"]
    lakebin.run("optimizer", "enable", ORDERS, *settings, "--role-arn", ROLE)
    time.sleep(1)
    with lakebin.serve():
        runs = wait_until(lambda: lakebin.run_json("optimizer", "runs", ORDERS))
        wait_until(stop_condition)
    return runs[0]


def start_recording(moto):
    url = f"{moto.endpoint}/moto-api/recorder/start-recording"
    build_opener(ProxyHandler({})).open(url, data=b"", timeout=5).close()


def read_recorded_requests(moto):
    """The STS requests and the S3 requests that moto has recorded."""
    lines = http_get(f"{moto.endpoint}/moto-api/recorder/download-recording")
    requests = [json.loads(line) for line in lines.splitlines()]
    return (
        [
            each
            for each in requests
            if f"/{service}/aws4_request" in get_authorization_header(each)
        ]
        for service in ("sts", "s3")
    )


def get_authorization_header(request):
    return request["headers"].get("Authorization", "")


def get_access_key(request):
    return (
        get_authorization_header(request).partition("Credential=")[2].partition("/")[0]
    )


def parse_form(request):
    body = request["body"]
    return dict(
        parse_qsl(b64decode(body).decode() if request["body_encoded"] else body)
    )


def test_every_change_is_made_as_the_role(moto, tmp_path):
    databases = (f"sqlite:///{tmp_path}/{name}.db" for name in ("catalog", "state"))
    lakebin = Lakebin(tmp_path, Bucket(moto), *databases)
    with lakebin.open_sql_catalog() as catalog:
        table = create_history(catalog)
        files = lakebin.list_files()
        start_recording(moto)
        # The bin is disabled, so the entry is deleted in the background immediately.
        run = run_as_role(
            lakebin, moto.endpoint, stop_condition=lambda: not lakebin.list_entries()
        )
        sts_requests, s3_requests = read_recorded_requests(moto)
        assert run["status"] == "done", run["error"]
        assert len(table.refresh().snapshots()) == 2
    assert files - lakebin.list_files()

    assert {
        (parse_form(each)["Action"], parse_form(each)["RoleArn"], get_access_key(each))
        for each in sts_requests
    } == {("AssumeRole", ROLE, moto.access_key)}
    changes = [each for each in s3_requests if each["method"] not in ("GET", "HEAD")]
    assert changes
    for change in changes:
        # moto maps a key to a role only if its STS issued that key.
        identity = replace(moto, access_key=get_access_key(change)).create_client("sts")
        assert identity.get_caller_identity()["Arn"].endswith(
            ":assumed-role/cleaner/lakebin"
        ), change["url"]


@on_minio
def test_minio_accepts_the_assumed_credentials(lakebin, catalog, minio):
    table = create_history(catalog)
    before = read_rows(table)
    run = run_as_role(lakebin, minio.endpoint)
    assert run["status"] == "done", run["error"]
    assert len(table.refresh().snapshots()) == 2
    assert read_rows(table) == before
    assert [entry["id"] for entry in lakebin.list_entries()] == [run["entry"]]


@on_minio
def test_without_the_role_the_catalogs_keys_are_not_used(lakebin, catalog):
    table = create_history(catalog)
    files = lakebin.list_files()
    run = run_as_role(lakebin, f"http://127.0.0.1:{find_free_port()}")
    assert run["status"] == "failed"
    assert len(table.refresh().snapshots()) == 3
    assert lakebin.list_files() == files
