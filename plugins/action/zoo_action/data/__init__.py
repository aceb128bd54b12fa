"""Data sources of the kind "labelled-clips".

A raw sample is (`zoo_action.clips.footage.Clip`, label). The label is a class index, a list of them where
`facts["multi_label"]`, or None in prediction.
"""

from typing import Annotated, Literal

from zoo import Data, DataOptions, about

KIND = "labelled-clips"


class ClipOptions(DataOptions, frozen=True):
    top_k: Annotated[int, about("How many of the likeliest classes a prediction lists.", ge=1)] = 5
    threshold: Annotated[
        float, about("The score from which a multi-label class is predicted.", ge=0, le=1)
    ] = 0.5


class ListOptions(ClipOptions, frozen=True):
    video_root: Annotated[str, about("The folder that the listed paths start from.")] = ""
    class_names: Annotated[str, about("A file that names numbered labels, one name a line.")] = ""
    label_separator: Annotated[
        str, about("What stands between a video's labels: a character, space, none or auto.", min_length=1)
    ] = "auto"
    merge_rows: Annotated[bool, about("Give a clip that is listed several times all its labels.")] = False
    list_format: Annotated[
        Literal["auto", "labels", "count", "range"],
        about(
            "In a text list, what stands before the labels: nothing, a frame count, or first and last frame."
        ),
    ] = "auto"
    video_column: Annotated[str, about("The column of file names, by name or by number from 1.")] = ""
    label_column: Annotated[str, about("The column of labels.")] = ""
    label_columns: Annotated[list[str], about("Columns of 0 and 1, one for each class.")] = []
    group_column: Annotated[str, about("The column whose values a split keeps together, or none.")] = ""
    split_column: Annotated[str, about("The column that says train, val or test, or none.")] = ""
    sheet: Annotated[str, about("The sheet of a spreadsheet.")] = ""


FOLDERS = Data(
    "video-folders",
    "A folder for each class, alone or inside train/, val/ and test/, with videos or folders of frames.",
    "zoo_action.data.folders:VideoFolders",
    api=1,
    kind=KIND,
    options=ClipOptions,
)
LISTS = Data(
    "video-lists",
    "A CSV, spreadsheet or text file such as train.txt, which lists videos or frame folders with labels.",
    "zoo_action.data.lists:VideoLists",
    api=1,
    kind=KIND,
    options=ListOptions,
    priority=1,
)
