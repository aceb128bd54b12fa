"""What a load does with each tensor, on toy tasks."""

import logging
import shlex
import tomllib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from zoo import Head, Task, Weights, ZooError
from zoo_trainer.weights.matching import LoadRules, load_all, load_weights


class Net(nn.Module):
    def __init__(self, classes=3, channels=3, depth=2, width=8):
        super().__init__()
        self.stem = nn.Conv2d(channels, 8, 3)
        self.norm = nn.BatchNorm2d(8)
        self.body = nn.Sequential(*(nn.Conv2d(8, 8, 3) for _ in range(depth)), nn.Conv2d(8, width, 1))
        self.fc = nn.Linear(width, classes) if classes else nn.Identity()


class Sorter(Task):
    network, first_conv = "net", "net.stem"

    def __init__(self, classes="abc", **shape):
        super().__init__(facts={"classes": list(classes)})
        self.net = Net(len(classes), **shape)
        self.heads = {"net.fc": "classes"}


class Parts(Task):
    def __init__(self, training_only=(), **parts):
        super().__init__()
        self.training_only = training_only
        for name, part in parts.items():
            self.add_module(name, part)


def of(module, prefix="", **facts):
    tensors = {prefix + name: tensor.clone() for name, tensor in module.state_dict().items()}
    return Weights("source.pth", tensors, facts=getattr(module, "facts", facts))


def same(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.sampled_from(["module", "_orig_mod", "model", "net", "body", "0"]), max_size=4))
def test_any_nesting_of_prefixes_and_wrappers_loads_alike(modules):
    source, task = Net(), Sorter()
    report = load_weights(task, of(source, "".join(f"{module}." for module in modules)))
    assert same(task.net, source)
    assert report.share == 1 and not report.untouched and not report.unused


def test_wrappers_inside_the_net_and_a_real_submodule_called_module():
    source = Net()
    weights = of(source)
    weights.tensors = {name.replace("body.", "body._orig_mod."): t for name, t in weights.tensors.items()}
    task = Parts(inner=nn.ModuleDict({"module": Net()}))
    load_weights(task, weights, "inner.module")
    assert same(task.inner.module, source)


def test_a_head_of_another_size_is_reset_on_purpose_and_the_rest_loads():
    source, task = Net(classes=1000), Sorter([str(n) for n in range(4530)])
    before = task.net.fc.weight.clone()
    report = load_weights(task, of(source))
    assert torch.equal(task.net.fc.weight, before) and same(task.net.body, source.body)
    assert report.fits and list(report.reset) == ["net.fc"]
    assert report.untouched == ["net.fc.weight", "net.fc.bias"]
    assert "reset on purpose     1  net.fc" in report.table() and "wrong shape          0" in report.table()


def test_a_head_that_someone_replaced_by_several_layers_is_reset_too():
    source = Net()
    source.fc = nn.Sequential(nn.Dropout(), nn.Linear(8, 3))
    report = load_weights(Sorter(), of(source))
    assert list(report.reset) == ["net.fc"] and report.unused == ["fc.1.weight", "fc.1.bias"]


def test_an_equal_count_of_other_classes_resets_the_head():
    task = Sorter("xyz")
    before = task.net.fc.weight.clone()
    report = load_weights(task, of(Sorter("abc")))
    assert torch.equal(task.net.fc.weight, before)
    assert "net.fc" in report.reset and not report.carried_rows


def test_a_head_without_names_keeps_its_order_but_is_not_trusted():
    source, task = Net(), Sorter()
    report = load_weights(task, of(source))
    assert same(task.net.fc, source.fc) and not report.carried_rows
    assert "does not name its classes" in report.table()


def test_a_name_that_stands_twice_carries_only_between_equal_lists():
    source = Sorter(["crane", "crane", "owl"])
    assert load_weights(Sorter(["crane", "owl"]), of(source)).carried_rows == {"net.fc": [1]}
    assert load_weights(Sorter(["crane", "crane", "owl"]), of(source)).carried_rows == {"net.fc": [0, 1, 2]}


def test_rows_carry_by_id_when_the_data_names_its_classes_so():
    source, task = Net(), Sorter(["n3", "n1"])
    load_weights(task, of(source, classes=["ant", "bee", "cat"], class_ids=["n1", "n2", "n3"]))
    assert torch.equal(task.net.fc.weight, source.fc.weight[[2, 0]])


