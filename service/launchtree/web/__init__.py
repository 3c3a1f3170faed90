"""The HTTP routes. Private: see docs/architecture.md for what is public."""
