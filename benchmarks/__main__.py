"""Runs the benchmarks, and prints a Markdown table for each group."""

import importlib
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.measurement import TABLE_HEADER
from benchmarks.workloads import BenchmarkContext

DEFAULT_GROUP_NAMES = (
    "scoring",
    "command_line",
    "reruns",
    "file_readers",
    "optional_metrics",
    "rendering",
    "window",
    "playback",
    "scenes",
)
SLOW_GROUP_NAMES = ("leaderboards", "large", "survey")


@click.command()
@click.argument("groups", nargs=-1, type=click.Choice([*DEFAULT_GROUP_NAMES, *SLOW_GROUP_NAMES]))
@click.option(
    "--points", default=12_700_000, show_default=True, help="Point count of the large tile."
)
@click.option(
    "--baseline",
    type=click.Path(exists=True, path_type=Path, resolve_path=True),
    default=Path(__file__).with_name("baseline.py"),
    help="A script with the same arguments and `score` function as benchmarks/baseline.py.",
)
@click.option(
    "--evaluators",
    type=click.Path(exists=True, path_type=Path, resolve_path=True),
    help="A directory with semantic-kitti-api, and ScanNet's BenchmarkScripts ported to Python 3.",
)
@click.option(
    "--survey",
    type=click.Path(exists=True, path_type=Path, resolve_path=True),
    help="A survey directory with truth/ and a directory per model. By default, one is generated.",
)
def main(
    groups: tuple[str, ...],
    points: int,
    baseline: Path,
    evaluators: Path | None,
    survey: Path | None,
) -> None:
    """Run the benchmark GROUPS; by default all except `leaderboards`, `large` and `survey`."""
    with TemporaryDirectory(prefix="segviz-bench-") as work_directory:
        context = BenchmarkContext(Path(work_directory), points, baseline, evaluators, survey)
        print(f"Data: copies of {context.data_description}. Baseline: {baseline.name}.")
        for group_name in groups or DEFAULT_GROUP_NAMES:
            group_module = importlib.import_module(f"benchmarks.{group_name}")
            print(f"\n## {group_module.__doc__.removesuffix('.')}\n\n{TABLE_HEADER}", flush=True)
            for comparison_row in group_module.run_benchmarks(context):
                print(comparison_row, flush=True)


if __name__ == "__main__":
    main()
