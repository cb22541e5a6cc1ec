"""Features of whole texts, and of each word in a sentence."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders.base import Encoder, named_inputs
from ambigp.encoders.files import ModelFiles
from ambigp.encoders.network import load_network, load_tokenizer, run_network
from ambigp.encoders.sentences import makers_head, makers_prefix, plain_head
from ambigp.encoders.unknown import check_known
from ambigp.inference.runtime.progress import showing, task
from ambigp.io.messages import inform, quote

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_LONGEST_WINDOW = 512  # tokens in a window; attention's memory grows with the square of this
_AT_ONCE = 4096  # texts that are split into tokens, and sorted by length, together
_load_network = lru_cache(maxsize=2)(load_network)


class _Window(NamedTuple):
    """T consecutive tokens of one text, as the network saw them.

    Attributes:
        text: The position of that text among all.
        states: [T, D] the network's last layer.
        ends: [T] the character at which each token ends in the text; 0 for marks such as [CLS].
        leading: The number of tokens up to the end of the prefix; 0 if there is no prefix.
    """

    text: int
    states: NDArray[np.float32]
    ends: NDArray[np.intp]
    leading: int


class TextEncoder(Encoder):
    """Turn texts into features with a pretrained language model. Needs the extra `pretrained`.

    A sentence-transformers model runs its own prompt, pooling and dense layers; any other model's
    tokens are averaged. A text that is too long for the model is read in windows, which are
    averaged, so none of it is cut off. Characters that the model does not know get a warning.

    Args:
        model: A model's name on Hugging Face, or a folder. Only safetensors are loaded, and none
            of the model's own code.
        revision: A branch, a tag or a commit; by default the latest.
        prefix: What goes before each whole text. By default it is the one that the model's makers
            advise for classification, such as "query: " for E5, or none.
        batch_size: How many texts the model sees at once.
        device: A PyTorch device, such as "cpu"; by default a GPU if there is one.
        progress: Whether to show progress on standard error.

    Attributes:
        model_: After `fit`, the model's name, or its folder's absolute path.
        revision_: After `fit`, the commit, or a digest of the folder's weights.
        prefix_: After `fit`, the prefix.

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
        prefix: str | None = None,
        batch_size: int = 32,
        device: str | None = None,
        progress: bool = True,
    ) -> None:
        self.model = model
        self.revision = revision
        self.prefix = prefix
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
        texts, files = _checked_texts(X), self._files()
        check_known(texts, self._tokenizer(files), files.name)
        return self._features(texts, files, progress=self.progress)

    def tokens(self, sentences: Iterable[Sequence[str]]) -> list[NDArray[np.float32]]:
        """The features of each word in its context: the mean over the word's pieces.

        Args:
            sentences: Lists of T words each. A word that the model drops, such as "", gets zeros.

        Returns:
            An array [T, D] for each sentence.

        Example:
            >>> [words.shape for words in TextEncoder().tokens([["Ada", "wrote", "."], ["Yes"]])]
            [(3, 384), (1, 384)]
        """
        words = []
        for name, sentence in named_inputs(list(sentences), "sentence"):
            if isinstance(sentence, str):
                raise ValueError(f"{name} is one string; split it into a list of words")
            words.append([_checked(word, f"a word of {name}") for word in sentence])
        totals: dict[int, NDArray[np.float32]] = {}  # by sentence, the sums [T, D] over pieces
        num_pieces = [np.zeros((len(sentence), 1), np.float32) for sentence in words]
        texts, files = list(map(" ".join, words)), self._files()
        check_known(texts, self._tokenizer(files), files.name)
        for position, states, ends, _ in self._windows(texts, files, progress=self.progress):
            if position not in totals:
                totals[position] = np.zeros((len(words[position]), states.shape[1]), np.float32)
            word_ends = np.cumsum([len(word) + 1 for word in words[position]]) - 1
            word_of_piece = np.searchsorted(word_ends, ends[ends > 0])
            np.add.at(totals[position], word_of_piece, states[ends > 0])
            np.add.at(num_pieces[position], word_of_piece, 1)
        for position, count in enumerate(num_pieces):
            totals[position] /= np.maximum(count, 1)
        return [totals[position] for position in range(len(words))]

    def _learn(self, X: Iterable[str] | None, files: ModelFiles) -> None:
        if X is not None:
            check_known(_checked_texts(X), self._tokenizer(files), files.name, training=True)
        self.prefix_ = self._prefix(files)
        if self.prefix_:
            inform(files.name, f"put {quote(self.prefix_)} before each whole text")

    def _prefix(self, files: ModelFiles) -> str:
        """What goes before each whole text: the user's `prefix`, or else the makers'."""
        if not isinstance(self.prefix, str | None):
            raise ValueError(f"prefix must be a string, such as 'query: ', not {self.prefix!r}")
        return makers_prefix(files) if self.prefix is None else self.prefix

    def _width(self) -> int:
        return int(self._features([""], self._files(), progress=False).shape[1])

    def _network(self, files: ModelFiles) -> "PreTrainedModel":
        """The PyTorch module that reads tokens. A model of anything else is refused."""
        network = _load_network(files, self.device)
        if self._follows_makers and hasattr(network, "get_text_features"):
            raise ValueError(
                f"{files.name} is not a model of text alone, but matches captions with images; "
                "choose a sentence-transformers model"
            )
        network = getattr(network, "text_model", network)
        if network.main_input_name != "input_ids":
            raise ValueError(f"{files.name} is not a model of text")
        return network

    def _tokenizer(self, files: ModelFiles) -> "PreTrainedTokenizerBase":
        """The model's tokenizer, once the model is known to be one of text."""
        self._network(files)  # which says why, if a model has no tokenizer
        return load_tokenizer(files)

    def _features(self, texts: list[str], files: ModelFiles, progress: bool) -> NDArray[np.float32]:
        """The features [N, D] of whole texts: those of their windows, weighted by length."""
        head = makers_head(files) if self._follows_makers else plain_head(files)
        prefix = self.prefix_ if hasattr(self, "prefix_") else self._prefix(files)
        if head.lower_case:
            texts, prefix = [text.lower() for text in texts], prefix.lower()
        totals: list[float | NDArray[np.floating]] = [0.0] * len(texts)
        lengths = np.zeros((len(texts), 1), np.float32)
        for window in self._windows(texts, files, prefix, progress=progress):
            totals[window.text] += len(window.states) * head.pool(window.states, window.leading)
            lengths[window.text] += len(window.states)
        features = np.stack(totals) / lengths
        if head.unit_length:
            features /= np.linalg.norm(features, axis=1, keepdims=True)
        return np.asarray(features[:, : head.width])

    def _windows(
        self, texts: list[str], files: ModelFiles, prefix: str = "", *, progress: bool
    ) -> Iterator[_Window]:
        """Run the network over at least one window of every text, in no fixed order.

        Each window begins with the `prefix`.
        """
        network, tokenizer = self._network(files), load_tokenizer(files)
        longest = min(
            files.settings("sentence_bert_config.json").get("max_seq_length") or _LONGEST_WINDOW,
            getattr(network.config, "max_position_embeddings", _LONGEST_WINDOW),
            tokenizer.model_max_length,
            _LONGEST_WINDOW,
        )
        num_opening_marks, prefix_ids = _prefix_tokens(tokenizer, prefix)
        if 3 * len(prefix_ids) > longest:
            raise ValueError(
                f"the prefix has {len(prefix_ids)} tokens, in windows of only {longest}"
            )
        leading = num_opening_marks + len(prefix_ids) if prefix_ids else 0
        with showing(progress), task("Encoding texts", len(texts)) as advance:
            for first in range(0, len(texts), _AT_ONCE):
                tokenized = tokenizer(
                    [prefix + text for text in texts[first : first + _AT_ONCE]],
                    max_length=longest - len(prefix_ids),
                    truncation=True,
                    return_overflowing_tokens=True,
                    return_offsets_mapping=True,
                )
                ids = tokenized["input_ids"]
                text_of_window = tokenized["overflow_to_sample_mapping"]
                opens_text = np.diff(text_of_window, prepend=-1)  # 1 for a text's first window
                for window in np.flatnonzero(opens_text == 0):
                    ids[window][num_opening_marks:num_opening_marks] = prefix_ids
                order = np.argsort([-len(row) for row in ids], kind="stable")  # for less padding
                for batch in batched(order, self.batch_size):
                    rows = _states(network, [ids[window] or [0] for window in batch])
                    for window, states in zip(batch, rows, strict=True):
                        ends = [end for _, end in tokenized["offset_mapping"][window]] or [0]
                        yield _Window(
                            first + text_of_window[window], states, np.array(ends), leading
                        )
                    advance(int(opens_text[list(batch)].sum()), "")


