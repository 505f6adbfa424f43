"""The command line. Commands import their modules when they run, so that `--help` is fast."""

import gc
import os
import signal
import sys

import click

from segviz import __version__
from segviz.cli import export_commands, info_commands, score_and_view_commands, survey_commands
from segviz.cli.console import print_diagnostic
from segviz.cli.help_formatter import SectionedGroup
from segviz.utils.errors import SegvizError, format_exception_message, unwrap_keyboard_interrupts

EXIT_INVALID_INPUT = 1
EXIT_INTERRUPTED = 130
_SIGNAL_STATUS_OFFSET = 128  # shells report a signal as this plus its number


class _TerminationSignal(KeyboardInterrupt):
    """Raised on SIGTERM or SIGHUP, to clean up as after Ctrl-C. `args[0]` is the signal number."""


class _RootCommandGroup(SectionedGroup):
    """The `segviz` command, which turns errors and signals into a message and an exit status."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            with unwrap_keyboard_interrupts():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (SegvizError, OSError, MemoryError) as error:
            print_diagnostic("error", format_exception_message(error))
            ctx.exit(EXIT_INVALID_INPUT)
        except _TerminationSignal as termination:
            print_diagnostic("stopped", "terminated")
            ctx.exit(_SIGNAL_STATUS_OFFSET + termination.args[0])
        except KeyboardInterrupt:
            print_diagnostic("stopped", "interrupted")
            ctx.exit(EXIT_INTERRUPTED)


@click.group(
    cls=_RootCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="segviz")
def main() -> None:
    """Compare 3D semantic segmentation models. Start with `segviz demo`."""


_HELP_SECTIONS: dict[str, list[click.Command]] = {
    "Compare models": [
        score_and_view_commands.run_demo_command,
        score_and_view_commands.run_view_command,
        score_and_view_commands.run_score_command,
        score_and_view_commands.run_explain_command,
    ],
    "Publish": [
        export_commands.run_report_command,
        export_commands.run_render_command,
        export_commands.run_figure_command,
        export_commands.run_export_results_command,
    ],
    "Review a survey": [
        survey_commands.run_regions_command,
        survey_commands.run_correct_command,
        survey_commands.run_cloud_command,
        survey_commands.run_cut_command,
    ],
    "Show information": [
        info_commands.run_info_command,
        info_commands.run_labels_command,
        info_commands.run_plugins_command,
        info_commands.run_cache_command,
    ],
}
for _heading, _commands in _HELP_SECTIONS.items():
    main.add_section(_heading, _commands)


def _on_termination_signal(signal_number: int, stack_frame: object) -> None:
    raise _TerminationSignal(signal_number)


def run() -> None:
    """Configure the process and run the command line. This is the `segviz` entry point."""
    signal.signal(signal.SIGTERM, _on_termination_signal)
    # A closed terminal sends SIGHUP. `nohup` ignores that signal, and it stays ignored.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, _on_termination_signal)
    # segviz runs its own threads; idle BLAS threads would only busy-wait and compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Numba reads .numba_config.yaml in the working directory. Through these two settings, that file
    # could make it unpickle a project's files. Environment variables take precedence over the file.
    for variable_name in ("NUMBA_CACHE_DIR", "NUMBA_CACHE_LOCATOR_CLASSES"):
        os.environ.setdefault(variable_name, "")
    for output_stream in (sys.stdout, sys.stderr):
        if hasattr(output_stream, "reconfigure"):
            output_stream.reconfigure(errors="replace")
    # Imports create about a million long-lived objects. Traversing them in each garbage collection,
    # and once more at exit, takes a fifth of a short run.
    gc.set_threshold(100_000)
    try:
        # On Windows, Click would expand a quoted glob pattern, which is one source, into its files.
        main(prog_name="segviz", windows_expand_args=False)
    finally:
        gc.freeze()
