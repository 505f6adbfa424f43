"""Label sets, and the label mappings that convert a file's ids to their classes."""
