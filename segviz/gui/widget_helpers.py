"""Small shared widgets and layout helpers. They display text literally, never as markup."""

import html
from collections.abc import Callable, Iterable
from typing import Any

from PyQt5 import sip
from PyQt5.QtCore import QLocale, QSignalBlocker, Qt
from PyQt5.QtGui import QColor, QIcon, QImage, QPainter, QPalette, QPixmap
from PyQt5.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QDoubleSpinBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from segviz.utils.arrays import Array


def create_label(
    text: str = "", bold: bool = False, muted: bool = False, wrap: bool = False
) -> QLabel:
    label = QLabel()
    label.setTextFormat(Qt.PlainText)
    label.setText(text)
    label.setWordWrap(wrap)
    if muted:
        label.setForegroundRole(QPalette.PlaceholderText)
    if bold:
        font = label.font()
        font.setBold(True)
        label.setFont(font)
    return label


def escape_mnemonics(text: str) -> str:
    """Escape "&" in `text`, which marks a mnemonic in menus, tabs and buttons."""
    return text.replace("&", "&&")


def format_tooltip(text: str) -> str:
    """Return `text` as escaped rich text, so that a tooltip wraps it and shows it literally."""
    return f"<qt>{html.escape(text)}</qt>" if text else ""


def create_button(text: str, on_click: Callable[[], object], tooltip_text: str = "") -> QPushButton:
    button = QPushButton(text)
    button.setAutoDefault(False)
    button.setToolTip(format_tooltip(tooltip_text))
    button.clicked.connect(lambda: on_click())
    return button


def create_spin_box(
    min_value: float, max_value: float, decimal_places: int = 2, unit_suffix: str = ""
) -> QDoubleSpinBox:
    spin_box = QDoubleSpinBox()
    spin_box.setLocale(QLocale.c())
    spin_box.setDecimals(decimal_places)
    spin_box.setRange(min_value, max_value)
    spin_box.setSuffix(unit_suffix)
    spin_box.setKeyboardTracking(False)
    spin_box.setStepType(QDoubleSpinBox.AdaptiveDecimalStepType)
    return spin_box


def create_hbox(*layout_items: QWidget | QLayout | None, margin_pixels: int = 0) -> QHBoxLayout:
    """Return a horizontal layout of `layout_items`, in which None adds a stretch."""
    layout = QHBoxLayout()
    _populate_layout(layout, layout_items, margin_pixels)
    return layout


def create_vbox(*layout_items: QWidget | QLayout | None, margin_pixels: int = 0) -> QVBoxLayout:
    """Return a vertical layout of `layout_items`, in which None adds a stretch."""
    layout = QVBoxLayout()
    _populate_layout(layout, layout_items, margin_pixels)
    return layout


def wrap_in_widget(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def wrap_in_scroll_area(layout: QLayout) -> QScrollArea:
    """Return a frameless scroll area for a `layout` that may not fit on a small screen."""
    scroll_area = QScrollArea()
    scroll_area.setFrameShape(QScrollArea.NoFrame)
    scroll_area.setWidgetResizable(True)
    scroll_area.setWidget(wrap_in_widget(layout))
    return scroll_area


def clear_layout(layout: QLayout) -> None:
    """Remove all items from `layout`, and delete their widgets."""
    while (layout_item := layout.takeAt(0)) is not None:
        if widget := layout_item.widget():
            widget.hide()
            widget.deleteLater()


def create_swatch_icon(color: str) -> QIcon:
    pixmap = QPixmap(28, 28)
    pixmap.fill(QColor(color))
    with QPainter(pixmap) as painter:
        painter.setPen(QColor(128, 128, 128, 140))
        painter.drawRect(0, 0, 27, 27)
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Selected)  # prevents Qt from tinting it in a selected row
    return icon


def to_qimage(pixels: Array, pixel_ratio: float = 1.0) -> QImage:
    """Return a QImage that shares the memory of `pixels`, which the caller must keep alive.

    `pixels` has shape (height, width), and each element holds the bytes R, G, B and 255.
    """
    image = QImage(
        sip.voidptr(pixels.ctypes.data),
        pixels.shape[1],
        pixels.shape[0],
        pixels.strides[0],
        QImage.Format_RGBX8888,
    )
    image.setDevicePixelRatio(pixel_ratio)
    return image


class ValueComboBox(QComboBox):
    """A combo box of (value, title) pairs. Only user input calls `on_selected`."""

    def __init__(
        self, on_selected: Callable[[Any], object] | None = None, min_characters: int = 8
    ) -> None:
        super().__init__()
        self._value_title_pairs: list[tuple[Any, str]] = []
        self.setSizeAdjustPolicy(QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(min_characters)
        self.setMaxVisibleItems(24)
        if on_selected:
            self.activated.connect(
                lambda item_index: on_selected(self._value_title_pairs[item_index][0])
            )

    @property
    def value(self) -> Any:
        return self._value_title_pairs[self.currentIndex()][0] if self.currentIndex() >= 0 else None

    def set_options(self, value_title_pairs: Iterable[tuple[Any, str]], value: Any = None) -> None:
        """Set the (value, title) pairs, and select `value`; None keeps the current value.

        The first item is selected if that value is not among `value_title_pairs`.
        """
        selected_value = self.value if value is None else value
        new_pairs = list(value_title_pairs)
        with QSignalBlocker(self):
            if new_pairs != self._value_title_pairs:
                self._value_title_pairs = new_pairs
                self.clear()
                self.addItems([title for _, title in new_pairs])
                self.view().setMinimumWidth(min(600, self.view().sizeHintForColumn(0) + 30))
            option_values = [option_value for option_value, _ in new_pairs]
            self.setCurrentIndex(
                option_values.index(selected_value) if selected_value in option_values else 0
            )


def _populate_layout(
    layout: QBoxLayout, layout_items: Iterable[QWidget | QLayout | None], margin_pixels: int
) -> None:
    layout.setContentsMargins(margin_pixels, margin_pixels, margin_pixels, margin_pixels)
    layout.setSpacing(5)
    for layout_item in layout_items:
        if layout_item is None:
            layout.addStretch()
        elif isinstance(layout_item, QLayout):
            layout.addLayout(layout_item)
        else:
            layout.addWidget(layout_item)


class MessageBanner(QFrame):
    """A message with one button, tinted with `rgb_color` ("R, G, B"). Hidden when empty."""

    def __init__(
        self, rgb_color: str, button_text: str, on_click: Callable[[], object] | None = None
    ) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.setStyleSheet(
            f"#banner {{ background: rgba({rgb_color}, 0.16); border-left: 3px solid "
            f"rgb({rgb_color}) }}"
        )
        self.message_label = create_label(wrap=True)
        self.button = create_button(button_text, on_click or self.hide)
        self.message_label.setTextInteractionFlags(Qt.TextSelectableByMouse)
        layout = create_hbox(self.message_label, self.button, margin_pixels=3)
        layout.setContentsMargins(10, 3, 3, 3)
        layout.setStretch(0, 1)
        self.setLayout(layout)
        self.hide()

    def show_message(self, message: str) -> None:
        self.message_label.setText(message)
        self.setVisible(bool(message))
