"""Runs the commands and code in the manual, page by page and in order, and checks its links.

The info string of a fenced code block says how the block is tested:

- `sh` and `python` run in a directory that contains the demo data.
- `sh dataset` also needs the synthetic datasets of `framework_outputs`.
- `sh village` runs on the public test data.
- `sh ... error="TEXT"` must fail with a message that contains TEXT.
- `text output` lists lines that the preceding `sh` block must print; `...` marks omitted lines.
- `... title="PATH"` is written to PATH.
"""

import contextlib
import re
import runpy
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from gui.driver import WindowDriver
from helpers import framework_outputs
from helpers.synthetic_data import ensure_parent_directory
from markdown_it import MarkdownIt

from segviz.cli import main
from segviz.gui import app

REPOSITORY_ROOT = Path(__file__).parents[1]
MANUAL_PAGE_PATHS = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
]
FRAMEWORKS_PAGE_PATH = REPOSITORY_ROOT / "docs/frameworks.md"


def read_code_blocks(page_path):
    """Return the info string and the content of each fenced code block in `page_path`."""
    tokens = MarkdownIt().parse(page_path.read_text())
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def parse_commands(block_text):
    """Return the arguments of each `segviz` command in the shell script `block_text`."""
    lines = (line.partition("  #")[0] for line in block_text.replace("\\\n", "").splitlines())
    return [line.removeprefix("segviz ") for line in lines if line.startswith("segviz ")]


def read_links(page_path):
    """Return the path and the anchor, which may be empty, of each link and image in `page_path`."""
    link_targets = [
        inline_token.attrs["href" if inline_token.type == "link_open" else "src"]
        for token in MarkdownIt().enable("table").parse(page_path.read_text())
        for inline_token in token.children or ()
        if inline_token.type in ("link_open", "image")
    ]
    target_parts = (link_target.partition("#") for link_target in link_targets)
    return [
        (page_path.parent / target_path if target_path else page_path, anchor)
        for target_path, _, anchor in target_parts
    ]


