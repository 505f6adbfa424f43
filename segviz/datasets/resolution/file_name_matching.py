"""Finds a source's file for each ground truth scene, by name and never by order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import takewhile

from segviz.datasets.resolution.file_discovery import CandidateFiles
from segviz.datasets.resolution.file_name_parsing import ParsedFileName
from segviz.utils.errors import SegvizError, wrap_plugin_errors
from segviz.utils.text_formatting import format_list

type ReadabilityCheck = Callable[[ParsedFileName, CandidateFiles], bool]


class SkipReason(StrEnum):
    """The reasons for skipping a file that affect pairing. Compare them by identity."""

    NO_LABELS = "the file contains no labels"
    UNREADABLE = "no labels can be read from the file"


@dataclass
class FileNameMatches:
    """One source's file for each scene.

    Attributes:
        files: An entry per scene, which is None if the source has no file for it.
        skip_reasons: Why each file is skipped, if it is not used.
        is_shared_by_scenes: Whether one file may serve several scenes, as a room map does for the
            room's frames.
    """

    files: list[ParsedFileName | None]
    skip_reasons: dict[ParsedFileName, str] = field(default_factory=dict)
    is_shared_by_scenes: bool = False


def match_files_by_name(
    truth_files: Sequence[ParsedFileName],
    all_truth_files: Sequence[ParsedFileName],
    truth_candidates: CandidateFiles,
    source_candidates: CandidateFiles,
    is_readable: ReadabilityCheck,
) -> FileNameMatches:
    """Return the file of `source_candidates` for each of `truth_files`.

    `all_truth_files` also includes the unselected scenes, so that their files are not paired with a
    selected one.
    """
    if source_candidates.is_single_scene and (
        len(truth_files) == 1 or _are_frames_of_one_room(truth_files, truth_candidates)
    ):
        return FileNameMatches(
            [source_candidates.files[0]] * len(truth_files),
            is_shared_by_scenes=_has_room_level_files(source_candidates, truth_files[0]),
        )
    parsed_names = source_candidates.files
    if (
        truth_candidates.layout.keys is not None
        and source_candidates.layout is truth_candidates.layout
    ):
        keyed_truth_files = dict(
            zip(all_truth_files, _with_pairing_keys(all_truth_files, truth_candidates), strict=True)
        )
        truth_files = [keyed_truth_files[truth_file] for truth_file in truth_files]
        all_truth_files = list(keyed_truth_files.values())
        parsed_names = _with_pairing_keys(parsed_names, source_candidates)
    name_index = _FileNameIndex(parsed_names, all_truth_files)
    candidates_by_scene = [name_index.find_candidates(truth_file) for truth_file in truth_files]
    file_matches = FileNameMatches(
        [], dict.fromkeys(name_index.files_with_scene, "the scene is not selected")
    )
    if source_candidates.role == "prediction":
        candidates_by_scene = _filter_by_role_affix(
            candidates_by_scene, truth_files, file_matches.skip_reasons
        )
    for truth_file, candidates in zip(truth_files, candidates_by_scene, strict=True):
        file_matches.files.append(
            _select_single_file(truth_file, candidates, source_candidates, is_readable)
        )
        if len(candidates) > 1:
            file_matches.skip_reasons |= dict.fromkeys(candidates, SkipReason.UNREADABLE)
        file_matches.is_shared_by_scenes |= bool(truth_file.scene_file.part_of)
    file_matches.is_shared_by_scenes &= _has_room_level_files(source_candidates, truth_files[0])
    if not file_matches.is_shared_by_scenes:
        _validate_no_shared_files(file_matches.files)
    return file_matches


class _FileNameIndex:
    """A source's files, indexed by case-folded stem."""

    def __init__(
        self, parsed_names: Sequence[ParsedFileName], truth_files: Sequence[ParsedFileName]
    ) -> None:
        self._scene_keys = {truth_file.strict_key for truth_file in truth_files}
        self.files_with_scene = [
            parsed_name
            for parsed_name in parsed_names
            if parsed_name.strict_key in self._scene_keys
        ]
        self._files_by_stem: dict[str, list[ParsedFileName]] = defaultdict(list)
        for parsed_name in parsed_names:
            self._files_by_stem[parsed_name.loose_key.stem.casefold()].append(parsed_name)

    def find_candidates(self, truth_file: ParsedFileName) -> list[ParsedFileName]:
        """Return the files that could belong to `truth_file`, and belong to no other scene."""
        stem = truth_file.loose_key.stem
        name_matches = self._files_by_stem.get(stem.casefold(), [])
        if len(name_matches) == 1 and name_matches[0].strict_key == truth_file.strict_key:
            return name_matches
        if not name_matches:  # some frameworks prefix the file name with the sequence or area
            prefixed_stems = (
                f"{truth_file.ancestor_directories[-1]}{separator}{stem}".casefold()
                for separator in "_-"
            )
            name_matches = [
                parsed_name
                for prefixed_stem in prefixed_stems
                for parsed_name in self._files_by_stem.get(prefixed_stem, ())
            ]
        if not name_matches and truth_file.scene_file.alias:
            return self._files_by_stem.get(truth_file.scene_file.alias.casefold(), [])
        if not name_matches and truth_file.scene_file.part_of:
            return self._files_by_stem.get(truth_file.scene_file.part_of.casefold(), [])
        unclaimed_files = [
            parsed_name
            for parsed_name in name_matches
            if parsed_name.strict_key == truth_file.strict_key
            or parsed_name.strict_key not in self._scene_keys
        ]
        compatible_files = [
            parsed_name
            for parsed_name in unclaimed_files
            if _are_directories_compatible(parsed_name, truth_file)
        ]
        max_shared_count = max(
            (
                _count_shared_directories(parsed_name, truth_file)
                for parsed_name in compatible_files
            ),
            default=0,
        )
        return [
            parsed_name
            for parsed_name in compatible_files
            if _count_shared_directories(parsed_name, truth_file) == max_shared_count
        ]


