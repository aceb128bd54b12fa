"""Normalising text, and splitting it into sentences."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_speech.text import ASCII, Symbols, normalise, split_sentences


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        (
            "In 1465, 1900, 1905 and 2005.",
            "in fourteen sixty-five, nineteen hundred, nineteen oh five and two thousand five.",
        ),
        ("1,204,017 or 3.14", "one million two hundred four thousand seventeen or three point one four"),
        ("the 21st, 12th and 40th", "the twenty-first, twelfth and fortieth"),
        ("$1.50, £0.01 or $2 million", "one dollar fifty cents, one penny or two million dollars"),
        ("-5° at 9:05, up 10%", "minus five degrees at nine oh five, up ten percent"),
        ("the 1960s, 007 & B2B", "the nineteen sixties, zero zero seven and b two b"),
        ("“Dr. Lee\u2019s” — ﬁne\t\n here", "doctor lee's, fine here"),
        ("1½, ¾ or ⅔", "one and one half, three quarters or two thirds"),
        ("10² or 2⁻¹", "ten to the power of two or two to the power of minus one"),
        (
            ".5 of 20 €, 1.50$ or $.05",
            "zero point five of twenty euros, one dollar fifty cents or five cents",
        ),
        ("don\u00b4t\u200e go...2 left", "don't go...two left"),
        ("Глава 12", "глава 12"),
    ],
)
def test_text_is_written_as_it_is_said(written, spoken):
    assert normalise(written) == spoken


def test_other_languages_keep_their_digits_and_letters():
    assert normalise("Gru\u0308ße 3", english=False) == "grüße 3"


def test_unknown_characters_lose_their_accent_or_are_reported():
    assert Symbols(ASCII).restrict(normalise("Café № ж!", "ascii")) == ("Cafe No !", ["ж"])
    assert Symbols("aé. ").restrict("é à?") == ("é a.", [])


def test_sentences_part_at_their_ends_but_not_at_initials():
    text = "one. black letter, i.e. gothic. is it so? j. smith says so!"
    assert split_sentences(text, 99) == ["one. black letter, i.e. gothic.", "is it so? j. smith says so!"]
    assert split_sentences("a long first clause, and then the rest of it", 30)[0] == "a long first clause,"


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text("ab .,?'。19$:-%ſİ٣", max_size=150) | st.text(max_size=30), st.integers(5, 60))
def test_no_text_is_ever_cut(text, limit):
    plain = normalise(text)
    pieces = split_sentences(plain, limit)
    assert all(0 < len(piece) <= limit for piece in pieces)
    assert "".join(pieces).replace(" ", "") == plain.replace(" ", "")
