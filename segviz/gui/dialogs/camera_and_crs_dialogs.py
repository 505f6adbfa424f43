"""The single-field dialogs that name a saved camera and assign a CRS."""

from PyQt5.QtWidgets import QLineEdit, QWidget

from segviz.datasets.loading.georeference import parse_crs_option
from segviz.gui.dialogs.form_widgets import FormDialog
from segviz.gui.state.session import Session
from segviz.spatial.camera import STANDARD_VIEWS
from segviz.utils.errors import SegvizError
from segviz.utils.text_formatting import format_list, make_unique_name


class SaveCameraDialog(FormDialog):
    """Stores the current camera in the project under a name."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent, "Save camera", "Save")
        self._session = session
        self.name_edit = QLineEdit(make_unique_name("Camera", session.named_cameras))
        self.name_edit.selectAll()
        self.add_field("Name", self.name_edit)
        self.name_edit.setFocus()

    def submit_form(self) -> None:
        if (camera_name := self.name_edit.text().strip()) in ("", *STANDARD_VIEWS):
            raise SegvizError(
                f"The name must not be empty or one of {format_list(STANDARD_VIEWS)}."
            )
        self._session.set_or_delete_named_camera(camera_name, self._session.camera)
        self.accept()


class CrsDialog(FormDialog):
    """Overrides the coordinate reference system of the ground truth."""

    def __init__(self, parent: QWidget, session: Session) -> None:
        super().__init__(parent, "Assign CRS", "Assign")
        self._session = session
        self.crs_edit = QLineEdit(session.project.crs)
        self.crs_edit.setPlaceholderText("From the files, or a code such as EPSG:2154")
        self.add_field("Ground-truth CRS", self.crs_edit)
        self.crs_edit.setFocus()

    def submit_form(self) -> None:
        crs_text = self.crs_edit.text().strip()
        if crs_text:
            parse_crs_option(crs_text)  # raises if the CRS is invalid
        self._session.edit_project(lambda project: project.replace(crs=crs_text))
        self.accept()
