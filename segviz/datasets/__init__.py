"""Turns a Project into Scenes: resolves the inputs into a Manifest, then loads its files."""
