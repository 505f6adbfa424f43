"""Creation of the Focus that highlights the points of a table cell or chart mark."""

from segviz.core.results import ResultKey, Results
from segviz.rendering.view_state import Focus
from segviz.reporting.tables.result_formatting import describe_cell


def create_cell_focus(
    results: Results, result_key: ResultKey, cell_index: tuple[int, ...]
) -> Focus:
    """Return the Focus on the points of a result cell. A method uses its first run."""
    run_name = results.grouping.get_runs(result_key.model)[0]
    title = describe_cell(results, result_key._replace(model=run_name), cell_index)
    return Focus(
        results.metrics[result_key.metric].assessment,
        result_key.metric,
        run_name,
        result_key.subset,
        cell_index,
        title,
    )
