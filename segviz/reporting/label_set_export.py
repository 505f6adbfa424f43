"""Export of a label set as an editable TOML or CSV file."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.mappings import IDENTITY_MAPPING
from segviz.reporting.suffix_validation import validate_suffix
from segviz.reporting.tables.table_writers import format_delimited_rows
from segviz.utils.atomic_output import create_atomic_output
from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike
from segviz.utils.serialization import read_toml
from segviz.utils.text_formatting import format_list


def save_label_set(
    labels: LabelSet, output_path: Path, input_paths: Iterable[PathLike] = ()
) -> None:
    """Write `labels`, unless that would drop settings or overwrite a project file."""
    validate_suffix(output_path, (".toml", ".csv"))
    suffix = output_path.suffix.lower()
    if suffix == ".csv" and (unsupported_keys := _list_keys_without_csv_column(labels)):
        raise SegvizError(
            f"CSV would lose the {format_list(unsupported_keys)} of {labels.name}; write .toml",
            source=output_path,
        )
    if suffix == ".toml" and output_path.is_file() and "truth" in read_toml(output_path):
        raise SegvizError("is a segviz project; choose another name", source=output_path)
    with create_atomic_output(output_path, input_paths) as temporary_path:
        if suffix == ".toml":
            temporary_path.write_bytes(msgspec.toml.encode(labels))
        else:
            temporary_path.write_text(format_delimited_rows(_build_csv_rows(labels)), "utf-8")


def _list_keys_without_csv_column(labels: LabelSet) -> list[str]:
    """Return the keys that affect scores, and that `labels` sets but a CSV cannot hold."""
    settings_by_key = {
        "aliases": labels.aliases,
        "groups": labels.groups,
        "ignore_others": labels.ignore_others,
        "min_instance_size": labels.min_instance_size,
        "truth_numbering": labels.truth_numbering != IDENTITY_MAPPING.name,
        "prediction_numbering": labels.prediction_numbering != IDENTITY_MAPPING.name,
    }
    return [setting_key for setting_key, setting_value in settings_by_key.items() if setting_value]


def _build_csv_rows(labels: LabelSet) -> list[list[object]]:
    csv_rows: list[list[object]] = [["id", "name", "color", "tau", "stuff", "ground", "ignore"]]
    for label_class, is_ground in zip(labels.classes, labels.ground, strict=True):
        flag_texts = ["yes" if flag else "" for flag in (label_class.stuff, is_ground, False)]
        csv_rows.append(
            [label_class.id, label_class.name, label_class.color, label_class.tau, *flag_texts]
        )
    return csv_rows + [
        [ignored_id, "Unlabeled", "", "", "", "", "yes"] for ignored_id in labels.ignore
    ]
