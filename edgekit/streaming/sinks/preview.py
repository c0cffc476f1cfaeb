"""Colour, NIR, the fused frame and live figures in a browser."""

import ipaddress
import json
import socket
import socketserver
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import cv2

from edgekit.errors import StreamError
from edgekit.profiling.rows import stream_rows
from edgekit.streaming.frames import Result
from edgekit.streaming.sinks.base import Figures, Sink
from edgekit.streaming.sinks.views import encoded, side_by_side

HOST, PORT = "127.0.0.1", 8080

_LONGEST_SIDE = 640
_MOST_CONNECTIONS = 32
_PAGE = {
    "/": ("preview.html", "text/html; charset=utf-8"),
    "/preview.css": ("preview.css", "text/css"),
    "/preview.js": ("preview.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Preview(Sink):
    """Frames are encoded only when a browser asks, so an unwatched preview costs nothing.

    It has no password: whoever can reach `host` sees the cameras. Port 0 takes any that is free.
    """

    name = "preview"

    def __init__(self, port: int = PORT, host: str = HOST) -> None:
        self.host, self.port = host, port
        self.is_open, self.is_private = False, True
        self._newest: Result | None = None
        self._encoded: tuple[Result | None, bytes] = None, b""
        self._encoding = threading.Lock()

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}/"

    def open(self, figures: Figures) -> None:
        self._figures = figures
        try:
            self._server = _Server(self)
        except (OSError, OverflowError, UnicodeError) as error:
            raise StreamError(
                f"cannot serve the preview at {self.url}: {getattr(error, 'strerror', None) or error}; "
                "choose another place, as in preview:8081"
            ) from error
        address, self.port = self._server.socket.getsockname()[:2]
        self.is_private = _is_loopback(address)
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=[0.2], name="preview", daemon=True
        )
        self._thread.start()
        self.is_open = True

    def write(self, result: Result) -> None:
        self._newest = result

    def close(self) -> None:
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()

    def content(self, path: str) -> tuple[bytes, str] | None:
        """With its type."""
        if path in _PAGE:
            name, kind = _PAGE[path]
            return (files("edgekit.streaming") / "page" / name).read_bytes(), kind
        if path == "/frames.jpg":
            return self._picture(), "image/jpeg"
        if path == "/figures.json":
            figures = self._figures()
            fields = {"rows": list(stream_rows(figures)), **figures.model_dump(mode="json")}
            return json.dumps(fields).encode(), "application/json"
        return None

    def _picture(self) -> bytes:
        with self._encoding:
            if (result := self._newest) and result is not self._encoded[0]:
                strip = side_by_side(result, _LONGEST_SIDE)
                self._encoded = result, encoded(strip, ".jpg", [cv2.IMWRITE_JPEG_QUALITY, 85])
            return self._encoded[1]


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True

    def __init__(self, preview: Preview) -> None:
        self.preview = preview
        self.address_family = socket.AF_INET6 if ":" in preview.host else socket.AF_INET
        self._connections: set[socket.socket] = set()
        super().__init__((preview.host, preview.port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= _MOST_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def server_close(self) -> None:
        """It waits for each connection's thread, and browsers leave some open."""
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # The viewer left.
            super().handle()

    def do_GET(self) -> None:
        # Any web page can point a name of its own at 127.0.0.1, and would then be allowed to read from it.
        if self.server.preview.is_private and not _names_loopback(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Open the preview as localhost")
        elif content := self.server.preview.content(self.path.partition("?")[0]):
            body, kind = content
            self.send_response(HTTPStatus.OK if body else HTTPStatus.NO_CONTENT)
            for name, value in {"Content-Type": kind, "Content-Length": str(len(body)), **_HEADERS}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _names_loopback(header: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{header}").hostname or ""
        return name == "localhost" or _is_loopback(name)
    return False


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
