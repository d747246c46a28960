"""The digit pad's server, on loopback only. It sends the page, and reads the drawings it posts."""

import json
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from digit_ink import Strokes

PAGE = Path(__file__).with_name("digit_pad.html")
MOST_BYTES, MOST_POINTS, LARGEST_NUMBER = 200_000, 4000, 100_000
_FORM = '{"pen": width, "strokes": [[[x, y], ...], ...]}'


class Refusal(ValueError):
    """What is wrong with a request."""

    def __init__(self, reason: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(reason)
        self.status = status


def parse_drawing(body: bytes) -> tuple[Strokes, float]:
    try:
        drawing = json.loads(body)
    except (ValueError, RecursionError):
        raise Refusal(f"the request is not JSON. Send {_FORM}.") from None
    match drawing:
        case {"pen": pen, "strokes": list(strokes)} if all(isinstance(s, list) for s in strokes):
            points = [point for stroke in strokes for point in stroke]
        case _:
            raise Refusal(f"the request is not a drawing. Send {_FORM}.")
    if len(points) > MOST_POINTS:
        reason = f"the drawing has more than {MOST_POINTS:,} points. Clear the pad."
        raise Refusal(reason, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    if not (_is_number(pen) and pen > 0):
        raise Refusal(f"pen must be a positive number, {LARGEST_NUMBER:,} at most.")
    if not all(isinstance(p, list) and len(p) == 2 and all(map(_is_number, p)) for p in points):
        raise Refusal(f"each point must be two numbers, within ±{LARGEST_NUMBER:,}.")
    return strokes, max(pen, 0.1)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= LARGEST_NUMBER


class PadServer(ThreadingTCPServer):
    # Elsewhere it allows a quick restart. On Windows it would let two pads share a port.
    allow_reuse_address = sys.platform != "win32"
    daemon_threads = True
    answer: Callable[[Strokes, float], dict[str, Any]]  # set before serving

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/"


class _Handler(BaseHTTPRequestHandler):
    server: PadServer
    timeout = 5  # seconds that a silent client may hold a thread

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        if self.path.partition("?")[0] == "/":
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", PAGE.read_bytes())
        else:
            self._send_json(HTTPStatus.NOT_FOUND, {"error": "the pad is at /."})

    def do_POST(self) -> None:
        try:
            body = self._body()
            if self.path != "/read":
                raise Refusal("drawings go to /read.", HTTPStatus.NOT_FOUND)
            self._send_json(HTTPStatus.OK, self.server.answer(*parse_drawing(body)))
        except Refusal as refusal:
            self._refuse(refusal)

    def do_PUT(self) -> None:
        self._refuse(Refusal("use GET / or POST /read.", HTTPStatus.METHOD_NOT_ALLOWED))

    do_DELETE = do_PATCH = do_OPTIONS = do_HEAD = do_PUT

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "").strip()
        if not length.isdecimal():
            raise Refusal("the request needs a Content-Length.", HTTPStatus.LENGTH_REQUIRED)
        if float(length) > MOST_BYTES:
            reason = f"the request is larger than {MOST_BYTES:,} bytes."
            raise Refusal(reason, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        try:
            return self.rfile.read(int(float(length)))
        except TimeoutError:
            reason = "the request is shorter than its Content-Length."
            raise Refusal(reason, HTTPStatus.REQUEST_TIMEOUT) from None

    def _refuse(self, refusal: Refusal) -> None:
        self._send_json(refusal.status, {"error": str(refusal)})
        # Closing with data unread resets the connection, and the client would lose the reply.
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            for _ in range(1000):
                if not self.connection.recv(1 << 16):
                    break

    def _send_json(self, status: HTTPStatus, reply: dict[str, Any]) -> None:
        self._send(status, "application/json", json.dumps(reply).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            self.send_header("Allow", "GET, POST")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Drawing makes dozens of requests a second."""
