"""The File menu's commands that open and save projects, and the list of recent ones."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PyQt5.QtCore import QSettings
from PyQt5.QtWidgets import QMessageBox, QWidget

from segviz.api.workspace import Workspace, load_workspace, save_workspace
from segviz.config.project import Project, Source
from segviz.config.project_file import PROJECT_FILE_NAME, is_project_file
from segviz.core.scene import Scene
from segviz.datasets.in_memory_scene_sources import InMemorySceneSource
from segviz.gui.dialogs import standard_dialogs
from segviz.gui.dialogs.input_path_detection import find_source_directories
from segviz.gui.dialogs.inputs_dialog import InputsDialog
from segviz.gui.state.session import LOAD_QUEUE, Session
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list

_MAX_RECENT_PROJECTS = 8


def list_recent_projects() -> list[Path]:
    """Return the recently opened project files that still exist, most recent first."""
    stored_paths = QSettings("segviz", "segviz").value("recent", [], list)
    return [path for path in map(Path, stored_paths) if path.is_file()]


def add_recent_project(project_path: Path) -> None:
    recent_paths = dict.fromkeys(map(str, [project_path.resolve(), *list_recent_projects()]))
    QSettings("segviz", "segviz").setValue("recent", list(recent_paths)[:_MAX_RECENT_PROJECTS])


class ProjectCommands:
    """Commands that open, edit and save a project, with their confirmation prompts.

    `save_note` saves the current review note, and returns False if it remains unsaved.
    """

    def __init__(self, window: QWidget, session: Session, save_note: Callable[[], bool]) -> None:
        self._window = window
        self._save_note = save_note
        self._session = session

    def confirm_save_or_discard(self) -> bool:
        """Prompt to save or discard unsaved changes. Return False if the user cancels."""
        session = self._session
        if not self._save_note():
            question = "The note on this error region has not been saved. Discard it?"
            if not standard_dialogs.prompt_for_confirmation(
                self._window, question, QMessageBox.Discard
            ):
                return False
        if unsaved_names := session.unsaved_prediction_names:
            question = (
                f"These what-if copies have not been saved: {format_list(unsaved_names, 5)}. "
                "To keep one, click Cancel and choose What-if › Save as."
            )
            if not standard_dialogs.prompt_for_confirmation(
                self._window, question, QMessageBox.Discard
            ):
                return False
        if not session.is_project_unsaved:
            return True
        clicked_button = standard_dialogs.show_question_dialog(
            self._window, "Save changes to this project?", QMessageBox.Save, QMessageBox.Discard
        )
        return (
            self.save_project()
            if clicked_button == QMessageBox.Save
            else clicked_button == QMessageBox.Discard
        )

    def open_inputs_dialog(self, paths: Sequence[Path] = ()) -> None:
        if self.confirm_save_or_discard():
            InputsDialog(self._window, self._session, paths).open()

    def open_edit_inputs_dialog(self) -> None:
        InputsDialog(self._window, self._session, project=self._session.project).open()

    def open_paths(self, paths: Sequence[Path]) -> None:
        """Open a project or a ground truth, or the Open dialog if there are several inputs."""
        has_source_directories = any(
            find_source_directories(candidate_path)
            and not (candidate_path / PROJECT_FILE_NAME).is_file()
            for candidate_path in paths
        )
        if len(paths) > 1 or has_source_directories:
            self.open_inputs_dialog(paths)
        elif paths and self.confirm_save_or_discard():
            input_path = (
                paths[0] / PROJECT_FILE_NAME
                if (paths[0] / PROJECT_FILE_NAME).is_file()
                else paths[0]
            )
            try:
                if is_project_file(input_path):
                    self._session.open_workspace(
                        load_workspace(input_path), project_path=input_path
                    )
                else:
                    self._session.open_workspace(Workspace(Project(Source(str(input_path)))))
            except SegvizError as error:
                self._session.report_error(error)

    def prompt_and_open_project(self) -> None:
        """Prompt for a project file, and open it."""
        self.open_paths(
            standard_dialogs.prompt_for_files(self._window, "Open project", "Projects (*.toml)")[:1]
        )

    def open_demo(self, use_room: bool = False) -> None:
        """Generate and open the synthetic town, or the synthetic room if `use_room`."""

        def generate_demo_scenes() -> list[Scene]:
            from segviz.demo.synthetic_room import demo_room
            from segviz.demo.synthetic_town import generate_demo_districts

            return [demo_room()] if use_room else generate_demo_districts()

        def open_demo_scenes(scenes: list[Scene]) -> None:
            source = InMemorySceneSource(scenes)
            self._session.open_workspace(Workspace(source.project), source)

        if self.confirm_save_or_discard():
            self._session.jobs.start_job(
                LOAD_QUEUE, generate_demo_scenes, open_demo_scenes, title="Generating demo data"
            )

    def save_project(self, prompt_for_path: bool = False) -> bool:
        """Write the project file, prompting for a path if needed. Return whether it was saved."""
        session = self._session
        project_path = session.project_path
        if prompt_for_path or project_path is None:
            project_path = standard_dialogs.prompt_for_save_path(
                self._window, "Save project", str(project_path or PROJECT_FILE_NAME), [".toml"]
            )
        try:
            if project_path is not None:
                save_workspace(session.workspace, project_path)
                session.mark_project_saved(project_path)
        except SegvizError as error:
            session.report_error(error)
            return False
        return project_path is not None

    def prompt_and_save_for_review(self) -> bool:
        """Prompt to save the project, which a review requires. Return whether it was saved."""
        question = "The review log is stored next to the project file. Save the project first?"
        return (
            standard_dialogs.prompt_for_confirmation(self._window, question, QMessageBox.Save)
            and self.save_project()
        )

    def prompt_and_tile_scene(self, workspace: Workspace) -> None:
        """Prompt to cut a scene that exceeds memory into tiles, and open those as a survey."""
        from segviz.api.tile_export import TilingResult, export_tiles
        from segviz.datasets.tiling.cut_suggestion import get_default_tile_directory

        session = self._session
        tile_directory = get_default_tile_directory(workspace.project)
        question = f"This scene is too large for memory. Cut a copy into tiles in {tile_directory}?"

        def open_tiles(tiling_result: TilingResult) -> None:
            session.open_workspace(
                load_workspace(tiling_result.project_file), project_path=tiling_result.project_file
            )

        if standard_dialogs.prompt_for_confirmation(self._window, question, QMessageBox.Yes):
            write_tiles = partial(export_tiles, workspace, session.registry, tile_directory)
            session.jobs.start_job(LOAD_QUEUE, write_tiles, open_tiles, title="Cutting into tiles")
