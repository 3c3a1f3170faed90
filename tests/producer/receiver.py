"""A loopback HTTP server that keeps the frames posted to it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from launchtree.wire._decoding import decode_frame


class Receiver:
    def __init__(self):
        self.frames = []
        self.sizes = []
        self.skipped = {}
        self.clients = set()
        self.requests = 0
        self.answer = lambda frame: (204, b"")
        self.open = threading.Event()
        """Requests hang while this is cleared."""
        self.open.set()
        self._changed = threading.Condition()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.open.wait(60)
                found = self.path == "/v1/frames"
                status, text = receiver._take(body, self.client_address) if found else (404, b"no such route")
                self.send_response(status)
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def _take(self, body, client):
        frame, skipped = decode_frame(body)
        with self._changed:
            status, text = self.answer(frame)
            self.requests += 1
            self.clients.add(client)
            if status < 300:
                self.frames.append(frame)
                self.sizes.append(len(body))
                self.skipped.update(skipped)
            self._changed.notify_all()
        return status, text

    @property
    def events(self):
        return [event for frame in self.frames for event in frame.events]

    def wait_for(self, condition):
        with self._changed:
            assert self._changed.wait_for(condition, 30)

    def stop(self):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()
