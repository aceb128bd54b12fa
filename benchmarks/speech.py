"""The speech models' measured results, through the command line and judged by Whisper.

    pip install transformers librosa
    python benchmarks/speech.py --data LJSPEECH --out WORK [CASE...]

LJSPEECH has metadata.csv and wavs/. Runs stay in WORK, and a second call goes on from them. It exits with 1
if a case misses its target.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

import zoo
from zoo_speech import audio
from zoo_speech.features import Features
from zoo_speech.griffin_lim import griffin_lim
from zoo_speech.text import normalise

WHISPER = "openai/whisper-base"


@cache
def whisper() -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    net = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER, dtype=torch.float32)
    return transformers.WhisperProcessor.from_pretrained(WHISPER), net


def sound_of(path: object, rate: int = 16_000) -> np.ndarray:
    return audio.read(audio.Clip(str(path)), rate)


def transcribe(files: list[Any]) -> list[str]:
    (processor, net), heard = whisper(), []
    for start in range(0, len(files), 8):
        sounds = list(map(sound_of, files[start : start + 8]))
        inputs = processor(sounds, sampling_rate=16_000, return_tensors="pt")
        tokens = net.generate(**inputs, language="en", task="transcribe", max_new_tokens=64)
        heard += processor.batch_decode(tokens, skip_special_tokens=True)
    return heard


def words(text: str) -> list[str]:
    return re.findall(r"[a-z']+", normalise(text))


def edits(wanted: list[str], heard: list[str]) -> int:
    row = list(range(len(heard) + 1))
    for count, word in enumerate(wanted, 1):
        above, row = row, [count]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
    return row[-1]


def error_rate(texts: list[str], files: list[Any]) -> float:
    heard = transcribe(files)
    print(*(f"    {line.strip()}" for line in heard), sep="\n", file=sys.stderr)
    errors = sum(edits(words(text), words(line)) for text, line in zip(texts, heard, strict=True))
    return errors / sum(len(words(text)) for text in texts)


class Bench:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data, work
        rows = (line.split("|") for line in (data / "metadata.csv").read_text("utf-8").splitlines())
        self.texts = {f"wavs/{row[0]}.wav": row[-1] for row in rows}

    def train(self, name: str, model: str, *flags: object) -> Path:
        run = self.work / name
        summary = run / "summary.json"
        if not summary.exists() or json.loads(summary.read_text())["status"] != "finished":
            command = [
                "train",
                model,
                "--recipe",
                "quick",
                "--data",
                self.data,
                "--out",
                run,
                "--resume",
                *flags,
            ]
            before = sum(os.times()[2:4])
            subprocess.run([sys.executable, "-m", "zoo", *map(str, command)], check=True, stdout=sys.stderr)
            print(f"{name}: trained in {sum(os.times()[2:4]) - before:.0f} CPU seconds", flush=True)
        return run

    def names(self, run: Path, split: str) -> list[str]:
        return json.loads((run / "split.json").read_text())["sources"][0][split]["names"]

    def speak(self, run: Path, split: str, **options: Any) -> bool:
        names, label = self.names(run, split), " ".join([run.name, split, *filter(options.get, options)])
        texts = [self.texts[name] for name in names]
        said = zoo.predict(run, text=texts, out=self.work / label.replace(" ", "-"), **options)
        lengths = [
            r["seconds"] / audio.probe(self.data / name).seconds for r, name in zip(said, names, strict=True)
        ]
        stopped, rate = sum(r["stopped"] for r in said), error_rate(texts, [r["output"] for r in said])
        print(
            f"{label}: word error rate {rate:.1%}; {stopped} of {len(said)} stop by themselves; "
            f"{min(lengths):.2f} to {max(lengths):.2f} times the recording's length",
            flush=True,
        )
        return rate < 0.25 and stopped == len(said)

    def resynthesise(self, run: Path) -> dict[str, float]:
        """Scores the held-out clips. The pitch is also judged by pYIN, which training never saw."""
        names, scores = self.names(run, "val"), zoo.evaluate(run)["metrics"]
        files = [self.data / name for name in names]
        made = [record["output"] for record in zoo.predict(run, files, out=self.work / f"{run.name}-val")]
        print(
            f"{run.name}: spectral loss {scores['spectral_loss']:.2f}; "
            f"pitch kept {scores['pitch_accuracy']:.1%} (by pYIN {fmean(map(pitch_kept, files, made)):.1%}); "
            f"word error rate {error_rate([self.texts[name] for name in names], made):.1%}",
            flush=True,
        )
        return scores

    def tacotron(self) -> bool:
        run = self.train("tacotron", "tacotron")
        self.speak(run, "val", vocoder="")
        return self.speak(run, "train", vocoder="")

    def nsf(self) -> bool:
        return self.resynthesise(self.train("nsf", "nsf"))["pitch_accuracy"] >= 0.7

    def baselines(self) -> bool:
        """The vocoder's held-out clips as recorded, and from the same mels by Griffin-Lim."""
        run = self.train("nsf", "nsf")
        names, features = self.names(run, "val"), Features.of(zoo.load(run).task.options)
        made = [self.work / f"griffin-lim-{Path(name).name}" for name in names]
        torch.manual_seed(0)
        for name, path in zip(names, made, strict=True):
            mel = features.mel(torch.from_numpy(sound_of(self.data / name, features.sample_rate)))
            audio.write(
                path, zoo.Audio(griffin_lim(features.invert_mel(mel), features), features.sample_rate)
            )
        for label, files in ("recordings", [self.data / name for name in names]), ("Griffin-Lim", made):
            print(f"{label}: word error rate {error_rate([self.texts[name] for name in names], files):.1%}")
        return True

    def gan(self) -> bool:
        run = self.train("nsf-gan", "nsf-gan", "--load", self.train("nsf", "nsf"))
        return self.resynthesise(run)["pitch_accuracy"] >= 0.7

    def together(self) -> bool:
        self.speak(self.train("tacotron", "tacotron"), "train", vocoder=str(self.train("nsf", "nsf")))
        return True


def pitch_kept(original: Path, made: str) -> float:
    import librosa

    wanted, found = (
        librosa.pyin(sound_of(path), fmin=100, fmax=500, sr=16_000, frame_length=800, hop_length=200)[0]
        for path in (original, made)
    )
    return float(np.mean(np.abs(found / wanted - 1)[np.isfinite(wanted)] <= 0.05))


CASES = ("tacotron", "nsf", "baselines", "gan", "together")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown case {', '.join(unknown)}")
    bench = Bench(arguments.data, arguments.out)
    missed = [case for case in arguments.cases or CASES if not getattr(bench, case)()]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
