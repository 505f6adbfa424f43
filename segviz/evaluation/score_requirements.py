"""Parses and checks `--require` expressions.

The syntax is `[MODEL:]METRIC[[CLASS]][@SUBSET] OPERATOR NUMBER | BASELINE[+-NUMBER]`.
"""

import operator
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from segviz.config.project import Project
from segviz.core.labels.label_set import LabelSet
from segviz.core.results import TRUTH_CLASSES_SUFFIX, MeanCoverage, ResultKey, Results
from segviz.evaluation.plan import DEFAULT_KEYWORD, EvaluationPlan, build_plan
from segviz.evaluation.run_and_checkpoint_grouping import build_model_grouping
from segviz.plugin.registry import Registry
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

_OPERATOR_BY_SYMBOL = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_NUMBER_REGEX = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*%?"
_REQUIREMENT_PATTERN = re.compile(
    r"(?:(?P<model>.+):)??\s*(?P<metric>[\w-]+)\s*(?:\[(?P<cls>.+)\])?\s*(?:@(?P<subset>[^<>]+?))?"
    r"\s*(?P<operator>[<>]=?)\s*(?P<bound>.+)"
)


class Requirement(NamedTuple):
    """A parsed `--require` expression."""

    expression: str
    model: str  # "" if it applies to every model
    metric: str
    class_name: str | None
    subset: str
    operator: str
    baseline: str
    threshold: float  # the bound, or the margin on the baseline's value


class RequirementResult(NamedTuple):
    """Whether one model meets one requirement, with a message that gives its scores."""

    passed: bool
    message: str


def parse_requirements(
    expressions: Sequence[str], model_names: Sequence[str], labels: LabelSet
) -> list[Requirement]:
    requirements = []
    for expression in expressions:
        with prefix_errors(OptionRef(require=expression)):
            requirements.append(_parse_requirement(expression.strip(), model_names, labels))
    return requirements


def build_plan_with_requirements(
    project: Project, registry: Registry, labels: LabelSet
) -> EvaluationPlan:
    """Return a run's plan, including the metrics and subsets that its requirements use."""
    settings = project.settings
    model_names = (
        *build_model_grouping(settings, project.model_names).methods,
        *project.model_names,
    )
    if requirements := parse_requirements(
        project.require, (*model_names, *settings.derive), labels
    ):
        settings = settings.replace(
            metrics=(
                *(settings.metrics or [DEFAULT_KEYWORD]),
                *(requirement.metric for requirement in requirements),
            ),
            subsets=(
                *(settings.subsets or [DEFAULT_KEYWORD]),
                *(requirement.subset for requirement in requirements),
            ),
        )
    return build_plan(registry, settings, labels, project.model_names)


def evaluate_requirements(
    expressions: Sequence[str], results: Results
) -> Iterator[RequirementResult]:
    """Yield the result of each requirement for each model that it applies to."""
    model_names = (*results.grouping.methods, *results.run.models)
    for requirement in parse_requirements(expressions, model_names, results.labels):
        with prefix_errors(OptionRef(require=requirement.expression)):
            non_baseline_models = [
                model_name
                for model_name in results.ranked_models
                if model_name != requirement.baseline
            ]
            target_models = [requirement.model] if requirement.model else non_baseline_models
            requirement_results = [
                _evaluate_requirement(requirement, model_name, results)
                for model_name in target_models
            ]
        yield from (
            RequirementResult(is_satisfied, f"{requirement.expression}: {score_description}")
            for is_satisfied, score_description in requirement_results
        )