def speller(symbols, **layout):
    head = Head("symbols", **layout)
    rows = head.repeats * (head.reserved + len(symbols)) * head.width
    task = Parts(embedding=nn.Embedding(rows, 4), rnn=nn.GRU(4, 4))
    task.facts, task.heads = {"symbols": list(symbols)}, {"embedding": head}
    return task, task.embedding.weight.detach().view(head.repeats, -1, head.width, 4)


alphabets = st.lists(st.sampled_from("abcdé "), min_size=1, unique=True)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(alphabets, alphabets, st.integers(1, 3), st.integers(0, 2), st.integers(1, 3))
def test_a_new_alphabet_keeps_the_rows_of_the_symbols_that_it_shares(old, new, width, reserved, repeats):
    layout = {"width": width, "reserved": reserved, "repeats": repeats}
    (source, old_table), (task, table) = speller(old, **layout), speller(new, **layout)
    expected = table.clone()
    for symbol in set(old) & set(new):
        expected[:, :reserved] = old_table[:, :reserved]
        expected[:, reserved + new.index(symbol)] = old_table[:, reserved + old.index(symbol)]
    load_weights(task, of(source))
    assert torch.equal(table, expected) and same(task.rnn, source.rnn)


@pytest.mark.parametrize(("had", "has"), [(3, 1), (3, 2), (3, 4), (3, 7), (1, 3), (4, 3)])
def test_an_adapted_first_conv_answers_a_grey_image_as_before(had, has):
    source, task = Net(channels=had), Sorter(channels=has)
    report = load_weights(task, of(source))
    grey = torch.rand(1, 1, 5, 5)
    torch.testing.assert_close(
        task.net.stem(grey.repeat(1, has, 1, 1)), source.stem(grey.repeat(1, had, 1, 1))
    )
    assert list(report.adapted) == ["net.stem.weight"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda: Net(width=6), "of the wrong shape"),
        (lambda: Net(depth=1), "missing"),
        (lambda: Net(depth=3), "no place in the model"),
    ],
)
def test_a_real_mismatch_stops_the_load_and_changes_nothing(source, cause):
    task = Sorter()
    before = task.net.stem.weight.clone()
    with pytest.raises(ZooError, match=cause):
        load_weights(task, of(source()))
    assert torch.equal(task.net.stem.weight, before)
    report = load_weights(task, of(source()), rules=LoadRules(strict=False))
    assert not report.fits and not torch.equal(task.net.stem.weight, before)


def test_a_load_that_matches_next_to_nothing_is_refused_even_when_not_strict():
    unrelated = Weights("lstm.pth", {**nn.LSTM(3, 3).state_dict(), "stem.bias": torch.zeros(8)})
    with pytest.raises(ZooError, match=r"(?s)0\.5% of the model's parameters.*Next to nothing.*weight_ih_l0"):
        load_weights(Sorter(), unrelated, rules=LoadRules(strict=False))


def test_weights_of_a_diverged_run_are_refused():
    weights = of(Net())
    weights.tensors["stem.bias"][0] = torch.nan
    with pytest.raises(ZooError, match=r"NaN in net\.stem\.bias"):
        load_weights(Sorter(), weights)


def test_two_equal_nets_are_refused_with_a_rule_that_works():
    pair, task = Parts(teacher=Net(), student=Net()), Sorter()
    with pytest.raises(ZooError, match="several nets") as refusal:
        load_weights(task, of(pair, "model."))
    rule = tomllib.loads(shlex.split(str(refusal.value).rpartition("--set ")[2])[0])["load_rename"]
    load_weights(task, of(pair, "model."), rules=LoadRules(rename=rule))
    assert same(task.net, pair.teacher)


def test_an_averaged_twin_wins_over_the_live_net():
    pair, task = Parts(model=Net(), model_ema=Net()), Sorter()
    load_weights(task, of(pair))
    assert same(task.net, pair.model_ema)


def test_a_classifier_fills_a_backbone_and_the_hint_says_so():
    source, task = Sorter(), Parts(backbone=Net(classes=0), boxes=nn.Linear(8, 4))
    with pytest.raises(ZooError, match=r"--load backbone=source\.pth"):
        load_weights(task, of(source))
    report = load_weights(task, of(source), "backbone")
    assert same(task.backbone.body, source.net.body)
    assert report.unused == ["net.fc.weight", "net.fc.bias"] and report.share == 1


