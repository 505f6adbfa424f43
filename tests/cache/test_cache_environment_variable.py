"""Tests the values of the SEGVIZ_CACHE environment variable."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("cache_setting", ["off", "0", "false", "False", "no", "none", " OFF "])
def test_cache_variable_disables_the_cache(cli, monkeypatch, cache_setting):
    monkeypatch.setenv("SEGVIZ_CACHE", cache_setting)
    assert "cache is off" in cli("cache").stdout


@pytest.mark.parametrize("cache_setting", ["1", "true", "on"])
def test_cache_variable_selects_the_default_directory(cli, monkeypatch, cache_setting):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *_, **__: "user-cache")
    monkeypatch.setenv("SEGVIZ_CACHE", cache_setting)
    assert str(Path("user-cache").absolute()) in cli("cache").stdout


def test_cache_variable_rejects_unknown_keyword_and_accepts_suggested_path(cli, monkeypatch):
    monkeypatch.setenv("SEGVIZ_CACHE", "disabled")
    assert "to ./disabled" in cli.capture_error("cache")
    monkeypatch.setenv("SEGVIZ_CACHE", "./disabled")
    assert str(Path("disabled").absolute()) in cli("cache").stdout
