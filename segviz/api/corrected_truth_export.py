"""Write copies of the ground-truth files with a review's edits applied."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from segviz.api.option_types import ProjectOptions
from segviz.api.project_loader import (
    KeywordOptions,
    PredictionInputs,
    open_input_project,
)
from segviz.reporting import corrected_copies
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike
from segviz.utils.option_messages import OptionRef


def save_corrected(
    truth: PathLike,
    predictions: PredictionInputs = None,
    *,
    out: PathLike,
    **options: Unpack[ProjectOptions],
) -> list[Path]:
    """Write copies of the ground-truth files with a review's edits applied.

    Only edited files are copied. They keep their format, every other field, and every id that was
    not edited.

    Args:
        truth: A project file, or the ground truth's path as `PATH[:FIELD]`.
        predictions: The models' paths, as a list or by model name.
        out: The output directory.
        **options: Options that override those of the project file. `review` names the review log.

    Returns:
        The paths of the written copies. It is empty if earlier copies were only reverted.

    Raises:
        SegvizError: No review has edited the ground truth, an input cannot be read, or a copy
            cannot be written or would overwrite an input.
        TypeError: A keyword is not an option.

    Warns:
        UserWarning: For each note about the copies, such as an earlier copy that was reverted.
    """
    return write_corrected_truth(truth, predictions, Path(out), options, warnings.warn)


def write_corrected_truth(
    truth: PathLike,
    predictions: PredictionInputs,
    output_directory: Path,
    options: KeywordOptions,
    on_warning: Callable[[str], None],
) -> list[Path]:
    """Write the corrected copies, pass each warning to `on_warning`, and return their paths.

    If all edits were undone, no new copy is written, and earlier copies are reverted.
    """
    scene_source = open_input_project(truth, predictions, options).source
    warning_messages: list[str] = []
    output_paths = corrected_copies.save_reviewed_copies(
        scene_source, output_directory, warning_messages.append
    )
    if not (output_paths or warning_messages):
        raise SegvizError(
            t"no review has edited its ground truth; name a review log with {OptionRef('review')}",
            source=truth,
        )
    for warning_message in warning_messages:
        on_warning(warning_message)
    return output_paths
