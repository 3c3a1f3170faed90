"""The image's health check: prints what /readyz says, and fails unless the service is ready."""

import os
import sys
from http.client import HTTPConnection

host, _, port = os.environ["LAUNCHTREE_LISTEN"].rpartition(":")
host = host.strip("[]")
connection = HTTPConnection(
    {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), int(port), timeout=4
)
try:
    connection.request("GET", "/readyz")
    reply = connection.getresponse()
except OSError as error:
    sys.exit(f"no answer on port {port}: {error}")
print(reply.read().decode().strip())
sys.exit(reply.status != 200)
