"""Events, frames and trees, and their encodings. Private: see docs/architecture.md for what is public."""
