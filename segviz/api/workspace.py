"""The workspace: a project and the viewer state that is saved with it in the project file."""

from pathlib import Path

import msgspec

from segviz.config.project import Project, with_model_names
from segviz.config.project_file import encode_without_defaults, read_project, write_project
from segviz.datasets.review_log import get_default_review_log_path
from segviz.evaluation.run_and_checkpoint_grouping import match_model_names
from segviz.rendering.view_state import View
from segviz.reporting.output_specs import OutputSpec
from segviz.spatial.camera import Camera
from segviz.utils.serialization import Record, convert_to_schema
from segviz.utils.shared_constants import ALL_POINTS_SUBSET


class TableState(Record, frozen=True):
    """The scores that the viewer shows, and the sort order of its scene list."""

    tab: str = "summary"  # or "error-regions", "assessment:NAME" or "trend:QUANTITY"
    subset: str = ALL_POINTS_SUBSET
    shows_all_scenes: bool = msgspec.field(name="whole_folder", default=True)
    order: str = ""  # the id of the metric that sorts the scenes; empty to sort by name
    order_class: str = ""  # a class name, if that metric is per class
    order_model: str = ""


class Workspace(Record, frozen=True):
    """A project with its saved view, cameras, outputs and table state."""

    project: Project
    view: View = View()
    cameras: dict[str, Camera] = msgspec.field(default_factory=dict)
    unticked: tuple[str, ...] = ()  # models that are loaded but not compared
    camera_scenes: dict[str, str] = msgspec.field(default_factory=dict)  # the scene of each camera
    outputs: tuple[OutputSpec, ...] = ()
    tables: TableState = TableState()

    @property
    def compared_project(self) -> Project:
        """The project without the disabled (`unticked`) models."""
        enabled_sources = (
            model_source
            for model_source in with_model_names(self.project.models)
            if model_source.name not in self.unticked
        )
        return self.with_project(self.project.replace(models=tuple(enabled_sources))).project

    def with_project(self, project: Project) -> Workspace:
        """Return a copy with `project`, without the settings that refer to removed models."""
        removed_model_names = set(self.project.model_names) - set(project.model_names)
        if not removed_model_names:
            return self.replace(project=project)
        settings = project.settings
        remaining_model_names = project.model_names
        project = project.with_settings(
            untrained={
                model_name: class_keys
                for model_name, class_keys in settings.untrained.items()
                if model_name not in removed_model_names
            },
            groups={
                entry_name: model_patterns
                for entry_name, model_patterns in settings.groups.items()
                if match_model_names(model_patterns, remaining_model_names)
            },
            series={
                entry_name: model_patterns
                for entry_name, model_patterns in settings.series.items()
                if match_model_names(model_patterns, remaining_model_names)
            },
            derive=settings.derive if len(remaining_model_names) > 1 else (),
        )
        disabled_model_names = tuple(
            entry_name for entry_name in self.unticked if entry_name not in removed_model_names
        )
        return self.replace(project=project, unticked=disabled_model_names)

    def with_model_enabled(self, target_model_name: str, is_enabled: bool) -> Workspace:
        other_disabled_names = tuple(
            model_name for model_name in self.unticked if model_name != target_model_name
        )
        return self.replace(
            unticked=other_disabled_names
            if is_enabled
            else (*other_disabled_names, target_model_name)
        )

    def with_model_removed(self, model_name: str) -> Workspace:
        remaining_sources = tuple(
            source for source in with_model_names(self.project.models) if source.name != model_name
        )
        return self.with_project(self.project.replace(models=remaining_sources))

    def with_model_renamed(self, old_name: str, new_name: str) -> Workspace:
        """Return a copy with the model renamed, also in the settings that refer to it."""
        settings = self.project.settings
        untrained_classes_by_model = {
            new_name if model_name == old_name else model_name: class_keys
            for model_name, class_keys in settings.untrained.items()
        }
        selections = tuple(
            selection.replace(field=new_name + selection.field[len(old_name) :])
            if selection.field.startswith(f"{old_name}.")
            else selection
            for selection in settings.regions
        )
        project = self.project.with_source(old_name, name=new_name).with_settings(
            untrained=untrained_classes_by_model, regions=selections
        )
        return self.replace(
            project=project,
            unticked=tuple(
                new_name if model_name == old_name else model_name for model_name in self.unticked
            ),
        )


def load_workspace(project_path: Path) -> Workspace:
    """Read a project file. If it names no review log, an existing default log is used."""
    project, viewer_state = read_project(project_path)
    if not project.review and get_default_review_log_path(project_path).exists():
        project = project.replace(review=str(get_default_review_log_path(project_path.resolve())))
    return convert_to_schema({**viewer_state, "project": project}, Workspace, project_path)


def save_workspace(workspace: Workspace, project_path: Path) -> None:
    viewer_state = encode_without_defaults(workspace)
    del viewer_state["project"]
    write_project(workspace.project, project_path, viewer_state)
