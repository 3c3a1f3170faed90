"""The calls of a large job, matched and measured many at a time."""
