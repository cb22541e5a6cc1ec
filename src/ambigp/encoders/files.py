"""Find a pretrained model's files, on the Hugging Face Hub or in a folder, at one revision."""

import hashlib
import json
import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ambigp.io.messages import quote

# Settings, vocabularies and safetensors. Neither pickles nor code are ever downloaded.
_LAYERS = "[0-9]_*/model.safetensors"  # sentence-transformers' own, after the network
_DOWNLOADED = ["*.json", "*.txt", "*.model", "model.safetensors", "model-*.safetensors", _LAYERS]
_DIGEST = "sha256:"


class ModelFiles(NamedTuple):
    """A model on disk.

    Attributes:
        name: Its name on the Hub, or the absolute path of the user's folder.
        revision: The Hub's commit, or a digest of the weights in the user's folder.
        folder: Where the files are.
    """

    name: str
    revision: str
    folder: Path

    def settings(self, file: str) -> Any:
        """The content of one of the model's JSON files, a dict or a list; {} if it has none."""
        path = self.folder / file
        return json.loads(path.read_bytes()) if path.is_file() else {}


def find_model(model: str | os.PathLike[str], revision: str | None) -> ModelFiles:
    """The files of `model`, which are downloaded unless it names a folder."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return _in_folder(folder.resolve(), revision)
    if folder.is_absolute() or not isinstance(model, str) or model.startswith("."):
        raise FileNotFoundError(f"the encoder's folder {folder} does not exist")
    return _download(model, revision)


def _in_folder(folder: Path, revision: str | None) -> ModelFiles:
    """The model in a user's folder, whose weights must still have the digest `revision`."""
    network = _weights(folder, str(folder))
    layers = sorted(folder.glob(_LAYERS))
    digest, network_digest = _digest(_dated(network + layers)), _digest(_dated(network))
    # An encoder that runs no layers after the network is held to the network alone.
    if revision and revision.startswith(_DIGEST) and revision not in (digest, network_digest):
        raise ValueError(
            f"the weights in {folder} have changed since the model was trained on their "
            "features; restore them, or train again"
        )
    return ModelFiles(str(folder), digest, folder)


def _dated(paths: list[Path]) -> tuple[tuple[Path, int], ...]:
    """Each file with the time of its last change, so that a cached digest cannot be stale."""
    return tuple((path, path.stat().st_mtime_ns) for path in paths)


@cache
def _digest(weights: tuple[tuple[Path, int], ...]) -> str:
    """A digest of files, each given with the time of its last change."""
    whole = hashlib.sha256()
    for path, _ in weights:
        with path.open("rb") as stream:
            whole.update(hashlib.file_digest(stream, "sha256").digest())
    return _DIGEST + whole.hexdigest()


@cache
def _download(name: str, revision: str | None) -> ModelFiles:
    """The model of that `name` on the Hub, from the local cache if it is there."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class DelayedBar(tqdm):
        """A bar that stays hidden when the files are there already."""

        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"delay": 2})

    try:
        folder = Path(
            snapshot_download(
                name, revision=revision, allow_patterns=_DOWNLOADED, tqdm_class=DelayedBar
            )
        )
    except Exception as error:  # the Hub's errors have no common base
        reason = str(error).strip().partition("\n")[0][:160]
        raise OSError(
            f"cannot get the model {quote(name)}{f' at {revision}' if revision else ''} from "
            f"Hugging Face ({reason}); check the name and the connection, or give a folder "
            "that holds the model"
        ) from error
    _weights(folder, quote(name))
    return ModelFiles(name, folder.name, folder)


def _weights(folder: Path, name: str) -> list[Path]:
    """The network's safetensors files. A model without any is refused."""
    weights = sorted(folder.glob("model*.safetensors"))
    if not weights or not (folder / "config.json").is_file():
        raise ValueError(
            f"{name} lacks config.json or model.safetensors, and weights in other formats could "
            "run code; choose another model, or write one with transformers' save_pretrained"
        )
    return weights
