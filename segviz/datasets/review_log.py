"""The append-only JSON Lines file that stores a review. Each entry is flushed when it is added."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from segviz.cache import compute_content_key
from segviz.core.input_manifest import SceneFiles
from segviz.datasets.review_decisions_and_edits import PENDING, LogEntry, Review, ReviewStep
from segviz.utils.atomic_output import create_atomic_output, wrap_write_errors
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef, SuggestedFix
from segviz.utils.text_formatting import format_list

NO_REVIEW = "none"
_LOG_SUFFIX = ".review.jsonl"
# A log has the lowest format that its entries allow, so that older releases can still open it.
_BASE_FORMAT = 1
_PENDING_FORMAT = 2  # adds the review decision "pending"
_ENTRY_DECODER: msgspec.json.Decoder[LogEntry] = msgspec.json.Decoder(LogEntry)


class _LogHeader(msgspec.Struct):
    """The first line of a log, which holds its format version."""

    segviz_review: int


def get_default_review_log_path(project_file: Path) -> Path:
    return project_file.with_suffix(_LOG_SUFFIX)


@dataclass(frozen=True)
class ReviewLog:
    """A snapshot of a log file. It is append-only, so a crash can corrupt only the last line."""

    path: Path
    entries: tuple[LogEntry, ...]
    content: bytes  # up to the end of the last complete entry
    file_size: int  # exceeds `len(content)` if the last line is truncated

    @classmethod
    def open_or_create(cls, path: Path) -> ReviewLog:
        """Return the log at `path`, creating an empty one if the file does not exist."""
        if not path.exists():
            with create_atomic_output(path) as temporary_path:
                _truncate_and_append(temporary_path, 0, _encode_header(_BASE_FORMAT))
        return cls.from_file(path)

    @classmethod
    def from_file(cls, path: Path) -> ReviewLog:
        """Read the log at `path`, discarding a truncated last line."""
        try:
            file_bytes = path.read_bytes()
        except OSError as error:
            raise SegvizError(f"{error.strerror}", source=path) from None
        header_line, *entry_lines = file_bytes.splitlines(keepends=True) or [b""]
        _validate_header(header_line, path)
        entries = []
        valid_byte_count = len(file_bytes)
        for line_number, entry_line in enumerate(entry_lines, 2):
            try:
                if entry_line.strip():
                    entries.append(_ENTRY_DECODER.decode(entry_line))
            except msgspec.DecodeError as error:
                is_truncated = entry_line is entry_lines[-1] and not entry_line.endswith(b"\n")
                if not is_truncated:
                    raise SegvizError(
                        f"line {line_number} is corrupt: {error}", source=path
                    ) from None
                valid_byte_count -= len(entry_line)
        return cls(path, tuple(entries), file_bytes[:valid_byte_count], len(file_bytes))

    @cached_property
    def review(self) -> Review:
        return Review.from_entries(self.entries)

    def is_newer_than(self, other: ReviewLog | None) -> bool:
        """Return whether entries were appended after `other` was read, and are still on disk."""
        if other is None or other.path != self.path or len(other.entries) >= len(self.entries):
            return False
        return self.path.is_file() and self.path.stat().st_size == self.file_size

    def append_entry(self, entry: LogEntry) -> ReviewLog:
        """Append `entry` to the file, and return the updated log."""
        entry_line = msgspec.json.encode(entry) + b"\n"
        if not self.content.endswith(b"\n"):
            entry_line = b"\n" + entry_line
        with wrap_write_errors(self.path):
            if self.path.stat().st_size != self.file_size:
                raise SegvizError(
                    "was modified by another process; reload the files", source=self.path
                )
            log_bytes = self.content
            if _has_pending_decision(entry) and not any(map(_has_pending_decision, self.entries)):
                log_bytes = _encode_header(_PENDING_FORMAT) + log_bytes.partition(b"\n")[2]
                with create_atomic_output(self.path) as temporary_path:
                    _truncate_and_append(temporary_path, 0, log_bytes + entry_line)
            else:
                _truncate_and_append(self.path, len(log_bytes), entry_line)
        log_bytes += entry_line
        return ReviewLog(self.path, (*self.entries, entry), log_bytes, len(log_bytes))

    def validate_truth_digests(
        self, files_by_scene: Mapping[str, SceneFiles], is_scene_subset: bool
    ) -> None:
        """Raise if a reviewed ground truth file has changed or is missing from `files_by_scene`.

        Edits are stored as row indices, which are meaningless in another file. If `is_scene_subset`
        is true, the user excluded scenes, so missing ones are accepted.
        """
        missing_scene_names = [
            scene_name
            for scene_name in self.review.edits_by_scene
            if scene_name not in files_by_scene
        ]
        if missing_scene_names and not is_scene_subset:
            raise SegvizError(
                t"has edits of {format_list(missing_scene_names, 3)}, which the ground truth does "
                t"not contain; "
                t"restore the file under its original name, or give {OptionRef('scenes')} or "
                t"{OptionRef(review=NO_REVIEW)}",
                source=self.path,
            )
        steps = self.review.steps
        reviewed_digests = {
            (scene_name, digest) for step in steps for scene_name, digest in step.truths.items()
        }
        for scene_name, digest in sorted(reviewed_digests):
            if (
                scene_name in files_by_scene
                and compute_content_key(files_by_scene[scene_name].truth.path) != digest
            ):
                raise SegvizError(
                    t"has changed since it was reviewed in {self.path}; restore the reviewed file, "
                    t"or give {SuggestedFix(review=NO_REVIEW)}",
                    source=files_by_scene[scene_name].truth,
                )


def _has_pending_decision(entry: LogEntry) -> bool:
    decision = entry.decision if isinstance(entry, ReviewStep) else None
    return decision is not None and decision.verdict == PENDING


def _encode_header(format_version: int) -> bytes:
    return msgspec.json.encode(_LogHeader(format_version)) + b"\n"


def _validate_header(header_line: bytes, path: Path) -> None:
    try:
        format_version = msgspec.json.decode(
            header_line.decode("utf-8-sig"), type=_LogHeader
        ).segviz_review
    except msgspec.DecodeError, UnicodeDecodeError:
        raise SegvizError("is not a review log", source=path) from None
    if format_version not in (_BASE_FORMAT, _PENDING_FORMAT):
        raise SegvizError(f"has format {format_version}, which needs a newer segviz", source=path)


def _truncate_and_append(path: Path, byte_offset: int, appended_bytes: bytes) -> None:
    """Write `appended_bytes` at `byte_offset`, and flush it to disk.

    Any bytes beyond `byte_offset` are a partial line from a crash, and are discarded.
    """
    try:
        with path.open("ab") as log_file:
            log_file.truncate(byte_offset)
            log_file.write(appended_bytes)
            log_file.flush()
            os.fsync(log_file.fileno())
    except OSError:
        os.truncate(path, byte_offset)  # after closing, which flushes any buffered bytes
        raise
