"""The window's light and dark Qt palettes."""

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QColor, QPalette
from PyQt5.QtWidgets import QApplication, QCheckBox, QListWidget, QTreeWidget, QWidget

from segviz.rendering.theme import DARK_THEME, LIGHT_THEME

ACCENT_COLOR = "#1673b8"
# In the dark palette, Qt draws an unchecked box black on black.
_UNCHECKED_INDICATOR_STYLE = "::indicator:unchecked { border: 1px solid #8a939e }"


def apply_theme(window: QWidget, is_dark: bool, is_application_wide: bool) -> None:
    """Apply the light or dark palette to `window`, or to the entire application."""
    palette = _create_palette(is_dark)
    (QApplication if is_application_wide else window).setPalette(palette)
    child_widgets = window.findChildren(QWidget)
    for child_widget in child_widgets:
        if isinstance(child_widget, QCheckBox | QListWidget | QTreeWidget):
            child_widget.setStyleSheet(_UNCHECKED_INDICATOR_STYLE if is_dark else "")
    for child_widget in child_widgets:
        if child_widget.testAttribute(Qt.WA_SetPalette) or child_widget.testAttribute(
            Qt.WA_StyleSheet
        ):
            child_widget.setPalette(palette)  # a style sheet disables palette inheritance


def _create_palette(is_dark: bool) -> QPalette:
    theme = DARK_THEME if is_dark else LIGHT_THEME
    window_color, button_color = ("#22262c", "#30353d") if is_dark else ("#f2f4f6", "#fbfcfd")
    palette = QPalette(QColor(button_color), QColor(window_color))
    roles_by_color = {
        theme.background: [QPalette.Base, QPalette.ToolTipBase],
        window_color: [QPalette.AlternateBase],
        theme.text: [QPalette.Text, QPalette.WindowText, QPalette.ButtonText, QPalette.ToolTipText],
        theme.muted_text: [QPalette.PlaceholderText],
        theme.line: [QPalette.Mid],
        ACCENT_COLOR: [QPalette.Highlight, QPalette.Link],
    }
    for color, color_roles in roles_by_color.items():
        for color_role in color_roles:
            palette.setColor(color_role, QColor(color))
    palette.setColor(QPalette.HighlightedText, QColor("white"))
    for color_role in (QPalette.Text, QPalette.WindowText, QPalette.ButtonText):
        palette.setColor(QPalette.Disabled, color_role, QColor("#6d757e" if is_dark else "#a2a9b1"))
    return palette
