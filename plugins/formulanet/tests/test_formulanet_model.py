"""The net, against its definition."""

from itertools import combinations

import numpy as np
import pytest
import torch
from torch.nn import functional

from zoo_formulanet import FormulaNetOptions
from zoo_formulanet.batches import collate
from zoo_formulanet.graph import Graph, Pair, read_formula, rows_of
from zoo_formulanet.segments import GraphNorm, Segments
from zoo_formulanet.task import FormulaNet

SYMBOLS = ["(!)", "(?)", "-", "=", "COND", "T", "a", "b", "|-", "~"]
FORMULAS = [
    "|- (!x. (!y. (((f x) - (f y)) = (x - a))))",
    "(p x), (~ q) |- (?y. (((COND q) (p y)) (y = b)))",
    "|- T",  # no treelet
    "|- (a - b)",  # just one
]


def graph(text):
    return read_formula(text, None, SYMBOLS).numbered(rows_of(SYMBOLS))


def batch(*pairs):
    return collate(
        [Pair(*(graph(each) if isinstance(each, str) else each for each in pair), 1) for pair in pairs]
    )


def build(**options):
    torch.manual_seed(0)
    task = FormulaNet(FormulaNetOptions(**{"width": 12, **options}), {"symbols": SYMBOLS}).double().eval()
    task.criterion = task.criteria()
    for name, parameter in task.named_parameters():
        if "norm" in name:
            parameter.data += 0.3 * torch.randn_like(parameter)
    return task


@pytest.mark.parametrize(("treelets", "count"), [(False, 2_335_496), (True, 5_883_656)])
def test_parameter_counts_are_the_published_nets(treelets, count):
    task = FormulaNet(FormulaNetOptions(treelets=treelets), {"symbols": [str(n) for n in range(1906)]})
    assert task.encoder.embedding.num_embeddings == 1909
    assert sum(parameter.numel() for parameter in task.parameters()) == count


def test_renaming_variables_or_renumbering_nodes_keeps_the_logits():
    task, (conjecture, statement) = build(), FORMULAS[:2]
    expected = task.evaluate(batch((conjecture, statement)))
    renamed = [text.replace("x", "k").replace("y", "x").replace("p", "g") for text in (conjecture, statement)]
    torch.testing.assert_close(task.evaluate(batch(renamed)), expected)

    def renumbered(old):
        order = np.random.default_rng(0).permutation(len(old.symbols))
        children = np.split(np.argsort(order)[old.targets], old.degrees.cumsum()[:-1])
        return Graph(old.symbols[order], old.degrees[order], np.concatenate([children[n] for n in order]))

    torch.testing.assert_close(task.evaluate(batch([renumbered(graph(text)) for text in renamed])), expected)
    assert not torch.allclose(task.evaluate(batch((statement, conjecture))), expected)


@pytest.mark.parametrize("formula", ["|- ({} - {})", "|- (({} - {}) = x)"])
@pytest.mark.parametrize("treelets", [False, True])
def test_only_the_full_net_sees_the_order_of_operands(treelets, formula):
    graphs, _ = batch((formula.format("a", "b"), formula.format("b", "a")))
    untrained = FormulaNet(build(treelets=treelets).options, {"symbols": SYMBOLS}).double()
    one, other = untrained.encoder(graphs)[-1]
    assert torch.allclose(one, other, atol=1e-6) != treelets


@pytest.mark.parametrize("conditional", [False, True])
def test_a_pairs_logits_do_not_depend_on_its_batch(conditional):
    task = build(conditional=conditional)
    pairs = [(first if conditional else None, second) for first in FORMULAS for second in FORMULAS]
    alone = torch.cat([task.evaluate(batch(pair)) for pair in pairs])
    torch.testing.assert_close(task.evaluate(batch(*pairs)), alone, atol=1e-5, rtol=1e-5)
    assert len(batch(*pairs)[0].sizes) == len(FORMULAS)


def test_graph_norm_and_its_gradients_are_batch_norms_for_each_graph():
    torch.manual_seed(0)
    sizes, norm = [5, 0, 1, 10], GraphNorm(4).double()
    norm.weight.data.normal_(), norm.bias.data.normal_()
    rows = (100 + torch.randn(16, 4, dtype=torch.double)).requires_grad_()
    owners, weights = torch.arange(4).repeat_interleave(torch.tensor(sizes)), torch.randn(16, 4)
    parts = (part for part in rows.split(sizes) if len(part))
    plain = torch.cat(
        [
            functional.batch_norm(part, None, None, norm.weight, norm.bias, True)
            if len(part) > 1
            else part * norm.weight + norm.bias
            for part in parts
        ]
    )
    found, expected = (
        (out, *torch.autograd.grad((out * weights).sum(), (rows, norm.weight, norm.bias)))
        for out in (norm(rows, Segments.of(owners, 4)), plain.relu())
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_the_encoder_equals_a_loop_over_edges_and_treelets():
    encoder, formula = build().encoder, graph(FORMULAS[1])
    children = np.split(formula.targets, formula.degrees.cumsum()[:-1])
    edges = [(node, to) for node, tos in enumerate(children) for to in tos]
    treelets = [(node, *two) for node, tos in enumerate(children) for two in combinations(tos, 2)]

    def normed(rows, norm):
        return functional.batch_norm(rows, None, None, norm.weight, norm.bias, True).relu()

    def through(layers, rows):
        for linear, norm in zip(layers.linears, layers.norms, strict=True):
            rows = normed(linear(rows), norm)
        return rows

    def means(messages):
        return torch.stack([torch.stack([m for to, m in messages if to == n]).mean(0) for n in range(len(x))])

    x = normed(encoder.embedding.weight[formula.symbols], encoder.norm)
    expected = [x.amax(0)]
    for number, nets in enumerate(encoder.rounds):
        ends, members = (
            torch.stack([x[list(link)].flatten() for link in links]) for links in (edges, treelets)
        )
        sources, targets = zip(*edges, strict=True)
        messages = torch.cat([through(nets.incoming, ends), through(nets.outgoing, ends)])
        z = means(list(zip(targets + sources, messages, strict=True)))
        z = z + means(list(zip(np.ravel(treelets), through(nets.treelet, members).view(-1, 12), strict=True)))
        expected.append(z.amax(0))
        x = through(encoder.updates[number], x + z) if number < 2 else x
    graphs, _ = batch((FORMULAS[0], formula))
    torch.testing.assert_close([vectors[1] for vectors in encoder(graphs)], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("rounds", "sync_bn"), [(0, True), (3, False)])
@pytest.mark.parametrize("formula", FORMULAS)
def test_one_pair_trains_with_no_treelet_or_one_and_in_bf16(formula, rounds, sync_bn):
    task = build(rounds=rounds, sync_bn=sync_bn, symbol_dropout=0.5).float().train()
    with torch.autocast("cpu", torch.bfloat16):
        terms = task.loss(batch((formula, formula)))
    sum(terms.values()).backward()
    assert len(terms) == rounds + 1
    assert all(parameter.grad.isfinite().all() for parameter in task.parameters())
