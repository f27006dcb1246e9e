"""MinIO, PostgreSQL and Spark, each started when a job first needs it."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import proxy
from pyspark.sql import SparkSession

from support.process import JAVA_OPTIONS
from support.services import Minio, Postgres, run_minio, run_postgres
from support.spark import Spark, run_spark
from support.storage import Bucket, Disk, Storage

CACHE = Path(os.environ["LAKEBIN_BENCH_CACHE"])
TOOLS = CACHE / "tools"
MINIO = CACHE / "minio"

exit_stack = ExitStack()


@cache
def get_minio() -> Minio:
    """MinIO behind the proxy. Its rclone remote is `slow:`; `fast:` has no proxy."""
    MINIO.mkdir(exist_ok=True)
    fast = exit_stack.enter_context(run_minio(MINIO))
    slow = replace(fast, endpoint=proxy.start_proxy(fast.endpoint))
    os.environ.update(
        AWS_S3_ENDPOINT=slow.endpoint,
        AWS_ENDPOINT_URL=slow.endpoint,
        AWS_REGION=slow.region,
        AWS_ACCESS_KEY_ID=slow.access_key,
        AWS_SECRET_ACCESS_KEY=slow.secret_key,
    )
    for remote, server in {"FAST": fast, "SLOW": slow}.items():
        settings = {
            "TYPE": "s3",
            "PROVIDER": "Minio",
            "ENDPOINT": server.endpoint,
            "ACCESS_KEY_ID": server.access_key,
            "SECRET_ACCESS_KEY": server.secret_key,
        }
        os.environ.update(
            {f"RCLONE_CONFIG_{remote}_{k}": v for k, v in settings.items()}
        )
    return slow


@cache
def get_postgres() -> Postgres:
    return exit_stack.enter_context(run_postgres(CACHE / "postgres.log"))


@cache
def get_spark_session() -> SparkSession:
    # The tests' options trade peak speed for start-up time, which would be unfair here.
    JAVA_OPTIONS.clear()
    session = exit_stack.enter_context(run_spark(CACHE / "spark"))
    session.sparkContext.setLogLevel("ERROR")
    return session


def connect_spark(storage: Storage) -> Spark:
    """Spark on a new catalog with an empty database `db`."""
    url = urlsplit(get_postgres().create_database())
    settings = {
        "type": "jdbc",
        "uri": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
        "jdbc.user": str(url.username),
        "warehouse": storage.url,
        "cache-enabled": "false",
        "clients": "1",
    }
    engine = Spark(get_spark_session(), f"c{uuid4().hex[:8]}", settings, storage)
    engine.sql("CREATE NAMESPACE db")
    return engine


class PersistentDisk(Disk):
    """A directory that may exist from an earlier run."""

    def __init__(self, root: Path) -> None:
        self.url, self.properties = f"file://{root}", {}


class PersistentBucket(Bucket):
    """A bucket that may exist from an earlier run."""

    def __init__(self, name: str) -> None:
        self.minio, self.name, self.url = get_minio(), name, f"s3://{name}"
        self.properties = {
            "s3.endpoint": self.minio.endpoint,
            "s3.region": self.minio.region,
            "s3.access-key-id": self.minio.access_key,
            "s3.secret-access-key": self.minio.secret_key,
        }
