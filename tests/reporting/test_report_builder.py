"""The report's error regions reflect the review's edits and decisions."""

import re
from pathlib import Path

import numpy as np
import pytest
from blake3 import blake3
from helpers.tiled_survey import SHARED_ERROR_SQUARE, write_survey

import segviz
from segviz.core.labels.mappings import IDENTITY_MAPPING
from segviz.datasets.review_decisions_and_edits import LabelEdit, ReviewDecision, ReviewStep
from segviz.datasets.review_log import ReviewLog

DISPUTED_REGION_DESCRIPTION = "169 points of A"


def append_review_step(decision=None, label_edits=()):
    truth_digests = {"t20": blake3(Path("truth/t20.laz").read_bytes()).hexdigest()}
    review_step = ReviewStep(
        "2027-01-01T00:00:00+00:00", "brush", truth_digests, decision, label_edits
    )
    ReviewLog.open_or_create(Path("segviz.review.jsonl")).append_entry(review_step)


def read_region_captions(cli, options=""):
    cli(f"report segviz.toml --out report.html {options}")
    return re.findall(r"<figcaption>\d\. (.*?)</figcaption>", Path("report.html").read_text())


@pytest.mark.parametrize("options", ["", "--contiguous", "--scenes t20"])
def test_report_omits_a_region_whose_labels_the_review_fixed(cli, options):
    survey = write_survey()
    assert DISPUTED_REGION_DESCRIPTION in read_region_captions(cli, options)[0]
    row_indices = np.flatnonzero(
        survey.compute_square_mask(SHARED_ERROR_SQUARE)[survey.tile_names == "t20"]
    )
    labels = segviz.load_labels("labels.csv")
    append_review_step(
        label_edits=(
            LabelEdit.from_row_indices(
                "t20", row_indices, np.zeros_like(row_indices), 1, labels, IDENTITY_MAPPING
            ),
        )
    )
    assert not any(
        DISPUTED_REGION_DESCRIPTION in caption for caption in read_region_captions(cli, options)
    )


def test_report_states_the_decision_on_a_region_that_was_not_fixed(cli):
    survey = write_survey()
    region_points = survey.points[survey.compute_square_mask(SHARED_ERROR_SQUARE)]
    region_box = (
        tuple(region_points.min(axis=0).tolist()),
        tuple(region_points.max(axis=0).tolist()),
    )
    append_review_step(ReviewDecision("t20", "A", region_box, "label", DISPUTED_REGION_DESCRIPTION))
    assert "Review decision: Label" in read_region_captions(cli)[0]
