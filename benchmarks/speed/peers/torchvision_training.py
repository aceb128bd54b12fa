"""torchvision's Faster R-CNN in a plain loop, at the sizes of a finished run of zoo."""

import argparse
import json
import tomllib
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.utils.data import DataLoader, Dataset
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

from benchmarks.speed.peers.records import Records

_PREPARE = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)])


class Scenes(Dataset[Any]):
    def __init__(self, scenes: list[dict[str, Any]]) -> None:
        self._scenes = scenes

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> Any:
        scene = self._scenes[index]
        image = ImageOps.exif_transpose(Image.open(scene["file"])).convert("RGB")
        wanted = ~torch.tensor(scene["ignored"], dtype=torch.bool)
        boxes = torch.tensor(scene["boxes"], dtype=torch.float32).view(-1, 4)[wanted]
        target = {
            "boxes": BoundingBoxes(boxes, format="XYXY", canvas_size=image.size[::-1]),
            "labels": torch.tensor(scene["labels"], dtype=torch.int64)[wanted] + 1,
        }
        return _PREPARE(image, target)


def detector(like: Any, weights: str, classes: int) -> FasterRCNN:
    """As `fasterrcnn_resnet50_fpn` builds it from trained weights, where the sizes are that one's."""
    body = torchvision.models.get_model(like.backbone.partition(".")[0], norm_layer=FrozenBatchNorm2d)
    body.load_state_dict(load_file(hf_hub_download(weights, "model.safetensors")))
    for part in (body.conv1, body.layer1):
        part.requires_grad_(False)
    stages, width = range(like.first_level - 1, 5), like.pyramid_width
    levels = {f"layer{stage}": str(level) for level, stage in enumerate(stages)}
    sides = [(int(like.anchor_size * like.anchor_growth**level),) for level in range(len(stages) + 1)]
    return FasterRCNN(
        BackboneWithFPN(body, levels, [body.inplanes // 2 ** (4 - stage) for stage in stages], width),
        min_size=like.image_size,
        max_size=round(like.image_size * like.max_aspect),
        rpn_anchor_generator=AnchorGenerator(sides, [like.anchor_ratios] * len(sides)),
        rpn_pre_nms_top_n_train=max(like.proposals, 1000),
        rpn_post_nms_top_n_train=like.proposals,
        box_roi_pool=MultiScaleRoIAlign(list(levels.values()), 7, 2),
        box_head=TwoMLPHead(width * 7 * 7, like.head_width),
        box_predictor=FastRCNNPredictor(like.head_width, classes + 1),
        box_batch_size_per_image=like.sampled_proposals,
        box_positive_fraction=like.foreground_share,
    )


def flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    for path in ("listing", "--out", "--like"):
        parser.add_argument(path, type=Path)
    for text in ("--weights", "--device"):
        parser.add_argument(text, required=True)
    for number in ("--seed", "--workers"):
        parser.add_argument(number, type=int, default=0)
    return parser.parse_args()


def main() -> None:
    given = flags()
    data, device, records = json.loads(given.listing.read_text()), given.device, Records(given.out)
    like = argparse.Namespace(**tomllib.loads((given.like / "config.toml").read_text()))
    torch.manual_seed(given.seed)
    net = detector(like, given.weights, len(data["classes"])).to(device)
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    # A rate from within a warm-up, which is where a run of so few steps stays.
    settings: dict[str, Any] = {"lr": like.lr / 100, "weight_decay": like.weight_decay}
    is_sgd, on_gpu = like.optimizer == "sgd", device != "cpu"
    optimizer = (
        torch.optim.SGD(trained, momentum=0.9, **settings)
        if is_sgd
        else torch.optim.AdamW(trained, **settings)
    )
    loader = DataLoader(
        Scenes(data["train"]),
        like.batch_size,
        shuffle=True,
        drop_last=True,
        collate_fn=list,
        num_workers=given.workers,
        persistent_workers=given.workers > 0,
        pin_memory=on_gpu,
    )
    # Mixed precision where zoo has it too.
    half = (
        torch.bfloat16
        if not on_gpu or torch.cuda.is_bf16_supported(including_emulation=False)
        else torch.float16
    )
    scaler = torch.GradScaler(device, enabled=half == torch.float16)
    for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), like.steps), 1):
        images = [image.to(device) for image, _ in batch]
        targets = [{name: values.to(device) for name, values in target.items()} for _, target in batch]
        with torch.autocast(device, half, enabled=on_gpu):
            loss = sum(net(images, targets).values())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        records.add_row(step, "train", loss=loss.item())


if __name__ == "__main__":
    main()
