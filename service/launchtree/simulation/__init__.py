"""A training cluster with planted faults: a scenario in, frames out. Private: see docs/simulation.md."""