def _parse_requirement(
    expression: str, model_names: Sequence[str], labels: LabelSet
) -> Requirement:
    syntax_match = _REQUIREMENT_PATTERN.fullmatch(expression)
    if not syntax_match:
        raise SegvizError(
            "invalid syntax; expected a form like miou>=0.7, iou[Building]>=80% or "
            "new:mmde@hard<=old+0.05"
        )
    bound_text = syntax_match["bound"].strip()
    baseline_name = ""
    if not re.fullmatch(rf"[+-]?{_NUMBER_REGEX}", bound_text):
        matching_models = [
            model_name
            for model_name in model_names
            if re.fullmatch(rf"{re.escape(model_name)}\s*([+-]\s*{_NUMBER_REGEX})?", bound_text)
        ]
        if not matching_models:
            raise SegvizError(
                f"{bound_text!r} is neither a number nor one of the models "
                f"{format_list(model_names)}"
            )
        baseline_name = max(matching_models, key=len)
    threshold_text = bound_text.removeprefix(baseline_name).replace(" ", "") or "0"
    threshold = float(threshold_text.removesuffix("%")) / (
        100 if threshold_text.endswith("%") else 1
    )
    target_models = (
        [syntax_match["model"].strip()]
        if syntax_match["model"]
        else [model_name for model_name in model_names if model_name != baseline_name]
    )
    if not target_models or not set(target_models) <= set(model_names):
        raise SegvizError(f"applies to no model; the models are {format_list(model_names)}")
    if syntax_match["cls"]:
        labels.index(syntax_match["cls"])  # raises for an unknown class
    subset_name = syntax_match["subset"] or ALL_POINTS_SUBSET
    return Requirement(
        expression,
        target_models[0] if syntax_match["model"] else "",
        syntax_match["metric"].lower(),
        syntax_match["cls"],
        subset_name,
        syntax_match["operator"],
        baseline_name,
        threshold,
    )


def _evaluate_requirement(
    requirement: Requirement, model: str, results: Results
) -> RequirementResult:
    """Return whether `model` meets `requirement`.

    It fails if its mean is less complete than the baseline's. If the two means cover different
    classes, the means over the ground-truth classes are compared too.
    """
    (
        expression,
        _,
        metric_name,
        class_name,
        subset_name,
        operator_symbol,
        baseline_name,
        threshold,
    ) = requirement

    def get_coverage(model_name: str) -> MeanCoverage:
        return results.mean_coverages.get(
            ResultKey(model_name, subset_name, metric_name), MeanCoverage(0, 0)
        )

    model_score = results.value(metric_name, model, subset_name, class_name)
    is_ratio = results.metrics[metric_name].unit == "%"
    is_percentage = expression.endswith("%")
    if (
        is_ratio
        and not is_percentage
        and (abs(threshold) > 1 or (baseline_name and abs(threshold) == 1))
    ):
        raise SegvizError(
            f"{metric_name} ranges from 0 to 1; write {threshold / 100:g} or {threshold:g}%"
        )
    if is_percentage and threshold and not is_ratio:
        raise SegvizError(f"{metric_name} is not a percentage")
    baseline_score = (
        results.value(metric_name, baseline_name, subset_name, class_name) if baseline_name else 0.0
    )
    if model_score is None or baseline_score is None:
        return RequirementResult(
            False, f"it is undefined for {model if model_score is None else baseline_name}"
        )
    score_description = f"{model} has {model_score:.6g}"
    if baseline_name:
        score_description += f", {baseline_name} {baseline_score:.6g}"
    if get_coverage(model).sort_key > get_coverage(baseline_name).sort_key:
        return RequirementResult(False, f"{score_description}, but on {get_coverage(model)}")
    is_satisfied = _OPERATOR_BY_SYMBOL[operator_symbol](
        round(model_score, 12), round(baseline_score + threshold, 12)
    )
    class_set = results.class_sets.get(ResultKey(model, subset_name, metric_name))
    if not baseline_name or class_set is None:
        return RequirementResult(is_satisfied, score_description)
    truth_class_result = _evaluate_requirement(
        requirement._replace(metric=metric_name + TRUTH_CLASSES_SUFFIX), model, results
    )
    return RequirementResult(
        truth_class_result.passed and (is_satisfied or class_set.is_ranked_in_truth),
        f"{score_description}; over the ground-truth classes, {truth_class_result.message}",
    )
