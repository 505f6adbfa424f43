"""Tests that truncated and randomly corrupted files cause no misread and no traceback."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.format_samples import CLOUD_WRITERS, LABEL_IDS, MESH_WRITERS, OTHER_WRITERS, POINTS

import segviz

FILE_WRITERS = {
    file_name: write_file
    for file_name, write_file in (CLOUD_WRITERS | MESH_WRITERS | OTHER_WRITERS).items()
    if "." in file_name
}
FILES_WITHOUT_POINT_COUNT = ("bare.xyz", "named.csv")
CORRUPTION_CASE_COUNT = 30


def try_load_scene(path):
    """Return the file's first scene, or None if a one-line error that names the file rejects it."""
    try:
        return segviz.load(path, scene=segviz.explain(path).scenes[0].name)
    except segviz.SegvizError as error:
        assert str(error).startswith(str(path))
        assert "\n" not in str(error)
        # no library exception name in the message
        assert not re.search(r"[a-z](Error|Exception)\b", str(error))
        return None


@pytest.mark.parametrize(
    "file_name", [file_name for file_name in CLOUD_WRITERS if "." in file_name]
)
def test_load_rejects_truncated_cloud_or_returns_correct_rows(file_name):
    FILE_WRITERS[file_name](file_name)
    original_bytes = Path(file_name).read_bytes()
    rejected_count = 0
    for truncated_size in np.linspace(1, len(original_bytes) - 4, CORRUPTION_CASE_COUNT).astype(
        int
    ):
        path = Path(f"{truncated_size}-{file_name}")
        path.write_bytes(original_bytes[:truncated_size])
        scene = try_load_scene(path)
        if scene is None:
            rejected_count += 1
        elif (
            file_name not in FILES_WITHOUT_POINT_COUNT
        ):  # only a trailing index or padding was removed
            np.testing.assert_allclose(scene.points, POINTS, atol=1e-6)
            assert (scene.labels.to_ids(scene.truth) == LABEL_IDS).all()
        elif scene.points is not None:
            complete_row_count = len(scene) - 1
            np.testing.assert_allclose(
                scene.points[:complete_row_count], POINTS[:complete_row_count]
            )
    assert rejected_count > CORRUPTION_CASE_COUNT // 2


@pytest.mark.parametrize("file_name", FILE_WRITERS)
def test_load_rejects_corrupt_file_or_returns_renderable_scene(file_name):
    FILE_WRITERS[file_name](file_name)
    original_bytes = Path(file_name).read_bytes()
    rng = np.random.default_rng(0)
    for case_index in range(CORRUPTION_CASE_COUNT):
        corrupt_bytes = bytearray(original_bytes)
        # Half of the cases corrupt only the header.
        max_offset = min(len(original_bytes), 400) if case_index % 2 else len(original_bytes)
        for byte_offset in rng.integers(0, max_offset, 1 + case_index % 3):
            corrupt_bytes[byte_offset] = rng.choice([0, 255, rng.integers(256)])
        path = Path(f"{case_index}-{file_name}")
        path.write_bytes(corrupt_bytes)
        scene = try_load_scene(path)
        if scene is not None and scene.points is not None and case_index % 5 == 0:
            assert segviz.render(scene, size=(64, 64)).size == (64, 64)
