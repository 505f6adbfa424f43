"""Applies a benchmark's label set, options and point weights. A project stores only its name."""

import numpy as np

from segviz.config.project import Project
from segviz.config.scoring_settings import Settings
from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.label_set_loader import load_labels
from segviz.core.scene import Scene
from segviz.plugin.extension_types import Assessment, Benchmark
from segviz.plugin.registry import Registry
from segviz.utils.arrays import as_read_only
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import Message, OptionRef, SuggestedFix
from segviz.utils.text_formatting import format_list


def find_benchmark(settings: Settings, registry: Registry) -> Benchmark | None:
    """Return the benchmark that `settings` selects, or None if it selects none."""
    return registry.find_extension(Benchmark, settings.benchmark) if settings.benchmark else None


def find_benchmark_only_assessment_names(registry: Registry) -> set[str]:
    """Return the built-in, non-default assessments that benchmarks use.

    They are meaningless on other data, so `--metrics all` excludes them.
    """
    benchmark_assessment_names = {
        assessment_name
        for extension in registry.get_extensions(Benchmark).values()
        for assessment_name in extension.metrics
    }
    builtin_assessments = [
        extension
        for extension in registry.get_extensions(Assessment).values()
        if registry.is_builtin(extension)
    ]
    return {
        extension.name
        for extension in builtin_assessments
        if extension.name in benchmark_assessment_names and not extension.default
    }


def apply_benchmark_options(settings: Settings, registry: Registry) -> Settings:
    """Return `settings` with the option values of its benchmark, if it has one.

    Raises:
        SegvizError: An option conflicts with the benchmark, so scores would not be comparable.
    """
    benchmark = find_benchmark(settings, registry)
    if benchmark is None:
        return settings
    default_settings = Settings()
    if settings.absent_classes not in (default_settings.absent_classes, benchmark.absent_classes):
        raise _create_conflict_error(benchmark, OptionRef("absent_classes"))
    if settings.average != default_settings.average:
        raise _create_conflict_error(benchmark, OptionRef("average"))

    options_by_owner = dict(settings.options)
    for owner_name, benchmark_options in benchmark.rules.items():
        user_options = options_by_owner.get(owner_name, {})
        for option_name in user_options.keys() & benchmark_options.keys():
            is_same_value = user_options[option_name] == benchmark_options[option_name]
            if (
                not is_same_value
                and registry.get_options()[owner_name, option_name].parse(user_options[option_name])
                != benchmark_options[option_name]
            ):
                raise _create_conflict_error(
                    benchmark,
                    OptionRef(options={owner_name: {option_name: user_options[option_name]}}),
                )
        options_by_owner[owner_name] = {**user_options, **benchmark_options}
    return settings.replace(absent_classes=benchmark.absent_classes, options=options_by_owner)


def apply_benchmark_labels(project: Project, registry: Registry) -> Project:
    """Return `project` with its benchmark's label set, unless it specifies a label set."""
    benchmark = find_benchmark(project.settings, registry)
    if benchmark is None or project.labels:
        return project
    return project.replace(labels=benchmark.labels)


def inherit_benchmark_label_rules(
    labels: LabelSet, settings: Settings, registry: Registry
) -> LabelSet:
    """Return `labels` with each rule that it omits taken from the benchmark's label set."""
    benchmark = find_benchmark(settings, registry)
    if benchmark is None or (official_labels := load_labels(benchmark.labels)).ids != labels.ids:
        return labels
    if not labels.stuff.any():
        class_pairs = zip(labels.classes, official_labels.classes, strict=True)
        labels = labels.replace(
            classes=[
                label_class.replace(stuff=official_class.stuff)
                for label_class, official_class in class_pairs
            ]
        )
    return labels.replace(
        ignore=tuple(dict.fromkeys((*labels.ignore, *official_labels.ignore))),
        ignore_others=labels.ignore_others or official_labels.ignore_others,
        aliases=official_labels.aliases | labels.aliases,
        numberings=official_labels.numberings | labels.numberings,
        groups={**official_labels.groups, **labels.groups},
        min_instance_size=labels.min_instance_size or official_labels.min_instance_size,
    )


