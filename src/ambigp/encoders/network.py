"""Load a model's files with `transformers`, running none of the model's own code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ambigp.encoders.files import ModelFiles
from ambigp.io.messages import listing

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase
    from transformers.utils import ModelOutput

_LOCAL = {"local_files_only": True, "trust_remote_code": False}


def require_extra() -> None:
    """Say how to install the libraries that run the models, if any is missing."""
    if not all(map(find_spec, ["torch", "transformers", "sentence_transformers"])):
        raise ModuleNotFoundError(
            "encoding texts and images needs PyTorch, transformers and sentence-transformers; "
            'in ambigp\'s folder, run pip install ".[pretrained]"'
        )


def load_network(files: ModelFiles, device: str | None, **settings: object) -> "PreTrainedModel":
    """The model's network on `device`, with `settings` in place of those in its config.json.

    Of a model that has an encoder and a decoder, this is the encoder.
    """
    import torch
    from transformers import AutoModel

    with loading(files):
        network, report = AutoModel.from_pretrained(
            files.folder,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            **_LOCAL,
            **settings,
        )
    # transformers fills missing weights at random. Only a dense pooler's are never used here.
    if missing := sorted(key for key in report["missing_keys"] if "pooler.dense" not in key):
        raise ValueError(f"{files.name} lacks the weights {listing(missing, 3)}")
    if network.config.is_encoder_decoder:
        network = network.get_encoder()
    device = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    return network.to(device).eval()


@lru_cache(maxsize=2)
def load_tokenizer(files: ModelFiles) -> "PreTrainedTokenizerBase":
    """The model's tokenizer."""
    from transformers import AutoTokenizer

    with loading(files):
        tokenizer = AutoTokenizer.from_pretrained(files.folder, **_LOCAL)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # as transformers leaves it, without files
        raise ValueError(f"{files.name} has no vocabulary; save its tokenizer beside the weights")
    return tokenizer


def run_network(
    network: "PreTrainedModel", forward: Callable[..., "ModelOutput"], **inputs: object
) -> dict[str, NDArray[np.float32]]:
    """The last layer and any pooled output of `forward`, which is the `network` or a part of it.

    Arrays among the `inputs` are NumPy's, as the outputs are.
    """
    import torch

    device = next(network.parameters()).device
    tensors = {
        name: torch.from_numpy(value).to(device) if isinstance(value, np.ndarray) else value
        for name, value in inputs.items()
    }
    with torch.inference_mode():
        outputs = forward(**tensors)
    names = outputs.keys() & {"last_hidden_state", "pooler_output"}
    return {name: np.asarray(outputs[name].cpu()) for name in names}


@contextmanager
def loading(files: ModelFiles) -> Iterator[None]:
    """Hide transformers' reports on unused weights, and put any failure in one line."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise ValueError(
            f"{files.name} cannot be loaded as one of transformers' own models ({reason})"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
