"""Alertmanager on loopback, and the other end of its webhooks."""

import json
import threading
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.components.processes import Server, free_port

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Alertmanager:
    """A context manager. What `config` (YAML) sends to `https://example.com` arrives in `notifications` instead."""

    def __init__(self, program, folder, config):
        folder = Path(folder)
        self.address = f"127.0.0.1:{free_port()}"
        with ExitStack() as stack:
            webhook = stack.enter_context(HTTPServer(("127.0.0.1", 0), _Webhook))
            self.notifications = webhook.notifications = []
            threading.Thread(target=webhook.serve_forever, daemon=True).start()
            stack.callback(webhook.shutdown)
            config = config.replace("https://example.com", f"http://127.0.0.1:{webhook.server_port}")
            (folder / "alertmanager.yml").write_text(config)
            command = [
                program,
                f"--config.file={folder / 'alertmanager.yml'}",
                f"--storage.path={folder / 'data'}",
                f"--web.listen-address={self.address}",
                "--cluster.listen-address=",
            ]
            stack.callback(Server(command, folder / "alertmanager.log", "Listening on").kill)
            self._running = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._running.close()

    def alerts(self):
        """Those that fire, each with its `labels` and its `status`."""
        with _direct.open(f"http://{self.address}/api/v2/alerts", timeout=30) as reply:
            return json.load(reply)
