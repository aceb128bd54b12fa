"""registry.json agrees with the packages, and tells users how to get what they lack."""

import json
import os
import re
import shlex
import socket
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import jsonschema
import pytest

from zoo.base import extras
from zoo.registry import index as registry

ROOT = Path(__file__).parents[2]
BUILT_IN = json.loads((ROOT / "registry.json").read_text())
SCHEMA = json.loads((ROOT / BUILT_IN["$schema"]).read_text())

INSTALL = "pip install /srv/zoo /srv/speech"
FILE = {"url": "https://example.org/file", "sha256": "0" * 64, "licence": "MIT", "source": "A team"}
PLUGIN = {
    "name": "team-speech",
    "install": INSTALL,
    "models": ["parrot"],
    "weights": [{"name": "parrot-en", **FILE}],
}
TEAM = {"format_version": 1, "plugins": [PLUGIN], "datasets": [{"name": "birdsong", **FILE}]}


@pytest.fixture
def use(monkeypatch):
    """Name registries as a new process would find them."""

    def use(*locations):
        monkeypatch.setenv("ZOO_REGISTRIES", ", ".join(map(str, locations)))
        registry._added.cache_clear()

    return use


@pytest.fixture
def server(monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(httpd.status)
            self.end_headers()
            self.wfile.write(httpd.body)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.status, httpd.body = 0, 200, json.dumps(TEAM).encode()
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/registry.json"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def write(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def test_the_registry_agrees_with_the_entry_points():
    declared = {}
    for file in [ROOT / "pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml")]:
        project = tomllib.loads(file.read_text())["project"]
        folder = file.parent.relative_to(ROOT).as_posix()
        needs = [
            f"plugins/{name}" for name in re.findall(r"zoo-plugin-([\w-]+)", str(project["dependencies"]))
        ]
        install = "pip install ." + "".join(f" ./{each}" for each in (*needs, folder) if each != ".")
        declared[project["name"]] = (folder, needs, install, sorted(project["entry-points"]["zoo.models"]))
    assert {
        p["name"]: (p["path"], p.get("needs", []), p["install"], sorted(p["models"]))
        for p in BUILT_IN["plugins"]
    } == declared


def test_published_weights_have_unique_names_and_a_model_of_their_plugin():
    weights = [(item, plugin) for plugin in BUILT_IN["plugins"] for item in plugin.get("weights", ())]
    assert len({item["name"] for item, _ in weights}) == len(weights) > 0
    assert all(item["model"].partition("/")[0] in plugin["models"] for item, plugin in weights)


def test_the_schema_is_current_and_accepts_good_registries():
    assert registry.json_schema() == SCHEMA, "write zoo.registry.json_schema() to zoo/registry.schema.json"
    for content in (BUILT_IN, TEAM):
        jsonschema.validate(content, SCHEMA)


def test_a_teams_registry_adds_models_weights_and_data(cli, use, tmp_path):
    use(write(tmp_path / "team.json", TEAM))

    (parrot,) = cli("list", "parrot", "--json").json
    assert (parrot["name"], parrot["plugin"], parrot["installed"]) == ("parrot", "team-speech", False)
    assert INSTALL in cli("list").out and INSTALL in cli("plugin", "list").out
    for command in ("train", "info"):
        assert INSTALL in cli(command, "parrot", fails=True).err
    assert "Did you mean parrot" in cli("train", "parot", fails=True).err
    assert registry.find_weights("parrot-en").url == registry.find_dataset("birdsong").url == FILE["url"]
    assert registry.find_weights("resnet18-imagenet").model == "resnet18"
    assert registry.find_weights("birdsong") is None


def test_an_install_command_is_shown_and_never_run(cli, use, tmp_path):
    use(write(tmp_path / "team.json", TEAM | {"plugins": [PLUGIN | {"install": "touch installed"}]}))
    assert "touch installed" in cli("train", "parrot", fails=True).err
    assert not (tmp_path / "installed").exists()


