"""Reads and writes PNG label images.

Each pixel is a point at (column, -row, 0), so the top view shows the image upright.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np

from segviz.core.scene import Scene
from segviz.io.column_correction import correct_column
from segviz.io.contents_builders import validate_scene_size
from segviz.plugin.extension_types import Reader, Writer
from segviz.plugin.io_types import RGB, Contents, Correction, Request
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.errors import SegvizError

_PALETTE_BYTES = 3 * 256
MAX_IMAGE_SIDE_PIXELS = 16_384

# Pillow scales 2-bit and 4-bit gray values by these factors to fill the range 0 to 255.
_GRAY_SCALE_FACTORS = {"L;2": 85, "L;4": 17}


def read_label_image(request: Request) -> Contents:
    """Read a PNG file as the field `label`, or as `rgb` if it has color channels."""
    pixels = read_pixels(request.path)
    height_pixels, width_pixels = pixels.shape[:2]
    fields = {RGB: pixels.reshape(-1, 3)} if pixels.ndim == 3 else {"label": pixels.ravel()}
    points = create_pixel_grid(width_pixels, height_pixels) if request.points else None
    return Contents(points, fields, image_size=(width_pixels, height_pixels))


def read_pixels(path: Path) -> Array:
    """Return (H, W) gray values or palette indices, or (H, W, 3) colors."""
    from PIL import PngImagePlugin

    with PngImagePlugin.PngImageFile(path) as image:
        if max(image.size) > MAX_IMAGE_SIDE_PIXELS:
            raise SegvizError(
                f"is {image.width:,} x {image.height:,} pixels; "
                f"the limit is {MAX_IMAGE_SIDE_PIXELS:,} per side"
            )
        validate_scene_size(image.width * image.height)
        gray_scale_factor = _GRAY_SCALE_FACTORS.get(str(image.tile[0].args))
        pixels = np.asarray(image)
        if gray_scale_factor:
            return pixels // gray_scale_factor
        if pixels.ndim == 2:
            return pixels
        return pixels[..., 0] if image.mode == "LA" else pixels[..., :3]


@lru_cache(maxsize=1)
def create_pixel_grid(width_pixels: int, height_pixels: int) -> Array:
    """Return the read-only (height * width, 3) coordinates of the pixels, in row-major order."""
    points = np.zeros((height_pixels, width_pixels, 3))
    points[..., 0] = np.arange(width_pixels)
    points[..., 1] = -np.arange(height_pixels)[:, None]
    return as_read_only(points.reshape(-1, 3))


def write_correction(correction: Correction) -> None:
    """Write a corrected copy with the same palette, text chunks and resolution."""
    from PIL import Image, PngImagePlugin

    label_pixels = read_pixels(correction.path).copy()
    correct_column(label_pixels.reshape(-1), correction.field, correction)
    with PngImagePlugin.PngImageFile(correction.path) as source_image:
        if source_image.mode == "LA":
            label_pixels = np.dstack([label_pixels, np.asarray(source_image.getchannel("A"))])
        corrected_image = Image.fromarray(label_pixels)
        if source_image.mode == "P":
            # With a short palette, Pillow would drop the high bits of the ids.
            corrected_image.putpalette(
                bytes(source_image.getpalette() or []).ljust(_PALETTE_BYTES, b"\0")
            )
        png_info = PngImagePlugin.PngInfo()
        for metadata_key, metadata_text in source_image.text.items():
            png_info.add_text(metadata_key, metadata_text)
        preserved_keys = ("dpi", "transparency", "icc_profile", "exif")
        corrected_image.save(
            correction.out,
            "PNG",
            pnginfo=png_info,
            **{
                metadata_key: source_image.info[metadata_key]
                for metadata_key in preserved_keys
                if metadata_key in source_image.info
            },
        )


def write_labels(scene: Scene, label_ids: Array, path: Path) -> None:
    """Write `label_ids` as a grayscale PNG with the size of the scene's source image."""
    from PIL import Image

    if scene.origin.image_size is None or label_ids.dtype not in (np.uint8, np.uint16):
        raise SegvizError("PNG output requires a label image with ids from 0 to 65,535")
    Image.fromarray(label_ids.reshape(scene.origin.image_size[::-1])).save(path)


EXTENSIONS = [
    Reader("png", (".png",), read_label_image, generic_suffixes=(".png",), libraries=("pillow",)),
    Writer("png", write_correction, suffixes=(".png",), write_labels=write_labels),
]
