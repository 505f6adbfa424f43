"""Writes a synthetic dataset as input files for one generated test case.

Containers, directory layout, file names, row order, coordinate frame and unrelated files are
random.

A *variant* is a function that modifies a `CaseWriter` before it writes, and returns False if it
does not apply. A *fault* is a variant that segviz may reject. Faults are injected only if the files
contain enough information to detect them; for example, shuffling a constant prediction is
undetectable.
"""

from dataclasses import dataclass, field

import numpy as np
from helpers.synthetic_data import write_text_file
from input_generator.container_writers import CONTAINERS
from input_generator.synthetic_dataset import TAU, UNLABELED
from scipy.spatial.transform import Rotation

SCENE_NAMES = (
    "tile_1", "tile_10", "log-yard", "Results Hall", "las_vegas", "drive_out", "notes 2",
    "scene0011_00", "Zürich.2", "a", "b=1", "07",
)  # fmt: skip
UTM_ORIGIN = np.array([627_000.0, 4_841_000.0, 100.0])


@dataclass
class GeneratedCase:
    """The command-line arguments of one case, and the expectations for its result."""

    arguments: list = field(default_factory=list)
    variants: list = field(default_factory=list)  # the names of all variants, including faults
    faults: list = field(default_factory=list)
    # By regular expression: the function that a user would apply after a matching error message.
    fixes_by_message: dict = field(default_factory=dict)
    has_labels_option: bool = True
    has_coordinates: bool = False
    distance_tolerance: float = 1e-6
    optional_calibration: set = field(default_factory=set)  # models whose NLL may be absent

    def replace_argument(self, old_argument, new_argument):
        self.arguments[self.arguments.index(old_argument)] = new_argument


@dataclass
class SourceFormat:
    """The file format, naming and coordinate frame of one source."""

    container_name: str
    file_ids: np.ndarray  # the file id of each class, followed by that of unlabeled points
    field_name: str
    directory: str
    name_suffix: str = ""
    row_order: str = "same"
    transform_name: str = "none"
    extra_field_name: str = ""
    meters_per_unit: float = 1.0
    project_points: object = None  # converts local meters to the file's coordinates
    custom_writer: object = None  # called with (path, ids, points, scene_index, rows)
    id_overrides: dict = field(default_factory=dict)  # by scene index: a mask and its file ids
    clouds: list = field(default_factory=list)  # for each scene, the source's points and classes

    @property
    def has_points(self):
        return CONTAINERS[self.container_name].has_points

    @property
    def has_named_fields(self):
        return CONTAINERS[self.container_name].has_named_fields


def choose_random(rng, choices):
    choices = list(choices)
    return choices[rng.integers(len(choices))]


