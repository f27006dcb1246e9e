"""A loopback proxy that records requests, and intercepts or forwards them."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str
    path: str
    query: dict[str, list[str]]
    headers: dict[str, str]
    body: bytes


@dataclass
class Reply:
    body: str | bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Relay:
    endpoint: str
    # If this returns None, the request is forwarded with any changes to its `target`
    # and `headers`.
    interceptor: Callable[[Request], Reply | None] = lambda request: None
    requests: list[Request] = field(default_factory=list)


def build_s3_error(status: int, code: str) -> Reply:
    return Reply(f"<Error><Code>{code}</Code><Message>No</Message></Error>", status)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def run_relay(upstream: str) -> Iterator[Relay]:
    """Forwards the Host header unchanged, so that signatures stay valid."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_method(self) -> None:
            url = urlsplit(self.path)
            request = Request(
                self.command,
                self.path,
                unquote(url.path),
                parse_qs(url.query, keep_blank_values=True),
                {name.lower(): value for name, value in self.headers.items()},
                self.rfile.read(int(self.headers.get("content-length", 0))),
            )
            relay.requests.append(request)
            reply = relay.interceptor(request) or self.forward(request)
            body = reply.body.encode() if isinstance(reply.body, str) else reply.body
            self.send_response_only(reply.status)
            for name, value in ({"content-length": len(body)} | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def forward(self, request: Request) -> Reply:
            with closing(HTTPConnection(urlsplit(upstream).netloc)) as connection:
                connection.request(
                    request.method,
                    request.target,
                    request.body or None,
                    request.headers,
                )
                response = connection.getresponse()
                headers = {name.lower(): value for name, value in response.getheaders()}
                headers.pop("transfer-encoding", None)
                return Reply(response.read(), response.status, headers)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_method

    with _Server(("127.0.0.1", 0), Handler) as server:
        relay = Relay(f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield relay
        finally:
            server.shutdown()
