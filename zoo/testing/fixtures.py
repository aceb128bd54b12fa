"""The conformance kit for pytest, which loads this module wherever zoo is installed.

@pytest.mark.zoo_models("zoo-plugin-okapi")
def test_conforms(zoo_check):
    zoo_check()
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from zoo.testing.kit import Conformance, Finding


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "zoo_models(*names): the models or plugins that zoo's fixtures cover")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "zoo_model" not in metafunc.fixturenames:
        return
    from zoo.testing.kit import CHECKS, models_of

    marker = metafunc.definition.get_closest_marker("zoo_models")
    names = marker.args if marker and marker.args else [None]
    models = list(dict.fromkeys(model for name in names for model in models_of(name)))
    metafunc.parametrize("zoo_model", models, indirect=True, scope="module")
    if "zoo_check" in metafunc.fixturenames:
        metafunc.parametrize("zoo_check", CHECKS, indirect=True)


@pytest.fixture(scope="module")
def zoo_model(request: pytest.FixtureRequest) -> str:
    """The name of each model that the `zoo_models` mark covers; with no mark, of each installed one."""
    return request.param


@pytest.fixture(scope="module")
def zoo_conformance(zoo_model: str) -> Iterator["Conformance"]:
    """The kit for `zoo_model`. Its runs are shared by the tests of a module."""
    from zoo.testing.kit import Conformance

    with Conformance(zoo_model) as conformance:
        yield conformance


@pytest.fixture
def zoo_check(request: pytest.FixtureRequest, zoo_conformance: "Conformance") -> Callable[[], "Finding"]:
    """Each check in turn. Calling it fails the test with what to change, if the model does not conform."""

    def run() -> "Finding":
        __tracebackhide__ = True
        finding = zoo_conformance.run(request.param)
        if not finding.ok:
            raise AssertionError(f"{finding.model}, {finding.check}: {finding.message}") from finding.error
        return finding

    return run


@pytest.fixture
def zoo_sample(zoo_model: str, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A fresh copy of the sample of `zoo_model`'s default data source, to pass as `data`."""
    from zoo.catalog import discovery

    record = discovery.find_model(zoo_model)
    source = discovery.import_target(discovery.find_data(record.data, beside=record))
    return source.sample(tmp_path_factory.mktemp("sample"))
