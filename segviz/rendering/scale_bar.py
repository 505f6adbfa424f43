"""The length and label of a scale bar."""

import math

from segviz.spatial.camera import Camera


def compute_scale_bar(
    camera: Camera, width_pixels: float, height_pixels: float, unit: str
) -> tuple[float, str]:
    """Return the pixel length and the label of a scale bar for a round distance.

    With a perspective camera, the length is exact only at the depth of the camera's target.
    """
    bar_distance = round_down_length(camera.span * width_pixels / height_pixels / 5)
    return bar_distance * height_pixels / camera.span, _format_length(bar_distance, unit)


def round_down_length(max_length: float) -> float:
    """Return the largest value up to `max_length` that is 1, 2 or 5 times a power of ten."""
    power_of_ten = 10.0 ** math.floor(math.log10(max_length))
    return max(
        multiplier * power_of_ten
        for multiplier in (1, 2, 5)
        if multiplier * power_of_ten <= max_length * (1 + 1e-9)
    )


def _format_length(length: float, unit: str) -> str:
    if unit == "m" and length >= 1000:
        return f"{length / 1000:g} km"
    if unit == "m" and length < 1:
        return f"{length * 100:g} cm"
    return f"{length:g} {unit}"
