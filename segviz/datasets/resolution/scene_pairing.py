"""Pairs each ground truth scene with a file of every other source, and records unused files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from natsort import natsorted

from segviz.config.project import Project
from segviz.datasets.resolution.file_discovery import CandidateFiles
from segviz.datasets.resolution.file_name_matching import (
    FileNameMatches,
    ReadabilityCheck,
    SkipReason,
    match_files_by_name,
)
from segviz.datasets.resolution.file_name_parsing import ParsedFileName, build_scene_names
from segviz.datasets.resolution.resampling_units import with_resampling_units
from segviz.datasets.resolution.scene_selection import select_scenes_by_pattern, select_truth_files
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef, SuggestedFix
from segviz.utils.text_formatting import format_count, format_list


@dataclass
class MatchedFiles:
    """The files under one input path: one per selected scene, and those that are not used."""

    candidates: CandidateFiles
    files: list[ParsedFileName] = field(default_factory=list)
    skipped_paths: dict[str, str] = field(default_factory=dict)  # the reason, by path
    auxiliary_paths: list[str] = field(default_factory=list)  # files that hold no scene data
    unpaired_paths: list[str] = field(default_factory=list)  # files that match no scene
    is_shared_by_scenes: bool = False

    def record_skipped_files(
        self, skip_reasons: Mapping[ParsedFileName, str], default_reason: str
    ) -> None:
        """Classify each candidate that is not in `files` as auxiliary, skipped or unpaired.

        `default_reason` applies to the files that are not in `skip_reasons`.
        """
        used_paths = {parsed_name.input_file.path for parsed_name in self.files}
        reason_by_path = {
            parsed_name.input_file.path: skip_reason
            for parsed_name, skip_reason in skip_reasons.items()
        }
        for parsed_name in self.candidates.files:
            path = parsed_name.input_file.path
            skip_reason = reason_by_path.get(path, default_reason)
            is_auxiliary = skip_reason is SkipReason.NO_LABELS or (
                path not in reason_by_path and parsed_name.has_auxiliary_name
            )
            if path not in used_paths and is_auxiliary:
                self.auxiliary_paths.append(path)
            elif path not in used_paths:
                self.skipped_paths[path] = str(skip_reason)
                is_unpaired = path not in reason_by_path or skip_reason is SkipReason.UNREADABLE
                if is_unpaired and not parsed_name.has_truth_affix:
                    self.unpaired_paths.append(path)
        for scene_file in self.candidates.files_outside_layout:
            self.skipped_paths[str(scene_file.path)] = (
                f"the file is not a scene of the {self.candidates.layout.name} layout"
            )


@dataclass
class ScenePairing:
    """The scenes of a run, with every source's file for each."""

    scene_names: list[str]
    truth: MatchedFiles
    other_sources: dict[CandidateFiles, MatchedFiles]
    excluded_scenes: dict[str, str]  # the reason, by scene name
    warnings: list[str]


