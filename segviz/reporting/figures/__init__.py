"""Qualitative figures for papers: grids of rendered panels with a generated caption."""
