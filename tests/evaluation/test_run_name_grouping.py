"""Tests which runs `--group` and `--series` select, and which number orders a series."""

import re

import numpy as np
import pytest
from helpers.synthetic_data import ABC_LABELS, add_label_noise

import segviz

TRUTH = np.arange(300) % 3 + 1


def score_models(model_names, **score_options):
    predictions = {
        model_name: add_label_noise(TRUTH, 0.2, seed)
        for seed, model_name in enumerate(model_names.split())
    }
    return segviz.score(segviz.Scene(None, TRUTH, predictions, ABC_LABELS), **score_options)


@pytest.mark.parametrize(
    ("model_names", "expected_runs"),
    [
        ("net_s1 net_s2 net2_s1 net2_s2", "net_s1 net_s2"),
        ("net_s1 net_s2 net2 network_s1", "net_s1 net_s2"),
        ("net1 net2 network1", "net1 net2"),
        ("net_a net_b other", "net_a net_b"),
        ("net_fold1_seed1 net_fold1_seed2 net_fold2_seed1", None),
    ],
)
def test_group_base_name_excludes_runs_of_other_methods(model_names, expected_runs):
    results = score_models(model_names, groups={"net": "net"})
    assert results.grouping.methods == {"net": tuple((expected_runs or model_names).split())}


def test_group_base_name_excludes_runs_of_a_longer_base_name():
    model_names = "net_s1 net_s2 net_large_s1 net_large_s2"
    results = score_models(model_names, groups={"net": "net", "net_large": "net_large"})
    assert results.grouping.methods["net"] == ("net_s1", "net_s2")
    assert results.models == ("net", "net_large")


@pytest.mark.parametrize(
    ("model_names", "expected_runs"),
    [
        ("net_s1 net_s2 net_large_s1", ("net_s1", "net_s2")),
        ("net_s1 net_s2 net++_s1 net++_s2", ("net_s1", "net_s2")),
        ("net1 net2 net_best", ("net1", "net2")),
        ("netA netB", ("netA", "netB")),
        ("net_18_s1 net_18_s2 net_34_s1 net_34_s2", ("net_18_s1", "net_18_s2")),
    ],
)
def test_group_rejects_ambiguous_base_name_with_a_working_suggestion(model_names, expected_runs):
    with pytest.raises(segviz.SegvizError, match='groups="net"') as error_info:
        score_models(model_names, groups={"net": "net"})
    suggested_groups = re.search(r"net=\S+", str(error_info.value))[0]
    assert score_models(model_names, groups=suggested_groups).grouping.methods == {
        "net": expected_runs
    }


def test_group_wildcard_selects_every_match():
    results = score_models("net_s1 net2_s1", groups="net=net*")
    assert results.grouping.methods == {"net": ("net_s1", "net2_s1")}


@pytest.mark.parametrize(
    ("template", "seed_count"),
    [
        ("net_epoch{epoch}_seed{seed}", 2),
        ("net_epoch{epoch}_seed{seed}", 5),
        ("net_s{seed}_e{epoch}", 3),
        ("net_{epoch}_run{seed}", 3),
        ("net_{seed}_step{epoch}", 3),
        ("net_epoch{epoch}-step{epoch}00_seed{seed}", 3),
    ],
)
def test_series_averages_seeds_within_each_checkpoint(template, seed_count):
    expected_runs_by_checkpoint = {
        f"net {epoch}": tuple(template.format(epoch=epoch, seed=seed) for seed in range(seed_count))
        for epoch in (10, 20)
    }
    model_names = " ".join(
        run_name for run_names in expected_runs_by_checkpoint.values() for run_name in run_names
    )
    assert (
        score_models(model_names, series={"net": "net"}).grouping.methods
        == expected_runs_by_checkpoint
    )


@pytest.mark.parametrize(
    ("model_names", "expected_message"),
    [
        ("net_10_1 net_10_2 net_20_1 net_20_2 net_30_1", "cannot determine which number"),
        ("net_seed1 net_seed2", "cannot determine which number"),
        ("net_lr1_e10 net_lr2_e10 net_lr1_e20 net_lr2_e20", "differ in 'lr'"),
        ("net_e1 net_e2 net_large_e1 net_large_e2", "different methods"),
    ],
)
def test_series_rejects_ambiguous_numbers(model_names, expected_message):
    with pytest.raises(segviz.SegvizError, match=expected_message):
        score_models(model_names, series={"net": "net"})