def pair_scene_files(
    truth_candidates: CandidateFiles,
    other_candidates: Sequence[CandidateFiles],
    project: Project,
    is_readable: ReadabilityCheck,
) -> ScenePairing:
    """Pair the files of all sources, and return the selected scenes in natural sort order."""
    skip_reasons: dict[ParsedFileName, str] = {}
    truth_files = select_truth_files(truth_candidates, other_candidates, is_readable, skip_reasons)
    names_by_scene = dict(zip(truth_files, build_scene_names(truth_files), strict=True))
    _validate_unique_scene_names(names_by_scene, truth_candidates)
    truth_files = natsorted(truth_files, key=names_by_scene.__getitem__)
    selected_files = select_scenes_by_pattern(
        truth_files, names_by_scene, project.scenes, truth_candidates.path
    )
    matches_by_source = {
        source_candidates: match_files_by_name(
            selected_files, truth_files, truth_candidates, source_candidates, is_readable
        )
        for source_candidates in other_candidates
    }
    excluded_scenes = _find_excluded_scenes(
        selected_files, matches_by_source, project.shared_scenes
    )
    included_indices = [
        scene_index
        for scene_index, truth_file in enumerate(selected_files)
        if truth_file not in excluded_scenes
    ]
    if not included_indices:
        raise SegvizError(
            f"all scenes are excluded: {format_list(set(excluded_scenes.values()))}",
            source=truth_candidates.path,
        )
    pairing = ScenePairing(
        [names_by_scene[selected_files[scene_index]] for scene_index in included_indices],
        MatchedFiles(
            truth_candidates, [selected_files[scene_index] for scene_index in included_indices]
        ),
        {},
        {names_by_scene[truth_file]: reason for truth_file, reason in excluded_scenes.items()},
        _format_exclusion_warnings(excluded_scenes, names_by_scene),
    )
    pairing.truth.record_skipped_files(skip_reasons | excluded_scenes, "the scene is not selected")
    for source_candidates, file_matches in matches_by_source.items():
        included_files = [file_matches.files[scene_index] for scene_index in included_indices]
        _validate_no_missing_files(source_candidates, included_files, pairing.scene_names)
        matched_files = MatchedFiles(
            source_candidates,
            list(filter(None, included_files)),
            is_shared_by_scenes=file_matches.is_shared_by_scenes,
        )
        file_matches.skip_reasons |= dict.fromkeys(
            filter(None, file_matches.files), "the scene is excluded"
        )
        matched_files.record_skipped_files(file_matches.skip_reasons, "the file matches no scene")
        pairing.other_sources[source_candidates] = matched_files
        if len(included_indices) == len(truth_files) and not truth_candidates.is_single_file:
            pairing.warnings += _list_unpaired_prediction_warnings(matched_files, truth_candidates)
    other_source_files = [matched_files.files for matched_files in pairing.other_sources.values()]
    pairing.truth.files = with_resampling_units(
        pairing.truth.files, other_source_files, truth_candidates.layout
    )
    return pairing


def _validate_unique_scene_names(
    names_by_scene: Mapping[ParsedFileName, str], truth_candidates: CandidateFiles
) -> None:
    """Raise if two files have the same scene name, as in two versions of one dataset."""
    file_by_scene_name: dict[str, ParsedFileName] = {}
    for truth_file, scene_name in names_by_scene.items():
        if file_by_scene_name.setdefault(scene_name, truth_file) is not truth_file:
            raise SegvizError(
                f"{file_by_scene_name[scene_name].input_file} and {truth_file.input_file} are "
                f"both scene "
                f"{scene_name}; "
                "give a directory that contains only one of them",
                source=truth_candidates.path,
            )


def _find_excluded_scenes(
    truth_files: list[ParsedFileName],
    matches_by_source: Mapping[CandidateFiles, FileNameMatches],
    requires_all_predictions: bool,
) -> dict[ParsedFileName, str]:
    """Return the reason for each scene that is flawed, or lacks a required prediction."""
    # A scene with a `flaw` is excluded, except an RGB-D frame (one with `part_of`). Its flaw is an
    # invalid pose, which is needed only to project a prediction of the whole room into the frame.
    excluded_scenes = {
        truth_file: truth_file.scene_file.flaw
        for truth_file in truth_files
        if truth_file.scene_file.flaw and not truth_file.scene_file.part_of
    }
    for source_candidates, file_matches in matches_by_source.items():
        for truth_file, parsed_name in zip(truth_files, file_matches.files, strict=True):
            if (
                file_matches.is_shared_by_scenes
                and truth_file.scene_file.flaw
                and source_candidates.role == "prediction"
            ):
                excluded_scenes[truth_file] = truth_file.scene_file.flaw
            elif (
                parsed_name is None
                and requires_all_predictions
                and source_candidates.role == "prediction"
            ):
                excluded_scenes[truth_file] = f"no file in {source_candidates.path}"
    return excluded_scenes


