"""Usage: python -m benchmarks.speech_starters {train,ship,score} {nsf,tacotron} SAMPLES [--out DIR]

It needs `pip install piper-tts pesq transformers`. `train` makes the corpus and a run in DIR, `ship` writes
its weights into the plugin, and `score` gives the figures of the shipped weights.
"""

from pathlib import Path

from benchmarks.speech_starters import nsf, tacotron
from benchmarks.starters import main, write_starter

MODELS = {"nsf": nsf, "tacotron": tacotron}


def train(model: str, samples: Path, out: Path) -> None:
    MODELS[model].train(samples, out)


def ship(model: str, samples: Path, out: Path) -> None:
    write_starter(out / "run", f"plugins/speech/zoo_speech/weights/{model}.safetensors")


def score(model: str, samples: Path, out: Path) -> None:
    MODELS[model].score(samples, out)


if __name__ == "__main__":
    main(__doc__, MODELS, train, ship, score)
