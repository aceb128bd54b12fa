"""For each check, plugins with one fault that it must catch and explain."""

import re
import subprocess
import sys
import textwrap

import pytest
from fake_packages import site  # noqa: F401

from zoo import testing

RECORDS = """
import zoo
{before}
class Options(zoo.Options, frozen=True):
    limit: int | None = 5
MODEL = zoo.Model("yak", "", "yak_parts:Task", api=1, data="yak-data", options=Options, **{fields!r})
DATA = zoo.Data("yak-data", "", "yak_parts:Source", api=1, kind="yak-points")
"""

PARTS = """
import random
import torch
from torch import nn
import zoo

class SoundSource(zoo.DataSource):
    @classmethod
    def recognises(cls, path): return path.is_dir()
    @classmethod
    def sample(cls, folder): return folder
    @classmethod
    def sample_inputs(cls, path): return [zoo.Text("0.5")]
    @classmethod
    def read_input(cls, item, job): return torch.tensor([float(item)]), 0
    def facts(self): return dict(classes=["low", "high"])
    def splits(self, facts):
        return dict(train=zoo.Split([(torch.tensor([n / 20 - 1]), int(n > 20)) for n in range(40)]))

class Sound(zoo.Task):
    heads = dict(fc="classes")
    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.body, self.fc = nn.Linear(1, 4), nn.Linear(4, len(facts["classes"]))
        self.setup()
    def setup(self): pass
    def forward(self, x): return self.fc(self.body(x))
    def predict(self, batch): return self(batch[0])
    def error(self, batch): return nn.functional.cross_entropy(self(batch[0]), batch[1])
    def loss(self, batch): return dict(error=self.error(batch))
    def metrics(self): return [zoo.metrics.Classification(self.facts["classes"])]

class TwoOptimizers:
    def optimizers(self): return dict(body=zoo.Optim(self.body), fc=zoo.Optim(self.fc))

class Forgetful(zoo.metrics.Classification):
    def merge(self, other): pass

class Source(SoundSource):
    pass
{source}
class Task(Sound):
    pass
{task}
"""


@pytest.fixture
def plugin(site):  # noqa: F811
    def add(task="", source="", before="", **fields):
        task, source = (textwrap.indent(textwrap.dedent(code), "    ") for code in (task, source))
        site.add(
            "zoo-plugin-herd",
            {"zoo.models": {"yak": "yak:MODEL"}, "zoo.data": {"yak-data": "yak:DATA"}},
            yak=RECORDS.format(before=before, fields={"defaults": {"lr": 0.02}} | fields),
            yak_parts=PARTS.format(task=task, source=source),
        )

    return add


TWO = "optimizers = TwoOptimizers.optimizers\n"
COUNTS = """
def setup(self): self.seen = 0
def loss(self, batch):
    self.seen += {}
    return dict(error=self.error(batch) * (1 + self.seen))
"""

