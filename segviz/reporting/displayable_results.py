"""Results that format themselves as tables when they are printed or shown in a notebook."""

from dataclasses import fields
from typing import Self

from segviz.core.results import Results


class DisplayableResults(Results):
    """The Results that the public functions return.

    The formatters are imported on first use, because they load Rich, Jinja and Matplotlib.
    """

    @classmethod
    def from_results(cls, results: Results) -> Self:
        """Return a copy of `results` with plain strings as messages, for serializers."""
        field_values = {field.name: getattr(results, field.name) for field in fields(results)}
        for field_name in ("warnings", "failures", "notes"):
            field_values[field_name] = tuple(map(str, field_values[field_name]))
        return cls(**field_values)

    def __repr__(self) -> str:
        from segviz.reporting.tables.terminal_output import format_results_text

        return format_results_text(self)

    def _repr_html_(self) -> str:
        from segviz.reporting.html_export import format_notebook_html

        return format_notebook_html(self)
