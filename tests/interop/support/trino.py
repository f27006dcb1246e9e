"""A single-node Trino, to which each test attaches its own catalog."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from trino.dbapi import connect

from .lakebin import CATALOG, Server
from .process import (
    CACHE,
    JAVA,
    JAVA_OPTIONS,
    find_free_port,
    http_get,
    run_in_background,
)
from .storage import Bucket

HOME = CACHE / "conda/opt/trino-server"


@contextmanager
def run_trino(directory: Path) -> Iterator[int]:
    """Yields Trino's port."""
    port = find_free_port()
    # Loading only the one plugin saves most of the start-up time.
    (directory / "plugin").mkdir()
    (directory / "plugin/iceberg").symlink_to(HOME / "plugin/iceberg")
    settings = {
        "node.environment": "interop",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "discovery.uri": f"http://127.0.0.1:{port}",
        "catalog.management": "dynamic",
        "catalog.store": "memory",
    }
    config = directory / "config.properties"
    config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def is_ready() -> bool:
        info = http_get(f"http://127.0.0.1:{port}/v1/info")
        return info is not None and not json.loads(info)["starting"]

    with run_in_background(
        [str(JAVA), *JAVA_OPTIONS, "-Xmx2g", "-Djdk.attach.allowAttachSelf=true"]
        + [f"-Dconfig={config}", "-cp", f"{HOME}/lib/*", "io.trino.server.TrinoServer"],
        directory / "trino.log",
        is_ready,
        cwd=directory,
    ):
        yield port


class Trino:
    """A connection whose current catalog is the REST catalog of `server`."""

    def __init__(self, port: int, server: Server) -> None:
        settings = {
            "iceberg.catalog.type": "rest",
            "iceberg.rest-catalog.uri": server.uri,
            "iceberg.rest-catalog.warehouse": CATALOG,
            "iceberg.rest-catalog.security": "OAUTH2",
            "iceberg.rest-catalog.oauth2.token": server.token,
        }
        if isinstance(server.storage, Bucket):
            minio = server.storage.minio
            settings |= {
                "fs.native-s3.enabled": "true",
                "s3.endpoint": minio.endpoint,
                "s3.region": minio.region,
                "s3.path-style-access": "true",
                "s3.aws-access-key": minio.access_key,
                "s3.aws-secret-key": minio.secret_key,
            }
        name = f"rest_{uuid4().hex[:8]}"
        self.connection = connect("127.0.0.1", port, user="interop", catalog=name)
        pairs = ", ".join(f"\"{key}\" = '{value}'" for key, value in settings.items())
        self.sql(f"CREATE CATALOG {name} USING iceberg WITH ({pairs})")

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        rows = self.connection.cursor().execute(statement).fetchall()
        return [tuple(row) for row in rows]
