"""The catalogue of metrics and its collector. Private: see docs/architecture.md for what is public."""
