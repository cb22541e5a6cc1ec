"""The command line. Each command imports what it needs, so that `--help` does not load JAX.

A command checks its options, reads its files, calls an estimator and writes the results. This file
registers the commands, and `main` runs one. Read `crowd` first, then what it uses:

- `options` has the arguments that commands share, and the checks of their output files.
- `inputs` reads features, texts, images and votes, and `model_files` reads and writes models.
- `process` prints notes and tables, and turns bad input into a one-line error.
- `label_studio` writes Label Studio's JSON, with the help of `pool_tasks` and `span_tasks`.

The other commands are in `aggregate`, `plan`, `compare`, `tag`, `segment` (whose image files
`segment_outputs` writes), `demo` and `experiment`.
"""

import atexit
import gc
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from ambigp import __version__
from ambigp.cache import enable_compilation_cache
from ambigp.cli import aggregate, compare, crowd, demo, experiment, plan, segment, tag
from ambigp.cli.process import reporting


class _StrictCommand(TyperCommand):
    """A command that refuses an option given twice, of which Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(occurrences).items():
            if times > 1 and not option.multiple:
                names = "/".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} was given {times} times, but takes one value; keep one.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Gaussian-process classification for ambiguous and structured labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    aggregate.aggregate,
    crowd.fit,
    crowd.predict,
    crowd.audit,
    crowd.suggest,
    plan.plan,
    compare.compare,
    experiment.experiment,
):
    app.command()(command)
app.add_typer(segment.app, name="segment")
app.add_typer(tag.app, name="tag")
for group in (app, segment.app, tag.app):
    for registered in group.registered_commands:
        registered.cls = _StrictCommand


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ambigp {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main(args: list[str] | None = None) -> None:
    """Run a command and exit."""
    atexit.register(gc.freeze)  # or Python looks through all of JAX for garbage as it exits
    enable_compilation_cache()
    with reporting():
        app(args, prog_name="ambigp")
