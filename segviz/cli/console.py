"""Terminal output: tables go to stdout; progress, warnings and errors go to stderr."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from segviz.config.option_formatting import format_for_shell
from segviz.utils.progress import install_progress_callback
from segviz.utils.text_formatting import strip_control_characters

if TYPE_CHECKING:
    from rich.console import Console

    from segviz.core.results import Results

EXIT_INCOMPLETE = 1
EXIT_REQUIREMENT_NOT_MET = 3


def print_diagnostic(severity: str, message: str) -> None:
    """Print `segviz: SEVERITY: MESSAGE` to stderr, with options formatted as flags."""
    click.echo(
        f"segviz: {severity}: {strip_control_characters(format_for_shell(message))}", err=True
    )


def print_written_output(output_description: object) -> None:
    """Print "Wrote ..." to stderr, for a path or a description of the written files."""
    click.echo(strip_control_characters(f"Wrote {output_description}"), err=True)


def create_stdout_console() -> Console:
    from rich.console import Console

    return Console(highlight=False, soft_wrap=True, width=None if sys.stdout.isatty() else 120)


@contextmanager
def show_progress_bar() -> Iterator[None]:
    """Show reported progress on stderr while the context is active, if it is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress
    from rich.console import Console

    progress_columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *progress_columns, console=Console(stderr=True), transient=True
    ) as progress_bar:
        task_id = progress_bar.add_task("Starting", total=None)

        def update_progress(activity_text: str, completed_count: int, total_count: int) -> None:
            progress_task = progress_bar.tasks[0]
            activity_text = strip_control_characters(activity_text)
            if total_count:
                if total_count != progress_task.total or completed_count < progress_task.completed:
                    progress_bar.reset(task_id, total=total_count)
                progress_bar.update(
                    task_id,
                    description=f"{activity_text} {completed_count:,}/{total_count:,}",
                    completed=completed_count,
                )
            elif activity_text and (progress_task.total is None or progress_task.finished):
                progress_bar.update(task_id, description=activity_text)

        with install_progress_callback(update_progress):
            yield


def print_diagnostics_and_exit_on_failure(
    results: Results, requirements: Sequence[str] = ()
) -> None:
    """Print warnings, failures and requirement checks, and exit if any of them failed.

    The exit status is 1 if `results` has failures, and otherwise 3 if a requirement is not met.
    """
    from segviz.evaluation.score_requirements import evaluate_requirements

    for warning_message in results.warnings:
        print_diagnostic("warning", warning_message)
    for failure_message in results.failures:
        print_diagnostic("error", failure_message)
    requirement_checks = list(evaluate_requirements(requirements, results))
    for requirement_check in requirement_checks:
        print_diagnostic(
            "met" if requirement_check.passed else "not met", requirement_check.message
        )
    if results.failures:
        raise click.exceptions.Exit(EXIT_INCOMPLETE)
    if not all(requirement_check.passed for requirement_check in requirement_checks):
        raise click.exceptions.Exit(EXIT_REQUIREMENT_NOT_MET)