def _format_exclusion_warnings(
    excluded_scenes: Mapping[ParsedFileName, str], names_by_scene: Mapping[ParsedFileName, str]
) -> list[str]:
    names_by_reason = defaultdict(list)
    for truth_file, reason in excluded_scenes.items():
        names_by_reason[reason, "frame" if truth_file.scene_file.part_of else "scene"].append(
            names_by_scene[truth_file]
        )
    return [
        f"{format_count(len(excluded_names), scene_noun)} excluded ({reason}): "
        f"{format_list(excluded_names, 500)}"
        for (reason, scene_noun), excluded_names in names_by_reason.items()
    ]


def _validate_no_missing_files(
    source_candidates: CandidateFiles,
    parsed_names: list[ParsedFileName | None],
    scene_names: list[str],
) -> None:
    missing_names = [
        scene_name
        for scene_name, parsed_name in zip(scene_names, parsed_names, strict=True)
        if parsed_name is None
    ]
    if not missing_names:
        return
    count_text = f"{len(missing_names):,} of the {format_count(len(scene_names), 'scene')}"
    message = f"has no file for {count_text}: {format_list(missing_names, 6)}"
    if len(missing_names) == len(scene_names):
        available_names_text = format_list(
            (parsed_name.scene_file.name for parsed_name in source_candidates.files), 6
        )
        message += Message(
            t"; it contains {available_names_text}. Name each file after its scene, with or "
            t"without a "
            t'suffix such as _pred, or give a pattern such as "out/*_mine.npy". For sequentially '
            t"numbered files, list the scenes in order in a file, and give it with "
            t"{OptionRef('order')}"
        )
    elif source_candidates.role == "prediction":
        message += Message(
            t"; to score the other scenes, give {SuggestedFix(shared_scenes=True)} or select "
            t"them with "
            t"{OptionRef('scenes')}"
        )
    raise SegvizError(message, source=source_candidates.path)


def _list_unpaired_prediction_warnings(
    matched_files: MatchedFiles, truth_candidates: CandidateFiles
) -> list[str]:
    """Return a warning if a model has predictions for scenes that have no ground truth."""
    if (
        matched_files.candidates.role != "prediction"
        or matched_files.candidates.path == truth_candidates.path
    ):
        return []
    paired_suffixes = {parsed_name.suffix for parsed_name in matched_files.files}
    unpaired_paths = set(matched_files.unpaired_paths)
    unpaired_files = [
        parsed_name
        for parsed_name in matched_files.candidates.files
        if parsed_name.input_file.path in unpaired_paths and parsed_name.suffix in paired_suffixes
    ]
    if not unpaired_files:
        return []
    _validate_no_scenes_outside_layout(unpaired_files, truth_candidates)
    unpaired_names_text = format_list(
        (parsed_name.scene_file.name for parsed_name in unpaired_files), 6
    )
    return [
        f"{matched_files.candidates.path}: not scored, because they have no ground truth: "
        f"{unpaired_names_text}"
    ]


def _validate_no_scenes_outside_layout(
    unpaired_files: Sequence[ParsedFileName], truth_candidates: CandidateFiles
) -> None:
    """Raise if a detected layout skipped a ground truth file that has a prediction."""
    if truth_candidates.layout_option.is_explicit:
        return
    truth_suffixes = {parsed_name.suffix for parsed_name in truth_candidates.files}
    predicted_keys = {parsed_name.loose_key for parsed_name in unpaired_files}
    for parsed_name in map(ParsedFileName, truth_candidates.files_outside_layout):
        if parsed_name.suffix in truth_suffixes and parsed_name.loose_key in predicted_keys:
            raise SegvizError(
                t"has a prediction, but does not match the layout "
                t"{truth_candidates.layout.name} of the other "
                t"scenes; give {SuggestedFix(layouts='files')} (or "
                t"{SuggestedFix(layouts=truth_candidates.layout.name)} to exclude it)",
                source=parsed_name.input_file,
            )
