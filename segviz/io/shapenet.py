"""Reads ShapeNetPart .seg files, whose part numbers start at 1 within each category."""

from pathlib import Path

import numpy as np

from segviz.core.labels.id_encoding import as_ids
from segviz.core.labels.label_set_loader import load_labels
from segviz.io import text
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import Contents, Request
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef

_LABEL_SET_NAME = "shapenetpart"
CATEGORY_BY_SYNSET = {
    "02691156": "airplane", "02773838": "bag", "02954340": "cap", "02958343": "car",
    "03001627": "chair", "03261776": "earphone", "03467517": "guitar", "03624134": "knife",
    "03636649": "lamp", "03642806": "laptop", "03790512": "motorbike", "03797390": "mug",
    "03948459": "pistol", "04099429": "rocket", "04225987": "skateboard", "04379243": "table",
}  # fmt: skip


def find_synset_id(path: Path) -> str | None:
    """Return the innermost component of `path` that is a category's synset id, or None."""
    return next(
        (
            path_component
            for path_component in reversed(path.absolute().parts)
            if path_component in CATEGORY_BY_SYNSET
        ),
        None,
    )


def read_part_labels(request: Request) -> Contents:
    """Read a .seg file, converting its per-category part numbers to the 50 global part ids."""
    synset_id = find_synset_id(request.path)
    if synset_id is None:
        raise SegvizError("is not in a directory named after a category, such as 02691156")
    part_ids = np.array(load_labels(_LABEL_SET_NAME).groups[CATEGORY_BY_SYNSET[synset_id]])
    part_numbers = as_ids(
        text.read_delimited_text(Request(request.path, glance=request.glance)).fields["label"]
    )
    if part_numbers.min() < 1 or part_numbers.max() > len(part_ids):
        raise SegvizError(
            t"has part numbers {part_numbers.min()} to {part_numbers.max()}, expected 1 to "
            t"{len(part_ids)} for its category; if it uses the ids of all 50 parts, specify "
            t"{OptionRef(layouts={'NAME': 'files'})}"
        )
    return Contents(
        fields={"label": part_ids[part_numbers - 1]}, standards={"label": _LABEL_SET_NAME}
    )


EXTENSIONS = [Reader("shapenet", (), read_part_labels, help="ShapeNetPart labels, numbered from 1")]
