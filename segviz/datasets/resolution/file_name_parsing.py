"""Parses a file name into its scene name and its ground truth or prediction affix."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from segviz.core.input_manifest import InputFile
from segviz.plugin.layout_types import Found

# Directory names that describe a file's role, and do not identify its scene.
_ROLE_DIRECTORIES = {"sequences", "labels", "predictions", "velodyne", "result", "lidarseg"}

_TRUTH_PATTERN = r"gt|(?:ground[_-]?)?truth"
_PREDICTION_PATTERN = r"pred(?:ict(?:ions?|ed))?s?"
_ROLE_PATTERN = rf"{_TRUTH_PATTERN}|{_PREDICTION_PATTERN}|labels?"
_INNER_SUFFIX_PATTERN = r"\.(?:la[sz]|ply|pcd|bin)"
# Suffixes that tools append to output files, but that could also be part of a scene name.
_AMBIGUOUS_WORD_PATTERN = r"semantic|seg(?:ment(?:ed)?)?|classified|out(?:put)?|la[sz]|ply|pcd|bin"

_AFFIX_PATTERN = re.compile(
    rf"(?i)^(?:{_ROLE_PATTERN})[_.-]|(?:[_.-](?:{_ROLE_PATTERN}|vh_clean(?:_2)?)|{_INNER_SUFFIX_PATTERN})+$|^(?:{_ROLE_PATTERN})$"
)
_AMBIGUOUS_AFFIX_PATTERN = re.compile(
    rf"(?i)(?:[_.-](?:{_AMBIGUOUS_WORD_PATTERN}|{_ROLE_PATTERN}))+$|^(?:{_AMBIGUOUS_WORD_PATTERN})$"
)
_AUXILIARY_FILE_PATTERN = re.compile(
    r"(?i)(readme|licen[cs]e|notes?|labels|classes|metrics|scores|results|log)\b"
)


class SceneKey(NamedTuple):
    """The subdirectories and stem that identify a scene across sources."""

    directories: tuple[str, ...]
    stem: str

    @property
    def scene_name(self) -> str:
        return "/".join([*self.directories, self.stem])


@dataclass(frozen=True, eq=False)
class ParsedFileName:
    """A scene file with the components of its name.

    If the layout pairs files by key, `pairing_key` replaces the stem in the scene keys.
    """

    scene_file: Found
    generic_suffixes: Collection[str] = ()  # suffixes that notes, logs and previews also have
    pairing_key: str = ""

    @cached_property
    def input_file(self) -> InputFile:
        return InputFile(str(self.scene_file.path), self.scene_file.reader, self.scene_file.entry)

    @cached_property
    def stem(self) -> str:
        return self.scene_file.name.rpartition("/")[2]

    @cached_property
    def strict_key(self) -> SceneKey:
        """The subdirectories and the stem, without role affixes such as `_pred`."""
        return self._build_scene_key(self.pairing_key or _AFFIX_PATTERN.sub("", self.stem))

    @cached_property
    def loose_key(self) -> SceneKey:
        """Like `strict_key`, but also without ambiguous suffixes such as `_classified`."""
        return self._build_scene_key(
            self.pairing_key or _AMBIGUOUS_AFFIX_PATTERN.sub("", _AFFIX_PATTERN.sub("", self.stem))
        )

    @property
    def directories(self) -> tuple[str, ...]:
        return self.loose_key.directories

    @cached_property
    def ancestor_directories(self) -> tuple[str, ...]:
        """All ancestor directories of the absolute path that could name a sequence or area."""
        path = self.scene_file.path.absolute()
        path_parts = list(path.parent.parts)
        if self.scene_file.entry:
            path_parts += self.scene_file.name.split("/")[-2:-1]
        return tuple(
            directory_name
            for directory_name in path_parts
            if directory_name not in _ROLE_DIRECTORIES and directory_name != self.loose_key.stem
        )

    @cached_property
    def has_truth_affix(self) -> bool:
        return self._has_affix(_TRUTH_PATTERN) and not self.has_prediction_affix

    @cached_property
    def has_prediction_affix(self) -> bool:
        return self._has_affix(_PREDICTION_PATTERN)

    @property
    def suffix(self) -> str:
        return self.scene_file.path.suffix.lower()

    @property
    def has_generic_suffix(self) -> bool:
        return self.suffix in self.generic_suffixes

    @property
    def has_auxiliary_name(self) -> bool:
        """Whether the file is named like a README, a log or another file without scene data."""
        return self.has_generic_suffix and bool(_AUXILIARY_FILE_PATTERN.match(self.stem))

    def _has_affix(self, affix_pattern: str) -> bool:
        affixes_text = "_".join(_AFFIX_PATTERN.findall(self.stem))
        return bool(
            affixes_text
            and re.search(rf"(?i)(?:^|[_.-])(?:{affix_pattern})(?:$|[_.-])", affixes_text)
        )

    def _build_scene_key(self, stem: str) -> SceneKey:
        directory_names = [
            directory_name
            for directory_name in self.scene_file.name.split("/")[:-1]
            if directory_name not in _ROLE_DIRECTORIES
        ]
        if directory_names and stem in ("", directory_names[-1]):  # one directory per scene
            stem = directory_names.pop()
        return SceneKey(tuple(directory_names), stem or self.stem)


def build_scene_names(parsed_names: list[ParsedFileName]) -> list[str]:
    """Return each scene's name.

    Ambiguous suffixes are removed only if every scene has one, and the names stay unique.
    """
    loose_names = [parsed_name.loose_key.scene_name for parsed_name in parsed_names]
    strict_names = [parsed_name.strict_key.scene_name for parsed_name in parsed_names]
    all_have_ambiguous_affix = all(
        loose_name != strict_name
        for loose_name, strict_name in zip(loose_names, strict_names, strict=True)
    )
    return (
        loose_names
        if all_have_ambiguous_affix and len(set(loose_names)) == len(loose_names)
        else strict_names
    )
