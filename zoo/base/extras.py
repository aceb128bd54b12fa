"""Optional packages, and install commands that point to where pip got zoo-core.

A bare name would fetch a stranger's code.
"""

import importlib
import json
import shlex
import shutil
import sys
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from zoo_trainer.errors import ZooError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra of zoo-core brings, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = core_command(extra)
        raise ZooError(
            f"{purpose} needs the `{extra}` extra ({error}). Install it with: {command}"
        ) from error


CORE = "zoo-core"


def plugin_command(package: str, folder: str, needed: dict[str, str] | None = None) -> str:
    """The command that installs zoo-core together with the plugin in `folder` of the same repository.

    `needed` are the plugins that it builds on, by their folders.
    """
    packages = {".": CORE, **(needed or {}), folder: package}
    requirements = _requirements(_recorded_origin(), packages)
    if requirements is None:
        paths = [at if at == "." else f"./{at}" for at in packages]
        return f"{shlex.join([*_pip(), 'install', *paths])}  # in a checkout of zoo"
    return shlex.join([*_pip(), "install", *requirements])


def core_command(extra: str) -> str:
    """The command that adds one of zoo-core's extras."""
    requirements = _requirements(_recorded_origin(), {".": CORE})
    *flags, core = requirements or ["."]
    if "://" in core:  # an older pip takes `name @ URL` only with a host
        core = f"{CORE}[{extra}] @ {core.replace('file:///', 'file://localhost/')}"
    else:
        core += f"[{extra}]"
    command = shlex.join([*_pip(), "install", *flags, core])
    return command if requirements else f"{command}  # in a checkout of zoo"


def _requirements(origin: dict[str, Any], packages: dict[str, str]) -> list[str] | None:
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        base = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        return [base if at == "." else f"{base}#subdirectory={at}" for at in packages]
    if not url.startswith("file:"):
        return None
    path = Path(url2pathname(urlsplit(url).path))
    if path.is_file():  # a wheel or an sdist; `make dist` puts the plugins' beside it
        plugins = (package.replace("-", "_") for package in packages.values() if package != CORE)
        wheels = [sorted(path.parent.glob(f"{plugin}-*.whl")) for plugin in plugins]
        return [str(path), *(str(found[-1]) for found in wheels)] if all(wheels) else None
    if not all((path / at / "pyproject.toml").is_file() for at in packages):
        return None
    flags = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return [word for at in packages for word in (*flags, str(path / at))]


def _recorded_origin() -> dict[str, Any]:
    # A checkout on the path offers its build's egg-info too, which records no origin.
    for distribution in metadata.distributions(name=CORE):
        if text := distribution.read_text("direct_url.json"):
            return json.loads(text)
    return {}


def _pip() -> list[str]:
    """Plain `pip` only if that is this environment's."""
    found = shutil.which("pip")
    return (
        ["pip"]
        if found and Path(found).parent == Path(sys.executable).parent
        else [sys.executable, "-m", "pip"]
    )
