"""Matching of predicted points to ground-truth points. It operates on arrays, not scenes."""
