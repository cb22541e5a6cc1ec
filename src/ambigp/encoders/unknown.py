"""Tell users of the characters that a model cannot read.

A tokenizer turns whatever its vocabulary lacks into one and the same unknown token, so texts that
differ only in emoji, or that are in another script, get the same features.
"""

from collections.abc import Iterator
from itertools import batched
from typing import TYPE_CHECKING

from ambigp.io.messages import listing, note, plural

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_AT_ONCE = 4096  # texts
_UNREADABLE = 1 / 3  # of a text's characters
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _unknown_pieces(texts: list[str], tokenizer: "PreTrainedTokenizerBase") -> Iterator[list[str]]:
    """For each text, the stretches of it that become the unknown token."""
    unknown_id, unknown = tokenizer.unk_token_id, tokenizer.unk_token
    for batch in map(list, batched(texts, _AT_ONCE)):
        split = tokenizer(batch, return_offsets_mapping=True, verbose=False)
        rows = zip(batch, split["input_ids"], split["offset_mapping"], strict=True)
        for text, ids, offsets in rows:
            places = [
                offsets[position] for position, token in enumerate(ids) if token == unknown_id
            ]
            yield [text[start:end] for start, end in places if text[start:end] not in ("", unknown)]


def check_known(
    texts: list[str], tokenizer: "PreTrainedTokenizerBase", model: str, *, training: bool = False
) -> None:
    """Warn of the characters in `texts` that a model has no tokens for.

    Args:
        texts: What is about to be encoded.
        tokenizer: The model's own.
        model: What messages call the model.
        training: Whether the encoder is being fitted. Then there is no warning, since `transform`
            will give it, but an error if most of the texts are unreadable.
    """
    examples: dict[str, None] = {}
    affected = unreadable = 0
    for text, pieces in zip(texts, _unknown_pieces(texts, tokenizer), strict=True):
        examples |= dict.fromkeys(pieces)
        affected += bool(pieces)
        unreadable += sum(map(len, pieces)) > _UNREADABLE * len("".join(text.split()))
    advice = f"choose a model that knows them, such as {_MULTILINGUAL}"
    if training and 2 * unreadable > len(texts):
        raise ValueError(
            f"{model} cannot read much of {unreadable:,} of {plural(len(texts), 'text')}, since it "
            f"has no tokens for {listing(examples, 3)}; {advice}"
        )
    if affected and not training:
        note(
            model,
            f"has no tokens for {listing(examples, 3)}, which all look alike to it, in "
            f"{affected:,} of {plural(len(texts), 'text')}; if they matter, {advice}",
        )