# (check, what its message must say, the fault)
FAULTS = [
    ("record", "yak.py, line 3", {"before": "from torch import nn"}),
    ("record", "yak.py, line 3", {"before": "zoo.Task"}),
    ("record", "No module named 'absent'", {"before": "import absent"}),
    ("record", "NameError", {"task": "undefined"}),
    ("options", "The recipe paper of yak: .*'epocs'.*epochs", {"recipes": {"paper": {"epocs": 1}}}),
    ("options", "batch_size", {"check": {"batch_size": 0}}),
    ("options", "limit of the recipe paper.*no None", {"recipes": {"paper": {"limit": None}}}),
    ("sample", "Return the Path", {"source": "sample = classmethod(lambda cls, folder: None)"}),
    ("sample", "its own sample", {"source": "recognises = classmethod(lambda cls, path: False)"}),
    (
        "sample",
        "Seed its generator",
        {"source": "sample = classmethod(lambda cls, f: (f / 'x').write_bytes(random.randbytes(9)) and f)"},
    ),
    ("sample", "not tuples", {"source": "def facts(self): return dict(classes=('a', 'b'))"}),
    ("loss", "not finite|nan", {"task": "def loss(self, b): return dict(error=(-self.error(b)).log())"}),
    ("loss", "did not lower the loss", {"defaults": {"lr": 0}}),
    (
        "loss",
        "did not lower the loss",
        {"task": "def loss(self, b):\n  e = self.error(b)\n  return dict(error=2 * e.detach() - e)"},
    ),
    ("loss", r"ZeroDivisionError.*yak_parts.py, line \d+", {"task": "def loss(self, b): return 1 / 0"}),
    (
        "loss",
        "never reached the stage late",
        {"task": "def stages(self): return [zoo.Stage('early'), zoo.Stage('late', 1000)]"},
    ),
    (
        "loss",
        "Run the net again",
        {
            "task": TWO + "def step(self, b):\n  fc = self.fc(self.body(b[0]))\n"
            "  yield zoo.Update('fc', dict(one=self.error(b)))\n"
            "  yield zoo.Update('body', dict(two=fc.sum()))"
        },
    ),
    (
        "gradients",
        "No gradient reached spare.weight",
        {"task": "def setup(self): self.spare = nn.Linear(1, 1)"},
    ),
    (
        "gradients",
        "reached body.weight",
        {"task": "def forward(self, x): return self.fc(self.body(x).detach())"},
    ),
    ("gradients", "updated body.weight", {"task": "def optimizers(self): return dict(a=zoo.Optim(self.fc))"}),
    (
        "gradients",
        "named the optimizer body",
        {"task": TWO + "def step(self, b): yield zoo.Update('fc', self.loss(b))"},
    ),
    (
        "gradients",
        "nn.ModuleList",
        {
            "task": "def setup(self): self.layers = [nn.Linear(1, 1)]\n"
            "def forward(self, x): return super().forward(self.layers[0](x))"
        },
    ),
    (
        "gradients",
        "Every gradient was zero",
        {"task": "def forward(self, x): return super().forward(x).round()"},
    ),
    ("workers", "`transform` cannot be sent", {"task": "def transform(self, training): return lambda s: s"}),
    ("predict", "Return a list", {"task": "def predict(self, b): return []\nevaluate = Sound.predict"}),
    (
        "predict",
        r"\.item\(\)",
        {"source": "write_output = classmethod(lambda cls, o, i, j: dict(score=o[0]))"},
    ),
    ("predict", "sample_inputs", {"source": "sample_inputs = classmethod(lambda cls, path: [])"}),
    (
        "save",
        "persistent buffer",
        {
            "task": "def setup(self): self.shift = torch.randn(1)\n"
            "def forward(self, x): return super().forward(x + self.shift)"
        },
    ),
    ("save", "outside the `training_only`", {"task": "training_only = ['body']"}),
    ("save", "names critic", {"task": "training_only = ['critic']"}),
    (
        "ema",
        "keep its shape",
        {
            "task": "def setup(self): self.register_buffer('history', torch.zeros(2))\n"
            "def after_update(self, name): self.history = torch.cat([self.history, torch.ones(1)])"
        },
    ),
    (
        "ema",
        "Cache nothing",
        {
            "task": """
            def setup(self): self.cached = None
            def predict(self, batch):
                self.cached = self.fc.weight.clone() if self.cached is None else self.cached
                return self.body(batch[0]) @ self.cached.T
            """
        },
    ),
    ("ema", "List less", {"task": "training_only = ['body', 'fc']"}),
    ("resume", "not checkpointed: seen.*shared_state", {"task": COUNTS.format("1")}),
    (
        "resume",
        "global generators",
        {"task": "def forward(self, x): return super().forward(x + random.SystemRandom().random() / 99)"},
    ),
    ("head", "heads = {'fc': 'classes'}", {"task": "heads = {}"}),
    ("head", "'final', which is no layer", {"task": "heads = dict(final='classes')"}),
    ("head", "should have 4 rows, but keeps", {"task": "def setup(self): self.fc = nn.Linear(4, 2)"}),
    ("head", "should have 5 rows, but has 4", {"task": "heads = dict(fc=zoo.Head('classes', reserved=1))"}),
    (
        "ranks",
        "shared state seen.*mean_over_ranks",
        {"task": "shared_state = ['seen']\n" + COUNTS.format("batch[0].abs().mean().item()")},
    ),
    (
        "ranks",
        "would hang",
        {
            "task": TWO + "def step(self, b):\n  if b[0].mean() > 0: yield zoo.Update('fc', self.loss(b))\n"
            "  yield zoo.Update('body', self.loss(b))"
        },
    ),
    (
        "ranks",
        "different fc.bias",
        {"task": "def after_update(self, name): self.fc.bias += torch.rand(2) / 99"},
    ),
    ("ranks", "`merge`", {"task": "def metrics(self): return [Forgetful(self.facts['classes'])]"}),
]


