"""Training and scoring the Tacotron that ships."""

from pathlib import Path
from typing import Any

import zoo
from benchmarks.speech import error_rate
from benchmarks.speech_starters.corpus import VOICES, sentences, write_corpus

_LINES = 2300
# With Piper's usual noise, each line's timing is partly chance, and a small net learns a blur of it.
_STEADY = {"noise_scale": 0.3, "noise_w_scale": 0.0}
_OPTIONS: dict[str, Any] = {
    "alphabet": "phonemes",
    "reduction": 6,
    "query_width": 128,
    "decoder_width": 192,
    "postnet_frames": 16,
    "batch_size": 10,
    "steps": 9000,
    "warmup": 150,
    "decay_start": "35%",
    "val_fraction": 0.01,
    "val_every": "10%",
}


def train(samples: Path, out: Path) -> None:
    corpus = write_corpus(samples, out / "corpus", VOICES[:1], _LINES, **_STEADY)
    print(zoo.train("tacotron", corpus, recipe="quick", out=out / "run", resume=True, **_OPTIONS).metrics)


def speak(model: str | Path, texts: list[str], out: Path, **options: Any) -> None:
    said = zoo.predict(model, text=texts, out=out, **options)
    rate, stopped = (
        error_rate(texts, [each["output"] for each in said]),
        sum(each["stopped"] for each in said),
    )
    print(f"{out.name}: word errors {rate:.1%}; {stopped} of {len(said)} stop by themselves", flush=True)


def score(samples: Path, out: Path) -> None:
    """On the last 50 sentences, which no training sees, before and after a fine-tuning on the real clips."""
    texts = sentences(samples)[-50:]
    speak("tacotron", texts, out / "starter")
    tuned = zoo.finetune("tacotron", samples / "ljspeech", time_limit="10m", out=out / "tuned")
    speak(tuned.folder, texts, out / "fine-tuned")
