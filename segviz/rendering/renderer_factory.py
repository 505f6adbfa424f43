"""Creates the Renderer. No other module imports its implementation, `SoftwareRenderer`."""

from segviz.rendering.renderer_protocol import Renderer
from segviz.rendering.software.renderer import SoftwareRenderer


def create_renderer() -> Renderer:
    """Return a new renderer with empty caches."""
    return SoftwareRenderer()
