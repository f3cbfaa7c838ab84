"""`toolweir digest`."""

import json
from typing import Any, BinaryIO

import click

from proxy.cli import options, terminal
from storage.text import to_bytes, to_text


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--tool", default="terminal", show_default=True, help="The tool that returned it.")
@click.option("--command", default="", help="The command that printed it.")
@click.option("--request", default="", help="What the user had asked for.")
@options.outputs
def digest(file: BinaryIO, tool: str, command: str, request: str, **given: Any) -> None:
    """Print what the model would see of a tool result. FILE may be -. Nothing is stored."""
    from interceptors.dialects.base import ToolCall
    from interceptors.outputs.verdicts import Output, Unstored, judge
    from interceptors.wire.tool_names import ToolNames

    raw = file.read()
    output = Output(to_text(raw), ToolCall("", tool, json.dumps({"command": command})), request)
    verdict = judge(output, options.outputs_from(given), ToolNames(), Unstored.of)
    if verdict.shown is None:
        terminal.write([raw])
        click.echo(f"toolweir: this goes to the model whole ({verdict.decision})", err=True)
    else:
        terminal.write([to_bytes(verdict.shown + "\n")])
        sizes = f"{len(output.text):,} -> {len(verdict.shown):,} characters"
        click.echo(f"toolweir: {sizes}, by the {verdict.handler} handler", err=True)
