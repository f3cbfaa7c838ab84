"""Other vendors' context engines. Hermes runs only one engine, and ours never displaces another."""

import contextlib

from proxy.cli.hermes.config import BUILT_IN_ENGINE, ENGINE, Config
from proxy.cli.hermes.home import PLUGIN, Home


def is_another_vendors(config: Config) -> bool:
    return config.engine not in (BUILT_IN_ENGINE, PLUGIN)


def cost_of_another(config: Config) -> str:
    cost = "artifact ids may not survive its summaries"
    if str(config.get("compression.enabled")).lower() in ("none", "true", "1", "yes"):
        cost = f"Toolweir does not age old results, and {cost}"
    return f"{ENGINE} stays {config.engine}, so that engine decides when to compact: {cost}"


def rival_plugin(home: Home, config: Config) -> str | None:
    """Hermes loads plugins by name, and accepts only the first engine offered, whether selected or not."""
    for source in sorted(home.plugin.parent.glob("*/__init__.py")):
        name = source.parent.name
        if name < PLUGIN and name in config.enabled_plugins and name not in config.disabled_plugins:
            with contextlib.suppress(OSError):
                if b"register_context_engine" in source.read_bytes():
                    return name
    return None
