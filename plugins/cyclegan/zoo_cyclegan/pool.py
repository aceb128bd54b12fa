"""A memory of earlier fakes, which keeps a discriminator from chasing the newest alone."""

from typing import Any

import torch
from torch import Tensor


class ImagePool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.images: list[Tensor] = []

    def exchange(self, fakes: Tensor) -> Tensor:
        """A detached batch like `fakes`. Once the pool is full, about half are swapped for stored ones."""
        shown = list(fakes.detach().float())
        for position, fake in enumerate(shown):
            if len(self.images) < self.size:
                self.images.append(fake.clone())
            elif self.size and (slot := int(torch.randint(2 * self.size, ()))) < self.size:
                stored, self.images[slot] = self.images[slot], fake.clone()
                if stored.shape == fake.shape:  # a run may be resumed with another image size
                    shown[position] = stored.to(fake.device)
        return torch.stack(shown)

    def state_dict(self) -> dict[str, Any]:
        return {"images": list(self.images)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.images = list(state["images"])[: self.size]
