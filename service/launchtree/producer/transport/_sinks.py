"""Where encoded frames go. A sink is synchronous and belongs to one thread; retrying is the sender's job."""

import encodings.idna  # noqa: F401  The first connection would, and a child forked just then would inherit its lock.
import http.client
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from launchtree.broker._secrets import SettingError, http_token

TIMEOUT_SECONDS = 10.0
"""How long one attempt may go without an answer."""


class DeliveryError(Exception):
    """Frames did not arrive. The message is one line that names the destination and the cause."""

    @classmethod
    def at(cls, destination: str, cause: object) -> "DeliveryError":
        line = " ".join(f"cannot send to {destination}: {cause}".split())
        return cls("".join(character if character.isprintable() else "?" for character in line))


class Rejected(DeliveryError):
    """The destination refused these frames, and would refuse them again."""


class TooLarge(Rejected):
    """It refused at least one of these frames for its size, and may take the others."""


@dataclass(frozen=True, slots=True)
class Record:
    key: bytes
    frame: bytes
    events: int
    made_at: float = field(default_factory=time.monotonic)


class Sink(Protocol):
    destination: str
    window: int
    """How many records `send` takes at once."""

    def send(self, records: Sequence[Record]) -> None:
        """Return once all are accepted, in order. After a DeliveryError some may have arrived."""

    def close(self) -> None: ...


class HttpSink:
    """Posts to an embedded service over one kept-alive connection."""

    window = 1

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("a URL has the form http://HOST:PORT")
            self.destination = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
            self._connection = kind(parts.hostname, parts.port or kind.default_port, timeout=TIMEOUT_SECONDS)
            token = http_token()
        except (ValueError, http.client.InvalidURL, SettingError) as error:
            raise Rejected.at(url.rpartition("@")[2], error) from None
        self._path = parts.path.rstrip("/") + "/v1/frames"
        self._headers = {"Content-Type": "application/msgpack"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def send(self, records: Sequence[Record]) -> None:
        for record in records:
            try:
                self._connection.request("POST", self._path, record.frame, self._headers)
                response = self._connection.getresponse()
                reason = response.read(300).decode(errors="replace")
            except ssl.SSLCertVerificationError as error:
                self.close()
                raise Rejected.at(self.destination, f"its certificate is not trusted: {error.verify_message}") from None
            except (OSError, UnicodeError, http.client.HTTPException) as error:
                self.close()
                raise DeliveryError.at(self.destination, getattr(error, "strerror", None) or error) from None
            if not response.isclosed():
                self.close()
            if response.status // 100 != 2:
                passing = response.status >= 500 or response.status in (408, 429)
                cause = f"HTTP {response.status}: {reason or response.reason}"
                raise (DeliveryError if passing else Rejected).at(self.destination, cause)

    def close(self) -> None:
        self._connection.close()
