"""DETR under transformers' Trainer, with the settings of that library's guide to object detection.

After each checkpoint it prints a line of JSON with that model's AP50, and it stops once that is `--goal`.
The guide's four augmentations are albumentations'; here they are their counterparts in torchvision.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image, ImageOps
from torch.utils.data import Dataset
from torchmetrics.detection import MeanAveragePrecision
from torchvision.ops import box_convert
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

_AUGMENT = v2.Compose(
    [
        v2.RandomPerspective(0.2, p=0.1),
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.ColorJitter(brightness=0.2, contrast=0.2)], p=0.5),
        v2.RandomApply([v2.ColorJitter(saturation=0.1, hue=0.1)], p=0.1),
        v2.ClampBoundingBoxes(),
        v2.SanitizeBoundingBoxes(min_area=25),
    ]
)


class Scenes(Dataset[Any]):
    def __init__(self, scenes: list[dict[str, Any]], processor: Any, training: bool) -> None:
        self._scenes, self._processor, self._training = scenes, processor, training

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        scene = self._scenes[index]
        image, truth = ImageOps.exif_transpose(Image.open(scene["file"])).convert("RGB"), truth_of(scene)
        boxes, labels = (truth[name][truth["iscrowd"] == 0] for name in ("boxes", "labels"))
        if self._training:
            boxes = BoundingBoxes(boxes, format="XYXY", canvas_size=image.size[::-1])
            image, target = _AUGMENT(image, {"boxes": boxes, "labels": labels})
            boxes, labels = target["boxes"], target["labels"]
        objects = [
            {"bbox": box, "category_id": label, "area": box[2] * box[3], "iscrowd": 0}
            for box, label in zip(box_convert(boxes, "xyxy", "xywh").tolist(), labels.tolist(), strict=True)
        ]
        prepared = self._processor(image, {"image_id": index, "annotations": objects}, return_tensors="pt")
        return {name: values[0] for name, values in prepared.items()}


def truth_of(scene: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {
        "boxes": torch.tensor(scene["boxes"], dtype=torch.float32).view(-1, 4),
        "labels": torch.tensor(scene["labels"], dtype=torch.int64),
        "iscrowd": torch.tensor(scene["ignored"], dtype=torch.int64),
    }


def collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
    batch = {name: torch.stack([each[name] for each in samples]) for name in ("pixel_values", "pixel_mask")}
    return batch | {"labels": [each["labels"] for each in samples]}


def scores(scenes: list[dict[str, Any]], processor: Any, results: Any) -> dict[str, float]:
    """COCO's, by pycocotools. The net's boxes are shares of the square that an image is padded to."""
    logits, boxes = (torch.cat([torch.tensor(batch[at]) for batch in results.predictions]) for at in (1, 2))
    outputs = argparse.Namespace(logits=logits, pred_boxes=boxes)
    found = processor.post_process_object_detection(outputs, 0, [[max(s["size"])] * 2 for s in scenes])
    values = MeanAveragePrecision()(found, list(map(truth_of, scenes)))
    return {"map": float(values["map"]), "map_50": float(values["map_50"])}


class Announcer(transformers.TrainerCallback):
    def __init__(self, goal: float) -> None:
        self._goal, self._score = goal, 0.0

    def on_evaluate(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self._score = more["metrics"]["eval_map_50"]

    def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        print(json.dumps({"step": state.global_step, "ap50": self._score}))
        control.should_training_stop |= self._score >= self._goal


def flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("listing", type=Path, help="as boxed_images.py writes it")
    for text in ("--out", "--weights", "--device"):
        parser.add_argument(text, required=True)
    for number, default in {"--seed": 0, "--workers": 4, "--size": 480, "--epochs": 30}.items():
        parser.add_argument(number, type=int, default=default)
    parser.add_argument("--goal", type=float, default=1)
    return parser.parse_args()


def main() -> None:
    given = flags()
    data, side = json.loads(given.listing.read_text()), given.size
    transformers.set_seed(given.seed)
    processor = transformers.AutoImageProcessor.from_pretrained(
        given.weights,
        size={"max_height": side, "max_width": side},
        do_pad=True,
        pad_size={"height": side, "width": side},
    )
    net = transformers.AutoModelForObjectDetection.from_pretrained(
        given.weights,
        id2label=dict(enumerate(data["classes"])),
        label2id={name: label for label, name in enumerate(data["classes"])},
        ignore_mismatched_sizes=True,
    )
    settings = transformers.TrainingArguments(
        given.out,
        num_train_epochs=given.epochs,
        per_device_train_batch_size=8,
        dataloader_num_workers=given.workers,
        learning_rate=5e-5,
        lr_scheduler_type="cosine",
        weight_decay=1e-4,
        max_grad_norm=0.01,
        metric_for_best_model="eval_map",
        load_best_model_at_end=True,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
        remove_unused_columns=False,
        eval_do_concat_batches=False,
        report_to="none",
        disable_tqdm=True,
        seed=given.seed,
        use_cpu=given.device == "cpu",
    )
    trainer = transformers.Trainer(
        net,
        settings,
        data_collator=collate,
        train_dataset=Scenes(data["train"], processor, training=True),
        eval_dataset=Scenes(data["val"], processor, training=False),
        processing_class=processor,
        compute_metrics=partial(scores, data["val"], processor),
        callbacks=[Announcer(given.goal)],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


if __name__ == "__main__":
    main()
