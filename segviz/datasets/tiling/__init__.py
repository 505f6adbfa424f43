"""Cuts a scene that is too large for memory into tiles, one batch of rows at a time."""
