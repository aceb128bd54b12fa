"""A synthetic corpus in LJSpeech's layout: public-domain sentences, spoken by Piper's voices."""

import os
import random
import wave
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

# Each was trained on recordings in the public domain.
VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")


def sentences(samples: Path) -> list[str]:
    """In a fixed random order, without those that the real recordings have."""
    real = (samples / "ljspeech/metadata.csv").read_text("utf-8")
    lines = [line for line in (samples / "sentences.txt").read_text("utf-8").splitlines() if line not in real]
    random.Random(0).shuffle(lines)
    return lines


def write_corpus(samples: Path, folder: Path, voices: tuple[str, ...], count: int, **style: float) -> Path:
    """The first sentences, `count` in each voice, in Piper's `style`. It goes on where it stopped."""
    from piper import SynthesisConfig

    lines, rows = sentences(samples), []
    (folder / "wavs").mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(voices):
        own = lines[number * count :][:count]
        files = [folder / f"wavs/{name}-{at:05d}.wav" for at in range(len(own))]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(partial(_speak, _voice(name), SynthesisConfig(**style)), own, files))
        rows += [f"{file.stem}|{line}\n" for file, line in zip(files, own, strict=True)]
    (folder / "metadata.csv").write_text("".join(rows), "utf-8")
    return folder


def _voice(name: str) -> Any:
    import onnxruntime
    from piper import PiperVoice

    path = "/".join([name[:2], *name.split("-"), name])
    net, config = (hf_hub_download("rhasspy/piper-voices", path + end) for end in (".onnx", ".onnx.json"))
    voice, settings = PiperVoice.load(net, config), onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # a sentence on each core is quicker than all cores on one
    voice.session = onnxruntime.InferenceSession(net, settings)
    return voice


def _speak(voice: Any, style: Any, line: str, file: Path) -> None:
    if not file.exists():
        with wave.open(str(unfinished := file.with_suffix(".part")), "wb") as sound:
            voice.synthesize_wav(line, sound, style)
        unfinished.rename(file)
