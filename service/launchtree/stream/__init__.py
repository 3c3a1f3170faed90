"""Runs the core on Kafka, on HTTP posts or on files. Private: see docs/architecture.md for what is public."""
