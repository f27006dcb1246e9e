"""One local Spark session, to which each test attaches its own Iceberg catalog.

Its default catalog, `spark_catalog`, reads and writes Delta tables on local disk by
path: SELECT * FROM delta.`/path`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from pyspark.sql import SparkSession

from .lakebin import CATALOG, Lakebin, Server
from .process import CACHE, JAVA_HOME, JAVA_OPTIONS
from .storage import Bucket, Storage

EXTENSIONS = [
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "io.delta.sql.DeltaSparkSessionExtension",
]
DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"


@contextmanager
def run_spark(directory: Path) -> Iterator[SparkSession]:
    os.environ.update(JAVA_HOME=str(JAVA_HOME), SPARK_LOCAL_IP="127.0.0.1")
    session = (
        SparkSession.Builder()
        .master("local[2]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.memory", "2g")
        .config("spark.driver.extraJavaOptions", " ".join(JAVA_OPTIONS))
        .config("spark.driver.extraClassPath", f"{CACHE}/jars/spark/*")
        .config("spark.databricks.delta.snapshotPartitions", "1")
        .config("spark.sql.catalog.spark_catalog", DELTA_CATALOG)
        .config("spark.sql.extensions", ",".join(EXTENSIONS))
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.shuffle.partitions", "2")
        # With the default, Delta's VACUUM lists a table in 10,000 tasks.
        .config("spark.sql.sources.parallelPartitionDiscovery.parallelism", "2")
        .config("spark.sql.warehouse.dir", str(directory))
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    try:
        yield session
    finally:
        session.stop()


class Spark:
    """A session whose current catalog is `name`, configured with `settings`."""

    def __init__(
        self,
        session: SparkSession,
        name: str,
        settings: dict[str, str],
        storage: Storage,
    ) -> None:
        self.session = session
        if isinstance(storage, Bucket):
            settings = settings | {
                "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
                "s3.endpoint": storage.minio.endpoint,
                "s3.path-style-access": "true",
                "s3.access-key-id": storage.minio.access_key,
                "s3.secret-access-key": storage.minio.secret_key,
                "client.region": storage.minio.region,
            }
        prefix = f"spark.sql.catalog.{name}"
        session.conf.set(prefix, "org.apache.iceberg.spark.SparkCatalog")
        for key, value in settings.items():
            session.conf.set(f"{prefix}.{key}", value)
        self.sql(f"USE {name}")

    @classmethod
    def connect_rest(
        cls, session: SparkSession, server: Server, oauth: bool = False
    ) -> "Spark":
        auth = {"credential": server.credential} if oauth else {"token": server.token}
        settings = {
            "type": "rest",
            "uri": server.uri,
            "warehouse": CATALOG,
            "rest.auth.type": "oauth2",
            "oauth2-server-uri": f"{server.uri}/v1/oauth/tokens",
            **auth,
        }
        # Spark reads a catalog's settings only once, so a name can't be used again.
        return cls(session, f"rest_{uuid4().hex[:8]}", settings, server.storage)

    @classmethod
    def connect_jdbc(cls, session: SparkSession, lakebin: Lakebin) -> "Spark":
        """Java's JdbcCatalog on the same PostgreSQL catalog that lakebin opens."""
        url = urlsplit(lakebin.catalog_url)
        settings = {
            "type": "jdbc",
            "uri": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
            "jdbc.user": str(url.username),
            "warehouse": lakebin.warehouse,
            "cache-enabled": "false",
        }
        # Spark's name for the catalog becomes its `catalog_name`, and only a new
        # session reads the settings of a name again.
        return cls(session.newSession(), CATALOG, settings, lakebin.storage)

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.session.sql(statement).collect()]

    def load_java_table(self, name: str) -> Any:
        """The table as an `org.apache.iceberg.Table`."""
        jvm: Any = self.session._jvm
        util = jvm.org.apache.iceberg.spark.Spark3Util
        return util.loadIcebergTable(self.session._jsparkSession, name)

    def get_actions(self) -> Any:
        """Iceberg's `SparkActions`, on which its procedures are built."""
        jvm: Any = self.session._jvm
        actions = jvm.org.apache.iceberg.spark.actions.SparkActions
        return actions.get(self.session._jsparkSession)
