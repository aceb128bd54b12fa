"""Installing is registering, and a faulty plugin costs only its own entries."""

import sys
from pathlib import Path

import pytest
from fake_packages import site as site
from toy_plugin import add_toy

from zoo import ZooError
from zoo.catalog import discovery

FAULTS = {
    "import error": ({"before": "import absent_dependency"}, "No module named 'absent_dependency'"),
    "syntax error": ({"before": "def broken(:"}, "SyntaxError"),
    "exit": ({"before": "raise SystemExit(3)"}, "called exit(3)"),
    "clean exit": ({"before": "import sys; sys.exit()"}, "called exit(None)"),
    "base exception": ({"before": "raise GeneratorExit('odd')"}, "GeneratorExit: odd"),
    "newer api": ({"api": "2"}, "needs API version 2"),
    "older api": ({"api": "0"}, "needs API version 0"),
    "unknown field": ({"colour": "'red'"}, "colour"),
    "wrong options": ({"options": "dict"}, "subclass of zoo.Options"),
    "wrong recipes": ({"recipes": "['quick']"}, "`recipes`"),
    "wrong recipe": ({"recipes": "{'quick': 3}"}, "`recipes`"),
    "wrong data": ({"data": "None"}, "`data`"),
}


def listed(cli, *arguments):
    return {model["name"]: model for model in cli("list", "--json", *arguments).json}


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_plugin_is_listed_with_its_cause_and_the_rest_works(cli, site, fault, cause):
    site.add_model("faulty-package", "gnu", **fault)
    site.add_model("sound-package", "okapi")

    models = listed(cli)
    assert models["gnu"]["plugin"] == "faulty-package"
    assert cause in models["gnu"]["error"]
    assert not models["okapi"]["error"] and not models["resnet18"]["error"]
    for shown in (cli("list").out, cli("plugin", "list").out, cli("train", "gnu", fails=True).err):
        assert "faulty-package" in shown and cause in shown
    assert cli("info", "okapi", "--json").json["plugin"] == "sound-package"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("odd:Net", "the class Net"),
        ("odd:LOSS", "takes a zoo.Model record"),
        ("odd", "a module"),
        ("odd:ABSENT", "ABSENT"),
        ("odd:OTHER", "its record is named 'other'"),
    ],
)
def test_an_entry_that_names_the_wrong_thing(cli, site, target, cause):
    source = """
        import zoo
        class Net: ...
        LOSS = zoo.Loss("gnu", "", "odd:Net", api=1)
        OTHER = zoo.Model("other", "", "odd:Net", api=1, data="image-folders")
    """
    site.add("odd", {"zoo.models": {"gnu": target}}, odd=source)
    assert cause in listed(cli)["gnu"]["error"]


def test_an_entry_that_is_no_reference_is_quoted(cli, site):
    """In its row, or in a warning where a newer importlib refuses the whole file."""
    site.add("odd", {"zoo.models": {"gnu": "not a reference!"}})
    outcome = cli("list", "--json")
    rows = {model["name"]: model for model in outcome.json}
    assert "not a reference!" in (rows["gnu"]["error"] if "gnu" in rows else outcome.err)
    assert "resnet18" in rows


@pytest.mark.parametrize("file", ["entry_points.txt", "METADATA"])
@pytest.mark.parametrize("damage", [b"[zoo.models]\nno equals sign\n", b"[zoo.models]\n\xff\xfe = a:b\n"])
def test_damaged_metadata_hides_only_its_own_package(cli, site, file, damage):
    (site.add_model("damaged", "gnu") / file).write_bytes(damage)
    outcome = cli("list")
    assert "resnet18" in outcome.out
    assert "damaged-1.0.dist-info" in outcome.err


def test_training_and_prediction_work_among_faulty_plugins_of_every_kind(cli, site):
    add_toy(site)
    site.add(
        "quitter",
        {group: {"gnu": "quitter:RECORD"} for group in discovery.GROUPS},
        quitter="raise SystemExit",
    )
    source = "import zoo\nDATA = zoo.Data('hollow', '', 'absent:Source', api=1, kind='toy', priority=9)"
    site.add("hollow", {"zoo.data": {"hollow": "hollow:DATA"}}, hollow=source)
    data = discovery.import_target(discovery.find_data("toy-lines")).sample(Path())

    assert "hollow" in cli("train", "toy", "--data", data, "--out", "run").err
    assert cli("predict", "run", "--text", "3", "--json").json["label"] == "plus"


def test_a_run_remembers_which_package_it_meant(cli, site):
    add_toy(site)
    site.add_model("rival-nets", "toy")
    cli("train", "toy-package:toy", "--steps", 1, "--out", "run")
    assert "toy-package:toy after 2 steps" in cli("resume", "run", "--steps", 2).out


