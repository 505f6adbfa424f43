"""Matplotlib charts of results, for export and for the window."""
