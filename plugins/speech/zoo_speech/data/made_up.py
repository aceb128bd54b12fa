"""A made-up voice, in which each letter is a vowel at a pitch of its own."""

from collections.abc import Iterator

import numpy as np

from zoo import Audio

RATE = 16_000

_LETTERS = {
    "a": (140, 750, 1200),
    "e": (165, 450, 2000),
    "i": (195, 280, 2500),
    "o": (125, 480, 850),
    "u": (225, 300, 700),
}  # pitch, and two formants
_SECONDS_A_LETTER = 0.12


def say(text: str) -> Audio:
    pitch, *formants = np.repeat([_LETTERS[letter] for letter in text], int(_SECONDS_A_LETTER * RATE), 0).T
    overtones = np.arange(1, 25)[:, None]
    gains = sum(1 / (1 + ((overtones * pitch - formant) / 120) ** 2) for formant in formants) + 1 / overtones
    sound = (gains * np.sin(2 * np.pi * overtones * np.cumsum(pitch / RATE))).sum(0)
    return Audio(0.1 * sound + np.random.default_rng(len(text)).normal(0, 1e-3, len(sound)), RATE)


def corpus(count: int = 12) -> Iterator[tuple[str, str, Audio]]:
    """Names, texts and sounds, the same each time."""
    random = np.random.default_rng(0)
    for number in range(count):
        text = "".join(random.permutation(list(_LETTERS))[: 3 + number % 3])
        yield f"clip{number:02}", text, say(text)
