"""The REST catalog's throughput, against Apache's reference server."""

import asyncio
import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from statistics import median
from urllib.parse import urlsplit

import inputs
import services
import tools
from measure import (
    assert_equal,
    format_goal_status,
    format_megabytes,
    options,
    print_header,
    print_row,
    read_peak_memory,
)

from support.lakebin import CATALOG, Lakebin
from support.process import (
    CACHE,
    JAVA,
    JAVA_HOME,
    find_free_port,
    http_get,
    run_in_background,
)
from support.upstreams import LAUNCHER

SOURCE = inputs.FEW_TABLES
ROUNDS = 3

property_values = count()


@dataclass(frozen=True)
class Target:
    port: int
    pid: int
    tables_path: str
    token: str = "none"


class Client:
    """One connection with a minimal HTTP parser, since it shares the server's cores."""

    def __init__(self, target: Target, table: str) -> None:
        self.target, self.path = target, f"{target.tables_path}/{table}"

    async def connect(self) -> None:
        address = "127.0.0.1", self.target.port
        self.reader, self.writer = await asyncio.open_connection(*address)

    async def send(self, method: str, body: str = "") -> bytes:
        self.writer.write(
            f"{method} {self.path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"Authorization: Bearer {self.target.token}\r\n"
            f"Content-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await self.reader.readuntil(b"\r\n\r\n")
        if length := re.search(rb"(?i)content-length: (\d+)", head):
            response_body = await self.reader.readexactly(int(length[1]))
        else:
            response_body, size = b"", None
            while size != 0:
                size = int(await self.reader.readline(), 16)
                response_body += (await self.reader.readexactly(size + 2))[:-2]
        assert head.startswith(b"HTTP/1.1 200"), head + response_body[:500]
        return response_body

    async def repeat_request(self, request_type: str, deadline: float) -> int:
        """Sends requests until `deadline`, and returns the number of responses."""
        response_count = 0
        while not response_count or time.monotonic() < deadline:
            if request_type == "load":
                await self.send("GET")
            else:
                self.value = str(next(property_values))
                update = {"action": "set-properties", "updates": {"n": self.value}}
                await self.send(
                    "POST", json.dumps({"requirements": [], "updates": [update]})
                )
            response_count += 1
        return response_count


async def measure_throughput(
    target: Target, request_type: str, client_count: int, seconds: float
) -> float:
    clients = [Client(target, table) for table in SOURCE.list_tables()[:client_count]]
    for client in clients:
        await client.connect()
    start = time.monotonic()
    tasks = asyncio.gather(
        *(client.repeat_request(request_type, start + seconds) for client in clients)
    )
    rate = sum(await asyncio.wait_for(tasks, 60)) / (time.monotonic() - start)
    for client in clients:
        metadata = json.loads(await client.send("GET"))["metadata"]
        assert_equal(SOURCE.shape.commit_count, len(metadata["snapshots"]))
        if request_type == "commit":
            assert_equal(client.value, metadata["properties"]["n"])
        client.writer.close()
    return rate


@contextmanager
def run_lakebin_server(lakebin: Lakebin) -> Iterator[Target]:
    with tools.run_server(lakebin) as server:
        tables_path = f"/v1/{CATALOG}/namespaces/db/tables"
        yield Target(
            urlsplit(server.uri).port or 0,
            server.process.pid,
            tables_path,
            server.token,
        )


@contextmanager
def run_reference_server(lakebin: Lakebin) -> Iterator[Target]:
    port, database = find_free_port(), urlsplit(lakebin.catalog_url)
    settings = {
        "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "uri": f"jdbc:postgresql://127.0.0.1:{database.port}{database.path}",
        "jdbc.user": database.username,
        "jdbc.schema-version": "V1",
        "warehouse": lakebin.warehouse,
        # The default of 2 connections would be a bottleneck for 32 clients.
        "clients": 10,
    }
    driver = next(CACHE.glob("jars/spark/postgresql-*.jar"))
    directory = lakebin.directory
    classes = "-cp", f"{directory}:{CACHE}/jars/kit/*:{driver}"
    source = directory / "Launcher.java"
    source.write_text(LAUNCHER.replace("rest_backend", CATALOG))
    inputs.run_program(
        JAVA_HOME / "bin/javac", "-proc:none", *classes, "-d", directory, source
    )
    with run_in_background(
        [str(JAVA), *classes, "org.apache.iceberg.rest.Launcher", str(port)]
        + [f"{key}={value}" for key, value in settings.items()],
        directory / "reference.log",
        lambda: http_get(f"http://127.0.0.1:{port}/v1/config") is not None,
    ) as process:
        yield Target(port, process.pid, "/v1/namespaces/db/tables")


def create_postgres_lakebin() -> Lakebin:
    directory, postgres = (
        SOURCE.open(will_modify=True).directory,
        services.get_postgres(),
    )
    databases = postgres.create_database(), postgres.create_database()
    lakebin = Lakebin(directory, SOURCE.storage, *databases)
    with lakebin.open_sql_catalog() as catalog:
        catalog.create_namespace("db")
        for table in SOURCE.list_tables():
            catalog.register_table(f"db.{table}", SOURCE.get_metadata_location(table))
    lakebin.enable_bin()
    return lakebin


def measure_median_rate(target: Target, request_type: str, client_count: int) -> float:
    seconds = max(options.seconds / 4, 0.2)
    rates = (
        asyncio.run(measure_throughput(target, request_type, client_count, seconds))
        for _ in range(ROUNDS)
    )
    return median(rates)


def run_rest_job() -> None:
    """REST load and commit

    Requests a second, as the median of 3 rounds after a warm-up. Both servers use the
    same catalog in PostgreSQL, on local files. Each client has a table of 20 snapshots,
    and a commit sets a property. Only lakebin checks tokens and syncs files to disk.
    """
    print_header("Request", "Clients", "lakebin", "Reference server", "Ratio", "Goal")
    lakebin = create_postgres_lakebin()
    with ExitStack() as stack:
        servers = (
            [run_lakebin_server, run_reference_server]
            if options.peers
            else [run_lakebin_server]
        )
        targets = [stack.enter_context(server(lakebin)) for server in servers]
        for request_type in ("load", "commit"):
            # The warm-up triggers Java's JIT compiler and fills each table's metadata
            # log.
            for target in targets:
                seconds = options.seconds * (3 if target is targets[-1] else 0.5)
                asyncio.run(measure_throughput(target, request_type, 32, seconds))
            for client_count in (1, 32):
                lakebin_rate, *peer_rates = (
                    measure_median_rate(target, request_type, client_count)
                    for target in targets
                )
                cells = ["", "", ""]
                for peer_rate in peer_rates:
                    ratio = lakebin_rate / peer_rate
                    cells = [
                        f"{peer_rate:,.0f}",
                        f"{ratio:.2f}×",
                        format_goal_status("2×", ratio >= 2),
                    ]
                print_row(request_type, client_count, f"{lakebin_rate:,.0f}", *cells)
        memory = [format_megabytes(read_peak_memory(target.pid)) for target in targets]
        print_row("Peak memory", "", *memory, *[""] * (4 - len(memory)))
