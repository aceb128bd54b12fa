"""What `predict` writes to the disk and to the terminal."""

from pathlib import Path

from PIL import Image
from striped_images import write_classes

import zoo
from zoo_detection import FASTERRCNN


def test_predict_replaces_its_own_outputs_and_no_other_file(cli):
    run = zoo.train("fasterrcnn", out="run", **FASTERRCNN.check | {"steps": 1})
    for folder, colour in (("new", "red"), ("album", "blue")):
        Path(folder).mkdir()
        Image.new("RGB", (64, 64), colour).save(f"{folder}/a.jpg")
    mine = Path("album/a.jpg").read_bytes()
    for _ in range(2):
        outcome = cli("predict", run.folder, "new", "--out", "album", "--json")
        assert outcome.json["output"] == "album/a-2.jpg" and "did not write" in outcome.err
    Path("album/a-2.jpg").write_bytes(mine)
    assert cli("predict", run.folder, "new", "--out", "album", "--json").json["output"] == "album/a-3.jpg"
    assert Path("album/a.jpg").read_bytes() == Path("album/a-2.jpg").read_bytes() == mine


def test_control_characters_in_names_are_spelt_out(cli):
    data = write_classes(Path("data"), ["red", "blue"], train=4) / "train"
    (data / "red").rename(data / "\x1b[31mred")
    (data / "blue").rename(data / "sky\nblue")
    Image.new("RGB", (32, 32)).save("x\ny.png")
    said = cli("train", "timm/test_resnet", "--data", data, "--steps", 1, "--out", "run").err
    for text in (said, Path("run/log.txt").read_text()):
        assert "\x1b" not in text and "sky\\nblue" in text
    (line,) = cli("predict", "run", "x\ny.png").out.splitlines()
    assert line.startswith("x\\ny.png")
