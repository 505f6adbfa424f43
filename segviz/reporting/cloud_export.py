"""Export of a scene's points with result fields, or of its labels, by file suffix."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from segviz.core.scene import Scene
from segviz.evaluation.extension_prerequisites import find_unmet_prerequisite
from segviz.evaluation.quantity_slices import compute_quantity_values
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.plugin.extension_types import Quantity, Reader, Writer
from segviz.plugin.registry import Registry
from segviz.reporting.suffix_validation import validate_suffix
from segviz.utils.arrays import Array
from segviz.utils.atomic_output import create_atomic_output
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.filesystem import PathLike
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import make_unique_name


def get_cloud_writers(registry: Registry) -> dict[str, Writer]:
    """Return the writers that have `write_cloud`, by suffix."""
    return {
        suffix: writer
        for writer in registry.get_extensions(Writer).values()
        if writer.write_cloud
        for suffix in writer.suffixes
    }


def get_label_writers(registry: Registry) -> dict[str, Writer]:
    """Return the writers that have `write_labels`, by suffix."""
    return {
        suffix: writer
        for writer in registry.get_extensions(Writer).values()
        if writer.write_labels
        for suffix in writer.suffixes
    }


def _select_writer(
    output_path: Path, writers_by_suffix: Mapping[str, Writer], registry: Registry
) -> Writer:
    """Return the writer for the suffix of `output_path`.

    A compound suffix that only the format's reader lists, such as .copc.laz, is rejected.
    """
    validate_suffix(output_path, writers_by_suffix)
    suffix = output_path.suffix.lower()
    writer = writers_by_suffix[suffix]
    reader = registry.get_extensions(Reader).get(writer.name)
    for reader_suffix in reader.suffixes if reader else ():
        if reader_suffix not in writer.suffixes and output_path.name.lower().endswith(
            reader_suffix
        ):
            raise SegvizError(
                f"{reader_suffix} cannot be written; use plain {suffix}", source=output_path
            )
    return writer


def save_cloud(
    evaluation: SceneEvaluation,
    registry: Registry,
    output_path: Path,
    input_paths: tuple[PathLike, ...] = (),
) -> None:
    """Write the scene's points with the fields of `compute_cloud_fields`, atomically."""
    write_cloud = _select_writer(output_path, get_cloud_writers(registry), registry).write_cloud
    assert write_cloud is not None
    with create_atomic_output(
        output_path, (*input_paths, *evaluation.scene.origin.files)
    ) as temporary_path:
        write_cloud(evaluation.scene, compute_cloud_fields(evaluation, registry), temporary_path)


def compute_cloud_fields(evaluation: SceneEvaluation, registry: Registry) -> dict[str, Array]:
    """Return each source's class ids and the quantities with `in_cloud`, by field name."""
    scene = evaluation.scene
    cloud_quantities = [
        quantity for quantity in registry.get_extensions(Quantity).values() if quantity.in_cloud
    ]

    def compute_quantities(model_name: str) -> dict[str, Array]:
        applicable_quantities = [
            quantity for quantity in cloud_quantities if quantity.per_model == (model_name != TRUTH)
        ]
        return {
            quantity.name: _to_storable_dtype(
                compute_quantity_values(quantity, evaluation, model_name)
            )
            for quantity in applicable_quantities
            if not find_unmet_prerequisite(quantity, evaluation, model_name)
        }

    cloud_fields = {"truth_class": scene.labels.to_ids(scene.truth)}
    for model_name, field_prefix in build_field_prefixes(evaluation.models).items():
        cloud_fields[f"{field_prefix}_class"] = scene.labels.to_ids(scene.classes(model_name))
        cloud_fields |= {
            f"{field_prefix}_{quantity_name}": quantity_values
            for quantity_name, quantity_values in compute_quantities(model_name).items()
        }
    return cloud_fields | compute_quantities(TRUTH)


def build_field_prefixes(model_names: Sequence[str]) -> dict[str, str]:
    """Return a unique field name prefix for each model.

    Field names must be ASCII without spaces in PLY, and at most 32 bytes long in LAS.
    """
    prefixes_by_model: dict[str, str] = {}
    for model_name in model_names:
        # Non-ASCII letters are replaced by their code points, so that names stay distinct.
        ascii_name = re.sub(r"[^\W\x00-\x7f]", lambda match: f"u{ord(match[0]):x}", model_name)
        prefix = re.sub(r"\W+", "_", ascii_name, flags=re.ASCII).strip("_") or "model"
        short_prefix = prefix if len(prefix) < 20 else f"{prefix[:8]}_{prefix[-10:]}"
        prefixes_by_model[model_name] = make_unique_name(
            short_prefix, {TRUTH, *prefixes_by_model.values()}
        )
    return {
        model_name: prefix.replace(" ", "_") for model_name, prefix in prefixes_by_model.items()
    }


def _to_storable_dtype(field_values: Array) -> Array:
    return field_values.view(np.uint8) if field_values.dtype == bool else field_values


def save_labels(
    scene: Scene,
    model_name: str,
    registry: Registry,
    output_path: Path,
    input_paths: tuple[PathLike, ...] = (),
) -> None:
    """Write the label ids of `model_name`, in the point order of the ground truth."""
    write_labels = _select_writer(output_path, get_label_writers(registry), registry).write_labels
    assert write_labels is not None
    with (
        create_atomic_output(output_path, (*input_paths, *scene.origin.files)) as temporary_path,
        prefix_errors(output_path),
    ):
        write_labels(scene, scene.labels.to_ids(scene.classes(model_name)), temporary_path)
