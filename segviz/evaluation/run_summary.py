"""Builds the summary of a run: its headings, its rules and its warnings about empty subsets."""

from collections.abc import Container, Mapping

from segviz.core.results import RunSummary, SectionHeading
from segviz.evaluation.plan import EvaluationPlan
from segviz.evaluation.provenance import InputProvenance
from segviz.evaluation.score_computation import ScoreSummary
from segviz.plugin.extension_types import Extension
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_count, format_list


def build_run_summary(
    plan: EvaluationPlan, provenance: InputProvenance, score_summary: ScoreSummary
) -> RunSummary:
    """Return the RunSummary, except for the counts of scenes, groups and resamples."""
    used_extension_names = {result_key.subset for result_key in score_summary.values}
    used_extension_names |= {
        metric_spec.assessment for metric_spec in score_summary.metrics.values()
    }
    subset_headings = {
        subset.name: SectionHeading(subset.title, subset.help)
        for subset in plan.subsets
        if subset.name in used_extension_names
    }
    method_rules = _describe_method_rules(plan)
    option_rules = _describe_option_rules(plan, used_extension_names)
    return RunSummary(
        plan.labels,
        plan.scored_models,
        {ALL_POINTS_SUBSET: SectionHeading("All points")} | subset_headings,
        {
            assessment.name: SectionHeading(assessment.title, assessment.help)
            for assessment in plan.assessments
            if assessment.name in used_extension_names
        },
        point_count=provenance.point_count,
        unit=provenance.coordinate_unit,
        rules=(
            *provenance.run_metadata.rules,
            *_describe_class_rules(plan),
            *method_rules,
            *option_rules,
        ),
        source_descriptions=provenance.source_descriptions,
        coverage=provenance.compute_matched_point_fractions(),
        option_rules=option_rules,
        method_rules=method_rules,
        edit_rules=provenance.run_metadata.edit_rules,
    )


def list_requested_assessment_names(plan: EvaluationPlan) -> tuple[str, ...]:
    """Return the assessments that the user requested, by name or by adding a plugin."""
    return tuple(
        assessment.name
        for assessment in plan.assessments
        if assessment.name in plan.requested_names or not plan.registry.is_builtin(assessment)
    )


def list_empty_subset_warnings(
    plan: EvaluationPlan, subset_sizes: Mapping[tuple[str, str], float]
) -> list[str]:
    """Return a warning if a requested subset or a selection is empty, and so has no scores."""
    nonempty_subset_names = {
        subset_name for (_, subset_name), subset_size in subset_sizes.items() if subset_size
    }
    requested_subset_names = plan.requested_names | {
        selection.name for selection in plan.settings.regions
    }
    empty_subset_names = {
        subset_name: None
        for _, subset_name in subset_sizes
        if subset_name in requested_subset_names and subset_name not in nonempty_subset_names
    }
    return (
        [f"there are no labeled points in {format_list(empty_subset_names)}"]
        if empty_subset_names
        else []
    )


def _describe_class_rules(plan: EvaluationPlan) -> list[str]:
    """Return the rule sentences about the unlabeled class and untrained classes."""
    rule_descriptions = []
    if plan.labels.unlabelled_class is not None:
        rule_descriptions.append("unlabeled points scored as a class")
    for model_name, class_indices in plan.untrained_classes.items():
        rule_descriptions.append(
            f"{model_name} untrained on "
            f"{format_list(map(plan.labels.get_class_name, class_indices))}"
        )
    return rule_descriptions


def _describe_method_rules(plan: EvaluationPlan) -> tuple[str, ...]:
    return tuple(
        f"{method_name} is the mean of "
        f"{format_count(len(plan.grouping.get_runs(method_name)), 'run')}"
        for method_name in plan.settings.groups
    )


def _describe_option_rules(
    plan: EvaluationPlan, used_extension_names: Container[str]
) -> dict[str, str]:
    """Return the `owner.option = value` rules of the run, each mapped to its owner.

    Empty values are omitted, as are the default values of built-in default extensions.
    """
    owner_by_rule = {}
    extensions: list[Extension] = [
        extension
        for extension in (*plan.assessments, *plan.subsets)
        if extension.name in used_extension_names
    ]
    for extension in (*extensions, *plan.quantities):
        option_values = extension.settings(plan.settings.options)
        for option in extension.options:
            is_default = (
                getattr(extension, "default", False)
                and option_values[option.name] == option.default
            )
            if option_values[option.name] != "" and not (
                is_default and plan.registry.is_builtin(extension)
            ):
                owner_name = extension.get_option_owner(option)
                owner_by_rule[f"{owner_name}.{option.name} = {option_values[option.name]}"] = (
                    owner_name
                )
    return owner_by_rule
