"""Resolves every path of a project: which files form each scene, and how they are read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from segviz.config.argument_parsing import is_existing_path_or_pattern, parse_source
from segviz.config.project import Project, Source
from segviz.config.project_file import list_settings_files
from segviz.core.input_manifest import (
    FieldSpec,
    InputFile,
    InputSpec,
    ResolutionBasis,
    ResolvedOption,
)
from segviz.core.labels.label_set import LabelSet
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.datasets.resolution.field_resolver import FieldResolver
from segviz.datasets.resolution.file_discovery import (
    CandidateFiles,
    find_candidate_files,
    with_names_from_order_file,
)
from segviz.datasets.resolution.file_name_parsing import ParsedFileName
from segviz.datasets.resolution.scene_pairing import MatchedFiles, ScenePairing, pair_scene_files
from segviz.plugin.io_types import Contents
from segviz.plugin.layout_types import InputRole
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH


@dataclass
class ResolvedInput:
    """One path of a source, with its file for each scene and how those files are read."""

    matched_files: MatchedFiles
    files: Sequence[ParsedFileName | None]  # None if the layout found no companion file
    field_specs: dict[str, FieldSpec] = field(default_factory=dict)  # by reader name
    previews: dict[str, list[Contents]] = field(default_factory=dict)  # by reader name

    @property
    def all_previews(self) -> list[Contents]:
        return [preview for previews in self.previews.values() for preview in previews]

    def get_file(self, scene_index: int) -> InputFile | None:
        parsed_name = self.files[scene_index]
        return parsed_name.input_file if parsed_name else None

    def to_input_spec(self) -> InputSpec:
        candidates = self.matched_files.candidates
        skipped_paths = self.matched_files.skipped_paths
        unpaired_paths = tuple(
            path for path in self.matched_files.unpaired_paths if path in skipped_paths
        )
        return InputSpec(
            candidates.path,
            candidates.layout_option,
            self.field_specs,
            skipped_paths,
            unpaired_paths,
        )


type SourceInputs = dict[InputRole, ResolvedInput]


def get_label_input(inputs_by_role: SourceInputs) -> ResolvedInput:
    """Return the input that holds a source's labels."""
    return inputs_by_role["truth"] if "truth" in inputs_by_role else inputs_by_role["prediction"]


