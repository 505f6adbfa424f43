"""Inspection of scenes: error regions, point details, the points of a metric, and edits."""