def read_anchors(page_path):
    """Return the anchors that GitHub generates for the headings of `page_path`."""
    tokens = MarkdownIt().parse(page_path.read_text())
    headings = (
        inline_token.content
        for opening_token, inline_token in pairwise(tokens)
        if opening_token.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_page_name(page_path):
    return page_path.stem


@pytest.fixture
def close_windows_immediately(qapp, monkeypatch):
    """Make `segviz view` check that its window shows no error, and return."""

    def check_and_close_window(window):
        assert not WindowDriver(window).error_message
        assert window.close()

    monkeypatch.setattr(app, "_wait_until_closed", check_and_close_window)
    monkeypatch.setattr("segviz.gui.main_window.add_recent_project", lambda path: None)
    yield
    qapp.closeAllWindows()


@pytest.mark.usefixtures("close_windows_immediately")
@pytest.mark.parametrize(
    "page_path",
    [page_path for page_path in MANUAL_PAGE_PATHS if page_path != FRAMEWORKS_PAGE_PATH],
    ids=get_page_name,
)
def test_page_examples_run_and_print_the_documented_output(page_path, cli, demo_directory):
    code_blocks = read_code_blocks(page_path)
    shutil.copytree(demo_directory, "demo")
    if any(info_string.startswith("sh dataset") for info_string, _ in code_blocks):
        framework_outputs.write_framework_outputs()
    namespace = {}
    command_output = ""
    for info_string, block_text in code_blocks:
        if title_match := re.search(r'title="(.+)"', info_string):
            ensure_parent_directory(title_match[1]).write_text(block_text)
        elif error_match := re.search(r'error="(.+)"', info_string):
            (command,) = parse_commands(block_text)
            assert error_match[1] in cli.capture_error(command)
        elif info_string == "python":
            exec(block_text, namespace)
        elif info_string in ("sh", "sh dataset"):
            commands = [
                command for command in parse_commands(block_text) if command != "demo --out demo"
            ]
            command_output = "".join(cli(command).output for command in commands)
        elif info_string == "text output":
            expected_lines = [line for line in block_text.splitlines() if line != "..."]
            assert [
                line for line in expected_lines if line not in command_output.splitlines()
            ] == []


@pytest.mark.parametrize("page_path", MANUAL_PAGE_PATHS, ids=get_page_name)
def test_page_links_point_to_existing_files(page_path):
    assert [
        target_path for target_path, _ in read_links(page_path) if not target_path.exists()
    ] == []


@pytest.mark.parametrize("page_path", MANUAL_PAGE_PATHS, ids=get_page_name)
def test_page_links_point_to_existing_headings(page_path):
    anchor_links = [
        (target_path, anchor) for target_path, anchor in read_links(page_path) if anchor
    ]
    assert [
        f"{target_path}#{anchor}"
        for target_path, anchor in anchor_links
        if anchor not in read_anchors(target_path)
    ] == []


def test_readme_links_to_every_page():
    readme_path = REPOSITORY_ROOT / "README.md"
    assert set(MANUAL_PAGE_PATHS) - {target_path for target_path, _ in read_links(readme_path)} == {
        readme_path
    }


@pytest.mark.parametrize("page_path", MANUAL_PAGE_PATHS, ids=get_page_name)
def test_page_mentions_only_existing_options(page_path):
    existing_flags = {
        flag
        for command in main.commands.values()
        for parameter in command.params
        for flag in parameter.opts + parameter.secondary_opts
    }
    mentioned_flags = set(re.findall(r"`(--[a-z-]+)", page_path.read_text()))
    assert mentioned_flags <= existing_flags | {"--help", "--baseline"}


FRAMEWORK_COMMANDS = [
    command
    for _, block_text in read_code_blocks(FRAMEWORKS_PAGE_PATH)
    for command in parse_commands(block_text)
]


@pytest.fixture(scope="module")
def framework_directory(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("frameworks")):
        framework_outputs.write_framework_outputs()
        return Path.cwd()


@pytest.mark.parametrize("command", FRAMEWORK_COMMANDS)
def test_framework_command_gives_expected_scores(command, cli, framework_directory, monkeypatch):
    monkeypatch.chdir(framework_directory)
    results = cli.run_score(f"{command.removeprefix('score ')} --metrics default,accuracy")
    assert not results.warnings
    has_masks = "mask3d" in command or "oneformer3d" in command
    if has_masks:
        assert results.value("map") == 1
    if not has_masks or "--instances" in command:
        assert results.value("accuracy") == 0.9
    if "--benchmark" not in command:
        assert results.value("mmde") > 0
    if "panoptic" in command:
        assert 0 < results.value("mpq") < 1


@pytest.mark.parametrize(
    ("arguments", "expected_unit_count"),
    [
        ("data/waymo/validation exp/waymo/result --labels waymo", 1),
        ("data/scannet/val exp/scannet/result --labels scannet20", 2),
    ],
)
def test_pointcept_layout_makes_one_resampling_unit_per_drive_or_room(
    arguments, expected_unit_count, cli, framework_directory, monkeypatch
):
    monkeypatch.chdir(framework_directory)
    assert cli.run_score(arguments).run.group_count == expected_unit_count


@pytest.fixture(scope="module")
def village_directory(public_data_directory, tmp_path_factory):
    """Return a directory with the predictions of models that were trained on the village."""
    directory = tmp_path_factory.mktemp("village")
    runpy.run_path(str(REPOSITORY_ROOT / "scripts/train_village.py"))["main"](
        public_data_directory / "village", directory
    )
    return directory


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_village_examples_report_significant_differences(village_directory, cli):
    Path("village").symlink_to(village_directory)
    code_blocks = [
        code_block for page_path in MANUAL_PAGE_PATHS for code_block in read_code_blocks(page_path)
    ]
    (project_text,) = (
        block_text for info_string, block_text in code_blocks if "village/paper.toml" in info_string
    )
    Path("village/paper.toml").write_text(project_text)
    shell_scripts = [
        block_text for info_string, block_text in code_blocks if info_string == "sh village"
    ]
    command_output = "".join(
        cli(command).stdout
        for block_text in shell_scripts
        for command in parse_commands(block_text)
    )
    assert "On mMDE the difference is statistically significant" in command_output
    assert "forest_s1 outperforms linear_s1 on Medium vegetation IoU (+" in command_output
