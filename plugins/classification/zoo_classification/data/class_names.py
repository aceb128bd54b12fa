"""Files that name numbered labels, such as classes.txt."""

import re
from pathlib import Path

from zoo_classification.data.layout import contents

_USUAL = re.compile(
    r"(classes|class_?names|label_?names|synsets|synset_words|loc_synset_mapping)\.txt|.*\.names"
)


def find_class_names(folder: Path) -> Path | None:
    return next((file for file in contents(folder)[1] if _USUAL.fullmatch(file.name.lower())), None)
