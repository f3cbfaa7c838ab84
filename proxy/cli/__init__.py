"""The `toolweir` command. Heavy imports wait until a command runs, so that --help is quick."""

import gc
import os
import sys

import click

from proxy.cli.artifacts import artifacts
from proxy.cli.audit import audit
from proxy.cli.demo import demo
from proxy.cli.digest import digest
from proxy.cli.doctor import doctor
from proxy.cli.evals import evals
from proxy.cli.policy import policy
from proxy.cli.report import report
from proxy.cli.review import review
from proxy.cli.run import run
from proxy.cli.serve import serve
from proxy.cli.setup import setup
from proxy.cli.storage import storage
from proxy.cli.terminal import say
from proxy.config.findings import PolicyError
from proxy.transport.listening import StartError
from storage.errors import ArtifactError, LedgerError, StoreError


@click.group(
    commands=[
        run,
        serve,
        demo,
        audit,
        digest,
        artifacts,
        storage,
        policy,
        report,
        evals,
        review,
        setup,
        doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="toolweir", message="toolweir %(version)s")
def toolweir() -> None:
    """Toolweir sits between an AI agent and its model. It stores long tool output, and shows the model a
    short version that it can read on from.

    \b
    To see it work, offline:          toolweir demo
    To use it with a coding agent:    toolweir run claude (or codex, opencode, pi)
    To use it with Hermes:            toolweir serve --upstream YOUR_MODEL_URL
      and then, in another terminal:  toolweir setup hermes
    """


def main() -> None:
    gc.set_threshold(50_000)  # imports leave no garbage, and looking for some takes a tenth of their time
    try:
        status = toolweir.main(prog_name="toolweir", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        status = 0
    except click.ClickException as error:
        status = _complain(error.format_message(), error.exit_code)
    except (StartError, PolicyError, ArtifactError, LedgerError, StoreError) as error:
        status = _complain(str(error), 1)
    except click.Abort:
        status = 130
    except BrokenPipeError:  # the reader, such as `head`, has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)


def _complain(message: str, status: int) -> int:
    say(f"toolweir: {' '.join(message.split())}", err=True)
    return status