def _are_directories_compatible(parsed_name: ParsedFileName, truth_file: ParsedFileName) -> bool:
    """Return whether the subdirectories of one of the files are a suffix of the other's path."""

    def has_suffix(path_parts: tuple[str, ...], suffix_parts: tuple[str, ...]) -> bool:
        return not suffix_parts or path_parts[-len(suffix_parts) :] == suffix_parts

    return has_suffix(truth_file.ancestor_directories, parsed_name.directories) or has_suffix(
        parsed_name.ancestor_directories, truth_file.directories
    )


def _count_shared_directories(parsed_name: ParsedFileName, truth_file: ParsedFileName) -> int:
    """Return how many of the innermost directories have equal names, such as sequence `08`."""
    directory_pairs = zip(
        reversed(parsed_name.ancestor_directories),
        reversed(truth_file.ancestor_directories),
        strict=False,
    )
    shared_directories = list(
        takewhile(lambda directory_pair: directory_pair[0] == directory_pair[1], directory_pairs)
    )
    return min(len(shared_directories), len(parsed_name.directories))


def _filter_by_role_affix(
    candidates_by_scene: list[list[ParsedFileName]],
    truth_files: Sequence[ParsedFileName],
    skip_reasons: dict[ParsedFileName, str],
) -> list[list[ParsedFileName]]:
    """Return each scene's candidates that can be predictions, and add to `skip_reasons`.

    A file with an affix such as `_gt` is never a prediction. If any scene has candidates both with
    and without an affix such as `_pred`, only files with that affix are kept.
    """
    filtered_candidates = []
    for truth_file, candidates in zip(truth_files, candidates_by_scene, strict=True):
        other_files = [
            parsed_name
            for parsed_name in candidates
            if parsed_name.input_file != truth_file.input_file
        ]
        files_with_truth_affix = [
            parsed_name for parsed_name in other_files if parsed_name.has_truth_affix
        ]
        skip_reasons |= dict.fromkeys(files_with_truth_affix, "the name indicates ground truth")
        # The prediction may be a field of the ground truth's file.
        same_file_candidates = [
            parsed_name for parsed_name in candidates if parsed_name not in other_files
        ]
        filtered_candidates.append(
            [
                parsed_name
                for parsed_name in other_files
                if parsed_name not in files_with_truth_affix
            ]
            or same_file_candidates
        )
    uses_prediction_affix = any(
        len({parsed_name.has_prediction_affix for parsed_name in candidates}) == 2
        for candidates in filtered_candidates
    )
    if not uses_prediction_affix:
        return filtered_candidates
    for candidates in filtered_candidates:
        files_without_affix = [
            parsed_name for parsed_name in candidates if not parsed_name.has_prediction_affix
        ]
        skip_reasons |= dict.fromkeys(
            files_without_affix, "the name lacks the prediction affix of this model's other files"
        )
    return [
        [parsed_name for parsed_name in candidates if parsed_name.has_prediction_affix]
        for candidates in filtered_candidates
    ]


