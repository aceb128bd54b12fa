"""Optical flow: for each pixel of a frame, how far right (u) and down (v) it has moved in a later one."""

import functools
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from zoo import ZooError
from zoo_action.options import BaseOptions


@functools.cache
def _opencv() -> Any:
    import cv2

    cv2.setNumThreads(0)  # its threads do not survive the fork of a loader
    return cv2


def steps_of(frame: int, last: int, options: BaseOptions) -> list[int]:
    """The frames that the flow at `frame` is computed from."""
    end = min(frame + options.flow_gap, last)
    return list(range(frame, end + 1)) if options.flow_chain and end > frame else [frame, end]


def grey(frame: np.ndarray) -> np.ndarray:
    return _opencv().cvtColor(frame, _opencv().COLOR_RGB2GRAY)


def flow_along(steps: list[int], frames: Mapping[int, np.ndarray], method: str) -> np.ndarray:
    """Float32 (height, width, 2). Each step's flow is read where the steps before have taken a pixel."""
    cv2, greys = _opencv(), [grey(frames[step]) for step in steps]
    total = _flow(greys[0], greys[1], method)
    for before, after in pairwise(greys[1:]):
        reached = total + np.indices(before.shape, np.float32)[::-1].transpose(1, 2, 0)
        onward = _flow(before, after, method)
        total = total + cv2.remap(onward, reached, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return total


def _flow(before: np.ndarray, after: np.ndarray, method: str) -> np.ndarray:
    if method == "farneback":
        cv2 = _opencv()
        flags = cv2.OPTFLOW_FARNEBACK_GAUSSIAN
        return cv2.calcOpticalFlowFarneback(before, after, None, 0.5**0.5, 5, 10, 2, 7, 1.5, flags)
    try:
        from skimage.registration import optical_flow_tvl1
    except ImportError as error:
        raise ZooError("flow_method=tvl1 needs scikit-image: pip install scikit-image") from error
    down, right = optical_flow_tvl1(before, after)
    return np.stack([right, down], -1)
