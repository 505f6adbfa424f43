"""Software rasterization of points and triangles."""
