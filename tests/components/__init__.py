"""Starts the real programs that the tests run against. The fixtures are in tests/conftest.py."""

from tests.components.processes import free_port, wait_until

__all__ = ["free_port", "wait_until"]
