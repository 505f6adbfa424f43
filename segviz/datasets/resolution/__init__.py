"""Decides once how each input is read, from names and headers, and builds the Manifest."""
