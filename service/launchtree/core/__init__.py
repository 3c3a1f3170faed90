"""Frames in; trees and measurements out. No I/O, no clock. Private: see docs/architecture.md for what is public."""
