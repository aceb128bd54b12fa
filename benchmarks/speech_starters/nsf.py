"""Training and scoring the vocoder that ships."""

import time
from pathlib import Path
from statistics import fmean

import torch

import zoo
from benchmarks.speech import Bench, error_rate, sound_of
from benchmarks.speech_starters.corpus import VOICES, write_corpus
from zoo_speech import audio
from zoo_speech.griffin_lim import griffin_lim


def train(samples: Path, out: Path) -> None:
    corpus = write_corpus(samples, out / "corpus", VOICES, 30)
    options = {"steps": 3000, "layers": 8, "val_every": "25%", "val_samples": 4}
    print(zoo.train("nsf", corpus, recipe="quick", out=out / "run", resume=True, **options).metrics)


def score(samples: Path, out: Path) -> None:
    """On the real recordings, beside Griffin-Lim from the same mels at Tacotron's settings."""
    from pesq import pesq

    torch.set_num_threads(1)
    texts, vocoder = Bench(samples / "ljspeech", out).texts, zoo.load("nsf")
    files, features, started = (
        [samples / "ljspeech" / name for name in texts],
        vocoder.task.features,
        time.process_time(),
    )
    records = vocoder.predict(files, out=out / "resynthesised")
    speed = sum(record["seconds"] for record in records) / (time.process_time() - started)
    print(f"{speed:.1f} times real time")
    plain = [out / f"griffin-lim-{file.name}" for file in files]
    for file, path in zip(files, plain, strict=True):
        levels = features.invert_mel(features.mel(torch.from_numpy(sound_of(file))))
        audio.write(path, zoo.Audio(griffin_lim(levels, features, power=1.3), features.sample_rate))
    for label, made in (
        ("recordings", files),
        ("nsf", [record["output"] for record in records]),
        ("Griffin-Lim", plain),
    ):
        quality = fmean(
            pesq(16_000, sound_of(a), sound_of(b), "wb") for a, b in zip(files, made, strict=True)
        )
        print(
            f"{label}: PESQ {quality:.2f}, word errors {error_rate(list(texts.values()), made):.1%}",
            flush=True,
        )
