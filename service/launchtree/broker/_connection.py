"""What every Kafka client of ours needs to reach the brokers."""

import os
from dataclasses import dataclass, field
from typing import Any

from launchtree.broker._errors import BrokerError
from launchtree.broker._secrets import SettingError
from launchtree.broker._security import Security

DEFAULT_PREFIX = "launchtree"
CODECS = ("zstd", "lz4", "snappy", "gzip", "none")
_IDLE_MS = 180_000
"""Azure drops a connection after 240 idle seconds, and may not tell the client."""


@dataclass(frozen=True)
class Connection:
    brokers: str
    """HOST:PORT, or several with commas between."""
    prefix: str = DEFAULT_PREFIX
    security: Security = field(default_factory=Security.from_environment)

    @property
    def _compression(self) -> str | None:
        return os.environ.get("LAUNCHTREE_COMPRESSION", "").lower() or None

    def client_options(self) -> dict[str, Any]:
        """The arguments that all aiokafka clients share. They hold secrets: never log them."""
        if self._compression not in (None, *CODECS):
            raise BrokerError(f"LAUNCHTREE_COMPRESSION is {self._compression!r}, not one of {', '.join(CODECS)}")
        try:
            secured = self.security.client_options()
        except SettingError as error:
            raise BrokerError(str(error)) from None
        servers = [broker.strip() for broker in self.brokers.split(",")]
        return {"bootstrap_servers": servers, "client_id": self.prefix, "connections_max_idle_ms": _IDLE_MS, **secured}

    def codec(self) -> str | None:
        """What producers compress with. A job's environment may lack the library for zstd."""
        from aiokafka.codec import has_zstd

        return None if self._compression == "none" else self._compression or ("zstd" if has_zstd() else "gzip")

    def name(self, topic_or_group: str) -> str:
        return f"{self.prefix}.{topic_or_group}"