class InputResolver:
    """Finds, pairs and previews the files of all sources of a project."""

    def __init__(
        self, project: Project, readers: ReaderDispatcher, labels: LabelSet | None, is_viewing: bool
    ) -> None:
        self._project = project
        self._readers = readers
        self._labels = labels
        self._is_viewing = is_viewing
        self._source_names: dict[CandidateFiles, str] = {}
        self._image_width = 0

    def resolve_inputs(self) -> tuple[ScenePairing, dict[str, SourceInputs]]:
        """Return the scene pairing, and each source's inputs by source name."""
        sources = self._project.sources
        truth_candidates = self._find_candidates(TRUTH, sources[TRUTH].path, "truth")
        self._validate_argument_order(truth_candidates)
        other_candidates = []
        for source_name, source in sources.items():
            for role, path in self._get_paths_by_role(
                source_name, source, truth_candidates
            ).items():
                other_candidates.append(
                    self._find_candidates(source_name, path, role, truth_candidates)
                )
        pairing = pair_scene_files(
            truth_candidates, other_candidates, self._project, self._has_data_for_role
        )
        inputs_by_source: dict[str, SourceInputs] = defaultdict(dict)
        for candidates, matched_files in {
            truth_candidates: pairing.truth,
            **pairing.other_sources,
        }.items():
            inputs_by_source[self._source_names[candidates]][candidates.role] = ResolvedInput(
                matched_files, matched_files.files
            )
        for source_name, inputs_by_role in inputs_by_source.items():
            _add_companion_input(inputs_by_role, "points", self._readers)
            if not sources[source_name].instances:
                _add_companion_input(inputs_by_role, "instances", self._readers)
        self._resolve_all_fields(inputs_by_source)
        _assign_model_points_to_truth(inputs_by_source)
        return pairing, dict(inputs_by_source)

    def _find_candidates(
        self,
        source_name: str,
        path: str,
        role: InputRole,
        truth_candidates: CandidateFiles | None = None,
    ) -> CandidateFiles:
        is_label_role = role in ("truth", "prediction")
        explicit_layout = self._project.sources[source_name].layout if is_label_role else ""
        candidates = find_candidate_files(
            path, role, self._readers, self._labels, explicit_layout, truth_candidates
        )
        if not candidates.is_single_file:  # exclude label set and mapping files in the directory
            settings_paths = {path.resolve() for path in list_settings_files(self._project)}
            settings_names = {path.name for path in settings_paths}
            parsed_names = [
                parsed_name
                for parsed_name in candidates.files
                if parsed_name.scene_file.path.name not in settings_names
                or parsed_name.scene_file.path.resolve() not in settings_paths
            ]
            candidates = replace(candidates, files=parsed_names)
        order_path = self._project.sources[source_name].order
        if order_path and is_label_role:
            candidates = with_names_from_order_file(candidates, order_path, self._readers)
        self._source_names[candidates] = source_name
        return candidates

    def _get_paths_by_role(
        self, source_name: str, source: Source, truth_candidates: CandidateFiles
    ) -> dict[InputRole, str]:
        """Return the paths of `source` by role, except the ground truth's label path."""
        paths_by_role: dict[InputRole, str] = (
            {} if source_name == TRUTH else {"prediction": source.path}
        )
        points_path = source.points
        # Frames need no coordinates, but a model's room map may.
        if any(parsed_name.scene_file.part_of for parsed_name in truth_candidates.files):
            points_path = "" if source_name == TRUTH else points_path or self._project.truth.points
        if points_path:
            paths_by_role["points"] = points_path
        if is_existing_path_or_pattern(path := parse_source(source.instances).path):
            paths_by_role["instances"] = path
        return paths_by_role

    def _validate_argument_order(self, truth_candidates: CandidateFiles) -> None:
        """Raise if the file names indicate that the ground truth and a model are swapped."""
        if (
            not truth_candidates.is_single_scene
            or not truth_candidates.files[0].has_prediction_affix
            or self._project.truth.field
        ):
            return
        for source_name, model_source in list(self._project.sources.items())[1:]:
            candidates = find_candidate_files(model_source.path, "prediction", self._readers)
            if (
                candidates.is_single_scene
                and candidates.files[0].has_truth_affix
                and not model_source.trust
            ):
                raise SegvizError(
                    t"is named like ground truth, and {truth_candidates.path} like a "
                    t"prediction; give the "
                    t"ground truth "
                    t"first, or give {OptionRef(trust=source_name)}",
                    source=model_source.path,
                )

    def _create_field_resolver(self, source_name: str, role: InputRole) -> FieldResolver:
        source = self._project.sources[source_name]
        field_resolver = FieldResolver(
            self._readers, role, self._labels, image_width=self._image_width
        )
        if role == "points":
            return replace(field_resolver, columns=source.point_columns, source_name=source_name)
        if role == "instances":
            return replace(field_resolver, labels=None, field=parse_source(source.instances).field)
        return replace(
            field_resolver,
            field=source.field,
            columns=source.columns,
            score_kind=source.class_scores,
            has_mapping=bool(source.map),
            source_name=source_name,
            are_labels_optional=self._is_viewing and role == "truth" and not source.field,
        )

    def _has_data_for_role(self, parsed_name: ParsedFileName, candidates: CandidateFiles) -> bool:
        return self._create_field_resolver(
            self._source_names[candidates], candidates.role
        ).has_data_for_role(parsed_name)

    def _resolve_all_fields(self, inputs_by_source: Mapping[str, SourceInputs]) -> None:
        """Fill in `field_specs` and `previews` of every input, in place."""
        all_inputs = [
            resolved_input
            for inputs_by_role in inputs_by_source.values()
            for resolved_input in inputs_by_role.values()
        ]
        for source_name, inputs_by_role in inputs_by_source.items():
            for role, resolved_input in inputs_by_role.items():
                point_counter = _ScenePointCounter(resolved_input, all_inputs, self._readers)
                field_resolver = replace(
                    self._create_field_resolver(source_name, role),
                    count_matching_points=point_counter.count_points,
                )
                files_by_reader = defaultdict(list)
                for parsed_name in dict.fromkeys(filter(None, resolved_input.files)):
                    files_by_reader[parsed_name.scene_file.reader].append(parsed_name)
                for reader_name, parsed_names in files_by_reader.items():
                    (
                        resolved_input.field_specs[reader_name],
                        resolved_input.previews[reader_name],
                    ) = field_resolver.resolve_fields(parsed_names)
                if role == "truth":
                    image_sizes = (preview.image_size for preview in resolved_input.all_previews)
                    self._image_width = next(
                        (image_size[0] for image_size in image_sizes if image_size), 0
                    )


