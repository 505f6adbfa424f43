"""The public function `segviz.view`, which imports Qt only when it is called."""

from __future__ import annotations  # keeps inspect.signature from evaluating TYPE_CHECKING names

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from segviz.api.option_types import ProjectOptions
from segviz.api.project_loader import (
    PredictionInputs,
    TruthInput,
    build_workspace,
    is_path,
    open_in_memory_source,
    validate_options_and_load_registry,
)
from segviz.api.workspace import Workspace
from segviz.config.project_file import is_project_file
from segviz.utils.errors import SegvizError

if TYPE_CHECKING:
    from segviz.gui.main_window import MainWindow


def view(
    truth: TruthInput | None = None,
    predictions: PredictionInputs = None,
    *,
    block: bool | None = None,
    **options: Unpack[ProjectOptions],
) -> MainWindow:
    """Open the desktop viewer.

    The inputs are loaded in the background, and the window displays any errors in them.

    Args:
        truth: A Scene, an iterable of Scenes, a project file, or the ground truth's path as
            `PATH[:FIELD]`. If None, the viewer shows its start page.
        predictions: The models' paths, as a list or by model name. It must be None if `truth` holds
            Scenes.
        block: Whether to wait until the window is closed. If None, the call waits unless another
            program created the Qt application or a Qt event loop is already running.
        **options: Options that override those of the project file.

    Returns:
        The main window.

    Raises:
        SegvizError: PyQt5 is not installed, no display is available, the project file cannot be
            read, or an option has an invalid value.
    """
    if find_spec("PyQt5") is None:
        raise SegvizError(
            "the viewer requires PyQt5; run `pip install PyQt5`, or on Linux ARM64, which has no "
            "wheel, install it with the system's package manager or from conda-forge"
        )
    from segviz.gui.app import open_window

    registry = validate_options_and_load_registry(options)
    if truth is None:
        return open_window(registry, block=block)
    if is_path(truth):
        workspace = build_workspace(truth, predictions, options)
        project_path = Path(truth) if is_project_file(truth) else None
        return open_window(registry, workspace, project_path=project_path, block=block)
    source = open_in_memory_source(truth, predictions, options)
    return open_window(registry, Workspace(source.project), source, block=block)
