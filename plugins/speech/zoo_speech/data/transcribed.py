"""Clips with their transcripts, and texts to speak.

A raw sample is a `Clip` with normalised text. The facts are `symbols`, `symbols_per_second` and
`longest_text`.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from zoo import DataSource, Facts, Job, PackedStrings, SampleError, Split, Text, ZooError, listing
from zoo.limits import read_text
from zoo_speech import audio
from zoo_speech.audio import Clip
from zoo_speech.data import made_up, transcripts
from zoo_speech.data.layout import Entry, Layout, holds_clips, is_audio
from zoo_speech.data.packed_clips import PackedClips
from zoo_speech.phonemes import PHONEMES
from zoo_speech.text import ASCII, Symbols, is_latin, is_speakable, normalise, small_letters

log = logging.getLogger("zoo")

_ODD_PACE = 2.5  # times faster or slower than the median


class TranscribedSpeech(DataSource):
    suffixes = (".txt",)
    demo_summary = "a made-up voice that sings the letters a, e, i, o and u"
    label_markers = dict.fromkeys(transcripts.SUFFIXES, ())

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return holds_clips(path)

    @classmethod
    def sample(cls, folder: Path) -> Path:
        (folder / "wavs").mkdir(parents=True)
        clips = list(made_up.corpus())
        for name, _, sound in clips:
            audio.write(folder / "wavs" / f"{name}.wav", sound)
        (folder / "metadata.csv").write_text("".join(f"{name}|{text}\n" for name, text, _ in clips))
        return folder

    @classmethod
    def sample_inputs(cls, path: Path) -> list[Any]:
        return [Text("aiu"), Text("oe")]

    def facts(self) -> Facts:
        entries = [entry for split in self._entries.values() for entry in split]
        own = sorted({char for entry in entries for char in entry.text})
        own += PHONEMES if self.options.alphabet == "phonemes" else []
        return {
            "symbols": ASCII if self.options.alphabet == "ascii" else own,
            "symbols_per_second": round(self._usual_pace, 1),
            "longest_text": max(len(entry.text) for entry in entries),
            **({"small_letters": self._lower} if self._lower else {}),
        }

    def check_learnable(self, facts: Facts) -> None:
        texts = [entry.text for entry in self._entries.get("train", ())]
        if len(texts) > 2 and len(set(texts)) == 1:
            raise ZooError(
                f"Every clip of {self.path} has the text '{texts[0][:60]}'. If that is another column, give "
                "the file a header that names `file` and `text`."
            )

    def splits(self, facts: Facts) -> dict[str, Split]:
        symbols = Symbols(facts["symbols"])
        for entry in (entry for split in self._entries.values() for entry in split):
            if unknown := symbols.restrict(entry.text)[1]:
                self.ignore(
                    "texts with characters that the model lacks", f"{entry.name} [{''.join(unknown)}]"
                )
            if entry.header and not 1 / _ODD_PACE < _pace(entry) / self._usual_pace < _ODD_PACE:
                self.ignore("texts far too long or short for their clip, kept (check them)", entry.name)
        return {name: _split(entries) for name, entries in self._entries.items()}

    @cached_property
    def _found(self) -> dict[str, list[Entry]]:
        return Layout(self, with_text=True).read()

    @cached_property
    def _lower(self) -> dict[str, str]:
        texts = (entry.text for entries in self._found.values() for entry in entries)
        return small_letters(texts) if self.data_revision > 1 else {}

    @cached_property
    def _entries(self) -> dict[str, list[Entry]]:
        usable = {
            split: kept for split, entries in self._found.items() if (kept := list(self._usable(entries)))
        }
        if not usable:
            notes = "".join(f"; {note}" for note in self.notes())
            raise ZooError(
                f"{self.path} has no clip with both sound and a text{notes}. "
                "List the clips in a metadata.csv as id|text, or put a .txt file beside each."
            )
        return usable

    def _usable(self, entries: list[Entry]) -> Iterator[Entry]:
        options = self.options
        for entry in entries:
            text = normalise(entry.text, options.alphabet, options.english, self._lower)
            if not is_speakable(text):
                self.ignore("clips with no text, left out", entry.name)
            elif entry.header and entry.header.seconds > options.max_seconds:
                self.ignore(f"clips over max_seconds={options.max_seconds:g}, left out", entry.name)
            else:
                if options.english and any(map(str.isdecimal, entry.text)) and is_latin(entry.text):
                    self.ignore(
                        "texts with numbers, read in English (english=false keeps digits)", entry.name
                    )
                yield replace(entry, text=text)

    @cached_property
    def _usual_pace(self) -> float:
        paces = [_pace(entry) for split in self._entries.values() for entry in split if entry.header]
        return max(median(paces or [1.0]), 0.1)

    @classmethod
    def read_input(cls, item: Any, job: Job) -> str:
        if isinstance(item, str):
            return item
        if not isinstance(item, Path) or is_audio(item.name):
            raise SampleError("Tacotron speaks text. Give --text, or a text file.")
        try:
            return read_text(item)
        except ZooError as error:
            raise SampleError(str(error)) from error

    @classmethod
    def write_output(cls, output: Any, item: Any, job: Job) -> dict[str, Any]:
        path = job.output_path(item, ".wav")
        fields = {**audio.write(path, output.audio), "sentences": output.sentences, "stopped": output.stopped}
        if not output.stopped:
            log.warning(f"{path}: the model did not find the end of a sentence, so it was stopped.")
        if output.unknown:
            log.warning(f"{path}: the model has no symbol for {listing(output.unknown, 20)}; left unspoken.")
            return fields | {"unknown": output.unknown}
        return fields


def _pace(entry: Entry) -> float:
    assert entry.header
    return len(entry.text) / entry.header.seconds


def _texts(clips: PackedClips) -> list[str]:
    return [clips[index].text for index in range(len(clips))]


def _split(entries: list[Entry]) -> Split:
    clips = PackedClips([Clip(entry.path, entry.text) for entry in entries])
    return Split(
        clips,
        PackedStrings(entry.name for entry in entries),
        lengths=np.array([entry.header.seconds if entry.header else 1 for entry in entries]),
        files=clips.paths,
        stamps=np.array([entry.stamp() for entry in entries], np.uint32),
        groups=partial(_texts, clips),  # takes of one sentence stay on one side
    )
