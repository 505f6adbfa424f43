"""Groups runs into methods and checkpoint series, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from segviz.config.option_parsers import split_on_commas
from segviz.config.scoring_settings import Settings
from segviz.core.model_comparison_records import Checkpoint, ModelGrouping
from segviz.core.results import Results
from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_list

_NUMBER_PATTERN = re.compile(r"\d+")
_PREFIXED_NUMBER_PATTERN = re.compile(r"(?:([^\W\d_]+)[\W_]?)?(\d+)")
_CHECKPOINT_NUMBER_PREFIXES = {
    "e",
    "ep",
    "epoch",
    "step",
    "it",
    "iter",
    "iteration",
    "ckpt",
    "checkpoint",
}
_RUN_NUMBER_PREFIXES = {"s", "seed", "r", "run", "fold", "trial", "rep"}


class _PrefixedNumber(NamedTuple):
    """A number in a model name, with the lowercase word before it, as in `epoch10`."""

    prefix: str
    value: int


def build_model_grouping(settings: Settings, model_names: Sequence[str]) -> ModelGrouping:
    """Return the methods and series that `settings` defines over `model_names`.

    Its `displayed_models` has every checkpoint; `select_best_checkpoints` reduces them once scores
    exist.
    """
    if not (settings.groups or settings.series or settings.derive):
        return ModelGrouping()
    runs_by_method: dict[str, tuple[str, ...]] = {}
    checkpoints_by_series = {}
    method_by_run: dict[str, str] = {}

    def assign_runs(group_name: str, run_names: Sequence[str]) -> None:
        if assigned_runs := [run_name for run_name in run_names if run_name in method_by_run]:
            raise SegvizError(
                f"{format_list(assigned_runs)} already belongs to {method_by_run[assigned_runs[0]]}"
            )
        if list(run_names) != [group_name]:
            if group_name in (TRUTH, *model_names, *runs_by_method, *settings.derive):
                raise SegvizError(f"the name {group_name} is already in use")
            runs_by_method[group_name] = tuple(run_names)
        method_by_run.update(dict.fromkeys(run_names, group_name))

    name_patterns = [*settings.groups.values(), *settings.series.values()]
    for group_name, name_pattern in settings.groups.items():
        with prefix_errors(OptionRef(groups=group_name)):
            run_names = _select_runs(group_name, name_pattern, model_names, name_patterns)
            if _is_base_name_pattern(name_pattern):
                _validate_only_run_number_varies(group_name, run_names)
            assign_runs(group_name, run_names)
    for group_name, name_pattern in settings.series.items():
        with prefix_errors(OptionRef(series=group_name)):
            checkpoints = []
            series_runs = _select_runs(group_name, name_pattern, model_names, name_patterns)
            for checkpoint_number, run_names in _group_runs_by_checkpoint(
                group_name, series_runs
            ).items():
                checkpoints.append(
                    Checkpoint(
                        checkpoint_number,
                        f"{group_name} {checkpoint_number}" if run_names[1:] else run_names[0],
                    )
                )
                assign_runs(checkpoints[-1].model, run_names)
        checkpoints_by_series[group_name] = tuple(checkpoints)
    displayed_models = dict.fromkeys(
        method_by_run.get(model_name, model_name) for model_name in model_names
    )
    return ModelGrouping(
        (*displayed_models, *settings.derive),
        runs_by_method,
        checkpoints_by_series,
        settings.derive,
    )


def match_model_names(name_pattern: str, model_names: Sequence[str]) -> list[str]:
    """Return the models that `name_pattern` matches: a base name, or a list of names and wildcards.

    The base name `net` matches `net_s1`, but neither `net2_s1` nor `network`. It matches `net1` and
    `net2` as numbered runs, but a single `net2` next to `net_s1` is a different method.
    """
    if _is_base_name_pattern(name_pattern):
        suffix_by_model = {
            model_name: model_name.removeprefix(name_pattern)
            for model_name in model_names
            if model_name.startswith(name_pattern)
        }
        delimited_matches = [
            model_name
            for model_name, suffix in suffix_by_model.items()
            if not (name_pattern[-1:] + suffix[:1]).isalnum() or not suffix
        ]
        numbered_matches = [
            model_name
            for model_name in suffix_by_model
            if model_name not in delimited_matches and _is_run_suffix(suffix_by_model[model_name])
        ]
        return (
            delimited_matches
            if delimited_matches and len(numbered_matches) < 2
            else delimited_matches + numbered_matches
        )
    subpatterns = split_on_commas([name_pattern])
    return [
        model_name
        for model_name in model_names
        if any(
            model_name == subpattern or fnmatchcase(model_name, subpattern)
            for subpattern in subpatterns
        )
    ]


def select_best_checkpoints(results: Results) -> ModelGrouping:
    """Return the grouping that displays only the best checkpoint of each series.

    The first headline score decides which is best.
    """
    grouping = results.grouping
    if not grouping.series:
        return grouping
    sort_keys = (
        results.compute_sort_keys(results.headline_metrics[0].name)
        if results.headline_metrics
        else {}
    )
    hidden_model_names = set()
    for checkpoints in grouping.series.values():
        checkpoint_model_names = [checkpoint.model for checkpoint in checkpoints]
        ranked_model_names = [
            model_name for model_name in checkpoint_model_names if model_name in sort_keys
        ]
        hidden_model_names |= set(checkpoint_model_names) - {
            min(ranked_model_names, key=sort_keys.__getitem__, default=checkpoint_model_names[-1])
        }
    return grouping.replace(
        displayed_models=tuple(
            model_name
            for model_name in grouping.displayed_models
            if model_name not in hidden_model_names
        )
    )


def _is_base_name_pattern(name_pattern: str) -> bool:
    return not re.search(r"[*?\[,]", name_pattern)


def _is_run_suffix(suffix: str) -> bool:
    """Return whether `suffix` is a number, or starts with a run or checkpoint number."""
    number_match = _PREFIXED_NUMBER_PATTERN.match(suffix)
    if number_match is None:
        return False
    if number_match[1]:
        return number_match[1].lower() in _RUN_NUMBER_PREFIXES | _CHECKPOINT_NUMBER_PREFIXES
    return number_match.end() == len(suffix)


def _select_runs(
    group_name: str, name_pattern: str, model_names: Sequence[str], all_patterns: Collection[str]
) -> list[str]:
    """Return the runs of the method or series `group_name`. A base name must be unambiguous."""
    run_names = match_model_names(name_pattern, model_names)
    if _is_base_name_pattern(name_pattern):
        if name_pattern in model_names and name_pattern != group_name:
            return [name_pattern]
        longer_patterns = [
            other_pattern
            for other_pattern in all_patterns
            if other_pattern != name_pattern and other_pattern.startswith(name_pattern)
        ]
        excluded_runs = {
            run_name
            for other_pattern in longer_patterns
            for run_name in match_model_names(other_pattern, model_names)
        }
        run_names = [run_name for run_name in run_names if run_name not in excluded_runs]
        _validate_single_name_template(group_name, run_names)
    if not run_names:
        message = f"{name_pattern} matches no model; the models are {format_list(model_names)}"
        if any(model_name.startswith(name_pattern) for model_name in model_names):
            message += (
                f"; to select every name that starts with it, give {group_name}={name_pattern}*"
            )
        raise SegvizError(message)
    return run_names


def _validate_single_name_template(group_name: str, run_names: Sequence[str]) -> None:
    """Reject `net_s1, net_s2, net_large_s1`, in which only some names share a template."""
    template_counts = Counter(_NUMBER_PATTERN.sub("#", run_name) for run_name in run_names)
    if len(template_counts) > 1 and max(template_counts.values()) > 1:
        most_common_template = template_counts.most_common(1)[0][0]
        selected_runs = [
            run_name
            for run_name in run_names
            if _NUMBER_PATTERN.sub("#", run_name) == most_common_template
        ]
        other_runs = [run_name for run_name in run_names if run_name not in selected_runs]
        raise SegvizError(
            f"{format_list(selected_runs)} and {format_list(other_runs)} may be different methods; "
            f"list the runs or give a wildcard, as in {group_name}={','.join(selected_runs)}"
        )


def _validate_only_run_number_varies(group_name: str, run_names: Sequence[str]) -> None:
    """Reject `net_18_s1, net_18_s2, net_34_s1`, in which more than the seed varies."""
    numbers_by_run = [_parse_prefixed_numbers(run_name) for run_name in run_names]
    for number_column in zip(*numbers_by_run, strict=False):
        is_run_number = all(number.prefix in _RUN_NUMBER_PREFIXES for number in number_column)
        if not is_run_number and 1 < len(set(number_column)) < len(run_names):
            selected_runs = [
                run_name
                for run_name, run_number in zip(run_names, number_column, strict=True)
                if run_number == number_column[0]
            ]
            raise SegvizError(
                f"{format_list(run_names)} differ in more than a run number; list the runs or "
                f"give a "
                f"wildcard, as in {group_name}={','.join(selected_runs)}"
            )


def _parse_prefixed_numbers(run_name: str) -> list[_PrefixedNumber]:
    return [
        _PrefixedNumber(prefix.lower(), int(digits))
        for prefix, digits in _PREFIXED_NUMBER_PATTERN.findall(run_name)
    ]


def _group_runs_by_checkpoint(series_name: str, run_names: Sequence[str]) -> dict[int, list[str]]:
    """Return the runs of each checkpoint number, in ascending order.

    The checkpoint number is the one labeled as such (`epoch10`), or else the only varying number
    that is not labeled as a run number (`seed1`). Numbers are aligned from the end of the names.
    """
    numbers_by_run = [_parse_prefixed_numbers(run_name) for run_name in run_names]
    if unnumbered_runs := [
        run_name
        for run_name, run_numbers in zip(run_names, numbers_by_run, strict=True)
        if not run_numbers
    ]:
        raise SegvizError(f"{format_list(unnumbered_runs)} has no number in its name")
    number_columns = list(zip(*map(reversed, numbers_by_run), strict=False))[::-1]
    varying_columns = [
        number_column
        for number_column in number_columns
        if len({number.value for number in number_column}) > 1
    ]
    checkpoint_columns = [
        number_column
        for number_column in number_columns
        if all(number.prefix in _CHECKPOINT_NUMBER_PREFIXES for number in number_column)
    ]
    non_run_columns = [
        number_column
        for number_column in varying_columns
        if not all(number.prefix in _RUN_NUMBER_PREFIXES for number in number_column)
    ]
    candidate_columns = (
        [number_column for number_column in varying_columns if number_column in checkpoint_columns][
            :1
        ]
        or non_run_columns
        or checkpoint_columns
    )
    if not candidate_columns and len(varying_columns) <= 1:  # `s` and `run` may also count steps
        candidate_columns = [
            number_column
            for number_column in varying_columns or number_columns[-1:]
            if number_column[0].prefix != "seed"
        ]
    if len(candidate_columns) != 1:
        raise SegvizError(
            f"cannot determine which number in {format_list(run_names)} is the checkpoint; name "
            f"the "
            f"models with NAME=PATH, as in {series_name}_epoch10_seed1=PATH"
        )
    run_indices_by_checkpoint = defaultdict(list)
    for run_index, number in enumerate(candidate_columns[0]):
        run_indices_by_checkpoint[number.value].append(run_index)
    for run_indices in run_indices_by_checkpoint.values():
        for number_column in non_run_columns:
            prefix = number_column[run_indices[0]].prefix
            is_hyperparameter = prefix != "" and not series_name.lower().endswith(prefix)
            if (
                is_hyperparameter
                and len({number_column[run_index].value for run_index in run_indices}) > 1
            ):
                raise SegvizError(
                    t"{format_list(run_names[run_index] for run_index in run_indices)} share a "
                    t"checkpoint "
                    t"but differ in {prefix!r}, which is not a seed; give each training run its "
                    t"own "
                    t"{OptionRef(series={'NAME': 'PATTERN'})}"
                )
    return {
        number: [run_names[i] for i in run_indices_by_checkpoint[number]]
        for number in sorted(run_indices_by_checkpoint)
    }
