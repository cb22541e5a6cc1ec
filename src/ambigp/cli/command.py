"""A command that refuses an option given twice, of which Typer would keep only the last."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand


class StrictCommand(TyperCommand):
    """Only options that take a list may be repeated."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(occurrences).items():
            if times > 1 and not option.multiple:
                names = "/".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} was given {times} times, but takes one value; keep one.")
        return super().parse_args(ctx, args)
