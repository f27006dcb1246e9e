"""A loopback proxy for a catalog, with rules that add features or inject faults."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

# These headers apply to one hop, so they are not forwarded.
HOP_HEADERS = {"accept-encoding", "connection", "content-length", "host"}


@dataclass
class Request:
    method: str
    path: str
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def operation(self) -> str:
        """`GET /v1/config`, or for an AWS service `AWSGlue.GetTable`."""
        return self.headers.get("x-amz-target") or f"{self.method} {self.path}"

    @property
    def token(self) -> str:
        return self.headers.get("authorization", "").removeprefix("Bearer ")


@dataclass
class Reply:
    status: int
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


Rule = Callable[[Request], Reply | None]


def send_request(uri: str, request: Request) -> Reply:
    """Sends `request` to `uri` without normalizing `request.path`."""
    headers = {k: v for k, v in request.headers.items() if k not in HOP_HEADERS}
    headers.setdefault("content-type", "application/json")
    with closing(HTTPConnection(urlsplit(uri).netloc, timeout=60)) as connection:
        connection.request(
            request.method, request.path, _encode_body(request.body), headers
        )
        response = connection.getresponse()
        return Reply(response.status, _decode_body(response.read()))


def build_rest_error(status: int, error_type: str) -> Reply:
    return Reply(
        status, {"error": {"code": status, "type": error_type, "message": error_type}}
    )


def build_aws_error(error_type: str) -> Reply:
    return Reply(400, {"__type": error_type, "Message": error_type})


class Gateway:
    def __init__(self, target: str, uri: str) -> None:
        self.target, self.uri = target, uri
        self.rules: list[tuple[str, Rule]] = []
        self.log: list[Request] = []

    def add_rule(self, pattern: str) -> Callable[[Rule], Rule]:
        """Adds a rule for each request whose `operation` matches `pattern`.

        If the rule returns None, the next rule is tried.
        """

        def register_rule(rule: Rule) -> Rule:
            self.rules.append((pattern, rule))
            return rule

        return register_rule

    def drop_next_response(self, pattern: str) -> None:
        """Forwards the next request that matches `pattern`, but replies with 504."""

        def drop_response(request: Request) -> Reply:
            self.rules.remove((pattern, drop_response))
            self.forward(request)
            return Reply(504)

        self.rules.insert(0, (pattern, drop_response))

    def forward(self, request: Request) -> Reply:
        return send_request(self.target, request)

    def find_requests(self, pattern: str) -> list[Request]:
        return [
            request for request in self.log if re.search(pattern, request.operation)
        ]

    def handle_request(self, request: Request) -> Reply:
        self.log.append(request)
        for pattern, rule in list(self.rules):
            if re.search(pattern, request.operation) and (reply := rule(request)):
                return reply
        return self.forward(request)


@contextmanager
def run_gateway(target: str) -> Iterator[Gateway]:
    class Handler(BaseHTTPRequestHandler):
        def handle_method(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = _decode_body(self.rfile.read(int(headers.get("content-length", 0))))
            reply = gateway.handle_request(
                Request(self.command, self.path, body, headers)
            )
            content = _encode_body(reply.body)
            self.send_response(reply.status)
            self.send_header("content-length", str(len(content)))
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_DELETE = handle_method

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        gateway = Gateway(target, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield gateway
        finally:
            server.shutdown()


def _encode_body(body: Any) -> bytes:
    if body is None:
        return b""
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def _decode_body(content: bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return content or None
