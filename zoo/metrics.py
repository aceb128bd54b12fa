"""Metrics that many kinds of model share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from zoo_trainer.contract.metric import Metric

__all__ = ["Classification", "Means", "MultiLabel", "Regression"]

_WORST_MISTAKES = 24
_DENSE_CONFUSION_CLASSES = 100
_SCATTERED = 1000  # points


def _worst(mistakes: list[Any]) -> list[Any]:
    return sorted(mistakes, reverse=True)[:_WORST_MISTAKES]


class Means(Metric):
    """Means of per-sample scores. `score(output, batch)` gives a tensor (batch,) for each name."""

    def __init__(self, score: Callable[[Any, Any], Mapping[str, Tensor]], protocol: str = "") -> None:
        self.score = score
        self.protocol = protocol
        self.totals: dict[str, float] = {}
        self.counts: Counter[str] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        # Ranks exchange only the evidence; `score` may be a lambda or hold the whole net.
        return {"totals": self.totals, "counts": self.counts}

    def update(self, output: Any, batch: Any, names: Sequence[str]) -> None:
        for name, values in self.score(output, batch).items():
            self._add(name, values.cpu().double().sum().item(), values.numel())

    def merge(self, other: Self) -> None:
        for name, total in other.totals.items():
            self._add(name, total, other.counts[name])

    def compute(self) -> dict[str, float]:
        return {name: total / self.counts[name] for name, total in self.totals.items() if self.counts[name]}

    def _add(self, name: str, total: float, count: int) -> None:
        self.totals[name] = self.totals.get(name, 0.0) + total
        self.counts[name] += count


class Classification(Metric):
    """Top-1, top-5, balanced accuracy and cross-entropy, for logits and batches of (inputs, classes)."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.pairs: Counter[tuple[int, int]] = Counter()  # (true, predicted); sparse, for 20,000 classes
        self.top5 = 0
        self.loss = 0.0
        self.mistakes: list[tuple[float, str, int, int]] = []

    def update(self, output: Tensor, batch: Any, names: Sequence[str]) -> None:
        log_probabilities, targets = output.cpu().double().log_softmax(1), batch[1].cpu()
        best = log_probabilities.topk(min(5, output.shape[1]), dim=1).indices
        self.top5 += int((best == targets[:, None]).sum())
        self.loss -= log_probabilities.gather(1, targets[:, None]).sum().item()
        confidence, predicted = log_probabilities.max(1)
        rows = list(zip(confidence.exp().tolist(), names, targets.tolist(), predicted.tolist(), strict=True))
        self.pairs.update((true, guess) for _, _, true, guess in rows)
        self.mistakes = _worst(self.mistakes + [row for row in rows if row[2] != row[3]])

    def merge(self, other: Self) -> None:
        self.pairs += other.pairs
        self.top5 += other.top5
        self.loss += other.loss
        self.mistakes = _worst(self.mistakes + other.mistakes)

    def compute(self) -> dict[str, float]:
        count, recall = self.pairs.total(), self._recall()
        return {
            "top1": sum(n for (true, guess), n in self.pairs.items() if true == guess) / count,
            "top5": self.top5 / count,
            "balanced_accuracy": sum(recall.values()) / len(recall),
            "loss": self.loss / count,
        }

    def details(self) -> dict[str, Any]:
        names = self.classes
        confusion: dict[str, Any] = {"classes": names}
        if len(names) <= _DENSE_CONFUSION_CLASSES:
            indexes = range(len(names))
            confusion["matrix"] = [[self.pairs[true, guess] for guess in indexes] for true in indexes]
        else:
            confusion["cells"] = [[true, guess, n] for (true, guess), n in sorted(self.pairs.items())]
        return {
            "recall": {names[index]: value for index, value in self._recall().items()},
            "confusion": confusion,
            "mistakes": [
                {"input": name, "true": names[true], "label": names[guess], "score": score}
                for score, name, true, guess in self.mistakes
            ],
        }

    def _recall(self) -> dict[int, float]:
        totals: Counter[int] = Counter()
        for (true, _), count in self.pairs.items():
            totals[true] += count
        return {true: self.pairs[true, true] / totals[true] for true in sorted(totals)}


