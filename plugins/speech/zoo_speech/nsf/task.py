"""The source-filter vocoder."""

from torch import Tensor

from zoo import Graph
from zoo_speech.base import Vocoder
from zoo_speech.nsf.export import vocoder_graph
from zoo_speech.nsf.generator import Generator
from zoo_speech.options import NsfOptions


class Nsf(Vocoder):
    options: NsfOptions
    generator: Generator
    tries_net = False
    checkpoint_blocks = ("harmonic.*", "noise")

    def build(self) -> Generator:
        return Generator(self.options, self.facts)

    def adapt_weights(self, tensors: dict[str, Tensor], part: str) -> dict[str, Tensor]:
        if part == "discriminators":
            return tensors
        return self.features.check_weights(tensors, self.options.load_strict)

    def graph(self) -> Graph:
        return vocoder_graph(self.generator, self.options)
