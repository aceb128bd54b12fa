"""Formulas to graphs."""

import random
from collections import Counter

import pytest

from zoo_formulanet.batches import collate
from zoo_formulanet.graph import Pair, read_formula, rows_of
from zoo_formulanet.syntax import FormulaError


def edges(text, tokens):
    symbols, children = read_formula(text, tokens)
    return Counter(f"{symbols[node]} {symbols[to]}" for node, tos in enumerate(children) for to in tos)


def shape(formula):
    """The graph with its nodes numbered as a walk from the root meets them."""
    (root,) = set(range(len(formula.symbols))) - {to for tos in formula.children for to in tos}
    order = [root]
    for node in order:
        order += [to for to in dict.fromkeys(formula.children[node]) if to not in order]
    assert len(order) == len(formula.symbols)
    return [(formula.symbols[node], [order.index(to) for to in formula.children[node]]) for node in order]


def test_reflexivity_has_four_nodes_five_edges_and_two_treelets():
    formula = read_formula("|- (!x. (x = x))", "c= f0 f0")
    assert shape(formula) == [("|-", [1]), ("(!)", [2, 3]), ("=", [3, 3]), ("(VAR)", [])]
    graphs, _ = collate([Pair(None, formula.numbered(rows_of([])), None)])
    assert (len(graphs.symbols), len(graphs.edges), len(graphs.treelets)) == (4, 5, 2)
    assert shape(read_formula("|- (y = y)", "c= f0 f0")) == shape(formula)


def test_calls_are_flattened_and_only_leaves_are_merged():
    formula = read_formula("|- (((COND T) (SUC T)) (SUC SUC))", "cCOND cT cSUC cT cSUC part cSUC")
    assert shape(formula) == [
        *[("|-", [1]), ("COND", [2, 3, 4]), ("T", [])],
        *[("SUC", [2]), ("SUC", [5]), ("SUC", [])],
    ]


def test_a_binder_points_to_every_node_of_its_variable():
    found = edges("|- (?f. ((f (f T)) = f))", "c? / c= * b0 * b0 cT b0")
    assert (found["(?) (VARFUNC)"], found["(?) (VAR)"]) == (2, 1)


def test_the_tokens_say_which_names_are_constants():
    assert edges("|- (e = F)", "c= ce f0")["= e"] == edges("|- (e = F)", "c= f0 cF")["= F"] == 1


def test_assumptions_share_their_free_variables():
    formula = read_formula("p, (a , p) |- p", "c==> f0 c==> c, ca f0 f0")
    assert shape(formula) == [("(!)", [1, 2]), ("|-", [2, 3, 2]), ("(VAR)", []), (",", [4, 2]), ("a", [])]


def test_an_applied_abstraction_does_not_bind_its_argument():
    assert shape(read_formula(r"|- ((\x. x) x)", "* / b0 f0")) == [
        *[("|-", [1]), ("(!)", [2, 3]), ("(\\)", [4, 3, 4])],
        *[("(VAR)", []), ("(VAR)", [])],
    ]


@pytest.mark.parametrize(
    ("text", "tokens", "plain"),
    [
        # Namesakes of two types, which only the tokens tell apart.
        (r"(\x. (\x. (x x)))", "/ / * b0 b1", r"(\f. (\x. (f x)))"),
        ("(x x)", "* f0 f1", "(f x)"),
        # A hidden variable makes HolStep give the next two binders one number.
        (r"(\x. (\x. (\y. (x = y))))", "/ / / c= b1 b1", r"(\w. (\x. (\y. (x = y))))"),
        (
            "(lambdai. (?!$g%1. (@z. ((lambda z) $ (i #!# $g%1)))))",
            "clambda / c?! / c@ / c$ clambda b2 c#!# b0 b1",
            "(lambdaa. (?!b. (@c. ((lambda c) $ (a #!# b)))))",
        ),
    ],
)
def test_odd_names_are_bound_rightly(text, tokens, plain):
    assert shape(read_formula(f"|- {text}", tokens)) == shape(read_formula(f"|- {plain}", None, {"lambda"}))


def test_depth_is_no_limit():
    depth = 20_000
    formula = read_formula("|- " + r"(\x. (~ " * depth + "x" + "))" * depth, "/ c~ " * depth + "b1")
    assert len(formula.symbols) == 2 * depth + 2


def test_a_short_formula_cannot_ask_for_all_memory():
    with pytest.raises(FormulaError, match="ZOO_MAX_TREELETS"):
        read_formula("|- " + "(" * 2000 + "f" + " x)" * 2000, None)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "T",
        "|-",
        "|- T T",
        "|- T , T",
        "|- T |- T",
        "T |-",
        "T T |- T",
        "T, |- T",
        "T, T",
        "|- |-",
        "|- ()",
        "|- (T)",
        "|- (T |- T)",
        "|- (T (~ T) T)",
        "|- (T = T = T)",
        "|- (~ T",
        "|- (~ T))",
    ],
)
def test_malformed_formulas_are_refused(text):
    with pytest.raises(FormulaError):
        read_formula(text, None)


