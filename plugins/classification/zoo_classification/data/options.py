"""The options of the data sources."""

from typing import Annotated, Literal

from zoo import DataOptions, about


class LabelOptions(DataOptions, frozen=True):
    class_names: Annotated[str, about("A file that names numbered labels, one name a line.")] = ""
    labels: Annotated[
        Literal["auto", "classes", "numbers"],
        about("Numbers are learnt by regression; auto takes a table's or a list's decimals for such."),
    ] = "auto"
    top_k: Annotated[int, about("How many of the likeliest classes a prediction lists.", ge=1)] = 5
    threshold: Annotated[
        float, about("The score from which a multi-label class is predicted.", ge=0, le=1)
    ] = 0.5


class FolderOptions(LabelOptions, frozen=True):
    val_labels: Annotated[str, about("The label file of a validation folder with no class folders.")] = ""
    keep_classes: bool = False  # the model's; with it, a folder of images alone is one class


class ListOptions(LabelOptions, frozen=True):
    image_root: Annotated[str, about("The folder that the listed paths start from.")] = ""
    label_separator: Annotated[
        str, about("What stands between an image's labels: a character, space, none or auto.", min_length=1)
    ] = "auto"
    merge_rows: Annotated[bool, about("Give an image that is listed several times all its labels.")] = False


class TableOptions(ListOptions, frozen=True):
    image_column: Annotated[str, about("The column of file names, by name or by number from 1.")] = ""
    label_column: Annotated[str, about("The column of labels.")] = ""
    label_columns: Annotated[list[str], about("Columns of 0 and 1, one for each class.")] = []
    group_column: Annotated[str, about("The column whose values a split keeps together, or none.")] = ""
    split_column: Annotated[str, about("The column that says train, val or test, or none.")] = ""
    sheet: Annotated[str, about("The sheet of a spreadsheet.")] = ""


class ShardOptions(LabelOptions, frozen=True):
    label_key: Annotated[str, about("The suffix of the label's member, or its field in the .json.")] = ""
