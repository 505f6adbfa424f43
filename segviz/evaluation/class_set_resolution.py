"""Finds the means whose classes differ between models, and prunes their unneeded variants."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from segviz.core.results import (
    TRUTH_CLASSES_SUFFIX,
    AveragedClassSet,
    ResultKey,
)
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.score_computation import ScoreSummary


def resolve_class_sets_and_prune_means(
    score_summary: ScoreSummary, plan: EvaluationPlan
) -> dict[ResultKey, AveragedClassSet]:
    """Return the class set of each mean that differs between models, methods included.

    The means over the ground truth's classes that no comparison needs are removed from
    `score_summary`.
    """
    keys_by_score = defaultdict(list)
    for result_key in score_summary.class_sets:
        keys_by_score[result_key.subset, result_key.metric].append(result_key)
    class_sets: dict[ResultKey, AveragedClassSet] = {}
    for result_keys in keys_by_score.values():
        compared_keys = [
            result_key
            for result_key in result_keys
            if result_key.model not in plan.grouping.derived_models
        ]
        if plan.settings.average == "scenes":
            if any(
                _has_extra_classes_in_any_scene(score_summary, result_key)
                for result_key in compared_keys
            ):
                class_sets |= {
                    result_key: score_summary.class_sets[result_key].replace(class_counts=())
                    for result_key in result_keys
                }
        elif (
            len(
                {score_summary.class_sets[result_key].extra_classes for result_key in compared_keys}
            )
            > 1
        ):
            class_sets |= {
                result_key: score_summary.class_sets[result_key] for result_key in result_keys
            }
    slice_names = {subset_name for slicing in plan.slicings for subset_name in slicing.subset_names}
    _remove_unused_means(score_summary, class_sets, slice_names)
    return class_sets | _combine_run_class_sets(class_sets, plan)


def _has_extra_classes_in_any_scene(score_summary: ScoreSummary, result_key: ResultKey) -> bool:
    truth_class_mean = score_summary.values[
        result_key._replace(metric=result_key.metric + TRUTH_CLASSES_SUFFIX)
    ]
    return not np.allclose(
        score_summary.values[result_key], truth_class_mean, rtol=1e-12, atol=0, equal_nan=True
    )


def _remove_unused_means(
    score_summary: ScoreSummary, result_keys: Collection[ResultKey], slice_names: Collection[str]
) -> None:
    """Remove the means over the ground-truth classes that none of `result_keys` needs.

    One that only slices need is omitted from the default tables.
    """
    unused_metric_names = {
        result_key.metric + TRUTH_CLASSES_SUFFIX for result_key in score_summary.class_sets
    }
    for metric_name in {result_key.metric for result_key in result_keys}:
        unused_metric_names.remove(metric_name + TRUTH_CLASSES_SUFFIX)
        if all(
            result_key.subset in slice_names
            for result_key in result_keys
            if result_key.metric == metric_name
        ):
            score_summary.metrics[metric_name + TRUTH_CLASSES_SUFFIX] = score_summary.metrics[
                metric_name + TRUTH_CLASSES_SUFFIX
            ].replace(detail=True)
    score_summary.metrics = {
        metric_name: metric_spec
        for metric_name, metric_spec in score_summary.metrics.items()
        if metric_name not in unused_metric_names
    }
    score_summary.values = {
        result_key: metric_values
        for result_key, metric_values in score_summary.values.items()
        if result_key.metric not in unused_metric_names
    }
    score_summary.mean_coverages = {
        result_key: mean_coverage
        for result_key, mean_coverage in score_summary.mean_coverages.items()
        if result_key in score_summary.values
    }


def _combine_run_class_sets(
    class_sets: dict[ResultKey, AveragedClassSet], plan: EvaluationPlan
) -> dict[ResultKey, AveragedClassSet]:
    """Return each method's class set, as the union of those of its runs."""
    method_class_sets = {}
    for method_name, run_names in plan.grouping.methods.items():
        for result_key in (
            result_key for result_key in class_sets if result_key.model == run_names[0]
        ):
            run_keys = [result_key._replace(model=run_name) for run_name in run_names]
            if all(run_key in class_sets for run_key in run_keys):
                run_class_sets = [class_sets[run_key] for run_key in run_keys]
                class_counts = {
                    class_count
                    for class_set in run_class_sets
                    for class_count in class_set.class_counts
                }
                extra_class_indices = {
                    class_index
                    for class_set in run_class_sets
                    for class_index in class_set.extra_classes
                }
                method_class_sets[result_key._replace(model=method_name)] = class_sets[
                    result_key
                ].replace(
                    class_counts=tuple(sorted(class_counts)),
                    extra_classes=tuple(sorted(extra_class_indices)),
                )
    return method_class_sets
