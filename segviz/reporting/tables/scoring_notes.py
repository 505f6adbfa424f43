"""The notes that qualify results: inputs, rules, class sets, intervals and slices."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from segviz.core.quantity_slicing import Slicing
from segviz.core.results import (
    ResultKey,
    Results,
)
from segviz.reporting.tables.result_formatting import format_subset_phrase
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_count, format_list, join_with_and

_MAX_LISTED_NAMES = 4
_PERCENTILE_INTERVALS_NOTE = (
    "These saved intervals are plain bootstrap percentiles, which are too narrow; "
    "score again for calibrated ones."
)


def list_subset_notes(results: Results, subset_names: Iterable[str]) -> list[str]:
    notes = (results.run.subsets[subset_name].note for subset_name in dict.fromkeys(subset_names))
    return list(filter(None, notes))


def describe_scoring_conditions(results: Results) -> list[str]:
    """Return the sentences on the label set, inputs and rules that every export includes."""
    run_summary = results.run
    scenes_text = format_count(run_summary.scene_count, "scene")
    if len(results.scenes) == 1:
        scenes_text += f" ({results.scenes[0]})"
    points_text = f"{format_count(run_summary.point_count, 'labeled point')} in {scenes_text}"
    sentences = [
        f"Label set: {run_summary.labels.name}. {points_text}.",
        f"tau: {run_summary.labels.describe_tau(run_summary.unit)}.",
    ]
    if run_summary.source_descriptions:
        sentences.append(f"Fields: {_describe_source_fields(run_summary.source_descriptions)}.")
    if results.notes:
        sentences.append(f"Inputs: {'; '.join(results.notes)}.")
    if run_summary.rules:
        sentences.append(f"Rules: {'; '.join(run_summary.rules)}.")
    if run_summary.coverage:
        coverage_texts = (
            f"{model_name} {fraction:.2%}" for model_name, fraction in run_summary.coverage.items()
        )
        sentences.append(f"Coverage: {format_list(coverage_texts)}.")
    if run_summary.excluded_scenes:
        excluded_text = format_count(len(run_summary.excluded_scenes), "scene")
        sentences.append(
            f"Incomplete: {excluded_text} excluded "
            f"({format_list(run_summary.excluded_scenes, 10)})."
        )
    sentences += describe_unsliced_points(results, results.slicings)
    return sentences + describe_mean_class_differences(results) + describe_interval_caveats(results)


def describe_mean_class_differences(
    results: Results, result_keys: Iterable[ResultKey] | None = None
) -> list[str]:
    """Return the sentences for the means (among `result_keys`, if given) whose classes differ."""
    selected_keys = [
        result_key
        for result_key in (
            results.class_sets if result_keys is None else dict.fromkeys(result_keys)
        )
        if result_key in results.class_sets
        and (result_keys is not None or result_key.model in results.models)
    ]
    if not selected_keys:
        return []
    subset_phrases = list(
        dict.fromkeys(
            format_subset_phrase(results, result_key.subset) for result_key in selected_keys
        )
    )
    extra_classes_by_model: dict[str, dict[str, None]] = defaultdict(dict)
    for result_key in selected_keys:
        if result_key.subset == ALL_POINTS_SUBSET:
            for class_index in results.class_sets[result_key].extra_classes:
                extra_classes_by_model[result_key.model][results.labels.names[class_index]] = None
    cause_texts = [
        f"{model_name} predicts {format_list(class_names)}"
        for model_name, class_names in extra_classes_by_model.items()
    ]
    causes_text = "; ".join(cause_texts[:_MAX_LISTED_NAMES]) or "some models predict classes"
    scope_text = (
        join_with_and(subset_phrases)
        if len(subset_phrases) <= _MAX_LISTED_NAMES
        else format_count(len(subset_phrases), "subset")
    )
    sentences = [
        f"The means on {scope_text} cover different classes: {causes_text}, which the ground "
        f"truth of "
        f"those points does not contain."
    ]
    ranked_keys = [
        result_key
        for result_key in selected_keys
        if results.class_sets[result_key].is_ranked_in_truth
    ]
    ranked_metrics = dict.fromkeys(results.metrics[result_key.metric] for result_key in ranked_keys)
    if metric_titles := [metric.title for metric in ranked_metrics if metric.better]:
        verb = "is" if len(metric_titles) == 1 else "are"
        sentences.append(
            f"{format_list(metric_titles, _MAX_LISTED_NAMES)} {verb} ranked over the "
            f"ground-truth classes."
        )
    return sentences


def describe_resampling_units(results: Results) -> str:
    """Return the resampling units with their count, as in "12 independent scenes"."""
    run_summary = results.run
    if results.resampling and results.resampling.sequence_count:
        return f"{results.resampling.unit_count} blocks of consecutive scans"
    is_per_scene = run_summary.group_count == run_summary.scene_count
    return format_count(
        run_summary.group_count, "independent scene" if is_per_scene else "resampling unit"
    )


def describe_interval_caveats(results: Results) -> list[str]:
    """Return the sentence, if any, that must accompany an interval or a claim of significance."""
    if results.resampling is None:
        return [_PERCENTILE_INTERVALS_NOTE] if results.run.resample_count else []
    sequence_count = results.resampling.sequence_count
    if not sequence_count:
        return []
    sequences_text = "this sequence" if sequence_count == 1 else f"these {sequence_count} sequences"
    return [f"Intervals and significance hold for {sequences_text} only."]


def describe_unsliced_points(results: Results, slicings: Iterable[Slicing]) -> list[str]:
    """Return a sentence for each slicing that has labeled points in none of its slices."""
    sentences = []
    for slicing in slicings:
        count_texts = []
        for model_name in results.models[: None if slicing.per_model else 1]:
            total_count = results.get_subset_size(model_name, ALL_POINTS_SUBSET)
            unsliced_count = round(
                total_count
                - sum(
                    results.get_subset_size(model_name, subset_name)
                    for subset_name in slicing.subset_names
                )
            )
            if unsliced_count > 0:
                model_suffix = f" for {model_name}" if slicing.per_model else ""
                count_texts.append(
                    f"{format_count(unsliced_count, 'point')} "
                    f"({unsliced_count / total_count:.1%}){model_suffix}"
                )
        if count_texts:
            sentences.append(f"In no slice of {slicing.quantity}: {format_list(count_texts)}.")
    return sentences


def _describe_source_fields(field_descriptions: Mapping[str, str]) -> str:
    """Return each source's field description; among many, equal ones are grouped."""
    if len(field_descriptions) <= _MAX_LISTED_NAMES:
        return "; ".join(
            f"{source_name}: {description}"
            for source_name, description in field_descriptions.items()
        )
    sources_by_description = defaultdict(list)
    for source_name, description in field_descriptions.items():
        sources_by_description[description].append(source_name)
    return "; ".join(
        f"{format_list(source_names, _MAX_LISTED_NAMES)}: {description}"
        for description, source_names in sources_by_description.items()
    )
