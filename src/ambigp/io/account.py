"""What became of each record of a file: it was used, or it was set aside for a reason."""

from collections.abc import Collection
from dataclasses import dataclass

from ambigp.io.messages import LOGGER, note, plural, printable


@dataclass
class _Tally:
    """How many records were set aside for one reason, and where the first of them is."""

    count: int
    first_place: object
    needs_attention: bool


class Account:
    """The records that one step of a reader leaves out, which must balance with those it keeps.

    Args:
        source: What messages call the file.
        noun: What a record is, such as "row", "vote" or "span".
        place: What the places of records are, such as "row", "line" or "task".

    Example:
        >>> account = Account("votes.csv", "row")
        >>> account.set_aside("no label", [3, 8])
        >>> account.close(total=10, used=8)  # logs "set aside 2 of 10 rows: no label (...)"
    """

    def __init__(self, source: str, noun: str, place: str = "row") -> None:
        self._source, self._noun, self._place = source, noun, place
        self._tallies: dict[str, _Tally] = {}

    def set_aside(
        self, reason: str, places: Collection[object], *, attention: bool = False
    ) -> None:
        """Count one record at each of `places` as left out. A `reason` may be given many times.

        With `attention`, the count is a warning too: use it where someone's work is lost.
        """
        if len(places):
            first_place = next(iter(places))
            self._tallies.setdefault(reason, _Tally(0, first_place, attention)).count += len(places)

    def close(self, *, total: int, used: int) -> None:
        """Report each reason, after checking that `used` and those set aside make the `total`.

        Count `total` in the input and `used` in the result, so that neither follows from the
        other. Each log record has the attributes `noun` and `set_aside`, the count.
        """
        set_aside = sum(tally.count for tally in self._tallies.values())
        if used + set_aside != total:
            raise RuntimeError(
                f"{self._source}: of {plural(total, self._noun)}, {used:,} were used and "
                f"{set_aside:,} set aside; this is a fault in ambigp, so please report it"
            )
        for reason, tally in self._tallies.items():
            message = (
                f"set aside {tally.count:,} of {plural(total, self._noun)}: {reason} "
                f"(first at {self._place} {tally.first_place})"
            )
            counted = {"noun": self._noun, "set_aside": tally.count}
            LOGGER.info("%s", printable(f"{self._source}: {message}"), extra=counted)
            if tally.needs_attention:
                note(self._source, message)
