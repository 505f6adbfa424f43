"""Computes per-scene statistics and aggregates them into Results. Metrics come from plugins."""
