"""A program written against a release keeps working: names, signatures, flags, options and entry points."""

import re

import pytest
from public_surface import lost, promised, surface


@pytest.fixture(scope="module")
def facts():
    return surface()


def test_nothing_that_was_promised_is_gone_or_changed(facts):
    assert lost(facts) == []


def test_an_option_may_move_into_the_core_but_not_go(facts):
    moved = "zoo-plugin-action R3dOptions --set activation_checkpointing"
    assert moved not in facts and moved in lost(facts - {"every model --set activation_checkpointing"})


def test_no_promised_call_needs_a_new_argument(facts):
    before = promised()
    needed = (
        re.fullmatch(r"(.+)\(\w+\) (?:keyword|#\d+)|(.+?) (?:#|--).* required\W*", f) for f in facts - before
    )
    assert [match[0] for match in needed if match and (match[1] or match[2]) in before] == []


def test_all_that_is_public_is_promised_on_purpose(facts):
    assert sorted(facts - promised()) == [], "To promise these: python tests/support/public_surface.py"
