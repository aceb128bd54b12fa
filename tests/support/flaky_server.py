"""A file server on loopback that misbehaves on request."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FlakyServer(ThreadingHTTPServer):
    """Serves `content` at every path. Each request takes the next of `faults`: a status, or a name below."""

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.content = content
        self.faults = []
        self.requests = []
        self.version_header = "ETag"
        self.honours = {"Range", "If-Range"}
        self.stalled = threading.Event()
        self.released = threading.Event()

    def url(self, name="net.bin"):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    @property
    def sha256(self):
        return hashlib.sha256(self.content).hexdigest()

    @property
    def ranges(self):
        return [headers["Range"] for headers in self.requests]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # clients are killed on purpose


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            self.send_response(fault)
            self.send_header("Location", "/elsewhere")
            return self.end_headers()
        content, version, start = server.content, f'"{server.sha256[:8]}"', 0
        current = self.headers["If-Range"] in (None, version) or "If-Range" not in server.honours
        if self.headers["Range"] and "Range" in server.honours and current:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        if start >= len(content) > 0:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if server.version_header:
            self.send_header(server.version_header, version)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        body, tenth = content[start:], len(content) // 10
        self.wfile.write(bytes(tenth) if fault == "garble" else body[:tenth])
        if fault == "change":
            server.content = content[::-1]
        if fault == "stall":
            server.stalled.set()
            server.released.wait(60)
        if fault == "trickle":
            server.stalled.set()
            for at in range(tenth, len(body), tenth):
                server.released.wait(0.2)
                self.wfile.write(body[at : at + tenth])
        elif fault not in ("cut", "garble", "change"):
            self.wfile.write(body[tenth:])
        return None

    def log_message(self, *_):
        pass
