"""MinIO and PostgreSQL on loopback ports."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import psycopg2

from .process import CACHE, find_free_port, http_get, run_in_background


@dataclass(frozen=True)
class Minio:
    endpoint: str
    region: str = "us-east-1"
    access_key: str = "interop"
    secret_key: str = "interop-secret"


@contextmanager
def run_minio(directory: Path) -> Iterator[Minio]:
    address = f"127.0.0.1:{find_free_port()}"
    minio = Minio(f"http://{address}")
    with run_in_background(
        [CACHE / "conda/bin/minio", "server", "--address", address, directory / "data"],
        directory / "minio.log",
        lambda: http_get(f"{minio.endpoint}/minio/health/cluster") is not None,
        stop_signal=signal.SIGKILL,
        env={
            "HOME": str(directory),
            "MINIO_ROOT_USER": minio.access_key,
            "MINIO_ROOT_PASSWORD": minio.secret_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        },
    ):
        yield minio


@dataclass(frozen=True)
class Postgres:
    port: int

    def get_url(self, database: str = "postgres") -> str:
        return f"postgresql://interop@127.0.0.1:{self.port}/{database}"

    def is_ready(self) -> bool:
        try:
            psycopg2.connect(self.get_url()).close()
        except psycopg2.OperationalError:
            return False
        return True

    def create_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"db_{uuid4().hex}"
        with closing(psycopg2.connect(self.get_url())) as connection:
            connection.autocommit = True
            connection.cursor().execute(f"CREATE DATABASE {name}")
        return self.get_url(name)


@contextmanager
def run_postgres(log: Path) -> Iterator[Postgres]:
    bin_directory = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    postgres = Postgres(find_free_port())
    # PostgreSQL does not run as root, and other users cannot access pytest's temporary
    # directories.
    with tempfile.TemporaryDirectory(prefix="lakebin-postgres-") as data_directory:
        options: dict[str, Any] = {"cwd": data_directory}
        if os.geteuid() == 0:
            shutil.chown(data_directory, "nobody")
            options["user"] = "nobody"
        subprocess.run(
            [
                f"{bin_directory}/initdb",
                "--username=interop",
                "--auth=trust",
                "--no-sync",
            ]
            + ["--encoding=UTF8", "--no-locale", data_directory],
            check=True,
            stdout=subprocess.DEVNULL,
            **options,
        )
        with run_in_background(
            [
                f"{bin_directory}/postgres",
                "-D",
                data_directory,
                "-p",
                str(postgres.port),
            ]
            + ["-h", "127.0.0.1", "--unix_socket_directories=", "--fsync=off"],
            log,
            postgres.is_ready,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for all clients to disconnect
            **options,
        ):
            yield postgres