def _prefix_tokens(tokenizer: "PreTrainedTokenizerBase", prefix: str) -> tuple[int, list[int]]:
    """How many marks such as [CLS] open a window, and the ids of the `prefix` that follow them."""
    tokenized = tokenizer(prefix.rstrip(" "), return_special_tokens_mask=True)
    places = np.flatnonzero(np.logical_not(tokenized["special_tokens_mask"])).tolist()
    return min(places, default=0), [tokenized["input_ids"][place] for place in places]


def _states(network: "PreTrainedModel", rows: list[list[int]]) -> list[NDArray[np.float32]]:
    """The last layer [T, D] for each row of T token ids."""
    lengths = np.array([len(row) for row in rows])
    present = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(present.shape, np.int64)
    ids[present] = np.concatenate(rows)
    outputs = run_network(network, network, input_ids=ids, attention_mask=present.astype(np.int64))
    padded = outputs["last_hidden_state"]
    return [states[:length] for states, length in zip(padded, lengths, strict=True)]


def _checked_texts(X: Iterable[str]) -> list[str]:
    """The texts X [N] as a list that the tokenizer can read."""
    return [_checked(text, name) for name, text in named_inputs(X, "text")]


def _checked(text: object, name: str) -> str:
    """One text as the tokenizer can read it. `name` is what an error calls it."""
    if not isinstance(text, str):
        raise ValueError(f"{name} is {quote(text)}, not a string; fill it in or leave the item out")
    return text.encode(errors="replace").decode()  # half an emoji would stop the tokenizer
