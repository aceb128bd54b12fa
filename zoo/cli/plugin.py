"""`zoo plugin`."""

import click

from zoo.cli import console, flags

_TITLES = {
    "models": "models",
    "data": "data sources",
    "losses": "losses",
    "hooks": "hooks",
    "bases": "base classes",
}


class _Lazy(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["list", "new", "check"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        from zoo.cli.plugin_check import check
        from zoo.cli.plugin_new import new

        return {"new": new, "check": check}.get(cmd_name) or super().get_command(ctx, cmd_name)


@click.group(cls=_Lazy)
def plugin() -> None:
    """List, start and check plugins."""


@plugin.command("list")
@flags.as_json
def list_plugins(as_json: bool) -> None:
    """Show what each plugin brings, and its faults."""
    from zoo.inspection.listings import list_plugins

    plugins = list_plugins()
    if as_json:
        console.result_json(plugins)
        return
    for index, package in enumerate(plugins):
        if index:
            console.result()
        console.result(f"{package['name']} {package['version'] or '(not installed)'}", bold=True)
        rows = [(title, ", ".join(package[key])) for key, title in _TITLES.items() if package[key]]
        rows += [("broken", f"{fault['name']}: {fault['error']}") for fault in package["errors"]]
        rows += [("clash", f"{clash['name']} is in {clash['with']} too") for clash in package["clashes"]]
        console.table(rows, indent="  ")
        if package["install"]:
            console.result(f"  To install: {package['install']}")