@pytest.mark.parametrize(
    "tokens", ["", "c= f0", "c= f0 f1 f1", "c+ f0 f1", "c= f0 f0", "c= b0 f1", "c= f0 fy"]
)
def test_tokens_of_another_formula_are_refused(tokens):
    with pytest.raises(FormulaError, match="`T` line"):
        read_formula("|- (x = y)", tokens)


class Generated:
    """A random formula, its tokens, and its graph's symbols. `rename` is added to variables."""

    def __init__(self, seed, rename=""):
        self.chance, self.rename = random.Random(seed), rename
        self.tokens, self.inner, self.leaves, self.free = [], Counter({"|-": 1}), set(), set()
        parts = []
        for _ in range(self.chance.randrange(1, 3)):
            self.tokens.append("c==>")
            parts.append(self.term(3, []))
        self.text = f"{', '.join(parts)} |- {self.term(5, [])}"
        self.symbols = (
            self.inner + Counter(symbol for symbol, _ in self.leaves) + Counter({"(!)": len(self.free)})
        )

    def name(self, scope, applied):
        choice = self.chance.randrange(len(scope) + 4)
        if choice < len(scope):
            name, token, identity = f"v{choice}{self.rename}", f"b{choice}", scope[choice]
        elif (number := choice - len(scope)) < 2:
            name, token, identity = f"u{number}{self.rename}", f"f{number}", f"f{number}"
            self.free.add(token)
        else:
            name = ["SUC", "~"][number - 2]
            token, identity = f"c{name}", None
        self.tokens += ["*", token] if applied and identity else [token]
        symbol = name if identity is None else "(VARFUNC)" if applied else "(VAR)"
        self.inner.update([symbol]) if applied else self.leaves.add((symbol, identity))
        return name

    def term(self, depth, scope):
        kind = self.chance.randrange(4) if depth else 0
        if kind == 0:
            return self.name(scope, applied=False)
        if kind == 1:
            text = self.name(scope, applied=True)
            for _ in range(self.chance.randint(1, 3)):
                text = f"({text} {self.term(depth - 1, scope)})"
            return text
        head = self.chance.choice(
            ["=", ",", "*", "..", "/"] if kind == 2 else ["!", "?", "?!", "\\", "@", "lambda"]
        )
        self.inner[head if kind == 2 else f"({head})"] += 1
        if kind == 2:
            self.tokens.append(f"c{head}")
            return f"({self.term(depth - 1, scope)} {head} {self.term(depth - 1, scope)})"
        self.tokens += {"!": ["!"], "\\": ["/"]}.get(head, [f"c{head}", "/"])
        return f"({head}v{len(scope)}{self.rename}. {self.term(depth - 1, [*scope, object()])})"


def test_generated_formulas_give_their_graphs_under_any_names():
    for seed in range(300):
        made, renamed = Generated(seed), Generated(seed, rename="_'")
        formula = read_formula(made.text, " ".join(made.tokens))
        assert Counter(formula.symbols) == made.symbols, made.text
        assert shape(read_formula(renamed.text, " ".join(made.tokens))) == shape(formula), made.text
        assert read_formula(made.text, None, {"SUC"}) == formula, made.text


def test_damaged_formulas_are_refused_or_give_a_sound_graph():
    chance, refused = random.Random(0), 0
    for seed in range(1500):
        made = Generated(seed)
        lines = [made.text, " ".join(made.tokens)]
        which = chance.randrange(2)
        line = lines[which]
        start = chance.randrange(len(line))
        end = start + chance.choice([0, 1, 1, 5, len(line)])
        lines[which] = line[:start] + chance.choice(["", *"() ,.!\\é²\0", "|-", "b9", line[:7]]) + line[end:]
        for tokens in (lines[1], None):
            try:
                formula = read_formula(lines[0], tokens)
            except FormulaError:
                refused += tokens is not None
            else:
                assert lines[0].count("(") == lines[0].count(")")
                assert [symbol for symbol, _ in shape(formula)].count("|-") == 1
                if which and tokens is not None:  # tokens may rebind a variable, but never add a constant
                    assert {s for s in formula.symbols if s[0] != "("} <= made.symbols.keys()
    assert refused > 1200


def test_every_real_formula_parses(real_data):
    count = 0
    for path in (real_data / "holstep").glob("*/0*"):
        lines = path.read_text().splitlines()
        for number, line in enumerate(lines):
            if line[0] in "CA+-":
                tokens = lines[number + 1][2:]
                constants = {token[1:] for token in tokens.split() if token[0] == "c"}
                symbols = set(read_formula(line[2:], tokens).symbols)
                assert constants - {"==>", "?"} <= symbols
                count += 1
    assert count > 3000


@pytest.mark.parametrize(
    "text", ["(!x. P x)", "(!m n. (m = n))", "(!m. (gcd m n))", "(~p ==> q)", "(x+1 = y)"]
)
def test_hols_short_forms_are_refused_and_not_misread(text):
    with pytest.raises(FormulaError, match="Bracket and space"):
        read_formula(f"|- {text}", None, {"gcd", "P"})
