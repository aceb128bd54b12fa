"""FormulaNet (Wang, Tang, Wang and Deng, 2017): its options and recipes.

It differs from the authors' code in these ways:

- `paper` keeps RMSprop's averages from one epoch to the next.
- An applied variable is `VARFUNC`, as in the paper, and `lambda` is a binder apart from `\\`.
- Where one bound variable hides another, HolStep's tokens give two binders one number. The name decides here,
  and the number only tells namesakes apart.
- Embeddings start small, so that an untrained one says little. A graph's only edge or treelet is not
  normalised.
"""

from typing import Annotated

from zoo import Data, DataOptions, Model, Options, about

Conditional = Annotated[bool, about("Judge a statement with its conjecture; false judges it alone.")]


class FormulaNetOptions(Options, frozen=True):
    width: Annotated[int, about("Size of a node's vector.", ge=2)] = 256
    rounds: Annotated[int, about("Rounds of message passing.", ge=0)] = 3
    treelets: Annotated[bool, about("See the order of arguments; false is FormulaNet-basic.")] = True
    conditional: Conditional = True
    symbol_dropout: Annotated[float, about("Share of symbols that a step sees as unknown.", ge=0, lt=1)] = 0


class HolStepOptions(DataOptions, frozen=True):
    conditional: Conditional = True
    conjecture: Annotated[str, about("The formula that `predict` ranks each --text for.")] = ""


FORMULANET = Model(
    "formulanet",
    "Tells which statements help to prove a conjecture, from the graphs of their formulas.",
    "zoo_formulanet.task:FormulaNet",
    api=1,
    data="holstep",
    options=FormulaNetOptions,
    defaults={
        "epochs": 5,
        "min_steps": 500,
        "batch_budget": 20_000,
        "weight_decay": 0.01,
        "warmup": "5%",
        "symbol_dropout": 0.05,
        "val_fraction": 0.07,
        "val_every": "10%",
    },
    recipes={
        "quick": {
            "width": 64,
            "rounds": 1,
            "steps": 300,
            "batch_budget": 4_000,
            "lr": 3e-3,
            "symbol_dropout": 0.1,
            "val_fraction": 0.15,
            "log_every": 25,
        },
        "paper": {
            "min_steps": 0,
            "batch_budget": 200_000,
            "optimizer": "rmsprop",
            "momentum": 0,
            "weight_decay": 1e-4,
            "no_decay": "none",
            "schedule": "step",
            "period": "1ep",
            "gamma": 1 / 3,
            "warmup": 0,
            "symbol_dropout": 0,
            "ema": False,
            "val_every": "1ep",
        },
    },
    finetune={"min_steps": 200},
    check={"width": 8, "rounds": 2, "batch_budget": 300, "lr": 0.01},
)

HOLSTEP = Data(
    "holstep",
    "HolStep text files, each a conjecture and its + and - statements, in train/ and test/ if you like.",
    "zoo_formulanet.source:HolStep",
    api=1,
    kind="formula-pairs",
    options=HolStepOptions,
)
