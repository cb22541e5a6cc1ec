"""What a model's makers do to a text before their network, and to its tokens afterwards.

sentence-transformers describes that in the model's files. Its own modules do the pooling here,
once for each window of a text, where the library would cut a long text off.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders.files import ModelFiles
from ambigp.encoders.network import loading
from ambigp.io.messages import quote

if TYPE_CHECKING:
    from torch.nn import Module

# The modules that need nothing of the network but its last layer.
_AFTER_THE_NETWORK = ("Pooling", "Dense", "LayerNorm", "Dropout", "Normalize")
_E5 = re.compile(r"(?i)\be5-(small|base|large)\b(?!.*instruct)")


class Head(NamedTuple):
    """The steps from a text's tokens to its features.

    Attributes:
        pool: Gives features [D], from one window's tokens [T, H] and the number of them that
            belong to the prefix.
        unit_length: Whether the mean of the windows' features is scaled to length 1.
        width: How many of the features are kept; None for all.
        lower_case: Whether the network reads the text in lower case.
    """

    pool: Callable[[NDArray[np.float32], int], NDArray[np.float32]]
    unit_length: bool
    width: int | None = None
    lower_case: bool = False


def makers_prefix(files: ModelFiles) -> str:
    """What the model's makers put before a text whose features go to a classifier."""
    settings = files.settings("config_sentence_transformers.json")
    prompts = {name.lower(): prompt for name, prompt in (settings.get("prompts") or {}).items()}
    names = [(settings.get("default_prompt_name") or "").lower(), "classification"]
    if prompts.get("document") or prompts.get("passage"):  # then no text goes without a prompt
        names.append("query")
    for name in names:
        if prompts.get(name):
            return str(prompts[name])
    return "query: " if _E5.search(files.name) else ""  # which only E5's model cards say


@lru_cache(maxsize=2)
def makers_head(files: ModelFiles) -> Head:
    """The modules that follow the network in a sentence-transformers model; else `plain_head`."""
    if not (steps := files.settings("modules.json")):
        return plain_head(files)
    from sentence_transformers.util import import_from_string

    network = files.settings("sentence_bert_config.json")
    _check_modules(files, steps, network)
    unit_length = _kind(steps[-1]) == "Normalize"
    with loading(files):
        modules = [
            import_from_string(step["type"])
            .load(str(files.folder), subfolder=step["path"], local_files_only=True)
            .float()
            .eval()
            for step in steps[1 : -1 if unit_length else None]
        ]
    width = files.settings("config_sentence_transformers.json").get("truncate_dim")
    return Head(
        partial(_run_modules, modules), unit_length, width, bool(network.get("do_lower_case"))
    )


def plain_head(files: ModelFiles) -> Head:
    """The mean of the tokens, unless the model's files name the first or the last."""
    settings = files.settings("1_Pooling/config.json")
    unit_length = "Normalize" in map(_kind, files.settings("modules.json"))

    def pool(states: NDArray[np.float32], _: int) -> NDArray[np.float32]:
        for mode, position in (("cls", 0), ("lasttoken", -1)):
            flags = (f"pooling_mode_{mode}", f"pooling_mode_{mode}_token")
            if any(map(settings.get, flags)) or settings.get("pooling_mode") == mode:
                return np.asarray(states[position])
        return np.asarray(states.mean(axis=0))

    return Head(pool, unit_length)


def _kind(step: dict[str, str]) -> str:
    """The name of the class of one entry in modules.json, such as "Pooling"."""
    return step["type"].rpartition(".")[2]


def _check_modules(
    files: ModelFiles, steps: list[dict[str, str]], network: Mapping[str, Any]
) -> None:
    """Refuse a model that is more than a plain network, a pooling and layers on top of that.

    Args:
        files: The model.
        steps: The content of its modules.json: each module's `type` and `path`.
        network: The content of its sentence_bert_config.json.
    """
    for position, step in enumerate(steps):
        expected = _AFTER_THE_NETWORK if position else ("Transformer",)
        if not step["type"].startswith("sentence_transformers.") or _kind(step) not in expected:
            raise ValueError(
                f"{files.name} has the module {quote(step['type'])}, which ambigp does not run; "
                "choose another model, or compute its features yourself and fit on those"
            )
        weights = files.folder / step["path"] / "model.safetensors"
        if _kind(step) in ("Dense", "LayerNorm") and not weights.is_file():
            raise ValueError(
                f"{files.name} lacks {step['path']}/model.safetensors, and weights in other "
                "formats could run code; save it again with sentence-transformers"
            )
    is_plain = network.get("transformer_task", "feature-extraction") == "feature-extraction"
    is_plain &= [*network.get("modality_config", ["text"])] == ["text"]
    if not is_plain or network.get("processing_kwargs") or "Pooling" not in map(_kind, steps):
        raise ValueError(
            f"{files.name} does not simply pool the tokens of a text; choose another model, or "
            "compute its features yourself and fit on those"
        )


def _run_modules(
    modules: list["Module"], states: NDArray[np.float32], leading: int
) -> NDArray[np.float32]:
    """The features [D] that sentence-transformers' `modules` make of tokens [T, H]."""
    import torch

    features = {"token_embeddings": torch.from_numpy(states)[None], "prompt_length": leading}
    with torch.inference_mode():
        for module in modules:
            features = module(features)
    return np.asarray(features["sentence_embedding"]).ravel()