class CaseWriter:
    """Selects a random format for each source of `dataset`, and writes the files."""

    def __init__(self, dataset, rng):
        self.dataset = dataset
        self.rng = rng
        self.case = GeneratedCase()
        self.scene_names = list(rng.choice(SCENE_NAMES, len(dataset.scenes), replace=False))
        self.directory_layout = choose_random(rng, ["flat", "flat", "sequences", "per scene"])
        self.origin = choose_random(rng, [np.zeros(3), UTM_ORIGIN])
        self.options = [f"--tau={TAU}"]
        self.post_write_hooks = []  # called after the files are written
        self.custom_writers = {}  # by directory, for sources in a framework's layout
        self.reservations = set()  # the models and aspects that a variant has modified
        label_spec = dataset.label_spec
        unlabeled_id = -1 if label_spec.unlabeled_id is None else label_spec.unlabeled_id
        self.file_ids = np.array([*label_spec.ids, unlabeled_id])
        self.truth_format = self._generate_format(
            "truth", ["label", "classification", "Class"], ["", "_gt"]
        )
        self.model_formats = {
            model_name: self._generate_model_format(model_name) for model_name in dataset.models
        }
        has_unlabeled_points = any((scene.truth == UNLABELED).any() for scene in dataset.scenes)
        # Id 0 needs a label set: LAS defines it as unclassified, and otherwise it is ambiguous.
        is_label_set_optional = 0 not in label_spec.ids and not has_unlabeled_points
        if is_label_set_optional and rng.random() < 0.3:
            self.case.has_labels_option = False

    def _generate_format(self, directory, field_names, name_suffixes):
        container_name = choose_random(self.rng, CONTAINERS)
        field_name = (
            "classification" if container_name == "las" else choose_random(self.rng, field_names)
        )
        return SourceFormat(
            container_name,
            self.file_ids,
            field_name,
            directory,
            choose_random(self.rng, name_suffixes),
        )

    def _generate_model_format(self, model_name):
        rng = self.rng
        field_names = ["label", "pred", "PredictedClassification", "scalar_Prediction"]
        source_format = self._generate_format(
            model_name, field_names, ["", "_pred", ".laz", "_classified"]
        )
        if source_format.has_points and self.truth_format.has_points:
            source_format.row_order = choose_random(rng, ["same", "shuffled", "sorted"])
        if source_format.has_points and source_format.row_order == "same":
            source_format.transform_name = choose_random(
                rng, ["none", "none", "small shift", "centered", "rotated", "rounded"]
            )
        if source_format.has_named_fields and source_format.container_name != "las":
            source_format.extra_field_name = choose_random(
                rng, ["", "", "pred_correct", "intensity"]
            )
        return source_format

    def reserve_model(self, min_accuracy=0.0, predicate=lambda source_format: True):
        """Reserve an unmodified model that meets both conditions; return its name or None."""
        for model_name, accuracy in self.dataset.models.items():
            is_accurate_enough = not min_accuracy or (
                not isinstance(accuracy, str) and accuracy >= min_accuracy
            )
            if (
                is_accurate_enough
                and model_name not in self.reservations
                and predicate(self.model_formats[model_name])
            ):
                self.reservations.add(model_name)
                return model_name
        return None

    def reserve_aspect(self, aspect):
        """Reserve `aspect` for one variant, and return whether it was available."""
        is_available = aspect not in self.reservations
        self.reservations.add(aspect)
        return is_available

    def has_enough_points_per_class(self):
        """Return whether every class has at least 12 ground-truth points."""
        return (
            self.dataset.compute_confusion_matrix(next(iter(self.model_formats))).sum(axis=1) >= 12
        ).all()

    def require_label_set(self):
        """Make the case pass `--labels`; return False if a fault requires its absence."""
        if "label set" in self.reservations and not self.case.has_labels_option:
            return False
        self.reservations.add("label set")
        self.case.has_labels_option = True
        return True

    def set_truth_container(self, container_name):
        """Set the ground truth's container; return False if a variant may depend on it."""
        if self.case.faults or not self.reserve_aspect("truth container"):
            return False
        self.truth_format.container_name = container_name
        if container_name == "las":
            self.truth_format.field_name = "classification"
        return True

    def build_path(self, source_format, scene_index, name_suffix=None, file_extension=None):
        scene_name = self.scene_names[scene_index]
        name_suffix = source_format.name_suffix if name_suffix is None else name_suffix
        file_extension = file_extension or CONTAINERS[source_format.container_name].suffix
        subdirectories = {
            "flat": "",
            "sequences": f"0{scene_index % 2}/",
            "per scene": f"{scene_name}/",
        }
        return (
            f"{source_format.directory}/{subdirectories[self.directory_layout]}{scene_name}"
            f"{name_suffix}{file_extension}"
        )

    def write_case(self):
        self.case.has_coordinates |= self.truth_format.has_points
        for scene_index, scene in enumerate(self.dataset.scenes):
            self.write_source_file(self.truth_format, scene_index, scene.truth)
            for model_name, source_format in self.model_formats.items():
                self.write_source_file(source_format, scene_index, scene.predictions[model_name])
        self._write_unrelated_files()
        self.case.arguments = [
            "truth",
            *self.model_formats,
            *self.options,
            *self._build_label_arguments(),
        ]
        for post_write_hook in self.post_write_hooks:
            post_write_hook()
        return self.case

    def write_source_file(self, source_format, scene_index, class_indices, path=None):
        scene = self.dataset.scenes[scene_index]
        if source_format.directory in self.custom_writers:
            self.custom_writers[source_format.directory](
                self.scene_names[scene_index], scene.points, class_indices
            )
            return
        path = path or self.build_path(source_format, scene_index)
        points, class_indices = (
            source_format.clouds[scene_index]
            if source_format.clouds
            else (scene.points, class_indices)
        )
        row_order = self._generate_row_order(source_format, points)
        # E57 is always in meters.
        meters_per_unit = (
            1 if "e57" in source_format.container_name else source_format.meters_per_unit
        )
        points = (
            self._transform_points(points + self.origin, source_format)[row_order] / meters_per_unit
        )
        if source_format.project_points:
            points = source_format.project_points(points - self.origin)
        point_file_ids = source_format.file_ids[class_indices]
        if scene_index in source_format.id_overrides:
            override_mask, file_id = source_format.id_overrides[scene_index]
            point_file_ids[override_mask] = file_id
        extra_fields = {}
        if source_format.extra_field_name == "pred_correct":
            extra_fields = {"pred_correct": (class_indices == scene.truth).astype(int)[row_order]}
        elif source_format.extra_field_name == "intensity":
            extra_fields = {"intensity": row_order % 200}
        elif source_format.extra_field_name == "truth":
            extra_fields = {
                self.get_truth_field_name(source_format): self.file_ids[scene.truth][row_order]
            }
        if source_format.custom_writer:
            source_format.custom_writer(
                path, point_file_ids[row_order], points, scene_index, row_order
            )
        else:
            CONTAINERS[source_format.container_name].write(
                path, point_file_ids[row_order], points, source_format.field_name, extra_fields
            )

    def get_truth_field_name(self, source_format):
        return "classification" if source_format.container_name == "las" else "label"

    def _generate_row_order(self, source_format, points):
        if source_format.row_order == "sorted":
            return np.argsort(points[:, 1], kind="stable")
        point_count = len(points)
        return (
            self.rng.permutation(point_count)
            if source_format.row_order == "shuffled"
            else np.arange(point_count)
        )

    def _transform_points(self, points, source_format):
        if source_format.transform_name == "rotated":
            return Rotation.from_euler("z", 33, degrees=True).apply(points - points.mean(axis=0))
        if source_format.transform_name == "rounded":
            return points.round(1)
        shift_by_name = {
            "none": 0,
            "small shift": 0.03,
            "centered": -points.mean(axis=0),
            "large shift": (2, -1, 3),
        }
        return points + shift_by_name[source_format.transform_name]

    def _build_label_arguments(self):
        label_spec = self.dataset.label_spec
        if not self.case.has_labels_option:
            return []
        if label_spec.class_names:
            csv_lines = [
                f"{class_id},{class_name},"
                for class_id, class_name in zip(label_spec.ids, label_spec.class_names, strict=True)
            ]
            csv_lines += (
                [] if label_spec.unlabeled_id is None else [f"{label_spec.unlabeled_id},None,yes"]
            )
            write_text_file("classes.csv", "\n".join(["id,name,ignore", *csv_lines]))
        return ["--labels", label_spec.labels_option]

    def _write_unrelated_files(self):
        text_by_file_name = {
            "README.txt": "Run 3, with 2 passes.\n",
            "log.txt": "0.93\n0.71\n0.64\n",
            "metrics.csv": "epoch,miou\n1,0.4\n2,0.5\n",
            "config.json": '{"lr": 0.01}',
            "ept.json": '{"bounds": [0, 0, 0, 9, 9, 9], "dataType": "laszip", "schema": []}',
            ".DS_Store": "x",
        }
        for directory in ("truth", *self.model_formats):
            for file_name in self.rng.choice(
                list(text_by_file_name), self.rng.integers(3), replace=False
            ):
                write_text_file(f"{directory}/{file_name}", text_by_file_name[file_name])
