"""Suggests `segviz cut` when a project's file does not fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from segviz.config.option_formatting import convert_project_to_keywords
from segviz.config.project import Project
from segviz.datasets.reader_dispatch import ReaderDispatcher
from segviz.utils.errors import SceneTooLargeError, SegvizError
from segviz.utils.option_messages import CommandRef, Message


def get_default_tile_directory(project: Project) -> Path:
    """Return the suggested output directory for tiles, next to the ground truth."""
    truth_path = Path(project.truth.path)
    return truth_path.with_name(f"{truth_path.stem}_tiles")


@contextmanager
def suggest_cut_if_too_large(project: Project, readers: ReaderDispatcher) -> Iterator[None]:
    """Add the `segviz cut` command for `project` to a SceneTooLargeError.

    If the sources are not single files in streamable formats, no command is suggested.
    """
    try:
        yield
    except SceneTooLargeError as error:
        source_paths = [Path(source.path) for source in project.sources.values()]
        if not all(path.is_file() for path in source_paths):
            raise error.copy_without_traceback() from error
        reader_matches = (
            readers.identify_reader(path, is_directory=False) for path in source_paths
        )
        if not all(
            reader_match and reader_match.reader.open_stream for reader_match in reader_matches
        ):
            error_detail = (
                t"{error.cause}; `segviz cut` can tile {readers.streamable_formats_text} files"
            )
            raise SegvizError(error_detail, source=error.source) from error
        cut_command = CommandRef(
            "cut",
            **convert_project_to_keywords(project),
            out=str(get_default_tile_directory(project)),
        )
        error.suggestion = Message(t"cut it into tiles first: {cut_command}")
        raise