def _select_single_file(
    truth_file: ParsedFileName,
    candidates: list[ParsedFileName],
    source_candidates: CandidateFiles,
    is_readable: ReadabilityCheck,
) -> ParsedFileName | None:
    """Return the only candidate, or the only readable one, or None. Raise if several remain."""
    if len(candidates) > 1:
        candidates = [
            parsed_name for parsed_name in candidates if is_readable(parsed_name, source_candidates)
        ] or candidates
    if len(candidates) > 1:
        raise build_ambiguous_files_error(source_candidates, truth_file, candidates)
    return candidates[0] if candidates else None


def build_ambiguous_files_error(
    source_candidates: CandidateFiles,
    truth_file: ParsedFileName,
    ambiguous_candidates: Sequence[ParsedFileName],
) -> SegvizError:
    patterns_text = " or ".join(
        repr(_build_glob_pattern(parsed_name, truth_file, source_candidates))
        for parsed_name in ambiguous_candidates[:3]
    )
    return SegvizError(
        f"several files match scene {truth_file.strict_key.stem}: "
        f"{format_list(parsed_name.input_file for parsed_name in ambiguous_candidates)}; select "
        f"them with a "
        f"pattern "
        f"instead of the directory: {patterns_text}",
        source=source_candidates.path,
    )


def _build_glob_pattern(
    parsed_name: ParsedFileName, truth_file: ParsedFileName, source_candidates: CandidateFiles
) -> str:
    """Return the pattern that selects, for every scene, the file named like `parsed_name`."""
    path = parsed_name.scene_file.path
    scene_stem = (
        truth_file.strict_key.stem
        if truth_file.strict_key.stem in path.name
        else truth_file.loose_key.stem
    )
    name_pattern = path.name.replace(scene_stem, "*", 1)
    if "*" in source_candidates.path:
        return f"{source_candidates.path.rpartition('/')[0] or '.'}/{name_pattern}"
    scene_specific_parts = (
        *truth_file.ancestor_directories,
        truth_file.strict_key.stem,
        truth_file.loose_key.stem,
    )
    directory_patterns = [
        "*" if path_part in scene_specific_parts else path_part
        for path_part in path.relative_to(source_candidates.path).parts[:-1]
    ]
    return "/".join([source_candidates.path.rstrip("/"), *directory_patterns, name_pattern])


def _validate_no_shared_files(parsed_names: Sequence[ParsedFileName | None]) -> None:
    use_counts = Counter(parsed_name.input_file for parsed_name in parsed_names if parsed_name)
    if shared_files := [
        parsed_name for parsed_name, use_count in use_counts.items() if use_count > 1
    ]:
        raise SegvizError(
            "matches several scenes; use the same subdirectories as the ground truth",
            source=shared_files[0],
        )


def _are_frames_of_one_room(
    truth_files: Sequence[ParsedFileName], truth_candidates: CandidateFiles
) -> bool:
    return truth_candidates.is_single_file and all(
        truth_file.scene_file.part_of for truth_file in truth_files
    )


def _has_room_level_files(source_candidates: CandidateFiles, truth_file: ParsedFileName) -> bool:
    """Return whether `source_candidates` has a file per room, instead of a file per frame."""
    stems = {parsed_name.stem for parsed_name in source_candidates.files}
    return bool(truth_file.scene_file.part_of) and truth_file.stem not in stems


def _with_pairing_keys(
    parsed_names: Sequence[ParsedFileName], source_candidates: CandidateFiles
) -> list[ParsedFileName]:
    """Return `parsed_names` with the pairing keys that the source's layout computes."""
    assert source_candidates.layout.keys is not None
    with wrap_plugin_errors(str(source_candidates.layout)):
        pairing_keys = source_candidates.layout.keys(
            [parsed_name.scene_file for parsed_name in parsed_names]
        )
        return [
            replace(parsed_name, pairing_key=pairing_key)
            for parsed_name, pairing_key in zip(parsed_names, pairing_keys, strict=True)
        ]
