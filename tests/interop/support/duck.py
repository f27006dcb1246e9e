"""DuckDB, with its extensions from their Python packages."""

from importlib.resources import files

import duckdb

from .lakebin import CATALOG, Server
from .storage import Bucket


def connect_duckdb(server: Server) -> duckdb.DuckDBPyConnection:
    """A connection with the server attached as `lake`."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("avro", "httpfs", "iceberg"):
        directory = files(f"duckdb_extension_{name}") / "extensions"
        connection.execute(
            f"LOAD '{directory}/v{duckdb.__version__}/{name}.duckdb_extension'"
        )
    if isinstance(server.storage, Bucket):
        minio = server.storage.minio
        connection.execute(f"""
            CREATE SECRET (
                TYPE s3, KEY_ID '{minio.access_key}', SECRET '{minio.secret_key}',
                ENDPOINT '{minio.endpoint.removeprefix("http://")}',
                REGION '{minio.region}', URL_STYLE 'path', USE_SSL false
            )
        """)
    connection.execute(f"""
        ATTACH '{CATALOG}' AS lake (
            TYPE iceberg, ENDPOINT '{server.uri}', TOKEN '{server.token}',
            ACCESS_DELEGATION_MODE 'none'
        )
    """)
    return connection
