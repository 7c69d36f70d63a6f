"""The `hrl-jax` command. Each command imports what it needs, so that `--help` is immediate."""

import gc
import sys
import warnings

import typer

from hrl_jax.cli import benchmark, listing, read, solve, train
from hrl_jax.core.errors import InputError

app = typer.Typer(
    help="Hierarchical reinforcement learning on JAX, thousands of seeds at a time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    train.demo,
    train.run,
    solve.solve,
    read.summary,
    read.report,
    read.watch,
    read.export,
    benchmark.benchmark,
):
    app.command()(command)
app.command("list")(listing.list_names)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # The libraries make a million objects that live to the end. Walking them costs a second of every command.
    gc.set_threshold(50_000, 20, 100)
    try:
        app()
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()
