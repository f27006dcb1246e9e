"""Requests to a running `lakebin serve`, and waiting for its background work."""

import json
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from .gateway import Reply
from .lakebin import CATALOG, Lakebin, Server

SALES_ROUTE = f"/v1/{CATALOG}/namespaces/sales"
ORDERS_ROUTE = f"{SALES_ROUTE}/tables/orders"


def use_token(server: Server, token: str) -> Server:
    """`server` as the user who owns `token`."""
    return replace(server, token=token)


def post(server: Server, path: str, body: Any) -> Reply:
    """Sends `body` as JSON, or unchanged if it is bytes."""
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {
        "authorization": f"Bearer {server.token}",
        "content-type": "application/json",
    }
    with closing(HTTPConnection(urlsplit(server.uri).netloc, timeout=60)) as connection:
        # The server may reply and close the connection before it has read the body.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request("POST", path, content, headers)
        response = connection.getresponse()
        return Reply(response.status, json.loads(response.read() or "null"))


def commit_updates(server: Server, *updates: dict[str, Any]) -> int:
    """Commits `updates` to `sales.orders`, and returns the HTTP status."""
    return post(server, ORDERS_ROUTE, {"requirements": [], "updates": updates}).status


def wait_until(condition: Callable[[], object], timeout_seconds: float = 60) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.05)


def wait_for_jobs(lakebin: Lakebin) -> None:
    """Waits until no job is running."""
    wait_until(
        lambda: all(
            job["state"] != "running" for job in lakebin.run_json("job", "list")
        )
    )


def wait_for_optimizer_run(lakebin: Lakebin) -> None:
    """Waits until a server has run an optimizer and no job is running."""
    wait_until(lambda: lakebin.run_json("optimizer", "runs", CATALOG))
    wait_for_jobs(lakebin)