def test_a_run_from_before_a_clash_can_still_be_used(cli, site):
    add_toy(site)
    cli("train", "toy", "--steps", 1, "--out", "run")
    site.add_model("rival-nets", "toy")
    assert "toy-package:toy" in cli("resume", "run", "--steps", 2, fails=True).err
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace('model = "toy"', 'model = "toy-package:toy"'))
    assert "label" in cli("predict", "toy-package:toy", "--load", "run", "--text", "1", "--json").json
    assert "after 2 steps" in cli("resume", "run", "--steps", 2).out


def test_a_plugin_that_prints_on_import_leaves_json_whole(cli, site):
    site.add_model("chatty", "parrot", before="print('hello')")
    assert "parrot" in listed(cli)


def test_ctrl_c_during_an_import_is_not_blamed_on_the_plugin(site):
    site.add_model("slow", "sloth", before="raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        discovery.find_model("sloth")


def test_a_command_imports_only_the_record_that_it_needs(cli, site):
    site.add_model("wanted", "okapi")
    site.add_model("unwanted", "gnu")
    cli("info", "okapi", "--depth", 0)
    assert "wanted" in sys.modules
    assert not {"wanted_task", "unwanted"} & sys.modules.keys()


@pytest.mark.parametrize("task", ["import absent_dependency", "raise SystemExit(1)", "Other = 1"])
def test_a_task_that_cannot_be_imported_names_its_package(site, task):
    site.add_model("half-broken", "okapi", task=task)
    record = discovery.find_model("okapi")
    for target in (record, record.target):
        with pytest.raises(ZooError, match=r"half-broken.*half_broken_task:Net"):
            discovery.import_target(target)


def test_a_clash_names_both_packages_and_a_prefix_resolves_it(cli, site):
    site.add_model("rival-nets", "resnet18")

    error = cli("train", "resnet18", fails=True).err
    assert "rival-nets:resnet18" in error and "zoo-core:resnet18" in error
    assert {"rival-nets:resnet18", "zoo-core:resnet18", "resnet50"} <= listed(cli).keys()
    assert "resnet18 is in rival-nets too" in cli("plugin", "list").out
    assert cli("info", "Rival_Nets:resnet18", "--json").json["summary"] == "From rival-nets"
    assert discovery.unambiguous_name(discovery.find_model("zoo-core:resnet18")) == "zoo-core:resnet18"
    assert discovery.unambiguous_name(discovery.find_model("zoo-core:resnet50")) == "resnet50"


def test_a_broken_rival_does_not_block_a_name(cli, site):
    site.add_model("rival-nets", "resnet18", api="99")
    outcome = cli("info", "resnet18", "--json", "--depth", 0)
    assert outcome.json["plugin"] == "zoo-core"
    assert outcome.err.count("rival-nets") == 1


def test_a_models_own_data_source_wins_a_clash(site):
    source = "import zoo\nDATA = zoo.Data('image-folders', 'Rival', 'rival:Source', api=1, kind='k')"
    site.add("rival", {"zoo.data": {"image-folders": "rival:DATA"}}, rival=source)
    assert discovery.find_data("image-folders", beside=discovery.find_model("resnet18")).summary != "Rival"
    with pytest.raises(ZooError, match="rival:image-folders"):
        discovery.find_data("image-folders")


@pytest.mark.parametrize(
    ("find", "name", "hint"),
    [
        (discovery.find_model, "resnet5", "resnet50"),
        (discovery.find_model, "ResNet50", "resnet50"),
        (discovery.find_model, "se_resnet50", "se-resnet50"),
        (discovery.find_model, "resnet18/small", "Did you mean resnet18?"),
        (discovery.find_model, "efficientnet_b0", "timm/NAME"),
        (discovery.find_model, "elsewhere:resnet18", "zoo-core:resnet18"),
        (discovery.find_model, "", "zoo list"),
        (discovery.find_data, "image-folder", "image-folders"),
        (discovery.find_loss, "charbonier", "charbonnier"),
    ],
)
def test_an_unknown_name_gets_near_matches(find, name, hint):
    with pytest.raises(ZooError) as refusal:
        find(name)
    assert hint in str(refusal.value)


@pytest.mark.parametrize("name", ["timm/vit_tiny", "zoo-core:timm/vit_tiny", "timm/hf-hub:owner/net"])
def test_a_familys_member_gets_the_familys_record(name):
    assert discovery.find_model(name).name == "timm"


def test_a_package_is_found_as_soon_as_it_is_installed(cli, site):
    assert "okapi" not in listed(cli)
    site.add_model("late", "okapi")
    assert listed(cli)["okapi"]["installed"]


def test_every_installed_entry_is_healthy():
    assert not [entry for group in discovery.GROUPS for entry in discovery.entries(group) if entry.error]