def _add_companion_input(
    inputs_by_role: SourceInputs, role: InputRole, readers: ReaderDispatcher
) -> None:
    """Add the coordinate or instance files that the layout found, unless the user gave any."""
    label_input = get_label_input(inputs_by_role)
    companion_files = [
        getattr(parsed_name.scene_file, role) if parsed_name else None
        for parsed_name in label_input.files
    ]
    if role in inputs_by_role or not any(companion_files):
        return
    layout_option = ResolvedOption(
        label_input.matched_files.candidates.layout.name,
        ResolutionBasis.LAYOUT,
        "located by the layout",
    )
    candidates = replace(
        label_input.matched_files.candidates, role=role, layout_option=layout_option
    )
    parsed_names = [
        ParsedFileName(companion_file, readers.generic_suffixes) if companion_file else None
        for companion_file in companion_files
    ]
    inputs_by_role[role] = ResolvedInput(MatchedFiles(candidates), parsed_names)


def _assign_model_points_to_truth(inputs_by_source: Mapping[str, SourceInputs]) -> None:
    """Give a ground truth without coordinates those of the first model that has any.

    The two must have the same row order in any case, because they can only be matched by row.
    """
    truth_inputs = inputs_by_source[TRUTH]
    previews = truth_inputs["truth"].all_previews
    if "points" in truth_inputs or any(
        preview.points is not None or preview.image_size for preview in previews
    ):
        return
    for source_name, inputs_by_role in inputs_by_source.items():
        points_input = inputs_by_role.get("points") or get_label_input(inputs_by_role)
        has_coordinates = all(
            preview.points is not None and not preview.image_size
            for preview in points_input.all_previews
        )
        if has_coordinates and not points_input.matched_files.is_shared_by_scenes:
            layout_option = ResolvedOption(
                source_name,
                ResolutionBasis.OTHER_SOURCE,
                "the ground truth has no coordinates, so this model's are used",
            )
            candidates = replace(
                points_input.matched_files.candidates, role="points", layout_option=layout_option
            )
            field_specs = {
                reader_name: FieldSpec(columns=field_spec.columns)
                for reader_name, field_spec in points_input.field_specs.items()
            }
            truth_inputs["points"] = ResolvedInput(
                MatchedFiles(candidates), points_input.files, field_specs, points_input.previews
            )
            return


@dataclass(frozen=True)
class _ScenePointCounter:
    """Counts a scene's points in another input, to infer the format of a raw binary file."""

    target_input: ResolvedInput
    all_inputs: Sequence[ResolvedInput]
    readers: ReaderDispatcher

    def count_points(self, parsed_name: ParsedFileName) -> int | None:
        scene_index = list(self.target_input.files).index(parsed_name)
        for other_input in self.all_inputs:
            matching_file = other_input.files[scene_index]
            if other_input is self.target_input or matching_file is None:
                continue
            resolved_columns = other_input.field_specs.get(
                matching_file.scene_file.reader, FieldSpec()
            ).columns
            columns = (
                resolved_columns.value if resolved_columns else matching_file.scene_file.columns
            )
            if columns or not self.readers.by_name[matching_file.scene_file.reader].raw_columns:
                with suppress(SegvizError):
                    return self.readers.read_file(
                        matching_file.input_file, columns, select_fields=_select_first_field
                    ).count
        return None


def _select_first_field(field_names: Sequence[str]) -> Sequence[str]:
    return field_names[:1]
