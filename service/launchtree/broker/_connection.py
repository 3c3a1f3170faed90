"""What every Kafka client of ours needs to reach the brokers."""

from dataclasses import dataclass, field
from typing import Any

from launchtree.broker._errors import BrokerError
from launchtree.broker._secrets import SettingError
from launchtree.broker._security import Security

DEFAULT_PREFIX = "launchtree"


@dataclass(frozen=True)
class Connection:
    brokers: str
    """HOST:PORT, or several with commas between."""
    prefix: str = DEFAULT_PREFIX
    security: Security = field(default_factory=Security.from_environment)

    def client_options(self) -> dict[str, Any]:
        """The arguments that all aiokafka clients share. They hold secrets: never log them."""
        try:
            secured = self.security.client_options()
        except SettingError as error:
            raise BrokerError(str(error)) from None
        servers = [broker.strip() for broker in self.brokers.split(",")]
        return {"bootstrap_servers": servers, "client_id": self.prefix, **secured}

    def name(self, topic_or_group: str) -> str:
        return f"{self.prefix}.{topic_or_group}"
