"""`toolweir demo`."""

import sys

import click


@click.command()
@click.option(
    "--exit/--stay", "then_exit", default=None, help="By default it stays up for the console on a terminal."
)
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", default=0, help="By default, a free one.")
def demo(then_exit: bool | None, port: int) -> None:
    """Run a scripted agent and model through the real proxy. It needs no key and no network."""
    import asyncio

    from proxy.cli.demo.run import run

    asyncio.run(run(port, stay=sys.stdout.isatty() if then_exit is None else not then_exit))
