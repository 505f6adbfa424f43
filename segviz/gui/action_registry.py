"""Creation of menu actions, with their shortcuts and their enabled and checked states."""

from collections.abc import Callable

from PyQt5.QtGui import QKeySequence
from PyQt5.QtWidgets import QAction, QMenu

from segviz.gui.widget_helpers import escape_mnemonics

type Predicate = Callable[[], bool]


def is_always_enabled() -> bool:
    return True


class ActionRegistry:
    """Creates menu actions, and keeps their enabled and checked states up to date.

    `default_is_enabled` applies to the actions that have no `is_enabled` predicate.
    """

    def __init__(self, default_is_enabled: Predicate) -> None:
        self.actions: list[QAction] = []
        self.actions_by_id: dict[str, QAction] = {}
        self._default_is_enabled = default_is_enabled
        self._action_predicates: list[tuple[QAction, Predicate, Predicate | None]] = []

    def add_action(
        self,
        menu: QMenu,
        title: str,
        shortcuts: str,
        callback: Callable[[], object],
        is_enabled: Predicate | None = None,
        is_checked: Predicate | None = None,
        action_id: str = "",
    ) -> None:
        """Add an action to `menu`, with the space-separated key sequences `shortcuts`.

        The action is checkable if `is_checked` is given. A nonempty `action_id` is its key in
        `actions_by_id`.
        """
        action = menu.addAction(escape_mnemonics(title))
        action.setToolTip(title)
        self.actions.append(action)
        if action_id:
            self.actions_by_id[action_id] = action
        action.setCheckable(is_checked is not None)
        action.triggered.connect(lambda: callback())
        action.triggered.connect(self.refresh_actions)
        self._action_predicates.append((action, is_enabled or self._default_is_enabled, is_checked))
        self.bind_shortcuts(action, shortcuts)

    def bind_shortcuts(self, action: QAction, shortcuts: str) -> None:
        """Assign those of `shortcuts` that are unused, since Qt disables ambiguous ones."""
        assigned_shortcuts = [
            shortcut for other_action in self.actions for shortcut in other_action.shortcuts()
        ]
        free_shortcuts = [
            shortcut
            for shortcut in map(QKeySequence, shortcuts.split())
            if shortcut not in assigned_shortcuts
        ]
        action.setShortcuts(free_shortcuts)
        if free_shortcuts:
            action.setToolTip(f"{action.toolTip()} ({free_shortcuts[0].toString()})")

    def refresh_actions(self) -> None:
        """Reevaluate the enabled and checked predicates of all actions."""
        for action, is_enabled, is_checked in self._action_predicates:
            action.setEnabled(is_enabled())
            if is_checked is not None and action.isEnabled():
                action.setChecked(is_checked())


def add_dynamic_submenu(
    menu: QMenu, title: str, get_callbacks: Callable[[], dict[str, Callable[[], None]]]
) -> QMenu:
    """Add a submenu that is rebuilt from `get_callbacks` each time it opens."""
    submenu = menu.addMenu(title)

    def populate_submenu() -> None:
        submenu.clear()
        for item_title, callback in get_callbacks().items():
            submenu.addAction(escape_mnemonics(item_title), callback)
        if submenu.isEmpty():
            submenu.addAction("(Empty)").setEnabled(False)

    submenu.aboutToShow.connect(populate_submenu)
    return submenu
