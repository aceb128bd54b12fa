"""The manual is short, its links lead somewhere, and what it takes from the code is current."""

import re
import runpy
from pathlib import Path

import msgspec
import pytest

from zoo.catalog import discovery

ROOT = Path(__file__).parents[2]
PLACES = (
    "*.md",
    "docs/*.md",
    "examples/*/*.md",
    "plugins/*/*.md",
    "plugins/*/zoo_*/**/*.md",
    "benchmarks/**/*.md",
)
PAGES = sorted(page for pattern in PLACES for page in ROOT.glob(pattern))
PLUGIN_PAGES = sorted(ROOT.glob("plugins/*/README.md"))
SECTIONS = ["Models", "Data", "Recipes", "Weights", "Scores", "Prediction"]
MOST_WORDS = 30_000


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", prose_of(page)):
        file, _, anchor = link.partition("#")
        yield link, (page.parent / file).resolve() if file else page, anchor


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES) < MOST_WORDS


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_their_anchors_exist(page):
    assert [
        link
        for link, target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ] == []


def test_the_readme_links_to_every_page():
    linked = {target for _, target, _ in links_of(ROOT / "README.md")}
    assert {page.resolve() for page in [*ROOT.glob("docs/*.md"), *PLUGIN_PAGES]} <= linked


def test_the_pages_that_the_source_names_exist():
    patterns = (
        "zoo/**/*.py",
        "zoo/**/*.in",
        "trainer/**/*.py",
        "plugins/*/zoo_*/**/*.py",
        "benchmarks/**/*.py",
    )
    assert [
        (name_of(file), page)
        for pattern in patterns
        for file in ROOT.glob(pattern)
        for page in re.findall(r"\bdocs/\w+\.md", file.read_text("utf-8"))
        if not (ROOT / page).exists()
    ] == []


@pytest.mark.parametrize("page", PLUGIN_PAGES, ids=name_of)
def test_plugin_pages_share_one_order_of_sections(page):
    titles = re.findall(r"^## (.*)", prose_of(page), re.MULTILINE)
    assert titles == [title for title in SECTIONS if title in titles]
    assert {"Models", "Recipes", "Prediction"} <= set(titles)


def test_the_page_of_options_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_options.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run: python docs/make_options.py"


def test_it_has_every_option_of_every_bundled_model_and_source():
    listed = set(re.findall(r"^- `(\w+)", (ROOT / "docs/options.md").read_text("utf-8"), re.MULTILINE))
    bundled = {folder.name for folder in ROOT.glob("plugins/*/zoo_*")}
    for group in "zoo.models", "zoo.bases", "zoo.data":
        for record in discovery.records(group):
            if record.target.partition(".")[0] in bundled:
                assert {field.name for field in msgspec.structs.fields(record.options)} <= listed, record.name
