"""The benchmark of reading, at a small size, and the memory that token files take."""

import pytest

from ambigp.experiments.benchmarks import reading
from ambigp.experiments.isolation import isolated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("form", ["CoNLL-U", "one column of tags"])
def test_a_token_file_takes_under_twenty_bytes_of_memory_for_each_byte(form):
    [row] = isolated(reading.reading_tokens, (form, 4.0, 0)).rows
    assert row["records"] > 50_000
    assert row["bytes_per_byte"] < 20


def test_the_simulated_export_is_read_and_the_long_sentence_refused():
    [export] = isolated(reading.reading_export, (0.2, 0)).rows
    assert export["records"] > 300
    [refusal] = isolated(reading.refusing_long_sentence, (16.0,)).rows
    assert refusal["bytes_per_byte"] < 5  # the text itself, but not its tokens
