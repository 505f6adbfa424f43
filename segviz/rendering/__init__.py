"""Rendering of a View to pixels, through the Renderer protocol, for the window and exports."""
