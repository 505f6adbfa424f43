"""Generates inputs with known scores in random formats, and verifies segviz's results.

A valid input must give the expected scores. An input with faults must either give them or raise an
error, and following the error's suggestion must then give them. To test many seeds, run `python -m
input_generator.runner FIRST COUNT` in `tests/`.
"""

import re
import shlex
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass

import numpy as np
from input_generator import (
    class_score_variants,
    content_variants,
    coordinate_variants,
    id_variants,
    pairing_and_mapping_faults,
)
from input_generator.case_writer import CaseWriter, choose_random
from input_generator.container_writers import CONTAINERS
from input_generator.framework_layouts import LAYOUT_VARIANTS
from input_generator.synthetic_dataset import generate_dataset

from segviz import SegvizError
from segviz.api.evaluation import run_evaluation
from segviz.cli import main
from segviz.cli.options import parse_option_values, pop_style_options
from segviz.config.option_formatting import format_for_shell

_VARIANT_MODULES = (class_score_variants, id_variants, coordinate_variants, content_variants)
VALID_VARIANTS = {
    variant_name: variant
    for variant_module in _VARIANT_MODULES
    for variant_name, variant in variant_module.VALID_VARIANTS.items()
}
FAULT_VARIANTS = {
    variant_name: variant
    for variant_module in (pairing_and_mapping_faults, *_VARIANT_MODULES)
    for variant_name, variant in variant_module.FAULT_VARIANTS.items()
}
VARIANT_NAMES = (*CONTAINERS, *LAYOUT_VARIANTS, *VALID_VARIANTS, *FAULT_VARIANTS)
MAX_ERROR_COUNT = 5
# Probabilities are single precision, so a point can fall into the adjacent bin of the ECE.
CALIBRATION_TOLERANCES = {"nll": 1e-4, "ece": 2e-3}
_SUGGESTION_PATTERN = re.compile(r"give ((?:--[\w-]+(?:[ =](?!\(or|to |if |or )\S+)? ?)+)")


@dataclass
class CaseResult:
    """The outcome of the case generated from one seed."""

    seed: int
    variants: list
    faults: list
    failure_message: str = ""  # empty if the case passed
    error_count: int = 0


def run_score_command(arguments):
    """Run `segviz score` with `arguments`, and return the results without printing them."""
    parsed_options = (
        main.commands["score"].make_context("score", [*arguments, "--bootstrap=0"]).params
    )
    truth_argument = parsed_options.pop("truth")
    prediction_arguments = parsed_options.pop("predictions")
    for output_option in ("output_paths", "tables", "charts"):
        del parsed_options[output_option]
    pop_style_options(parsed_options)
    return run_evaluation(
        truth_argument,
        prediction_arguments,
        parse_option_values(truth_argument, prediction_arguments, parsed_options),
    ).results


def create_case_writer(seed):
    """Return the `CaseWriter` for `seed`, before it writes. Odd seeds have faults."""
    rng = np.random.default_rng(seed)
    case_writer = CaseWriter(generate_dataset(rng), rng)
    if seed % 2:
        _apply_variants(case_writer, VALID_VARIANTS, rng.integers(2))
        _apply_variants(
            case_writer, FAULT_VARIANTS, choose_random(rng, [1, 1, 2]), first_index=seed // 2
        )
        _apply_variants(case_writer, VALID_VARIANTS, rng.integers(2))
    elif rng.random() < 0.15:
        _apply_variants(case_writer, LAYOUT_VARIANTS, 1)
        return case_writer
    else:
        _apply_variants(
            case_writer, VALID_VARIANTS, choose_random(rng, [0, 1, 2, 3]), first_index=seed // 2
        )
    case_writer.case.variants += [
        source_format.container_name
        for source_format in (case_writer.truth_format, *case_writer.model_formats.values())
    ]
    return case_writer


def _apply_variants(case_writer, variants_by_name, remaining_count, first_index=None):
    """Apply up to `remaining_count` of `variants_by_name`, in random order.

    The variant at `first_index`, modulo their number, is tried first, so that few seeds cover all.
    """
    variant_names = case_writer.rng.permutation(list(variants_by_name)).tolist()
    if first_index is not None:
        variant_names.insert(
            0,
            variant_names.pop(
                variant_names.index(list(variants_by_name)[first_index % len(variants_by_name)])
            ),
        )
    for variant_name in variant_names:
        previous_reservations = set(case_writer.reservations)
        if (
            remaining_count
            and variant_name not in case_writer.case.variants
            and variants_by_name[variant_name](case_writer)
        ):
            remaining_count -= 1
            case_writer.case.variants.append(variant_name)
            case_writer.case.faults += [variant_name] * (variant_name in FAULT_VARIANTS)
        else:
            case_writer.reservations = previous_reservations


