"""Selects which ground truth files are scenes, and which scenes match the option `scenes`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from segviz.datasets.resolution.file_discovery import PLAIN_LAYOUT, CandidateFiles
from segviz.datasets.resolution.file_name_matching import (
    ReadabilityCheck,
    SkipReason,
    build_ambiguous_files_error,
)
from segviz.datasets.resolution.file_name_parsing import ParsedFileName
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list

_SMALL_FILE_BYTES = 4096  # settings and summaries are smaller; most scenes are larger


def select_truth_files(
    truth_candidates: CandidateFiles,
    other_candidates: Sequence[CandidateFiles],
    is_readable: ReadabilityCheck,
    skip_reasons: dict[ParsedFileName, str],
) -> list[ParsedFileName]:
    """Return the ground truth's file for each scene, and add the others to `skip_reasons`.

    No file is skipped because of its name alone: one that looks auxiliary is opened first.
    """
    if truth_candidates.is_single_file or truth_candidates.layout is not PLAIN_LAYOUT:
        return truth_candidates.files
    suffix_counts = Counter(
        parsed_name.suffix
        for parsed_name in truth_candidates.files
        if not parsed_name.has_auxiliary_name
    )
    has_data_format = not all(
        parsed_name.has_generic_suffix for parsed_name in truth_candidates.files
    )
    dominant_suffixes = (
        [] if has_data_format else [suffix for suffix, _ in suffix_counts.most_common(1)]
    )
    parsed_names_by_key = defaultdict(list)
    predicted_stems = {
        parsed_name.loose_key.stem
        for source_candidates in other_candidates
        for parsed_name in source_candidates.files
    }
    for parsed_name in truth_candidates.files:
        has_minority_suffix = (
            parsed_name.has_generic_suffix and parsed_name.suffix not in dominant_suffixes
        )
        is_unpaired = (
            parsed_name.has_generic_suffix
            and bool(other_candidates)
            and parsed_name.loose_key.stem not in predicted_stems
        )
        is_small_file = (
            parsed_name.has_generic_suffix
            and parsed_name.scene_file.path.stat().st_size < _SMALL_FILE_BYTES
        )
        needs_content_check = (
            has_minority_suffix or is_unpaired or is_small_file or parsed_name.has_auxiliary_name
        )
        if (
            needs_content_check
            and not is_readable(parsed_name, truth_candidates)
            and not _has_prediction(parsed_name, other_candidates, is_readable)
        ):
            skip_reasons[parsed_name] = SkipReason.NO_LABELS
        else:
            parsed_names_by_key[parsed_name.strict_key].append(parsed_name)
    if not parsed_names_by_key:
        raise SegvizError("contains no file with labels", source=truth_candidates.path)
    return [
        _resolve_ambiguous_truth(ambiguous_candidates, truth_candidates, is_readable, skip_reasons)
        for ambiguous_candidates in parsed_names_by_key.values()
    ]


def _has_prediction(
    parsed_name: ParsedFileName,
    other_candidates: Sequence[CandidateFiles],
    is_readable: ReadabilityCheck,
) -> bool:
    """Return whether a model has labels for a file, which makes it a scene even if corrupt."""
    return any(
        model_file.strict_key == parsed_name.strict_key
        and is_readable(model_file, source_candidates)
        for source_candidates in other_candidates
        if source_candidates.role == "prediction"
        for model_file in source_candidates.files
    )


def _resolve_ambiguous_truth(
    ambiguous_candidates: list[ParsedFileName],
    truth_candidates: CandidateFiles,
    is_readable: ReadabilityCheck,
    skip_reasons: dict[ParsedFileName, str],
) -> ParsedFileName:
    """Return the ground truth among several files of one scene, by affix and readability."""
    if len(ambiguous_candidates) == 1:
        return ambiguous_candidates[0]
    remaining_files = [
        parsed_name for parsed_name in ambiguous_candidates if parsed_name.has_truth_affix
    ]
    remaining_files = (
        remaining_files
        or [
            parsed_name
            for parsed_name in ambiguous_candidates
            if not parsed_name.has_prediction_affix
        ]
        or ambiguous_candidates
    )
    if len(remaining_files) > 1:
        remaining_files = [
            parsed_name
            for parsed_name in remaining_files
            if is_readable(parsed_name, truth_candidates)
        ] or remaining_files
    if len(remaining_files) > 1:
        raise build_ambiguous_files_error(truth_candidates, remaining_files[0], remaining_files)
    skip_reasons |= dict.fromkeys(
        ambiguous_candidates, f"the ground truth is {remaining_files[0].scene_file.path.name}"
    )
    return remaining_files[0]


def select_scenes_by_pattern(
    truth_files: list[ParsedFileName],
    names_by_scene: Mapping[ParsedFileName, str],
    patterns: Sequence[str],
    truth_path: str,
) -> list[ParsedFileName]:
    """Return the scenes that match any of `patterns`, or all if there are no patterns."""
    if not patterns:
        return truth_files
    literal_patterns = set(patterns)
    wildcard_patterns = [pattern for pattern in patterns if re.search(r"[*?\[]", pattern)]
    selected_files = []
    matched_patterns = set()
    for truth_file in truth_files:
        scene_patterns = literal_patterns & _list_scene_aliases(
            truth_file, names_by_scene[truth_file]
        )
        scene_patterns |= {
            pattern
            for pattern in wildcard_patterns
            if fnmatchcase(names_by_scene[truth_file], pattern)
        }
        matched_patterns |= scene_patterns
        if scene_patterns:
            selected_files.append(truth_file)
    if unmatched_patterns := [pattern for pattern in patterns if pattern not in matched_patterns]:
        available_names_text = format_list(map(names_by_scene.get, truth_files), 6)
        raise SegvizError(
            f"has no scene {format_list(unmatched_patterns, 6)}; its scenes are "
            f"{available_names_text}",
            source=truth_path,
        )
    return selected_files


def _list_scene_aliases(truth_file: ParsedFileName, scene_name: str) -> set[str]:
    """Return the names that select `truth_file`: its own, its file's and its subdirectories'."""
    directory_names = truth_file.directories
    subpaths = {
        "/".join(directory_names[start_index:stop_index])
        for stop_index in range(len(directory_names) + 1)
        for start_index in range(stop_index)
    }
    return {
        scene_name,
        truth_file.stem,
        truth_file.scene_file.path.name,
        truth_file.loose_key.scene_name,
        *subpaths,
    }
