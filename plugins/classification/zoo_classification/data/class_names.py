"""Files that name numbered labels, such as classes.txt."""

import re
from collections import Counter
from pathlib import Path

from zoo import ZooError
from zoo.tables import read_lines
from zoo_classification.data.layout import contents

_USUAL = re.compile(
    r"(classes|class_?names|label_?names|synsets|synset_words|loc_synset_mapping)\.txt|.*\.names"
)


def find_class_names(folder: Path) -> Path | None:
    return next((file for file in contents(folder)[1] if _USUAL.fullmatch(file.name.lower())), None)


def read_class_names(path: Path, used: set[int]) -> dict[int, str]:
    """The name of each number. Lines that state none count from 0, or from 1 where `used` needs that."""
    lines = [(line, text) for line, text in read_lines(path) if not text.startswith("#")]
    numbered = [match for _, text in lines if (match := re.fullmatch(r"(\d+)[\s:,;]+(.+)", text))]
    if len(numbered) == len(lines) == len({match[1] for match in numbered}):
        names = {int(match[1]): match[2] for match in numbered}
    else:
        first = int(0 not in used and len(lines) in used)
        # ImageNet's files follow each WordNet id with words, which are not unique.
        names = {at: re.sub(r"^(n\d{8})\s.*", r"\1", text) for at, (_, text) in enumerate(lines, first)}
        if len(used) > 1 and not first and 0 not in used and max(used) == len(lines) - 1 == len(used):
            raise ZooError(
                f"{path} has {len(lines)} names for the labels 1 to {len(used)}, so '{names[0]}' may be "
                "a title or class 0. Remove the title, or start each line with its number."
            )
    for name, count in Counter(names.values()).items():
        if count > 1:
            raise ZooError(f"{path} names {count} classes '{name}'. Give each its own name.")
    if unnamed := used - set(names):
        raise ZooError(f"{path} has {len(names):,} names, and none for the label {max(unnamed)}. Add it.")
    return names
