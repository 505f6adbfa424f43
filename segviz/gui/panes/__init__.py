"""The grid of panes that share one camera, their overlays, and the mouse tools."""
