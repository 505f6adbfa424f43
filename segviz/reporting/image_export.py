"""Export of a rendered image, in the format of the file suffix."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from segviz.reporting.suffix_validation import validate_suffix
from segviz.utils.atomic_output import create_atomic_output, validate_output_path
from segviz.utils.filesystem import PathLike

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".pdf")


def validate_image_path(output_path: Path) -> None:
    validate_suffix(output_path, IMAGE_SUFFIXES)
    validate_output_path(output_path)


def save_image(image: Image.Image, output_path: Path, input_paths: Iterable[PathLike] = ()) -> None:
    validate_image_path(output_path)
    is_lossy = output_path.suffix.lower() in (".jpg", ".jpeg", ".webp", ".pdf")
    with create_atomic_output(output_path, input_paths) as temporary_path:
        image.save(temporary_path, None, **({"quality": 95} if is_lossy else {}))
