"""How to reach Kafka. Private: see docs/architecture.md for what is public."""
