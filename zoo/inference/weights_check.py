"""`zoo weights check`: fetch, verify and load published weights, and predict with them."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from zoo.catalog import discovery
from zoo.downloads.checksums import digest_of
from zoo.inference.api import Predictor, source_for
from zoo.models import hub, published
from zoo.models.trained import Untrained, find_trained
from zoo.registry import index as registry
from zoo.registry.index import PublishedWeights
from zoo_trainer.errors import ZooError, suggest

Finding = dict[str, Any]


def check_weights(
    names: str | Sequence[str] = (), *, progress: Callable[[Finding], None] | None = None
) -> list[Finding]:
    """A finding for the weights of each of these names or models, by default all. `progress` gets each."""
    findings = []
    for entry in _chosen([names] if isinstance(names, str) else names):
        started, finding = time.perf_counter(), {"name": entry.name, "model": entry.model, "sha256": ""}
        try:
            status, message = _check(entry, finding)
        except published.OnWebPage as reason:
            status, message = "skipped", str(reason)
        except Exception as error:  # one bad file must not end the others' check
            cause = "" if isinstance(error, ZooError) else f"{type(error).__name__}: "
            status, message = "failed", f"{cause}{error}"
        seconds = round(time.perf_counter() - started, 1)
        findings.append({**finding, "status": status, "message": message, "seconds": seconds})
        if progress:
            progress(findings[-1])
    return findings


def _chosen(names: Sequence[str]) -> list[PublishedWeights]:
    entries = registry.weights()
    known = {name for entry in entries for name in (entry.name, entry.model) if name}
    for name in set(names) - known:
        raise ZooError(
            f"No published weights go by '{name}'.{suggest(name, known)} `zoo weights list` has all."
        )
    chosen = dict.fromkeys(e.name for e in entries if not names or e.name in names or e.model in names)
    return [entry for name in chosen if (entry := registry.find_weights(name))]


def _check(entry: PublishedWeights, finding: Finding) -> tuple[str, str]:
    try:
        _ = entry.model and discovery.find_model(entry.model)
    except ZooError as missing:
        return "skipped", str(missing)
    path = published.locate(entry)
    finding["sha256"] = digest_of(path / hub.weight_files(os.listdir(path))[0] if path.is_dir() else path)
    trained, verdict = find_trained(entry.name, (), {}), "loads and predicts"
    try:
        predictor = Predictor(trained)
    except Untrained:
        trained.resolved = trained.resolved.changed({"load_strict": False})
        predictor, verdict = Predictor(trained), "loads and runs; it has no head, and is for fine-tuning"
    source = source_for(trained)[0]
    with tempfile.TemporaryDirectory() as folder:
        (sample := Path(folder, "sample")).mkdir()
        records = predictor.predict(source.sample_inputs(source.sample(sample))[:1], out=Path(folder, "out"))
    json.dumps(records, allow_nan=False)
    if not records or "error" in records[0]:
        return "failed", records[0]["error"] if records else "it predicts nothing"
    return "passed", verdict
