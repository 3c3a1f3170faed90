"""Profiler files in, frames out. Private: see docs/architecture.md for what is public."""
