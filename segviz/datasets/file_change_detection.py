"""Signatures and digests that detect changes to an input file or to its sidecar files."""

import os
from pathlib import Path

from blake3 import blake3

from segviz.cache import compute_content_key
from segviz.core.input_manifest import InputFile, Manifest, SceneFiles
from segviz.plugin.extension_types import Reader
from segviz.plugin.registry import Registry
from segviz.utils.filesystem import list_matching_files
from segviz.utils.memoization import MemoCache


def list_sidecar_patterns(input_file: InputFile, registry: Registry) -> list[str]:
    """Return the patterns of the sidecar files of `input_file`. Only `*` is special in them.

    If `input_file` is a directory and its reader declares no patterns, all of its contents are
    included.
    """
    reader = registry.get_extensions(Reader).get(input_file.reader)
    path = Path(input_file.path)
    is_directory = path.is_dir()
    if reader and reader.list_sidecar_patterns:
        sidecar_patterns = reader.list_sidecar_patterns(path)
    else:
        sidecar_patterns = ["**/*"] if is_directory else []
    return [str((path if is_directory else path.parent) / pattern) for pattern in sidecar_patterns]


def _list_sidecar_files(input_file: InputFile, registry: Registry) -> list[str]:
    """Return the existing sidecar files in directory order, on which some readers depend."""
    sidecar_patterns = list_sidecar_patterns(input_file, registry)
    return [path for pattern in sidecar_patterns for path in list_matching_files(pattern)]


def read_signature_with_sidecars(input_file: InputFile, registry: Registry) -> tuple[object, ...]:
    """Return file system metadata that changes when a file or one of its sidecars does."""
    # A directory of frames has thousands of scenes, and is not listed for each of them.
    sidecar_paths = [] if input_file.entry else _list_sidecar_files(input_file, registry)
    return tuple(map(_read_path_signature, (input_file.path, *sidecar_paths)))


def _read_path_signature(path: str) -> tuple[object, ...]:
    """Return the path, inode, size and timestamps of a file.

    The inode changes when a symbolic link is retargeted, even if the size and timestamps are equal.
    """
    stat_result = os.stat(path)  # noqa: PTH116 (it is called for every file of a run)
    return (
        path,
        stat_result.st_ino,
        stat_result.st_size,
        stat_result.st_mtime_ns,
        stat_result.st_ctime_ns,
    )


class InputDigests:
    """Content digests for one run. A file is digested again only if its signature changes."""

    def __init__(self, manifest: Manifest, registry: Registry) -> None:
        self._registry = registry
        files_by_path = {
            input_file.path: input_file
            for scene_files in manifest.scenes
            for input_file in scene_files.files
        }
        self._files_by_path = {
            _to_absolute_path(path): input_file for path, input_file in files_by_path.items()
        }
        self._digest_cache = MemoCache()

    def compute_path_fingerprint(self, path: str) -> tuple[str, str | None]:
        """Return the absolute path, and the digest of its content, or None if it is missing.

        The path is part of the identity, because a copy may have different sidecar files.
        """
        path = _to_absolute_path(path)
        if not os.path.exists(path):  # noqa: PTH110
            return path, None
        input_file = self._files_by_path.get(path, InputFile(path, ""))
        cache_key = input_file.reader, read_signature_with_sidecars(input_file, self._registry)
        return path, self._digest_cache.get_or_compute(
            cache_key, lambda: self._digest_with_sidecars(input_file)
        )

    def compute_scene_fingerprint(self, scene_files: SceneFiles) -> object:
        """Return the scene's name and group, and how each of its files is read and identified."""

        def compute_file_fingerprint(input_file: InputFile | None) -> object:
            return input_file and (
                input_file.reader,
                input_file.entry,
                self.compute_path_fingerprint(input_file.path),
            )

        fingerprints_by_source = {
            source_name: list(
                map(
                    compute_file_fingerprint,
                    (source_files.labels, source_files.points, source_files.instances),
                )
            )
            for source_name, source_files in scene_files.sources.items()
        }
        return scene_files.name, scene_files.group, fingerprints_by_source

    def _digest_with_sidecars(self, input_file: InputFile) -> str:
        file_paths = _list_sidecar_files(input_file, self._registry)
        if not Path(input_file.path).is_dir():
            file_paths.append(input_file.path)
        path_digest_pairs = [
            (_to_absolute_path(path), self._digest_file(path)) for path in file_paths
        ]
        return blake3(repr(path_digest_pairs).encode()).hexdigest()

    def _digest_file(self, path: str) -> str:
        signature = _read_path_signature(_to_absolute_path(path))
        return self._digest_cache.get_or_compute(signature, lambda: compute_content_key(path))


def _to_absolute_path(path: str) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (symbolic links stay unresolved)
