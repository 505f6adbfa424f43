"""The widget that displays a table of results, reports clicks on it and copies it."""

from collections.abc import Callable
from typing import Any

from PyQt5.QtCore import QAbstractTableModel, QModelIndex, QPoint, Qt
from PyQt5.QtGui import (
    QColor,
    QFont,
    QKeyEvent,
    QKeySequence,
)
from PyQt5.QtWidgets import QApplication, QHeaderView, QMenu, QTableView

from segviz.core.results import Results
from segviz.gui.palettes import ACCENT_COLOR
from segviz.gui.widget_helpers import create_label, create_swatch_icon, format_tooltip
from segviz.reporting.latex_export import format_latex_table
from segviz.reporting.tables.scoring_notes import describe_scoring_conditions
from segviz.reporting.tables.table_model import Cell, Table
from segviz.reporting.tables.table_writers import format_delimited_tables, format_markdown_tables

# The function that formats tables for the clipboard, by format name.
CLIPBOARD_FORMATTERS: dict[str, Callable[[list[Table], Results], str]] = {
    "TSV": lambda tables, results: format_delimited_tables(
        tables, describe_scoring_conditions(results), "\t"
    ),
    "Markdown": lambda tables, results: format_markdown_tables(
        tables, describe_scoring_conditions(results)
    ),
    "LaTeX": lambda tables, results: "\n".join(
        format_latex_table(table, results) for table in tables if table.rows
    ),
}


class _TableModel(QAbstractTableModel):
    """Adapts a reporting Table to Qt's item model interface."""

    def __init__(self, table: Table, parent: QTableView) -> None:
        super().__init__(parent)
        self.table = table

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table.header)

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Qt.DisplayRole
    ) -> Any:
        column_groups = self.table.groups
        if orientation != Qt.Horizontal or role != Qt.DisplayRole:
            return None
        is_grouped = len(set(column_groups[1:])) > 1
        return (
            f"{column_groups[section]}\n{self.table.header[section]}"
            if is_grouped
            else self.table.header[section]
        )

    def data(self, index: QModelIndex, role: int = Qt.DisplayRole) -> Any:
        cell = self.table.rows[index.row()][index.column()]
        if role == Qt.DisplayRole:
            return cell.full_text
        if role == Qt.TextAlignmentRole and index.column() >= self.table.text_column_count:
            return int(Qt.AlignRight | Qt.AlignVCenter)
        if role == Qt.DecorationRole and cell.color:
            return create_swatch_icon(cell.color)
        if role == Qt.FontRole and cell.is_best:
            bold_font = QFont()
            bold_font.setBold(True)
            return bold_font
        if role == Qt.BackgroundRole and (cell.is_best or cell.shade >= 0.001):
            background_color = QColor(ACCENT_COLOR)
            background_color.setAlphaF(0.13 if cell.is_best else 0.06 + 0.5 * cell.shade**0.5)
            return background_color
        return None


class TableView(QTableView):
    """Displays a Table, and calls `on_click` with the clicked row and cell."""

    def __init__(self, table: Table, on_click: Callable[[list[Cell], Cell], None]) -> None:
        super().__init__()
        self._table_model = _TableModel(table, self)
        self._results: Results | None = None
        self.title_label = create_label(bold=True)
        self.title_label.setMinimumWidth(1)
        self.setModel(self._table_model)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setSelectionMode(QTableView.SingleSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(1)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setMinimumSectionSize(20)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.Fixed)
        self.horizontalHeader().setResizeContentsPrecision(60)
        self.viewport().setCursor(Qt.PointingHandCursor)
        self.setContextMenuPolicy(Qt.CustomContextMenu)
        self.customContextMenuRequested.connect(self._show_context_menu)
        self.clicked.connect(
            lambda model_index: on_click(
                self.table.rows[model_index.row()],
                self.table.rows[model_index.row()][model_index.column()],
            )
        )

    @property
    def table(self) -> Table:
        return self._table_model.table

    def show_table(self, table: Table, results: Results) -> None:
        """Display `table`, which must have the same columns as the current one.

        The scroll position is preserved if the title and the row count are unchanged.
        """
        needs_reset = (table.title, len(table.rows)) != (self.table.title, len(self.table.rows))
        if needs_reset:
            self._table_model.beginResetModel()
        self._table_model.table = table
        if needs_reset:
            self._table_model.endResetModel()
        self.title_label.setText(table.title)
        self.title_label.setToolTip(format_tooltip(table.title))
        self._results = results
        self.resizeColumnsToContents()
        header_width = self.horizontalHeader().length()
        self.setFixedWidth(
            header_width + self.verticalScrollBar().sizeHint().width() + 2 * self.frameWidth()
        )
        self.viewport().update()

    def copy_table(self, format_name: str) -> None:
        """Copy the table. `format_name` is a key of `CLIPBOARD_FORMATTERS`."""
        if self._results is not None:
            QApplication.clipboard().setText(
                CLIPBOARD_FORMATTERS[format_name]([self.table], self._results)
            )

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.Copy):
            self.copy_table("TSV")
        elif event.key() in (Qt.Key_Return, Qt.Key_Enter) and self.currentIndex().isValid():
            self.clicked.emit(self.currentIndex())
        else:
            super().keyPressEvent(event)

    def _show_context_menu(self, position: QPoint) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WA_DeleteOnClose)
        for format_name in CLIPBOARD_FORMATTERS:
            menu.addAction(
                f"Copy as {format_name}",
                lambda format_name=format_name: self.copy_table(format_name),
            )
        menu.popup(self.viewport().mapToGlobal(position))
