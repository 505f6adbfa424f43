"""A scene of six imbalanced classes, with simulated predictions, for input validation tests.

It also has helpers that rerun `segviz score` with the options that an error message suggests.
"""

import re
import shlex

import numpy as np

CLASS_FRACTIONS = (0.4, 0.25, 0.15, 0.1, 0.06, 0.04)
POINT_COUNT = 6000

_rng = np.random.default_rng(0)
POINTS = _rng.uniform(0, (60, 60, 0.5), (POINT_COUNT, 3)).round(3)
# Zero-based class indices.
CLASS_INDICES = np.searchsorted(np.cumsum(CLASS_FRACTIONS) * 60, POINTS[:, 0]).clip(max=5)
TRUTH = (CLASS_INDICES + 1).astype(np.uint8)
SHUFFLED_ORDER = _rng.permutation(POINT_COUNT)


def simulate_prediction(accuracy, truth=TRUTH, seed=1):
    """Return labels of exactly this `accuracy`. Each error is a random other id of `truth`."""
    rng = np.random.default_rng(seed)
    label_ids, class_indices = np.unique(truth, return_inverse=True)
    error_indices = rng.permutation(len(truth))[: round((1 - accuracy) * len(truth))]
    class_indices[error_indices] = (
        class_indices[error_indices] + rng.integers(1, len(label_ids), len(error_indices))
    ) % len(label_ids)
    return label_ids[class_indices]


PREDICTION = simulate_prediction(0.7)


def parse_suggested_options(error_message):
    """Return the command-line options that an error message suggests."""
    options_text = re.search(r"give (--.*?)(?: \(or | to | or | if |$)", error_message)[1]
    return shlex.join(shlex.split(options_text))


def score_with_suggested_options(cli, input_arguments):
    """Assert that scoring fails, and return the results with the suggested options."""
    return cli.run_score(
        f"{input_arguments} "
        f"{parse_suggested_options(cli.capture_error(f'score {input_arguments}'))}"
    )
