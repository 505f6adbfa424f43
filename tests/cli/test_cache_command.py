"""`segviz cache`: the usage summary, `--clear`, and disabled or insecure cache directories."""

import numpy as np

from segviz.cache import open_cache


def populate_cache():
    for cache_key, category in (("a", "labels"), ("b", "labels"), ("c", "coordinates")):
        open_cache().store_arrays(cache_key, {"values": np.zeros(10**6, np.uint8)}, 1, category)


def test_cache_command_prints_directory_and_usage_by_kind(cli):
    assert cli("cache").stdout == f"{open_cache().directory}: 0.0 MB of at most 5,000.0 MB\n"
    assert not open_cache().directory.exists()
    populate_cache()
    summary_line, *usage_lines = cli("cache").stdout.splitlines()
    assert summary_line.endswith("3.0 MB of at most 5,000.0 MB")
    assert [" ".join(line.split()) for line in usage_lines] == [
        "labels 2.0 MB 2 entries",
        "coordinates 1.0 MB 1 entry",
    ]


def test_cache_clear_preserves_unrelated_files(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SEGVIZ_CACHE", ".")
    populate_cache()
    cache_directory = open_cache().directory
    unrelated_paths = [
        tmp_path / "truth.npy",
        tmp_path / f"{'0' * 32}.entry",
        cache_directory / "unrelated.entry",
    ]
    for unrelated_path in unrelated_paths:
        unrelated_path.touch()
    assert cli("cache --clear").stdout.startswith("Removed 3.0 MB")
    assert open_cache().load_arrays("a") is None
    assert all(unrelated_path.exists() for unrelated_path in unrelated_paths)


def test_cache_command_reports_disabled_cache(cli, monkeypatch):
    monkeypatch.setenv("SEGVIZ_CACHE", "off")
    assert "is off" in cli("cache").stdout
    assert "unset SEGVIZ_CACHE" in cli.capture_error("cache --clear")


def test_cache_command_rejects_directory_readable_by_other_users(cli):
    populate_cache()
    open_cache().directory.chmod(0o755)
    assert "not a private directory" in cli.capture_error("cache")
