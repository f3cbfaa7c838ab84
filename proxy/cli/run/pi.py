"""pi: an extension leads it to the proxy, and hands output over.

Only pi knows its model, which can change at any time. So the extension runs this module for each base URL.
"""

import json
import os
import re
import sys
from dataclasses import asdict

import click

from proxy.cli.run.launch import HOOKS, Launch
from proxy.cli.run.proxies import Finder

# pi knows these only as its first argument, and they call no model.
_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config")


def prepare(launch: Launch, finder: Finder) -> None:
    if next(iter(launch.arguments), "") not in _COMMANDS:
        launch.arguments[:0] = ["--extension", str(HOOKS / "pi.mjs")]
        # Without -P, a folder named `proxy` in the user's project would be imported in place of ours.
        launch.env["TOOLWEIR_FINDER"] = json.dumps(
            [sys.executable, "-P", "-m", __name__, json.dumps(asdict(finder))]
        )


def _answer(finder: Finder, url: str) -> dict[str, object]:
    try:
        proxy = finder.find("pi", [url], owner=os.getppid())
    except click.ClickException as error:
        return {"notice": f"toolweir: {error.format_message()}"}
    # pi chooses a dialect by the host that it finds in the URL. A step down and up again keeps that in view,
    # and is gone by the time a request is sent.
    detour = re.sub(r"[^\w.-]+", "_", url)
    base_url = proxy.base_urls[url].replace(proxy.url, f"{proxy.url}/{detour}/..", 1)
    return {"baseUrl": base_url, "handover": proxy.digests and proxy.url, "notice": proxy.notice}


if __name__ == "__main__":
    print(json.dumps(_answer(Finder(**json.loads(sys.argv[1])), sys.stdin.read())))