class MultiLabel(Metric):
    """Mean average precision and micro F1, for logits and batches of (inputs, zeros and ones per class)."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.logits: list[Tensor] = []
        self.targets: list[Tensor] = []
        self.mistakes: list[tuple[float, str, list[int], list[int]]] = []

    def update(self, output: Tensor, batch: Any, names: Sequence[str]) -> None:
        self.logits.append(output.cpu().float())
        self.targets.append(batch[1].cpu() > 0.5)
        for name, logits, true in zip(names, self.logits[-1], self.targets[-1], strict=True):
            if (wrong := (logits > 0) != true).any():  # ranked by the surest of its wrong decisions
                has, got = (row.nonzero().flatten().tolist() for row in (true, logits > 0))
                self.mistakes.append((logits[wrong].double().abs().max().sigmoid().item(), name, has, got))
        self.mistakes = _worst(self.mistakes)

    def merge(self, other: Self) -> None:
        self.logits += other.logits
        self.targets += other.targets
        self.mistakes = _worst(self.mistakes + other.mistakes)

    def compute(self) -> dict[str, float]:
        predicted, targets = torch.cat(self.logits) > 0, torch.cat(self.targets)
        precisions = self._average_precisions()
        return {
            "map": sum(precisions.values()) / max(len(precisions), 1),
            "f1": 2 * int((predicted & targets).sum()) / max(int(predicted.sum() + targets.sum()), 1),
        }

    def details(self) -> dict[str, Any]:
        mistakes = [
            {"input": name, "true": self._named(true), "label": self._named(guess), "score": score}
            for score, name, true, guess in self.mistakes
        ]
        return {"average_precision": self._average_precisions(), "mistakes": mistakes}

    def _named(self, indexes: list[int]) -> str:
        return ", ".join(self.classes[index] for index in indexes) or "(none)"

    def _average_precisions(self) -> dict[str, float]:
        """For each class that has a positive sample."""
        logits, targets = torch.cat(self.logits), torch.cat(self.targets)
        result = {}
        for index in targets.any(0).nonzero().flatten().tolist():
            scores, order = logits[:, index].sort(descending=True)
            # Equal scores share one threshold, so the order of the samples cannot matter.
            taken = scores.unique_consecutive(return_counts=True)[1].cumsum(0)
            hits = targets[order, index].cumsum(0)[taken - 1].double()
            gained = hits.diff(prepend=hits.new_zeros(1))
            result[self.classes[index]] = ((gained * hits / taken).sum() / hits[-1]).item()
        return result


class Regression(Metric):
    """MAE, RMSE and R², for one number a sample. Its truth is `mean + std * batch[1]`."""

    def __init__(self, mean: float = 0.0, std: float = 1.0) -> None:
        self.mean, self.std = mean, std
        self.rows: list[tuple[str, float, float]] = []  # the name, the truth and the prediction

    def update(self, output: Tensor, batch: Any, names: Sequence[str]) -> None:
        true = self.mean + self.std * batch[1].cpu().double().flatten()
        self.rows += zip(names, true.tolist(), output.flatten().tolist(), strict=True)

    def merge(self, other: Self) -> None:
        self.rows += other.rows

    def compute(self) -> dict[str, float]:
        true, predicted = torch.tensor([row[1:] for row in self.rows], dtype=torch.float64).T
        squared, spread = float((predicted - true).square().mean()), float(true.var(correction=0))
        return {
            "mae": float((predicted - true).abs().mean()),
            "rmse": squared**0.5,
            "r2": 1 - squared / spread if spread else 0.0,
        }

    def details(self) -> dict[str, Any]:
        shown = sorted(self.rows)[:: -(-len(self.rows) // _SCATTERED) or 1]
        worst = sorted(self.rows, key=lambda row: (-abs(row[1] - row[2]), row[0]))[:_WORST_MISTAKES]
        return {
            "scatter": {"true": [row[1] for row in shown], "predicted": [row[2] for row in shown]},
            "mistakes": [{"input": name, "true": true, "label": guess} for name, true, guess in worst],
        }
