"""Results as HTML: a fragment for notebooks, and the self-contained report."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import jinja2

import segviz_resources
from segviz import __version__
from segviz.config.option_formatting import format_for_shell
from segviz.core.results import Results
from segviz.reporting.charts.chart_selection import (
    ChartSpec,
    list_default_chart_spec_texts,
    parse_chart_spec,
)
from segviz.reporting.output_specs import OutputStyle
from segviz.reporting.summary_text import (
    DifferenceStatement,
    describe_ranking,
    describe_significant_differences,
    format_summary,
)
from segviz.reporting.tables.scoring_notes import describe_scoring_conditions
from segviz.reporting.tables.table_model import Table
from segviz.reporting.tables.table_set_builder import (
    ALL_TABLES_SPEC,
    BRIEF_TABLES_SPEC,
    DEFAULT_TABLES_SPEC,
    TableSetBuilder,
)
from segviz.reporting.tables.table_transforms import apply_table_style, transpose_model_columns
from segviz.utils.option_messages import Message
from segviz.utils.text_formatting import strip_control_characters

if TYPE_CHECKING:
    from PIL import Image

_MAX_NUMERIC_COLUMNS = 8  # that fit the page width
_MAX_MODELS_IN_TITLE = 6
# A browser takes seconds to lay out larger tables.
_MAX_MATRIX_CELLS = 30_000  # per matrix metric, over all models
_MAX_TABLE_ROWS = 1000


class ReportImage(NamedTuple):
    """A captioned image in a section of the report."""

    section: str
    caption: str
    image: Image.Image
    anchor: str = ""
    statement: DifferenceStatement | None = None  # the significant difference that it shows
    rank: int = 0  # sort key within its section


class _EncodedImage(NamedTuple):
    """A report image and its data URL."""

    report_image: ReportImage
    url: str


def format_notebook_html(results: Results) -> str:
    tables = TableSetBuilder(results).build_tables([BRIEF_TABLES_SPEC])
    template = _get_jinja_environment().get_template("notebook.html")
    return template.render(
        tables=tables,
        summary=format_summary(results),
        conditions=describe_scoring_conditions(results),
    )


@contextmanager
def preload_chart_renderer() -> Iterator[None]:
    """Import the chart renderer in a thread while the body, such as scoring, runs."""
    import_module("matplotlib")  # on this thread, so that the body never sees a partial import
    with ThreadPoolExecutor(1, "segviz") as executor:
        executor.submit(import_module, "segviz.reporting.charts.chart_renderer")
        yield


def format_report_html(
    results: Results,
    report_images: Iterable[ReportImage] = (),
    table_specs: Sequence[str] = (),
    chart_specs: Sequence[str] = (),
    style: OutputStyle = OutputStyle(),  # noqa: B008 (immutable)
    review_tables: Sequence[Table] = (),
) -> str:
    """Return the self-contained HTML report.

    Pass `report_images` as a lazy iterable, so that the charts render concurrently with them.
    """
    from segviz.reporting.charts.chart_renderer import render_charts_to_bytes

    def render_chart_url(chart: ChartSpec) -> str:
        return _encode_data_url(
            render_charts_to_bytes(results, [chart], "svg", include_conditions=False), "svg+xml"
        )

    charts = [
        parse_chart_spec(results, spec_text)
        for spec_text in chart_specs or list_default_chart_spec_texts(results)
    ]
    executor = ThreadPoolExecutor(1, "segviz")
    try:
        chart_futures = [executor.submit(render_chart_url, chart) for chart in charts]
        encoded_images = [
            _EncodedImage(report_image, _encode_image_url(report_image.image))
            for report_image in report_images
        ]
        tables, extra_tables = (
            [apply_table_style(table, style, results) for table in table_group]
            for table_group in _build_report_tables(results, table_specs)
        )
        chart_urls = [future.result() for future in chart_futures]
    finally:
        executor.shutdown(cancel_futures=True)
    images_by_section: dict[str, list[_EncodedImage]] = {
        encoded_image.report_image.section: [] for encoded_image in encoded_images
    }
    for encoded_image in sorted(
        encoded_images, key=lambda encoded_image: encoded_image.report_image.rank
    ):
        images_by_section[encoded_image.report_image.section].append(encoded_image)
    template = _get_jinja_environment().get_template("report.html")
    return template.render(
        results=results,
        title=_format_report_title(results.models),
        summary=describe_ranking(results),
        significant_differences=_link_significant_differences(
            results, [encoded_image.report_image for encoded_image in encoded_images], tables
        ),
        conditions=describe_scoring_conditions(results),
        tables=tables,
        extra_tables=extra_tables,
        charts=[
            (chart.title, chart_url) for chart, chart_url in zip(charts, chart_urls, strict=True)
        ],
        sections=images_by_section,
        review_tables=review_tables,
        version=__version__,
    )


def _format_report_title(model_names: Sequence[str]) -> str:
    return (
        " vs ".join(model_names)
        if len(model_names) <= _MAX_MODELS_IN_TITLE
        else f"{len(model_names)} models compared"
    )


def _build_report_tables(
    results: Results, table_specs: Sequence[str]
) -> tuple[list[Table], list[Table]]:
    """Return the initially visible tables and the collapsed ones.

    Only tables in `table_specs` are exempt from the size limits.
    """
    unlimited_builder = TableSetBuilder(
        results,
        _MAX_NUMERIC_COLUMNS if not results.standard_deviations else _MAX_NUMERIC_COLUMNS - 2,
    )
    limited_builder = replace(
        unlimited_builder,
        max_cells=_MAX_MATRIX_CELLS // len(results.models),
        max_rows=_MAX_TABLE_ROWS,
    )
    main_tables = (
        unlimited_builder.build_tables(table_specs)
        if table_specs
        else limited_builder.build_tables([DEFAULT_TABLES_SPEC])
    )
    extra_tables = [
        table
        for table in limited_builder.build_tables([ALL_TABLES_SPEC])
        if table not in main_tables
    ]
    return _transpose_wide_tables(
        main_tables, results.models, unlimited_builder.max_columns
    ), _transpose_wide_tables(extra_tables, results.models, unlimited_builder.max_columns)


def _transpose_wide_tables(
    tables: Sequence[Table], model_names: Sequence[str], max_columns: int
) -> list[Table]:
    """Transpose the tables with more models than fit the page, if that makes them narrower."""
    output_tables: list[Table] = []
    for table in tables:
        is_too_wide = len(model_names) > max(max_columns, len(table.rows))
        output_tables += (
            transpose_model_columns(table, model_names, max_columns) if is_too_wide else [table]
        )
    return output_tables


def _link_significant_differences(
    results: Results, report_images: Sequence[ReportImage], tables: Sequence[Table]
) -> list[tuple[str, str]]:
    """Return each difference's text and the anchor of its image, or else of its table."""
    texts_and_anchors = []
    for statement in describe_significant_differences(results):
        anchors = [
            report_image.anchor
            for report_image in report_images
            if report_image.statement == statement
        ]
        for table_number, table in enumerate(tables, 1):
            cells = (cell for row in table.rows for cell in row)
            if any(
                (cell.result_key, cell.cell_index) == (statement.result_key, statement.cell_index)
                for cell in cells
            ):
                anchors.append(f"table-{table_number}")
        texts_and_anchors.append((statement.text, [*anchors, "scores"][0]))
    return texts_and_anchors


def _encode_image_url(image: Image.Image) -> str:
    """Return `image` as a JPEG data URL, since PNG encoding takes seven times as long.

    Chroma subsampling is off, so that single points keep their colors.
    """
    jpeg_buffer = io.BytesIO()
    image.save(jpeg_buffer, "JPEG", quality=95, subsampling="4:4:4")
    return _encode_data_url(jpeg_buffer.getvalue(), "jpeg")


def _encode_data_url(image_bytes: bytes, mime_subtype: str) -> str:
    return f"data:image/{mime_subtype};base64,{base64.b64encode(image_bytes).decode()}"


@cache
def _get_jinja_environment() -> jinja2.Environment:
    template_loader = jinja2.FileSystemLoader(segviz_resources.RESOURCE_DIRECTORY / "templates")
    return jinja2.Environment(
        loader=template_loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_sanitize_template_value,
    )


def _sanitize_template_value(value: object) -> object:
    """Strip control characters from a plain string or Message. Markup keeps its line breaks."""
    if isinstance(value, Message):
        value = format_for_shell(value)
    return strip_control_characters(value) if type(value) is str else value
