from typing import Annotated

import zoo


class Options(zoo.Options, frozen=True):
    width: Annotated[int, zoo.about("Size of a word's embedding.", ge=1)] = 32


WORDBAG = zoo.Model(
    "wordbag",
    "Classifies text by the mean of its words' embeddings.",
    "zoo_wordbag.model:WordBag",
    api=1,
    data="tagged-lines",
    options=Options,
    defaults={"epochs": 20, "lr": 0.03},
    recipes={"quick": {"epochs": 5}},
)
TAGGED_LINES = zoo.Data(
    "tagged-lines",
    "A .tagged file with `[label] text` on each line.",
    "zoo_wordbag.data:TaggedLines",
    api=1,
    kind="labelled-words",
)
