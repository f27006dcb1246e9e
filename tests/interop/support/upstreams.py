"""Third-party catalogs on loopback ports: moto's Glue and Apache's REST server."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import boto3

from .process import (
    CACHE,
    JAVA,
    JAVA_HOME,
    JAVA_OPTIONS,
    find_free_port,
    http_get,
    run_in_background,
)

# The setup of Apache's RESTCatalogServer, whose `main` listens on every interface.
LAUNCHER = """
package org.apache.iceberg.rest;

import java.net.InetSocketAddress;
import java.util.HashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.eclipse.jetty.compression.gzip.GzipCompression;
import org.eclipse.jetty.compression.server.CompressionHandler;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

public class Launcher {
  public static void main(String[] args) throws Exception {
    var properties = new HashMap<String, String>();
    for (int i = 1; i < args.length; i++) {
      var pair = args[i].split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    var catalog = CatalogUtil.buildIcebergCatalog("rest_backend", properties, new Configuration());
    var context = new RESTCatalogServer.CatalogContext(catalog, properties);
    var handler = new ServletContextHandler(ServletContextHandler.NO_SESSIONS);
    handler.addServlet(new RESTCatalogServlet(new RESTServerCatalogAdapter(context)), "/*");
    var compression = new CompressionHandler();
    compression.putCompression(new GzipCompression());
    handler.insertHandler(compression);
    var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])));
    server.setHandler(handler);
    server.start();
    server.join();
  }
}
"""


@dataclass(frozen=True)
class Moto:
    """One endpoint for Glue, STS and S3. It checks no signature."""

    endpoint: str
    region: str = "us-east-1"
    access_key: str = "interop"
    secret_key: str = "interop-secret"

    @property
    def glue_properties(self) -> dict[str, str]:
        """The Glue connection settings, with PyIceberg's property names."""
        return {
            "glue.endpoint": self.endpoint,
            "glue.region": self.region,
            "glue.access-key-id": self.access_key,
            "glue.secret-access-key": self.secret_key,
        }

    def reset(self) -> None:
        """Deletes every database, table and bucket."""
        request = Request(f"{self.endpoint}/moto-api/reset", method="POST")
        build_opener(ProxyHandler({})).open(request, timeout=30).close()

    def create_client(self, service: str) -> Any:
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            region_name=self.region,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
        )


@contextmanager
def run_moto(directory: Path) -> Iterator[Moto]:
    port = find_free_port()
    moto = Moto(f"http://127.0.0.1:{port}")
    with run_in_background(
        [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"],
        directory / "moto.log",
        lambda: http_get(f"{moto.endpoint}/moto-api/") is not None,
        stop_signal=signal.SIGKILL,
        cwd=directory,
        env={"HOME": str(directory), "AWS_EC2_METADATA_DISABLED": "true"},
    ):
        yield moto


@contextmanager
def run_reference_rest(
    directory: Path, warehouse: str, properties: Mapping[str, str]
) -> Iterator[str]:
    """Yields the server's URI. The server requires no token.

    `properties` are those of a `Disk` or a `Bucket`, and any others for Java's JDBC
    catalog. With `include-credentials` set to "true" it returns its credentials to
    clients.
    """
    port = find_free_port()
    uri = f"http://127.0.0.1:{port}"
    settings = {
        "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "uri": f"jdbc:sqlite:{directory}/reference.db",
        "jdbc.schema-version": "V1",
        # A second connection to SQLite could find the database locked.
        "clients": "1",
        "warehouse": warehouse,
    }
    jars = [f"{CACHE}/jars/kit/*"]
    if warehouse.startswith("s3://"):
        # Spark's runtime is the only installed jar that contains S3FileIO.
        jars.append(f"{CACHE}/jars/spark/*")
        settings |= {
            "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "s3.path-style-access": "true",
            "client.region": properties["s3.region"],
        }
    settings |= properties

    source = directory / "Launcher.java"
    source.write_text(LAUNCHER)
    subprocess.run(
        [str(JAVA_HOME / "bin/javac"), *(f"-J{option}" for option in JAVA_OPTIONS)]
        + ["-proc:none", "-cp", jars[0], "-d", str(directory), str(source)],
        check=True,
    )
    with run_in_background(
        [str(JAVA), *JAVA_OPTIONS, f"-Djava.io.tmpdir={directory}"]
        + ["-cp", os.pathsep.join([str(directory), *jars])]
        + ["org.apache.iceberg.rest.Launcher", str(port)]
        + [f"{key}={value}" for key, value in settings.items()],
        directory / "reference.log",
        lambda: http_get(f"{uri}/v1/config") is not None,
        cwd=directory,
        env={"HOME": str(directory), "AWS_EC2_METADATA_DISABLED": "true"},
    ):
        yield uri
