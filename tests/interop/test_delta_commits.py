"""Delta commits on S3, concurrent with writers that ignore `If-None-Match`."""

from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from support.clock_offset import offset_clock
from support.lakes import ORDERS, TABLE, DeltaLake, get_batch_ids, on_lakes
from support.relay import Reply
from support.services import Minio
from support.storage import Bucket

pytest_plugins = ["support.lake_fixtures", "support.upstream_fixtures"]

SET_PROPERTY = ("table", "set", ORDERS, "team=billing", "--yes")
CONFIRM_PAUSED = ("table", "confirm-paused", ORDERS, "--yes")

# `expected_ids` is the result of `command` on a table with batches 1 and 2.
each_commit_command = pytest.mark.parametrize(
    ("command", "expected_ids"),
    [
        (("table", "restore", ORDERS, "--version", "0", "--yes"), [10, 11]),
        (("table", "drop-partition", ORDERS, "region=north", "--yes"), [11, 21]),
        (SET_PROPERTY, [10, 11, 20, 21]),
    ],
    ids=["restore", "drop-partition", "set"],
)


def forward_request(endpoint, request):
    with closing(HTTPConnection(urlsplit(endpoint).netloc)) as connection:
        connection.request(
            request.method, request.target, request.body, request.headers
        )
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(response.read(), response.status, headers)


def write_dynamodb_temporary_file(lake, name=TABLE):
    """Leaves the copy of commit 0 that `S3DynamoDBLogStore` writes before each commit."""
    log, commit = f"{lake.get_location(name)}/_delta_log", f"{0:020}.json"
    content = lake.storage.read(f"{log}/{commit}")
    lake.storage.write(f"{log}/.tmp/{commit}.{uuid4()}", content)


@on_lakes("delta-minio")
@each_commit_command
def test_an_overwritten_commit_is_reported(lake, command, expected_ids):
    lake.append(1, 2)
    competing_files = lake.prepare_append(3)
    commit_key = lake.storage.get_key(list(competing_files)[-1])

    def overwrite_commit(request):
        if (
            request.method != "PUT"
            or request.path != f"/{lake.storage.name}/{commit_key}"
        ):
            return None
        reply = forward_request(lake.storage.minio.endpoint, request)
        for url, content in competing_files.items():
            lake.storage.write(url, content)
        return reply

    with lake.relay_storage() as relay:
        relay.interceptor = overwrite_commit
        lake.lakebin.run_expecting_refusal(*command)

    assert lake.load_table().version() == 2
    assert lake.read_ids() == get_batch_ids(1, 2, 3)
    assert lake.lakebin.list_entries() == []

    lake.lakebin.restore(ORDERS, 1)
    lake.lakebin.run(*command)
    assert lake.read_ids() == expected_ids


@on_lakes("delta-minio")
@each_commit_command
def test_a_commit_beside_the_dynamodb_log_store_needs_a_confirmation(
    lake, command, expected_ids
):
    lake.append(1, 2)
    write_dynamodb_temporary_file(lake)

    lake.lakebin.run_expecting_refusal(*command)
    assert lake.load_table().version() == 1
    assert lake.lakebin.list_entries() == []

    lake.lakebin.run(*CONFIRM_PAUSED)
    lake.lakebin.run(*command)
    assert lake.load_table().version() == 2
    assert lake.read_ids() == expected_ids


def test_a_confirmation_covers_one_table_for_one_hour(empty_moto, tmp_path):
    # Unlike MinIO, moto accepts requests that were signed under a wrong clock.
    lake = DeltaLake(tmp_path, Bucket(Minio(empty_moto.endpoint)))
    for name in (TABLE, "sales.other"):
        lake.append(1, name=name)
        write_dynamodb_temporary_file(lake, name)
    lake.lakebin.run_expecting_refusal(*SET_PROPERTY)

    lake.lakebin.run(*CONFIRM_PAUSED)

    lake.lakebin.run_expecting_refusal(
        "table", "set", "prod.sales.other", "team=billing", "--yes"
    )
    with offset_clock(lake.lakebin, timedelta(minutes=50)):
        lake.lakebin.run(*SET_PROPERTY)
    with offset_clock(lake.lakebin, timedelta(minutes=70)):
        lake.lakebin.run_expecting_refusal(
            "table", "set", ORDERS, "team=sales", "--yes"
        )
    assert lake.load_table().metadata().configuration["team"] == "billing"
    assert lake.load_table("sales.other").version() == 0
