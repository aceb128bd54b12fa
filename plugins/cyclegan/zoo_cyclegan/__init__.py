"""CycleGAN (Zhu, Park, Isola and Efros, 2017): its options and recipes."""

from typing import Annotated, Literal

from zoo import Data, DataOptions, Model, Options, about

Direction = Literal["a2b", "b2a", "both"]


class CycleGanOptions(Options, frozen=True):
    width: Annotated[int, about("Channels of a generator's first layer.", ge=1)] = 64
    blocks: Annotated[int, about("Residual blocks of a generator.", ge=0)] = 9
    upsampling: Annotated[
        Literal["transposed", "resize"],
        about("`resize` avoids the checkerboards of transposed convolutions."),
    ] = "transposed"
    discriminator_width: Annotated[int, about("Channels of a discriminator's first layer.", ge=1)] = 64
    discriminator_layers: Annotated[int, about("Its strided layers; 3 judges 70x70 patches.", ge=1, le=8)] = 3
    channels_a: Annotated[Literal[1, 3], about("Domain A is grey (1) or colour (3).")] = 3
    channels_b: Annotated[Literal[1, 3], about("Domain B is grey (1) or colour (3).")] = 3
    one_way: Annotated[bool, about("Build G_A alone, to predict with one generator's file.")] = False
    pool_size: Annotated[int, about("Earlier fakes that each discriminator may see again.", ge=0)] = 50

    image_size: Annotated[int, about("Side of the training crops.", ge=8)] = 256
    crop_margin: Annotated[float, about("Images are scaled this share larger than the crop.", ge=0)] = (
        30 / 256
    )
    keep_aspect: Annotated[bool, about("Scale by the shorter side; false squeezes to a square.")] = True
    flip: Annotated[bool, about("Mirror half of the training images.")] = True

    direction: Annotated[Direction, about("Which way `predict` and `export` translate.")] = "a2b"
    predict_size: Annotated[
        Annotated[int, about("", ge=0)] | Literal["trained"],
        about("Shorter side at which `predict` runs the generator; 0 is the image's own."),
    ] = "trained"
    keep_detail: Annotated[bool, about("Give enlarged results the input's fine detail.")] = True


class UnpairedOptions(DataOptions, frozen=True):
    direction: Annotated[Direction, about("Which way `predict` translates.")] = "a2b"
    domains: Annotated[list[str], about("The two folder names to take as A and B, in that order.")] = []
    val_fraction: Annotated[float, about("Share to hold out of data with no split.", ge=0, lt=1)] = 0


CYCLEGAN = Model(
    "cyclegan",
    "Translates images between two unpaired sets, such as horses and zebras.",
    "zoo_cyclegan.task:CycleGan",
    api=1,
    data="unpaired-images",
    options=CycleGanOptions,
    defaults={
        "optimizer": "adam",
        "lr": 2e-4,
        "betas": (0.5, 0.999),
        "batch_size": 1,
        "eval_batch_size": 8,
        "epochs": 200,
        "schedule": "linear",
        "decay_start": "50%",
        "val_fraction": 0,
        "val_every": "5%",
        "sample_every": "5%",
        "log_every": 100,
    },
    recipes={
        "quick": {
            "image_size": 64,
            "width": 16,
            "blocks": 2,
            "discriminator_width": 24,
            "batch_size": 2,
            "lr": 8e-4,
            "steps": 2000,
            "log_every": 25,
            "val_every": "10%",
            "sample_every": "20%",
        },
        "paper": {
            "keep_aspect": False,
            "lr_per_epoch": True,
            "ema": False,
            "val_every": "5ep",
            "sample_every": 500,
            "save_every": "5ep",
        },
    },
    finetune={"epochs": 20},
    check={
        "image_size": 16,
        "width": 4,
        "blocks": 1,
        "discriminator_width": 4,
        "discriminator_layers": 2,
        "pool_size": 3,
    },
    inherits=(
        *("width", "blocks", "upsampling", "discriminator_width", "discriminator_layers"),
        *("channels_a", "channels_b", "domains"),
    ),
    identify="zoo_cyclegan.published:identify",
)

UNPAIRED_IMAGES = Data(
    "unpaired-images",
    "Folders trainA and trainB, with testA and testB if you like, or any two folders of images.",
    "zoo_cyclegan.data:UnpairedImages",
    api=1,
    kind="unpaired-images",
    options=UnpairedOptions,
)
