"""Geometry on arrays: spatial ordering, neighbor search, clustering, cameras and rasterization."""
