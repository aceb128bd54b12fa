"""`zoo push`: a model's hub folder, as one commit to a repository on the Hugging Face hub.

The commit replaces the folder's own files and leaves all of the others. It is refused if the repository is
public and `--public` is missing, or if it holds a model or a card that zoo did not write. A new repository
becomes public only once its upload has succeeded.
"""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.base.urls import is_offline
from zoo.exporting import ancestry
from zoo.exporting.api import export
from zoo.exporting.model_card import NAME, TAG
from zoo.models import hub
from zoo_trainer.errors import ZooError, listing
from zoo_trainer.storage.files import is_ours, read_metadata

log = logging.getLogger("zoo")

_FILES = (hub.USUAL_FILES[0], hub.CARD, hub.CONFIG, *hub.PREPROCESSORS)


def push(
    target: Any, name: str, *, public: bool = False, settings: Sequence[str] = (), **options: Any
) -> dict[str, Any]:
    """Upload a trained model to the repository OWNER/NAME, which is private unless `public`."""
    import huggingface_hub

    _check_name(name)
    if is_offline():
        raise ZooError(
            "ZOO_OFFLINE is set, so nothing can be uploaded. `zoo export --format hub` needs no network."
        )
    if not huggingface_hub.get_token():
        raise ZooError("The hub needs a token that may write. Run `hf auth login`, or set HF_TOKEN.")
    api = huggingface_hub.HfApi(library_name="zoo")
    with _explained(name):
        _checked_repository(api, name, public)  # before the wait for the model
    if _is_hub_folder(target) and not (settings or any(options.values())):  # its card may have been edited
        return _upload(api, Path(target).expanduser(), name, public)
    with tempfile.TemporaryDirectory() as folder:
        export(target, folder, format="hub", settings=settings, **options)
        return _upload(api, Path(folder), name, public)


def _check_name(name: str) -> None:
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
        is_valid = "/" in name
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ZooError(f"'{name}' is no name of a repository. Give OWNER/NAME, such as my-team/flowers.")


def _is_hub_folder(target: Any) -> bool:
    if not isinstance(target, str | os.PathLike):
        return False
    weights, card = (Path(target).expanduser() / file for file in _FILES[:2])
    return card.is_file() and is_ours(weights) and ancestry.KEY in read_metadata(weights)


def _checked_repository(api: Any, name: str, public: bool) -> Any:
    """What the hub says of it, or None if it does not exist."""
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        found = api.model_info(name)
    except RepositoryNotFoundError:
        return None
    if not (found.private or public):
        raise ZooError(
            f"{name} is public, so anyone could get the model. Add --public, or choose another name."
        )
    if TAG not in (found.tags or ()) and (held := _files_of(found) & {*_FILES, *hub.USUAL_FILES}):
        raise ZooError(
            f"{name} holds files that zoo did not put there ({listing(sorted(held))}). Choose another name."
        )
    return found


def _files_of(repository: Any) -> set[str]:
    return {file.rfilename for file in repository.siblings or ()}


def _upload(api: Any, folder: Path, name: str, public: bool) -> dict[str, Any]:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    contents: dict[str, Any] = {file: folder / file for file in _FILES if (folder / file).is_file()}
    contents[hub.CARD] = contents[hub.CARD].read_bytes().replace(NAME.encode(), name.encode())
    with _explained(name):
        url = api.create_repo(name, private=True, exist_ok=True)  # a failed upload then shows nothing
        before = _checked_repository(api, name, public)
        stale = _files_of(before) & set(_FILES) - contents.keys()
        changes = [*map(CommitOperationAdd, contents, contents.values()), *map(CommitOperationDelete, stale)]
        commit = api.create_commit(name, changes, commit_message="Upload the model with zoo")
        if public and before.private:
            api.update_repo_settings(name, private=False)
    if hub.cached(name, None):
        log.warning(
            f"An earlier {name} is cached here, and zoo loads that. For this one, name {name}@{commit.oid}."
        )
    return {
        "name": name,
        "url": str(url),
        "commit": commit.oid,
        "private": not public,
        "files": sorted(contents),
    }


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:  # the HTTP client, and so its errors, differ between the hub's versions
        if getattr(getattr(error, "response", None), "status_code", 0) in (401, 403):
            raise ZooError(
                f"The hub does not let this token write to {name}. Check the owner's name, and that the "
                "token may write: `hf auth whoami`."
            ) from error
        cause = getattr(error, "server_message", None) or f"{type(error).__name__}: {error}"
        raise ZooError(
            f"The upload to {name} failed ({cause.strip().splitlines()[0].rstrip('.')}). Try it again."
        ) from error
