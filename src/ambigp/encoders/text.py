"""Features of whole texts, and of each word in a sentence."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders.base import Encoder, named_inputs
from ambigp.encoders.files import ModelFiles
from ambigp.encoders.network import last_layer, load_network, load_tokenizer
from ambigp.inference.runtime.progress import showing, task
from ambigp.io.messages import quote

_LONGEST = 512  # tokens in a window; attention's memory grows with the square of this
_AT_ONCE = 4096  # texts that are split into tokens, and sorted by length, together


class _Window(NamedTuple):
    """T consecutive tokens of one text, as the network saw them."""

    text: int
    states: NDArray[np.float32]  # [T, D]
    ends: NDArray[np.intp]  # [T] where each token ends in the text; 0 for marks such as [CLS]


class TextEncoder(Encoder):
    """Turn texts into features with a pretrained language model. Needs the extra `pretrained`.

    A sentence-transformers model pools and normalises its tokens as its own files say; any other
    model's tokens are averaged. A text that is too long for the model is read in windows, which
    are averaged, so none of it is cut off.

    Args:
        model: A model's name on Hugging Face, or a folder. Only safetensors are loaded, and none
            of the model's own code.
        revision: A branch, a tag or a commit; by default the latest.
        batch_size: How many texts the model sees at once.
        device: A PyTorch device, such as "cpu"; by default a GPU if there is one.
        progress: Whether to show progress on standard error.

    Attributes:
        model_: After `fit`, the model's name, or its folder's absolute path.
        revision_: After `fit`, the commit, or a digest of the folder's weights.

    Example:
        >>> import ambigp as ag
        >>> ag.TextEncoder().transform(["A fine film.", "Dull."]).shape
        (2, 384)
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        revision: str | None = None,
        batch_size: int = 32,
        device: str | None = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.revision = revision
        self.batch_size = batch_size
        self.device = device
        self.progress = progress

    def transform(self, X: Iterable[str]) -> NDArray[np.float32]:
        """The features of each text.

        Args:
            X: [N] texts, as a list, an array or a Series.

        Returns:
            Features [N, D].

        Example:
            >>> good, fine, tax = TextEncoder().transform(["A good film", "A fine movie", "Taxes"])
            >>> bool(good @ fine > good @ tax)
            True
        """
        texts = [_checked(text, name) for name, text in named_inputs(X, "text")]
        files = self._files()
        pooling = files.settings("1_Pooling/config.json")
        totals: list[Any] = [0.0] * len(texts)
        lengths = np.zeros((len(texts), 1), np.float32)
        for window in self._windows(texts, files):
            totals[window.text] += len(window.states) * _pooled(window.states, pooling)
            lengths[window.text] += len(window.states)
        features = np.stack(totals) / lengths
        if any(step["type"].endswith("Normalize") for step in files.settings("modules.json")):
            features /= np.linalg.norm(features, axis=1, keepdims=True)
        return np.asarray(features)

    def tokens(self, sentences: Iterable[Sequence[str]]) -> list[NDArray[np.float32]]:
        """The features of each word in its context: the mean over the word's pieces.

        Args:
            sentences: Lists of T words each. A word that the model drops, such as "", gets zeros.

        Returns:
            An array [T, D] for each sentence.

        Example:
            >>> [each.shape for each in TextEncoder().tokens([["Ada", "wrote", "."], ["Yes"]])]
            [(3, 384), (1, 384)]
        """
        words = []
        for name, sentence in named_inputs(list(sentences), "sentence"):
            if isinstance(sentence, str):
                raise ValueError(f"{name} is one string; split it into a list of words")
            words.append([_checked(word, f"a word of {name}") for word in sentence])
        totals: list[Any] = [None] * len(words)
        pieces = [np.zeros((len(sentence), 1), np.float32) for sentence in words]
        for at, states, ends in self._windows(list(map(" ".join, words)), self._files()):
            if totals[at] is None:
                totals[at] = np.zeros((len(words[at]), states.shape[1]), np.float32)
            word_ends = np.cumsum([len(word) + 1 for word in words[at]]) - 1
            owners = np.searchsorted(word_ends, ends[ends > 0])
            np.add.at(totals[at], owners, states[ends > 0])
            np.add.at(pieces[at], owners, 1)
        for total, count in zip(totals, pieces, strict=True):
            total /= np.maximum(count, 1)
        return totals

    def _windows(self, texts: list[str], files: ModelFiles) -> Iterator[_Window]:
        """Run the network over at least one window of every text, in no fixed order."""
        network = load_network(files, "text_model", self.device)
        if network.main_input_name != "input_ids":
            raise ValueError(f"{files.name} is not a model of text")
        tokenizer = load_tokenizer(files)
        longest = min(
            files.settings("sentence_bert_config.json").get("max_seq_length") or _LONGEST,
            getattr(network.config, "max_position_embeddings", _LONGEST),
            tokenizer.model_max_length,
            _LONGEST,
        )
        with showing(self.progress), task("Encoding texts", len(texts)) as advance:
            for first in range(0, len(texts), _AT_ONCE):
                split = tokenizer(
                    texts[first : first + _AT_ONCE],
                    max_length=longest,
                    truncation=True,
                    return_overflowing_tokens=True,
                    return_offsets_mapping=True,
                )
                ids, owners = split["input_ids"], split["overflow_to_sample_mapping"]
                opens_text = np.diff(owners, prepend=-1)
                order = np.argsort([-len(row) for row in ids], kind="stable")  # for less padding
                for batch in batched(order, self.batch_size):
                    states = _states(network, [ids[at] or [0] for at in batch])
                    for at, each in zip(batch, states, strict=True):
                        ends = [end for _, end in split["offset_mapping"][at]] or [0]
                        yield _Window(first + owners[at], each, np.array(ends))
                    advance(int(opens_text[list(batch)].sum()), "")


def _states(network: Any, rows: list[list[int]]) -> list[NDArray[np.float32]]:
    """The last layer [T, D] for each row of T token ids."""
    lengths = np.array([len(row) for row in rows])
    present = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(present.shape, np.int64)
    ids[present] = np.concatenate(rows)
    states = last_layer(network, input_ids=ids, attention_mask=present.astype(np.int64))
    return [each[:length] for each, length in zip(states, lengths, strict=True)]


def _pooled(states: NDArray[np.float32], pooling: dict[str, object]) -> NDArray[np.float32]:
    """One vector [D] for tokens [T, D], by sentence-transformers' settings."""
    for mode, position in (("cls", 0), ("lasttoken", -1)):
        flags = (pooling.get(f"pooling_mode_{mode}"), pooling.get(f"pooling_mode_{mode}_token"))
        if any(flags) or pooling.get("pooling_mode") == mode:
            return np.asarray(states[position])
    return np.asarray(states.mean(axis=0))


def _checked(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise ValueError(f"{name} is {quote(text)}, not a string; fill it in or leave the item out")
    return text.encode(errors="replace").decode()  # half an emoji would stop the tokenizer
