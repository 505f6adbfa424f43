"""Scores randomly generated inputs whose expected results are known."""

import os

import pytest
from input_generator import runner

SEED_COUNT = 320
SEEDS_PER_TEST = 40


@pytest.mark.parametrize("first_seed", range(0, SEED_COUNT, SEEDS_PER_TEST))
def test_score_returns_expected_values_for_generated_inputs(first_seed, tmp_path):
    case_results = []
    for seed in range(first_seed, first_seed + SEEDS_PER_TEST):
        (tmp_path / str(seed)).mkdir()
        os.chdir(tmp_path / str(seed))
        case_results.append(runner.run_case(seed))
    assert [case_result for case_result in case_results if case_result.failure_message] == []
    assert any(case_result.error_count for case_result in case_results)


def test_generate_case_covers_every_variant():
    uncovered_variants = set(runner.VARIANT_NAMES)
    for seed in range(SEED_COUNT):
        uncovered_variants -= set(runner.create_case_writer(seed).case.variants)
    assert not uncovered_variants