def test_a_part_takes_its_namesake_among_equal_nets():
    source, task = Parts(to_a=Net(), to_b=Net()), Parts(to_a=Net(), to_b=Net())
    load_weights(task, of(source), "to_b")
    assert same(task.to_b, source.to_b) and not same(task.to_a, source.to_a)
    with pytest.raises(ZooError, match=r"no part 'to_c'.*Did you mean"):
        load_weights(task, of(source), "to_c")


def test_only_a_training_part_may_be_absent_and_only_as_a_whole():
    source = Parts(generator=Net())
    gan = Parts(["critic"], generator=Net(), critic=nn.Linear(2, 1))
    assert load_weights(gan, of(source)).untouched == ["critic.weight", "critic.bias"]
    assert same(gan.generator, source.generator)
    half = of(gan)
    del half.tensors["critic.bias"]
    with pytest.raises(ZooError, match="1 missing"):
        load_weights(gan, half)
    with pytest.raises(ZooError, match="2 missing"):
        load_weights(Parts(generator=Net(), flow=nn.Linear(2, 1)), of(source))
    assert load_weights(source, of(gan)).unused == ["critic.weight", "critic.bias"]


@pytest.mark.parametrize("by_part", [True, False])
def test_several_sources_may_each_fill_a_part(by_part):
    generator, flow = Net(), nn.Linear(2, 1)
    task = Parts(generator=Net(), flow=nn.Linear(2, 1))
    second = ("flow", of(flow)) if by_part else ("", of(flow, "flow."))
    reports = load_all(task, [("", of(generator, "generator.")), second])
    assert same(task.generator, generator) and same(task.flow, flow)
    assert not any(report.untouched for report in reports)


@pytest.mark.parametrize("glob", ["body", "body.*", "net.body", "*.body.*", "model.body"])
def test_globs_match_with_or_without_a_prefix(glob):
    source, task = Net(depth=3), Sorter()
    load_weights(task, of(source, "model."), rules=LoadRules(exclude=[glob]))
    assert same(task.net.stem, source.stem) and not same(task.net.body[0], source.body[0])
    source, task = Net(), Sorter()
    load_weights(task, of(source, "model."), rules=LoadRules(include=[glob]))
    assert same(task.net.body, source.body) and not same(task.net.stem, source.stem)


def test_rename_rules_apply_in_order_and_idle_ones_are_reported(caplog):
    source, task = Net(), Sorter()
    weights = of(source)
    weights.tensors = {name.replace("body.", "block_"): tensor for name, tensor in weights.tensors.items()}
    with caplog.at_level(logging.WARNING, "zoo"):
        rules = LoadRules(rename=[r"block_(?=\d)=b/", r"b/(\d)=body.\1", "absent=x"], exclude=["stme"])
        load_weights(task, weights, rules=rules)
    assert same(task.net, source)
    assert [record.args[0] for record in caplog.records] == ["absent=x", "stme"]


@pytest.mark.parametrize(
    ("rule", "cause"), [("body", "not OLD=NEW"), ("(=x", "not a valid regex"), (r"\d=0", "names both")]
)
def test_a_bad_rename_rule_is_explained(rule, cause):
    with pytest.raises(ZooError, match=cause):
        load_weights(Sorter(), of(Net()), rules=LoadRules(rename=[rule]))


def test_the_task_adapts_tensors_before_they_are_matched():
    class Adapting(Parts):
        def adapt_weights(self, tensors, part):
            return {"weight": tensors["kernel"].T, "bias": tensors["shift"]} if part == "layer" else {}

    task, kernel = Adapting(layer=nn.Linear(2, 3)), torch.rand(2, 3)
    load_weights(task, Weights("keras", {"model.kernel": kernel, "model.shift": torch.ones(3)}), "layer")
    assert torch.equal(task.layer.weight, kernel.T)


def test_half_precision_files_without_batch_counters_load():
    source, task = Net().half(), Sorter()
    weights = of(source)
    del weights.tensors["norm.num_batches_tracked"]
    assert load_weights(task, weights).fits
    assert torch.equal(task.net.stem.weight, source.stem.weight.float())
