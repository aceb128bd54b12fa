"""When the benchmark takes two sides' boxes for the same."""

import pytest

from benchmarks.speed.detection import without_twin

OURS = {"boxes": [[0, 10.9, 50.2, 80]], "labels": ["cat"], "scores": [0.8]}


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"boxes": [[-7, 10, 50, 95]]}, True),
        ({"boxes": [[0, 10, 54, 80]]}, False),
        ({"labels": ["dog"]}, False),
        ({"scores": [0.7]}, False),
        ({"boxes": [], "labels": [], "scores": []}, False),
    ],
)
def test_a_twin_differs_only_by_rounding_and_clipping(change, is_same):
    assert (without_twin(OURS, OURS | change, [100, 80]) == []) == is_same
