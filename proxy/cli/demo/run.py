"""The demo: a scripted agent and a scripted model, with the real proxy and a real test run between them."""

import json
import tempfile
from pathlib import Path

import aiohttp
import click

from proxy.cli.demo import tour
from proxy.cli.demo.agent import TASK, Agent
from proxy.cli.demo.model import ScriptedModel
from proxy.cli.demo.project import COMMAND, write_project
from proxy.config.settings import PolicyOptions, Settings
from proxy.server.process import stop_signals
from proxy.server.server import Server


async def run(port: int, *, stay: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="toolweir-demo-") as name:
        project = write_project(Path(name) / "project")
        async with ScriptedModel().running() as model, ScriptedModel().running() as broker:
            policy = tour.write_policy(Path(name) / "policy.yaml", model.url, broker.url)
            settings = Settings(PolicyOptions(file=policy), Path(name) / "data", port=port)
            async with Server(settings).running() as server, aiohttp.ClientSession() as http:
                agent = Agent(http, server.url, project)
                answer = await agent.ask(TASK)
                url = f"{server.url}/artifacts/{model.artifact_id}"
                async with http.get(f"{url}/raw") as response:
                    stored = await response.read()
                _report(agent, model, answer, stored)
                if stay:
                    signals = stop_signals()
                    await tour.take(agent, http, server.url)
                    _step("5. The agent has gone on to mend it. See all that in the console, until Ctrl-C")
                    click.echo(f"{server.url}/console")
                    await signals.get()


def _report(agent: Agent, model: ScriptedModel, answer: str, stored: bytes) -> None:
    [original], [shown, page] = agent.results, model.results
    output = json.loads(original)["output"]

    _step(f"1. Asked {TASK!r}, the agent runs `{COMMAND}`")
    click.echo(f"Before: {len(original):,} characters in {len(output.splitlines()):,} lines")
    click.echo(
        f"After:  {len(shown):,} characters reach the model, {1 - len(shown) / len(original):.0%} fewer"
    )
    _step("2. The digest that the model reads")
    click.echo(json.loads(shown)["output"])
    _step("3. The model reads a range back, and the proxy answers")
    click.echo(page)
    _step("4. The agent gets one ordinary reply")
    click.echo(answer)
    click.echo(f"Tool calls that the agent saw: {', '.join(agent.calls_seen)}")
    if stored != original.encode():
        raise click.ClickException("the stored artifact differs from the original")
    click.echo(f"The artifact {model.artifact_id} matches the original byte for byte.")


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)
