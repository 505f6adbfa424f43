"""The hook specifications. Each hook takes no arguments and returns a list of extensions."""

import pluggy

from segviz.plugin.extension_types import (
    Assessment,
    Benchmark,
    Ensemble,
    Layer,
    Layout,
    Quantity,
    Reader,
    Subset,
    Writer,
)

PROJECT_NAME = "segviz"  # also the entry-point group

hookspec = pluggy.HookspecMarker(PROJECT_NAME)
hookimpl = pluggy.HookimplMarker(PROJECT_NAME)


@hookspec
def segviz_assessments() -> list[Assessment]:  # type: ignore[empty-body]
    """Return the plugin's assessments, each of which computes one or more scores."""


@hookspec
def segviz_subsets() -> list[Subset]:  # type: ignore[empty-body]
    """Return the plugin's subsets of points, on which the scores are computed again."""


@hookspec
def segviz_layers() -> list[Layer]:  # type: ignore[empty-body]
    """Return the plugin's layers, which color the points."""


@hookspec
def segviz_quantities() -> list[Quantity]:  # type: ignore[empty-body]
    """Return the plugin's per-point quantities, which `--by` can slice."""


@hookspec
def segviz_ensembles() -> list[Ensemble]:  # type: ignore[empty-body]
    """Return the plugin's ensembles, which derive a model from the compared models."""


@hookspec
def segviz_benchmarks() -> list[Benchmark]:  # type: ignore[empty-body]
    """Return the plugin's benchmarks, each a label set with scoring rules."""


@hookspec
def segviz_readers() -> list[Reader]:  # type: ignore[empty-body]
    """Return the plugin's readers of input file formats."""


@hookspec
def segviz_writers() -> list[Writer]:  # type: ignore[empty-body]
    """Return the plugin's writers, which save copies of files with corrected labels."""


@hookspec
def segviz_layouts() -> list[Layout]:  # type: ignore[empty-body]
    """Return the plugin's layouts, which describe the directory structure of datasets."""