def validate_benchmark_labels(labels: LabelSet, settings: Settings, registry: Registry) -> None:
    """Raise an error unless `labels` has the classes and the scoring rules of the benchmark."""
    benchmark = find_benchmark(settings, registry)
    if benchmark is None:
        return
    official_labels = load_labels(benchmark.labels)
    if official_labels.ids != labels.ids:
        raise SegvizError(
            t"{OptionRef(benchmark=benchmark.name)} has different classes than {labels.name}; "
            t"use the benchmark's label set, with all of its classes"
        )
    prerequisites = {
        prerequisite
        for assessment_name in benchmark.metrics
        for prerequisite in registry.find_extension(Assessment, assessment_name).needs
    }
    if conflicting_keys := _list_conflicting_label_set_keys(
        labels, official_labels, bool(prerequisites & {"instances", "masks"})
    ):
        raise SegvizError(
            t"differs from the label set of {OptionRef(benchmark=benchmark.name)} in "
            t"{format_list(conflicting_keys)}; use the benchmark's label set, or a copy that "
            t"changes only names, colors and tau",
            source=labels.name,
        )


def _list_conflicting_label_set_keys(
    labels: LabelSet, official_labels: LabelSet, has_instance_metrics: bool
) -> list[str]:
    """Return the keys of `labels` that change a score relative to `official_labels`."""
    is_conflicting_by_key = {
        "aliases": labels.aliases != official_labels.aliases,
        "groups": any(
            set(labels.groups.get(name, ())) != set(class_ids)
            for name, class_ids in official_labels.groups.items()
        ),
        "numberings": any(
            labels.numberings.get(name, label_mapping) != label_mapping
            for name, label_mapping in official_labels.numberings.items()
        ),
    }
    if has_instance_metrics:
        is_conflicting_by_key["stuff"] = not np.array_equal(labels.stuff, official_labels.stuff)
        is_conflicting_by_key["min_instance_size"] = (
            labels.min_instance_size != official_labels.min_instance_size
        )
    return [
        label_set_key
        for label_set_key, is_conflicting in is_conflicting_by_key.items()
        if is_conflicting
    ]


def apply_benchmark_weights(scene: Scene, settings: Settings, registry: Registry) -> Scene:
    """Return `scene` with the point weights of the benchmark in `settings`, if it has any."""
    benchmark = find_benchmark(settings, registry)
    if benchmark is None or not benchmark.weight_field or scene.weights is not None:
        return scene
    field_name = benchmark.weight_field
    rule_description = Message(
        t"{OptionRef(benchmark=benchmark.name)} weights points by the field {field_name}"
    )
    if field_name not in scene.fields:
        label_set_name = benchmark.labels if isinstance(benchmark.labels, str) else None
        raise SegvizError(
            t"{rule_description}, which the ground truth lacks; for unweighted scores, replace "
            t"{OptionRef('benchmark')} with {OptionRef(labels=label_set_name)}",
            source=scene.name,
        )
    point_weights = np.array(scene.fields[field_name], np.float64)
    if point_weights.ndim != 1 or not (np.isfinite(point_weights) & (point_weights >= 0)).all():
        raise SegvizError(
            t"{rule_description}, which must hold one finite, non-negative number per point",
            source=scene.name,
        )
    return scene.replace(weights=as_read_only(point_weights))


def list_weighting_warnings(project: Project, registry: Registry) -> list[str]:
    """Return a warning if `project` uses a benchmark's label set without its weights."""
    if project.settings.benchmark:
        return []
    return [
        Message(
            t"points are not weighted by the field {benchmark.weight_field}, so scores differ from "
            t"the leaderboard's; give {SuggestedFix(benchmark=benchmark.name)} to weight them"
        )
        for benchmark in registry.get_extensions(Benchmark).values()
        if benchmark.weight_field and benchmark.labels == project.labels
    ]


def _create_conflict_error(benchmark: Benchmark, option_ref: OptionRef) -> SegvizError:
    return SegvizError(
        t"{OptionRef(benchmark=benchmark.name)} sets {option_ref} itself; remove one of the two "
        t"options"
    )
