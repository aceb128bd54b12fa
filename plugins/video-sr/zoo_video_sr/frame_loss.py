"""A pixel loss that suits scores which are averaged over frames."""

from torch import Tensor


class FrameRms:
    """The mean over frames (..., 3, H, W) of each one's root mean square error.

    Within a frame it is squared error, as PSNR is. Between frames it is not, so a few with motion too large
    to follow do not drown the rest.
    """

    kind = "regression"

    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor:
        return ((prediction.float() - target.float()).square().mean((-3, -2, -1)) + 1e-6).sqrt().mean()
