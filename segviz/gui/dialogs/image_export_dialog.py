"""The dialog that saves an image of the current view or copies it to the clipboard."""

import numpy as np
from PIL import Image
from PyQt5.QtWidgets import QApplication, QDialogButtonBox, QSpinBox, QWidget

from segviz.gui.dialogs import standard_dialogs
from segviz.gui.dialogs.form_widgets import FormDialog
from segviz.gui.state.session import Session
from segviz.gui.widget_helpers import create_hbox, create_label, to_qimage
from segviz.io.label_images import MAX_IMAGE_SIDE_PIXELS
from segviz.rendering.view_image_composition import MIN_IMAGE_SIDE_PIXELS, render_view_image
from segviz.reporting.image_export import IMAGE_SUFFIXES, save_image


class ImageExportDialog(FormDialog):
    """Saves or copies an image of the current view, at a size that the user enters."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent, "Export image", "Save…")
        self._session = session
        self.size_spin_boxes = (QSpinBox(), QSpinBox())
        for spin_box, side_pixels in zip(self.size_spin_boxes, session.view.size, strict=True):
            spin_box.setRange(MIN_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS)
            spin_box.setValue(side_pixels)
        self.add_field(
            "Size (pixels)",
            create_hbox(self.size_spin_boxes[0], create_label("×"), self.size_spin_boxes[1], None),
        )
        self.copy_button = self.button_box.addButton("Copy", QDialogButtonBox.ActionRole)
        self.copy_button.clicked.connect(self._copy_image)

    def submit_form(self) -> None:
        session = self._session
        if output_path := standard_dialogs.prompt_for_save_path(
            self, "Export image", "segviz.png", IMAGE_SUFFIXES
        ):
            self._store_size_and_accept()
            render_scene = session.render_scene
            view = session.view
            protected_paths = session.protected_paths
            session.start_export(
                output_path,
                lambda: save_image(
                    render_view_image(render_scene.get_export_scene(view), view),
                    output_path,
                    [*protected_paths, *render_scene.scene.origin.files],
                ),
            )

    def _copy_image(self) -> None:
        self._store_size_and_accept()
        copy_image_to_clipboard(self._session)

    def _store_size_and_accept(self) -> None:
        self._session.change_view(
            size=(self.size_spin_boxes[0].value(), self.size_spin_boxes[1].value())
        )
        self.accept()


def copy_image_to_clipboard(session: Session) -> None:
    """Render the current view in a background job, and copy the image to the clipboard."""
    render_scene = session.render_scene
    view = session.view

    def set_clipboard_image(image: Image.Image) -> None:
        rgba_pixels = np.array(image.convert("RGBA"))
        QApplication.clipboard().setImage(to_qimage(rgba_pixels).copy())
        session.status_message_posted.emit("Image copied to clipboard")

    session.jobs.start_job(
        "export",
        lambda: render_view_image(render_scene.get_export_scene(view), view),
        set_clipboard_image,
        title="Rendering",
        replace_existing=False,
    )
