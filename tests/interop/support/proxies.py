"""Loopback proxies that inject faults between lakebin and MinIO or PostgreSQL."""

import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Lock, Thread

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your rate.</Message></Error>"


class Proxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream_port: int, handler: type[BaseRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.upstream_port, self.port = upstream_port, self.server_address[1]
        self.lock = Lock()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()
            self.server_close()


class ThrottlingProxy(Proxy):
    """Forwards each request, but replies to odd-numbered attempts with SlowDown."""

    def __init__(self, upstream_port: int) -> None:
        super().__init__(upstream_port, _ThrottlingHandler)
        self.attempts: Counter[tuple[str, str, bytes]] = Counter()


class _ThrottlingHandler(BaseHTTPRequestHandler):
    server: ThrottlingProxy

    def forward_request(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with closing(
            HTTPConnection("127.0.0.1", self.server.upstream_port)
        ) as connection:
            # The Host header is forwarded unchanged, since it is signed.
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            status, headers, content = reply.status, reply.getheaders(), reply.read()
        with self.server.lock:
            self.server.attempts[self.command, self.path, body] += 1
            if self.server.attempts[self.command, self.path, body] % 2:
                status, headers, content = 503, [], SLOW_DOWN
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request


class DisconnectingProxy(Proxy):
    """Closes every connection to PostgreSQL once `failing_statement` has run.

    The client does not receive that statement's result. If `is_persistent` is true, new
    connections fail until `reset_fault` is called.
    """

    def __init__(self, upstream_port: int) -> None:
        super().__init__(upstream_port, _DisconnectingHandler)
        self.clients: list[socket.socket] = []
        self.reset_fault()

    def reset_fault(self) -> None:
        self.disconnect_at(0, is_persistent=False)

    def disconnect_at(self, statement_number: int, is_persistent: bool) -> None:
        """`statement_number` starts at 1; 0 disables the fault."""
        self.statement_count, self.failing_statement, self.is_persistent = (
            0,
            statement_number,
            is_persistent,
        )
        self.is_down = False

    def disconnect_clients(self) -> None:
        self.is_down = self.is_persistent
        while self.clients:
            with suppress(OSError):
                self.clients.pop().shutdown(socket.SHUT_RDWR)


class _DisconnectingHandler(BaseRequestHandler):
    server: DisconnectingProxy

    def handle(self) -> None:
        proxy, client = self.server, self.request
        if proxy.is_down:
            return
        proxy.clients.append(client)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        database = socket.create_connection(("127.0.0.1", proxy.upstream_port))
        with database, suppress(OSError):
            while True:
                source = select([client, database], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                (database if source is client else client).sendall(data)
                # A statement starts with a Bind or a Query message.
                if (
                    source is client
                    and data[:1] in (b"B", b"Q")
                    and self.reaches_failing_statement()
                ):
                    database.recv(1)
                    return proxy.disconnect_clients()

    def reaches_failing_statement(self) -> bool:
        """Counts one statement, and returns whether it is `failing_statement`."""
        with self.server.lock:
            self.server.statement_count += 1
            return self.server.statement_count == self.server.failing_statement
