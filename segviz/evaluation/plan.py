"""Selects the assessments and subsets that a run computes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from segviz.config.scoring_settings import Settings
from segviz.core.labels.label_set import LabelSet
from segviz.core.model_comparison_records import ModelGrouping
from segviz.core.quantity_slicing import Slicing
from segviz.core.results import SHARED_CLASSES_SUFFIX
from segviz.evaluation.quantity_slices import find_quantity, resolve_slicings
from segviz.evaluation.run_and_checkpoint_grouping import build_model_grouping
from segviz.evaluation.scene_evaluation import SLACK
from segviz.evaluation.subset_masks import collect_available_subsets
from segviz.plugin.benchmark_rules import (
    apply_benchmark_options,
    find_benchmark,
    find_benchmark_only_assessment_names,
    validate_benchmark_labels,
)
from segviz.plugin.extension_types import Assessment, Ensemble, Quantity, Subset
from segviz.plugin.registry import Registry
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import ALL_POINTS_SUBSET
from segviz.utils.text_formatting import format_list

DEFAULT_KEYWORD = "default"


@dataclass(frozen=True)
class EvaluationPlan:
    """The models, assessments, subsets and settings of one run.

    It holds the names of the extensions instead of the objects, so that it can be sent to a worker.
    """

    registry: Registry
    settings: Settings
    labels: LabelSet
    models: tuple[str, ...]
    assessment_names: tuple[str, ...]
    subset_names: tuple[str, ...]
    requested_names: frozenset[str]  # assessments and subsets that cause a failure if skipped
    requested_scores: frozenset[str] = frozenset()  # requested metric ids that may not exist

    def __deepcopy__(self, memo: object) -> EvaluationPlan:
        return self  # it is immutable, and a copy of its registry would reload the plugins

    @cached_property
    def grouping(self) -> ModelGrouping:
        return build_model_grouping(self.settings, self.models)

    @property
    def scored_models(self) -> tuple[str, ...]:
        """The compared models, followed by the derived ones."""
        return (*self.models, *self.settings.derive)

    @property
    def slicings(self) -> list[Slicing]:
        return resolve_slicings(self.registry, self.settings)

    @property
    def quantities(self) -> list[Quantity]:
        return [find_quantity(self.registry, slicing.quantity) for slicing in self.slicings]

    @property
    def assessments(self) -> list[Assessment]:
        return [
            self.registry.get_extensions(Assessment)[assessment_name]
            for assessment_name in self.assessment_names
        ]

    @property
    def subsets(self) -> list[Subset]:
        subsets_by_name = collect_available_subsets(self.registry, self.settings)
        return [subsets_by_name[subset_name] for subset_name in self.subset_names]

    @cached_property
    def untrained_classes(self) -> dict[str, list[int]]:
        """The indices of the classes that each model was not trained on."""
        class_keys_by_model = self.settings.untrained
        return {
            model_name: [
                self.labels.index(class_key) for class_key in class_keys_by_model[model_name]
            ]
            for model_name in class_keys_by_model
        }

    @property
    def needs_coordinates(self) -> bool:
        non_pointwise_assessments = [
            extension for extension in self.assessments if not extension.pointwise
        ]
        ensembles = [
            self.registry.find_extension(Ensemble, ensemble_name)
            for ensemble_name in self.settings.derive
        ]
        uses_coordinates = any(
            not extension.labels_only
            for extension in (*non_pointwise_assessments, *self.subsets, *ensembles)
        )
        return uses_coordinates or self.settings.cluster_instances > 0

    @property
    def needs_only_classes(self) -> bool:
        extensions: list[Assessment | Subset] = [*self.assessments, *self.subsets]
        return (
            all(extension.pointwise and not extension.needs for extension in extensions)
            and not self.settings.derive
        )

    @property
    def search_radius(self) -> float:
        """The largest neighbor search radius of any planned extension, in meters."""
        user_options = self.settings.options

        def get_declared_radius(extension: Assessment | Subset | Quantity) -> float:
            return (
                extension.reach(extension.settings(user_options))
                if callable(extension.reach)
                else extension.reach
            )

        declared_radii = [
            *map(get_declared_radius, self.assessments),
            *map(get_declared_radius, self.subsets),
        ]
        for slicing, quantity in zip(self.slicings, self.quantities, strict=True):
            quantity_radius = get_declared_radius(quantity)
            declared_radii += filter(
                math.isfinite, slicing.edges if quantity_radius == math.inf else [quantity_radius]
            )
        tau_multiplier = max([1.0, *(extension.reach_in_taus for extension in self.assessments)])
        return float(max([tau_multiplier * self.labels.tau.max(), *declared_radii])) + 2 * SLACK


def build_plan(
    registry: Registry, settings: Settings, labels: LabelSet, model_names: Sequence[str]
) -> EvaluationPlan:
    """Return the plan that `settings` selects, or raise SegvizError if they are invalid."""
    if not model_names:
        raise SegvizError("there is no prediction to score")
    if not len(labels):
        raise SegvizError("all ground-truth points are unlabeled, so there is nothing to score")
    if unknown_model_names := set(settings.untrained) - set(model_names):
        raise SegvizError(
            t"there is no model {format_list(unknown_model_names)}; the models are "
            t"{format_list(model_names)}",
            source=OptionRef("untrained"),
        )
    registry.validate_options(settings.options)
    settings = apply_benchmark_options(settings, registry)
    validate_benchmark_labels(labels, settings, registry)
    assessments_by_name = registry.get_extensions(Assessment)
    subsets_by_name = collect_available_subsets(registry, settings)

    assessment_by_metric = {
        name: _find_assessment_name_for_metric(name, registry)
        for name in settings.metrics
        if name not in (DEFAULT_KEYWORD, ALL_POINTS_SUBSET)
    }
    explicit_assessment_names = {
        assessment_name for assessment_name in assessment_by_metric.values() if assessment_name
    }
    undeclared_metric_names = {
        name for name, assessment_name in assessment_by_metric.items() if assessment_name is None
    }
    wildcard_metric_names = {
        name
        for name, assessment_name in assessment_by_metric.items()
        if assessment_name and _is_wildcard_score(name, assessments_by_name[assessment_name])
    }
    candidate_assessment_names = {
        name
        for name, assessment in assessments_by_name.items()
        if undeclared_metric_names and not assessment.scores
    }
    selected_assessment_names = (
        explicit_assessment_names
        | candidate_assessment_names
        | _select_default_assessment_names(settings, registry)
    )
    if ALL_POINTS_SUBSET in settings.metrics:
        default_assessment_names = _select_default_assessment_names(
            settings.replace(metrics=()), registry
        )
        selected_assessment_names |= (
            default_assessment_names
            | assessments_by_name.keys() - find_benchmark_only_assessment_names(registry)
        )

    if unknown_subset_names := set(settings.subsets) - {
        ALL_POINTS_SUBSET,
        DEFAULT_KEYWORD,
        *subsets_by_name,
    }:
        subset_names_text = format_list([ALL_POINTS_SUBSET, *subsets_by_name])
        raise SegvizError(
            f"there is no subset {format_list(unknown_subset_names)}; choose from "
            f"{subset_names_text}"
        )
    slice_names = [
        name for slicing_spec in settings.by for name in Slicing(slicing_spec).subset_names
    ]
    explicit_subset_names = subsets_by_name.keys() & {*settings.subsets, *slice_names}
    selected_subset_names = explicit_subset_names | _select_default_extension_names(
        subsets_by_name, settings.subsets
    )
    # A subset that needs more models, such as the hard points, is skipped even if it was requested.
    applicable_subset_names = {
        name
        for name in explicit_subset_names
        if subsets_by_name[name].min_models <= len(model_names)
    }

    plan = EvaluationPlan(
        registry,
        settings,
        labels,
        tuple(model_names),
        tuple(name for name in assessments_by_name if name in selected_assessment_names),
        tuple(name for name in subsets_by_name if name in selected_subset_names),
        frozenset(explicit_assessment_names | applicable_subset_names),
        frozenset(undeclared_metric_names | wildcard_metric_names),
    )
    # Evaluate these properties, so that an invalid name raises before any scene is scored.
    plan.untrained_classes, plan.grouping, plan.needs_coordinates  # noqa: B018
    return plan


def _select_default_assessment_names(settings: Settings, registry: Registry) -> set[str]:
    """Return the default assessments. A benchmark's replace only the built-in ones."""
    assessments_by_name = registry.get_extensions(Assessment)
    default_names = _select_default_extension_names(assessments_by_name, settings.metrics)
    benchmark = find_benchmark(settings, registry)
    if benchmark is None or not (default_names and benchmark.metrics):
        return default_names
    third_party_names = {
        assessment_name
        for assessment_name in default_names
        if not registry.is_builtin(assessments_by_name[assessment_name])
    }
    return third_party_names | {
        registry.find_extension(Assessment, assessment_name).name
        for assessment_name in benchmark.metrics
    }


def _select_default_extension_names(
    extensions_by_name: Mapping[str, Assessment | Subset], requested_names: Sequence[str]
) -> set[str]:
    """Return the default extensions, unless `requested_names` replaces them."""
    if requested_names and DEFAULT_KEYWORD not in requested_names:
        return set()
    return {
        extension_name
        for extension_name, extension in extensions_by_name.items()
        if extension.default
    }


def _find_assessment_name_for_metric(metric_name: str, registry: Registry) -> str | None:
    """Return the name of the assessment that is called `metric_name` or declares that score.

    None means that an assessment that declares no scores may compute it.
    """
    assessments = registry.get_extensions(Assessment).values()
    for assessment in assessments:
        if any(
            fnmatchcase(metric_name.removesuffix(SHARED_CLASSES_SUFFIX), score_pattern)
            for score_pattern in assessment.scores
        ):
            return assessment.name
    try:
        return registry.find_extension(Assessment, metric_name).name
    except SegvizError:
        if all(assessment.scores for assessment in assessments):
            raise
        return None


def _is_wildcard_score(metric_name: str, assessment: Assessment) -> bool:
    return any(
        "*" in score_pattern and fnmatchcase(metric_name, score_pattern)
        for score_pattern in assessment.scores
    )
