"""Measure the coverage and power of confidence intervals on scenes with known true scores.

In `tests/`, `python -m helpers.interval_simulation TRIALS` prints the tables of docs/scores.md.
"""

import sys
from functools import cache

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import ttest_rel

import segviz

LABELS = segviz.Scene(None, [0, 1, 2, 3], labels=["a", "b", "c", "d"]).labels
CLASS_LOGITS = np.array([2.5, 2.0, 1.5, 1.0])
METRIC_CLASS_PAIRS = (("accuracy", None), ("miou", None), ("iou", "d"))
SCORE_OPTIONS = {"metrics": ["accuracy", "iou"], "subsets": "all"}
SEQUENCE_OPTIONS = SCORE_OPTIONS | {"trust": ["a", "b"]}  # a few of 1,000 scans are at chance level


def sample_confusion_matrices(rng, point_counts, recall_logits):
    """Return (scenes, models, true class, predicted class) counts for `recall_logits`."""
    class_fractions = rng.dirichlet([8, 6, 4, 3], len(point_counts))
    support = 1 + rng.multinomial(point_counts, class_fractions)[:, None, :]
    class_effects = rng.normal(0, 0.3, (*recall_logits.shape, 4))
    recall = expit(CLASS_LOGITS + recall_logits[..., None] + class_effects)[..., None]
    return rng.multinomial(support, np.where(np.eye(4), recall, (1 - recall) / 3))


def sample_independent_scenes(rng, scene_count, size_sigma, logit_offsets=(0, 0)):
    """Return the confusion matrices of independent scenes with log-normal sizes.

    Each scene has a random difficulty, and a random effect for each model.
    """
    point_counts = np.clip(300 * rng.lognormal(0, size_sigma, scene_count), 20, 30_000).astype(int)
    difficulty_logits = rng.normal(0, 0.5, (scene_count, 1))
    recall_logits = difficulty_logits + rng.normal(
        logit_offsets, 0.4, (scene_count, len(logit_offsets))
    )
    return sample_confusion_matrices(rng, point_counts, recall_logits)


def sample_scan_sequence(rng, scan_count, autocorrelation, logit_offsets=(0, 0)):
    """Return the confusion matrices of scans whose effects follow a stationary AR(1) process."""
    innovations = rng.normal(size=(scan_count, 3))
    innovations[1:] *= np.sqrt(1 - autocorrelation**2)
    logit_effects = lfilter([1], [1, -autocorrelation], innovations, axis=0)
    recall_logits = 0.5 * logit_effects[:, :1] + 0.4 * logit_effects[:, 1:] + logit_offsets
    return sample_confusion_matrices(rng, np.full(scan_count, 300), recall_logits)


def generate_scenes(confusion_matrices, model_names="ab", group=None):
    """Yield a scene that has exactly each entry of `confusion_matrices`."""
    class_indices = np.arange(4)
    for scene_index, model_matrices in enumerate(confusion_matrices):
        truth = class_indices.repeat(model_matrices[0].sum(axis=1))
        predictions = [
            np.tile(class_indices, 4).repeat(matrix.ravel()) for matrix in model_matrices
        ]
        predictions = dict(zip(model_names, predictions, strict=True))
        yield segviz.Scene(None, truth, predictions, LABELS, name=f"{scene_index:06}", group=group)


def compute_scores(confusion_matrix):
    """Return the SCORES of one confusion matrix."""
    class_iou = confusion_matrix.diagonal() / (
        confusion_matrix.sum(0) + confusion_matrix.sum(1) - confusion_matrix.diagonal()
    )
    return confusion_matrix.trace() / confusion_matrix.sum(), class_iou.mean(), class_iou[3]


@cache
def compute_expected_scores(size_sigma):
    confusion_matrices = sample_independent_scenes(np.random.default_rng(0), 100_000, size_sigma)
    return compute_scores(confusion_matrices.sum(axis=(0, 1)))


def detect_interval_misses(results, expected_scores):
    """Return which confidence intervals exclude their true value.

    The flags for the difference intervals of `SCORES`, whose true value is 0, precede those for the
    score intervals. A missing interval is not a miss.
    """
    intervals = [
        results.difference_interval(metric_name, "a", "b", cls=class_name)
        for metric_name, class_name in METRIC_CLASS_PAIRS
    ]
    intervals += [
        results.interval(metric_name, "a", cls=class_name)
        for metric_name, class_name in METRIC_CLASS_PAIRS
    ]
    true_values = [0] * len(METRIC_CLASS_PAIRS) + list(expected_scores)
    return [
        lower_bound is not None and not lower_bound <= true_value <= upper_bound
        for (lower_bound, upper_bound), true_value in zip(intervals, true_values, strict=True)
    ]


def simulate_independent_scenes(trial_count, scene_count, size_sigma, logit_offset=0.0):
    """Return the rates of `detect_interval_misses`, then the rejection rate of a paired t-test.

    The t-test compares the two models' per-scene accuracies.
    """
    rng = np.random.default_rng([scene_count, size_sigma])
    trial_outcomes = []
    for _ in range(trial_count):
        confusion_matrices = sample_independent_scenes(
            rng, scene_count, size_sigma, (logit_offset, 0)
        )
        results = segviz.score(generate_scenes(confusion_matrices), **SCORE_OPTIONS)
        accuracies = confusion_matrices.trace(axis1=2, axis2=3) / confusion_matrices.sum(
            axis=(2, 3)
        )
        is_t_significant = ttest_rel(*accuracies.T).pvalue < 0.05
        trial_outcomes.append(
            [
                *detect_interval_misses(results, compute_expected_scores(size_sigma)),
                is_t_significant,
            ]
        )
    return np.mean(trial_outcomes, axis=0)


def simulate_scan_sequence(trial_count, scan_count, autocorrelation):
    """Return the miss rates among trials with intervals, then the fraction of such trials."""
    rng = np.random.default_rng([scan_count, round(100 * autocorrelation)])
    trial_outcomes = []
    for _ in range(trial_count):
        scenes = generate_scenes(
            sample_scan_sequence(rng, scan_count, autocorrelation), group="drive"
        )
        results = segviz.score(scenes, **SEQUENCE_OPTIONS)
        if results.intervals:
            trial_outcomes.append(detect_interval_misses(results, compute_expected_scores(0)))
    return np.append(
        np.mean(trial_outcomes or [[np.nan] * 6], axis=0), len(trial_outcomes) / trial_count
    )


def print_rate_row(row_labels, rates):
    print(
        "|",
        " | ".join([*map(str, row_labels), *(f"{100 * rate:.1f}" for rate in rates)]),
        "|",
        flush=True,
    )


def print_simulation_tables(trial_count):
    for scene_count in (8, 20, 100):
        for size_sigma in (0, 2):
            miss_rates = simulate_independent_scenes(trial_count, scene_count, size_sigma)
            logit_offset = 1.6 / scene_count**0.5
            rejection_rates = simulate_independent_scenes(
                trial_count // 4, scene_count, size_sigma, logit_offset
            )
            print_rate_row(
                [scene_count, size_sigma], [*miss_rates[:6], rejection_rates[0], rejection_rates[6]]
            )
    for autocorrelation in (0, 0.8, 0.9):
        print_rate_row(
            [1000, autocorrelation],
            simulate_scan_sequence(trial_count // 10, 1000, autocorrelation),
        )


if __name__ == "__main__":
    print_simulation_tables(int(sys.argv[1]))
