"""What every Kafka client of ours needs to reach the brokers."""

from dataclasses import dataclass
from typing import Any

DEFAULT_PREFIX = "launchtree"


@dataclass(frozen=True)
class Connection:
    brokers: str
    """HOST:PORT, or several with commas between."""
    prefix: str = DEFAULT_PREFIX

    def client_options(self) -> dict[str, Any]:
        """The arguments that aiokafka's producer, consumer and admin client share."""
        return {"bootstrap_servers": [broker.strip() for broker in self.brokers.split(",")], "client_id": self.prefix}

    def name(self, topic_or_group: str) -> str:
        return f"{self.prefix}.{topic_or_group}"