def run_case(seed):
    """Run the case for `seed` in the working directory, which must be empty."""
    case_writer = create_case_writer(seed)
    dataset, case = case_writer.dataset, case_writer.write_case()
    case_result = CaseResult(seed, case.variants, case.faults)
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                case_result.failure_message = _describe_score_mismatch(
                    run_score_command(case.arguments), dataset, case
                )
            return case_result
        except SegvizError as error:
            case_result.error_count += 1
            if not case.faults:
                case_result.failure_message = f"rejected a valid input: {error}"
            elif case_result.error_count > MAX_ERROR_COUNT or not _apply_suggestion(
                format_for_shell(error.message), case
            ):
                case_result.failure_message = f"gave an ineffective suggestion: {error}"
            if case_result.failure_message:
                return case_result
        except Exception as error:
            case_result.failure_message = (
                f"crashed: {''.join(traceback.format_exception(error, limit=-2))}"
            )
            return case_result


def _apply_suggestion(error_message, case):
    """Apply the fix that `error_message` suggests, and return whether there is one.

    A function in `case.fixes_by_message` returns False if the message is incorrect.
    """
    for message_pattern, apply_fix in list(case.fixes_by_message.items()):
        if re.search(message_pattern, error_message):
            del case.fixes_by_message[message_pattern]
            return apply_fix(error_message) is not False
    suggestion_match = _SUGGESTION_PATTERN.search(error_message)
    if suggestion_match is None or suggestion_match[1].startswith("--trust"):
        return False
    case.arguments += shlex.split(suggestion_match[1].rstrip(",; "))
    return True


def _describe_score_mismatch(results, dataset, case):
    """Return how `results` differ from the expected scores, or an empty string."""
    if results.run.scene_count != len(dataset.scenes):
        return f"scored {results.run.scene_count} of {len(dataset.scenes)} scenes"
    for model_name in dataset.models:
        for metric_name, expected_value in dataset.compute_scores(
            model_name, case.has_labels_option
        ).items():
            if (
                not abs((actual_value := results.value(metric_name, model_name)) - expected_value)
                <= 1e-9
            ):
                return (
                    f"{metric_name} of {model_name} is {actual_value:.6g}, expected "
                    f"{expected_value:.6g}"
                )
        if case.has_coordinates:
            min_mu, max_mu = dataset.compute_max_mu_bounds(model_name, case.distance_tolerance)
            if (
                not min_mu
                <= (mu := np.nanmax(results.array("mu", model_name), initial=0))
                <= max_mu
            ):
                return f"mu of {model_name} is {mu:.6g}, expected {min_mu:.6g} to {max_mu:.6g}"
        confusion_matrix = results.array("confusion", model_name)
        if case.has_labels_option and not np.array_equal(
            confusion_matrix, dataset.compute_confusion_matrix(model_name)
        ):
            return f"the confusion matrix of {model_name} differs from the expected one"
        if failure_message := _describe_calibration_mismatch(results, dataset, case, model_name):
            return failure_message
    return ""


def _describe_calibration_mismatch(results, dataset, case, model_name):
    if model_name not in dataset.scenes[0].probabilities:
        return ""
    for metric_name, expected_value in dataset.compute_calibration(model_name).items():
        try:
            actual_value = results.value(metric_name, model_name)
        except SegvizError:
            actual_value = np.nan
        if np.isnan(actual_value) and model_name in case.optional_calibration:
            continue
        if not abs(actual_value - expected_value) <= CALIBRATION_TOLERANCES[metric_name]:
            return (
                f"{metric_name} of {model_name} is {actual_value:.6g}, expected "
                f"{expected_value:.6g}"
            )
    return ""


def run_seed_range(first_seed, seed_count):
    """Print each failure, the totals, and the failure rate of each variant that failed."""
    case_counts, draw_counts, failure_counts = Counter(), Counter(), Counter()
    for seed in range(first_seed, first_seed + seed_count):
        with tempfile.TemporaryDirectory() as case_directory, chdir(case_directory):
            case_result = run_case(seed)
        case_category = "faulty" if case_result.faults else "valid"
        case_counts[case_category] += 1
        case_counts[f"{case_category} failed"] += bool(case_result.failure_message)
        case_counts[f"{case_category} rejected"] += bool(case_result.error_count)
        draw_counts.update(set(case_result.variants))
        if case_result.failure_message:
            failure_counts.update(set(case_result.variants))
            print(seed, case_result.variants, case_result.failure_message, flush=True)
    print(dict(sorted(case_counts.items())))
    for variant_name, failure_count in failure_counts.most_common():
        print(f"{variant_name}: {failure_count} of {draw_counts[variant_name]} failed")


if __name__ == "__main__":
    run_seed_range(*map(int, sys.argv[1:]))
