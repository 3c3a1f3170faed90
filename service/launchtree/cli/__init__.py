"""Commands and settings. Private: see docs/architecture.md for what is public."""
