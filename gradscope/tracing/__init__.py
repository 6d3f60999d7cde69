"""Traces: what was recorded, where in the source, and ways to look it up and run it again."""