def test_a_teams_registry_can_point_to_a_mirror(use, tmp_path):
    use(
        write(
            tmp_path / "team.json",
            TEAM | {"plugins": [PLUGIN | {"weights": [{"name": "resnet18-imagenet", **FILE}]}]},
        )
    )
    assert registry.find_weights("resnet18-imagenet").url == FILE["url"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ('{"format_version": 1,\n"plugins": [}', "line 2"),
        ([], "Expected `object`"),
        ({"plugins": []}, "format_version"),
        ({"format_version": 2}, "Upgrade zoo"),
        (TEAM | {"plugin": []}, "unknown field `plugin`"),
        (TEAM | {"plugins": [{"name": "x", "models": []}]}, "`install`"),
        (TEAM | {"plugins": [PLUGIN | {"install": "pip install \x1b[2J"}]}, "plugins[0].install"),
        (TEAM | {"datasets": [{"name": "x", **FILE, "sha256": "abc"}]}, "datasets[0].sha256"),
    ],
)
def test_a_bad_registry_is_named_with_its_fault_and_the_others_work(cli, use, tmp_path, content, cause):
    bad = tmp_path / "bad.json" if content is None else write(tmp_path / "bad.json", content)
    use(bad, write(tmp_path / "team.json", TEAM))
    outcome = cli("list", "--json")
    assert {"parrot", "resnet18"} <= {model["name"] for model in outcome.json}
    assert len(outcome.err.splitlines()) == 1
    assert "bad.json" in outcome.err and cause in outcome.err
    if isinstance(content, dict | list):
        assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(content)


def test_a_registry_at_a_url_is_cached_refreshed_and_outlives_its_server(cli, use, server, tmp_path):
    def listing(*, aged):
        for copy in tmp_path.glob("cache/registries/*.json") if aged else ():
            os.utime(copy, (0, 0))
        use(server.url)
        return cli("list")

    assert "parrot" in listing(aged=False).out and "parrot" in listing(aged=False).out
    assert server.requests == 1
    server.body = server.body.replace(b'"parrot"', b'"macaw"')
    assert "macaw" in listing(aged=True).out
    for server.status, server.body in [(503, b""), (200, b"<html>Sign in</html>")]:
        outcome = listing(aged=True)
        assert "macaw" in outcome.out
        assert server.url in outcome.err and "Using the copy" in outcome.err


def test_a_url_that_fails_is_named_without_its_password(cli, use, server):
    server.status = 404
    use(server.url.replace("//", "//someone:secret@"))
    outcome = cli("list")
    assert "resnet18" in outcome.out
    assert "404" in outcome.err and "registry.json" in outcome.err and "secret" not in outcome.err


def test_offline_no_registry_is_fetched(cli, use, server, monkeypatch):
    monkeypatch.setenv("ZOO_OFFLINE", "1")
    use(server.url)
    assert "ZOO_OFFLINE" in cli("list").err
    assert server.requests == 0


def test_hints_point_to_where_the_core_came_from(tmp_path, monkeypatch):
    def hints(recorded):
        monkeypatch.setattr(extras, "_recorded_origin", lambda: recorded)
        commands = extras.plugin_command("zoo-plugin-x", "plugins/x"), extras.core_command("video")
        words = [shlex.split(command, comments=True) for command in commands]
        return [command[command.index("install") + 1 :] for command in words]

    home = tmp_path / "my zoo"
    (home / "plugins/x").mkdir(parents=True)
    for folder in (home, home / "plugins/x"):
        (folder / "pyproject.toml").touch()
    assert hints({"url": home.as_uri(), "dir_info": {}}) == [
        [f"{home}", f"{home}/plugins/x"],
        [f"{home}[video]"],
    ]
    assert hints({"url": home.as_uri(), "dir_info": {"editable": True}}) == [
        ["-e", f"{home}", "-e", f"{home}/plugins/x"],
        ["-e", f"{home}[video]"],
    ]
    git = "git+https://example.org/zoo.git@abc"
    assert hints({"url": "https://example.org/zoo.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}) == [
        [git, f"{git}#subdirectory=plugins/x"],
        [f"zoo-core[video] @ {git}"],
    ]
    monkeypatch.setattr(extras, "_recorded_origin", lambda: {"url": home.as_uri(), "dir_info": {}})
    assert "./plugins/y ./plugins/x" in extras.plugin_command("x", "plugins/x", {"plugins/y": "y"})
    for unknown in ({}, {"url": (tmp_path / "deleted").as_uri(), "dir_info": {}}):
        assert hints(unknown) == [[".", "./plugins/x"], [".[video]"]]


def test_a_server_that_trickles_is_given_up_on(cli, use, monkeypatch):
    monkeypatch.setattr("zoo.registry.remote.TIMEOUT_SECONDS", 0.5)
    done = threading.Event()

    def trickle():
        with listener.accept()[0] as line:
            line.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            while not done.wait(0.1):
                line.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        use(f"http://127.0.0.1:{listener.getsockname()[1]}/registry.json")
        outcome = cli("list")
        done.set()
    assert "timed out" in outcome.err and "resnet18" in outcome.out
