"""A real HTTP server on loopback that serves files, honours Range, and fails when told to."""

import hashlib
import re
import threading
from collections import defaultdict, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class FileServer:
    """`files` maps paths to contents. `faults[path]` queues one function for each next request.

    It also answers as a proxy for any host, from the same files.
    """

    def __init__(self, tls=None):
        self.files, self.faults, self.requests = {}, defaultdict(deque), []
        self.ranges = True
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def asked(self, path):
        """The Range header of each request for that path."""
        return [headers["Range"] for url, headers in self.requests if urlsplit(url).path == path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner, path = self.server.owner, urlsplit(self.path).path
        owner.requests.append((self.path, self.headers))
        self.content = owner.files.get(path)
        with suppress(ConnectionError):
            (owner.faults[path].popleft() if owner.faults[path] else _Handler.serve)(self)

    def do_HEAD(self):
        """uv asks so whether it can read a part of a wheel."""
        self.answer(200 if urlsplit(self.path).path in self.server.owner.files else 404)

    def serve(self, only=None):
        """Returns what `only` kept it from sending."""
        if self.content is None:
            return self.answer(404)
        size, etag = len(self.content), f'"{hashlib.md5(self.content).hexdigest()}"'
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        resumes = asked and self.server.owner.ranges and self.headers["If-Range"] in (None, etag)
        start = int(asked[1]) if resumes else 0
        if resumes and start >= size:
            return self.answer(416, **{"Content-Range": f"bytes */{size}"})
        headers = {"Content-Range": f"bytes {start}-{size - 1}/{size}"} if resumes else {}
        if urlsplit(self.path).path.endswith("/"):
            headers["Content-Type"] = "text/html"
        body = self.content[start:]
        headers |= {"ETag": etag, "Content-Length": str(len(body))}
        self.answer(206 if resumes else 200, body[:only], **headers)
        return body[only:] if only else b""

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def cut_after(count):
    return lambda request: request.serve(only=count)


def answer(status, body=b"", **headers):
    return lambda request: request.answer(status, body, **headers)


def held_after(count, release):
    """Sends the rest only when the `release` event is set."""

    def fault(request):
        rest = request.serve(only=count)
        release.wait(60)
        request.wfile.write(rest)

    return fault
