"""Creation of the viewer's window, in a new Qt application or in the running one."""

import ctypes
import os
import sys
import traceback
from pathlib import Path
from types import TracebackType

from PyQt5.QtCore import QEventLoop, QLibraryInfo, Qt, QThread, QtMsgType, qInstallMessageHandler
from PyQt5.QtGui import QGuiApplication
from PyQt5.QtWidgets import QApplication

from segviz.api.workspace import Workspace
from segviz.datasets.scene_source_protocols import SceneSource
from segviz.gui.main_window import MainWindow
from segviz.plugin.registry import Registry
from segviz.utils.errors import SegvizError, format_exception_message
from segviz.utils.system_info import has_display

_X11_LIBRARY_PACKAGES = (
    "libgl1 libfontconfig1 libdbus-1-3 libxkbcommon-x11-0 libxcb-icccm4 libxcb-image0 "
    "libxcb-keysyms1 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0"
)

_retained_objects: list[object] = []  # Qt deletes objects that Python does not reference


def open_window(
    registry: Registry,
    workspace: Workspace | None = None,
    source: SceneSource | None = None,
    project_path: Path | None = None,
    block: bool | None = None,
) -> MainWindow:
    """Create and show a main window, and load `workspace` in it if one is given.

    `source` provides in-memory scenes, and `project_path` is the workspace's project file. If
    `block` is None, the call blocks only if segviz created the application and no event loop is
    running.
    """
    if QApplication.instance() is None:
        _retained_objects.append(_start_application())
    window = MainWindow(
        registry, owns_application=isinstance(QApplication.instance(), _OwnedApplication)
    )
    _retained_objects.append(window)
    window.closed.connect(lambda: _retained_objects.remove(window))
    if workspace is not None:
        window.session.open_workspace(workspace, source, project_path)
    window.show()
    is_event_loop_running = QThread.currentThread().loopLevel() > 0 or _is_ipython_qt_loop_active()
    if block or (block is None and window.owns_application and not is_event_loop_running):
        _wait_until_closed(window)
    return window


class _OwnedApplication(QApplication):
    """A QApplication that segviz created, as opposed to one that a host program created."""


def _start_application() -> QApplication:
    """Create the Qt application. Raise SegvizError if the display or a library is missing."""
    if not has_display() and not os.environ.get("QT_QPA_PLATFORM"):
        raise SegvizError(
            "no display is available; use `segviz render` or `segviz report`, which need none"
        )
    xcb_plugin_path = Path(
        QLibraryInfo.location(QLibraryInfo.PluginsPath), "platforms", "libqxcb.so"
    )
    if xcb_plugin_path.exists() and os.environ.get("QT_QPA_PLATFORM", "xcb") == "xcb":
        try:
            ctypes.CDLL(str(xcb_plugin_path))
        except OSError as error:
            raise SegvizError(
                f"Qt cannot start ({error}); on Debian or Ubuntu, run: "
                f"sudo apt-get install {_X11_LIBRARY_PACKAGES}"
            ) from None
    QApplication.setAttribute(Qt.AA_EnableHighDpiScaling)
    QApplication.setAttribute(Qt.AA_UseHighDpiPixmaps)
    QGuiApplication.setHighDpiScaleFactorRoundingPolicy(
        Qt.HighDpiScaleFactorRoundingPolicy.PassThrough
    )
    qInstallMessageHandler(_exit_on_fatal_qt_message)
    application = _OwnedApplication(["segviz"])
    qInstallMessageHandler(None)
    application.setStyle("Fusion")
    return application


def _exit_on_fatal_qt_message(
    message_type: QtMsgType, log_context: object, message: str | None
) -> None:
    """Print an error and exit with status 1, since Qt aborts if it cannot open the display."""
    if message_type == QtMsgType.QtFatalMsg:
        print(
            f"segviz: error: cannot open the display {os.environ.get('DISPLAY', '')}",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)


def _is_ipython_qt_loop_active() -> bool:
    ipython_shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return str(getattr(ipython_shell, "active_eventloop", "")).startswith("qt")


def _wait_until_closed(window: MainWindow) -> None:
    """Run an event loop until `window` closes, then shut down its background jobs."""

    def report_uncaught_exception(
        error_type: type[BaseException], error: BaseException, error_traceback: TracebackType | None
    ) -> None:
        """Display `error`. Without this hook, PyQt aborts the process and loses unsaved work."""
        if isinstance(error, KeyboardInterrupt):
            window.close()
        else:
            traceback.print_exception(error)
            window.session.report_error_message(
                "Internal error: " + format_exception_message(error)
            )

    event_loop = QEventLoop()
    previous_excepthook = sys.excepthook
    window.closed.connect(event_loop.quit)
    sys.excepthook = report_uncaught_exception
    try:
        event_loop.exec()
    finally:
        sys.excepthook = previous_excepthook
        window.session.jobs.shut_down()