def test_every_check_has_a_fault():
    assert {check for check, _, _ in FAULTS} == set(testing.CHECKS)


@pytest.mark.parametrize(("check", "message", "fault"), FAULTS, ids=[f"{c}-{m[:24]}" for c, m, _ in FAULTS])
def test_a_fault_is_caught_and_explained(plugin, check, message, fault):
    plugin(**fault)
    with testing.Conformance("yak") as conformance:
        finding = conformance.run(check)
    assert finding.status == "failed", finding.message
    assert re.search(message, finding.message), finding.message


def test_a_sound_plugin_passes_and_leaves_nothing_behind(plugin, cli, tmp_path):
    plugin()
    findings = cli("plugin", "check", "herd", "--json").json
    assert [(f["model"], f["check"], f["status"]) for f in findings] == [
        ("yak", check, "passed") for check in testing.CHECKS
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["site"]


def test_an_unusual_but_sound_model_passes(plugin):
    """Stages, a late optimizer that skips steps, a dead branch, both kinds of state, no head or metric."""
    plugin(
        source="def facts(self): return {}",
        task="""
        heads, training_only, shared_state, rank_state = {}, ["critic"], ["balance"], ["pool"]
        metrics = zoo.Task.metrics
        def __init__(self, options, facts):
            super().__init__(options, dict(classes=[0, 1]))
            self.facts, self.balance, self.pool = dict(unused=1), 0.0, []
            self.critic, self.dead = nn.Linear(2, 1), nn.Linear(1, 1)
        def forward(self, x): return super().forward(x + (self.dead(x) - 99).relu())
        def stages(self): return [zoo.Stage("fit"), zoo.Stage("duel", "40%", adversarial=True)]
        def optimizers(self):
            net = zoo.Optim([self.body, self.fc, self.dead])
            return dict(net=net, critic=zoo.Optim(self.critic, stage="duel"))
        def step(self, batch):
            terms, gan, fake = self.loss(batch), zoo.losses.Gan(), self(batch[0])
            if self.progress.stage == "duel":
                self.pool = [*self.pool[-1:], fake.detach()]
                self.balance += self.mean_over_ranks(fake.mean())
                if self.progress.step % 2:
                    judged = gan.discriminator(self.critic, torch.randn(4, 2), self.pool[0])
                    yield zoo.Update("critic", dict(critic=judged.loss))
                terms["fool"] = gan.generator(self.critic, fake, fake).loss * (1 + abs(self.balance))
            yield zoo.Update("net", terms)
        """,
    )
    findings = {finding.check: finding for finding in testing.check("yak")}
    assert [finding for finding in findings.values() if not finding.ok] == []
    assert findings["head"].status == "skipped"
    assert "only zeros for dead.weight" in findings["gradients"].message


def test_one_fault_fails_once_and_blocks_what_needs_it(plugin, cli):
    plugin(task="def loss(self, batch): return 1 / 0")
    outcome = cli("plugin", "check", "yak", fails=True)
    assert [line.split()[1] for line in outcome.out.splitlines()[1:]] == ["passed"] * 3 + ["FAILED"] + [
        "blocked"
    ] * 8
    assert "1 check failed: yak (loss)" in outcome.err


def test_names_of_models_plugins_and_clashes(plugin, site, cli):  # noqa: F811
    plugin()
    assert testing.models_of("zoo_plugin_herd") == testing.models_of("zoo-plugin-herd:yak") == ["yak"]
    assert testing.models_of("timm/vit_tiny_patch16_224") == ["timm/vit_tiny_patch16_224"]
    assert {"yak", "resnet18"} <= set(testing.models_of())
    assert "Did you mean yak?" in cli("plugin", "check", "yakk", fails=True).err
    site.add("only-losses", {"zoo.losses": {"mine": "yak:LOSS"}})
    assert "no models to check" in cli("plugin", "check", "only-losses", fails=True).err
    site.add_model("rival", "yak")
    assert testing.models_of("yak") == ["rival:yak", "zoo-plugin-herd:yak"]


def test_the_fixtures_cost_other_projects_no_import_of_torch():
    code = "import sys, zoo.testing.fixtures; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
