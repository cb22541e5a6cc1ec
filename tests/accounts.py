"""Check what the readers log, as `pytest.warns` checks what they warn of."""

import re
from contextlib import contextmanager

from ambigp.io.messages import listening


@contextmanager
def logs(match=None):
    """Collect the log records, one of which must `match` if that is given."""
    records = []
    with listening(records.append):
        yield records
    messages = [record.getMessage() for record in records]
    assert match is None or any(re.search(match, message) for message in messages), messages


def set_aside(records, *nouns):
    """How many records of a file, called by one of `nouns`, the log says were set aside."""
    return sum(record.set_aside for record in records if getattr(record, "noun", None) in nouns)
