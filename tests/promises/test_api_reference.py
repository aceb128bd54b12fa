"""docs/api.md names all that is public, and nothing that is not there."""

import ast
import inspect
import pkgutil
import re
from collections import defaultdict
from pathlib import Path

import pytest
from public_surface import member_names

import zoo


def read_reference():
    """{"zoo.Task": {"loss": "(batch)", "heads": ""}}, from the names that begin the items of each section."""
    sections = defaultdict(dict)
    page = (Path(__file__).parents[2] / "docs/api.md").read_text()
    for owner, text in re.findall(r"^#+ `(zoo[\w.]*)`\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL):
        for names in re.findall(r"^- (`.*?`):", text, re.MULTILINE):
            sections[owner].update(re.findall(r"`(\w+)(\(.*?\))?`", names))
    return sections


REFERENCE = read_reference()


def test_every_public_module_has_a_section():
    assert {f"zoo.{name}" for name in zoo.PUBLIC_MODULES} <= REFERENCE.keys()


@pytest.mark.parametrize("section", REFERENCE)
def test_a_section_lists_exactly_the_member_names(section):
    own_sections = {other.removeprefix(f"{section}.") for other in REFERENCE}
    assert set(REFERENCE[section]) == member_names(pkgutil.resolve_name(section)) - own_sections


@pytest.mark.parametrize("section", REFERENCE)
def test_signatures_are_the_real_ones(section):
    for name, written in REFERENCE[section].items():
        if not written:
            continue
        real = inspect.signature(getattr(pkgutil.resolve_name(section), name)).parameters
        arguments = [word.lstrip("*").partition("=") for word in re.findall(r"\**\w[^,)]*", written)]
        assert [argument for argument, _, _ in arguments] == [key for key in real if key != "self"], name
        for argument, _, default in arguments:
            assert not default or ast.literal_eval(default) == real[argument].default, name


@pytest.mark.parametrize("module", ["zoo", *(f"zoo.{name}" for name in zoo.PUBLIC_MODULES)])
def test_help_has_the_details_that_the_page_leaves_to_it(module):
    owner = pkgutil.resolve_name(module)
    things = {name: getattr(owner, name) for name in owner.__all__}
    ours = {name: each for name, each in things.items() if inspect.isfunction(each) or inspect.isclass(each)}
    assert [name for name, each in ours.items() if not each.__doc__] == []
