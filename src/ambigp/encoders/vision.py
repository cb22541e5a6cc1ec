"""Run a vision model as its makers do: with their processor's colours, and with their pooling."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Resampling

from ambigp.encoders.files import ModelFiles
from ambigp.encoders.network import load_network, loading, run_network
from ambigp.encoders.pictures import grid_for, resized
from ambigp.io.messages import note

if TYPE_CHECKING:
    from transformers import BaseImageProcessor, PreTrainedModel

type Floats32 = NDArray[np.float32]
type ImageFeatures = tuple[Floats32, Floats32 | None]
"""One image's features [D], and its patches' [h, w, D] if the network has a grid of them."""

PATCHES_SIZE = 336  # the default `size`, where features of patches are wanted
_STRIDE = 32  # of a convolutional network's last layer
# The means and the standard deviations of red, green and blue, by which colours are normalised.
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_USUAL_COLOURS = {"clip": _CLIP, "siglip": _HALVES, "vit": _HALVES, "beit": _HALVES}


class Preprocessing(NamedTuple):
    """How images are prepared for a network.

    Attributes:
        normalise: Gives the network's input for colours [N, 3, H, W] in [0, 1].
        size: The side of the square that the network was made for, in pixels.
        shape: The height and width to which its makers stretch every image, if they do.
        is_fixed: Whether it can take no other `shape`.
        resample: Pillow's filter.
    """

    normalise: Callable[[Floats32], Floats32]
    size: int = 224
    shape: tuple[int, int] | None = None
    is_fixed: bool = False
    resample: Resampling = Resampling.BICUBIC


class VisionModel(NamedTuple):
    """A network for images.

    Attributes:
        network: The PyTorch module.
        preprocessing: How images are prepared for it.
        patch: The side of a patch, in pixels.
        pools: Whether an image's features are the network's own pooled output. If not, they are
            its class token, or else the mean of its patches.
    """

    network: "PreTrainedModel"
    preprocessing: Preprocessing
    patch: int
    pools: bool

    def prepared(self, image: Floats32, size: int | None, *, whole: bool) -> Floats32:
        """An image [H, W, 3] as colours [3, height, width], of about `size`² pixels.

        The default size depends on whether the `whole` image's features are wanted, or patches'.
        """
        preprocessing = self.preprocessing
        if preprocessing.is_fixed and size not in (None, preprocessing.size):
            raise ValueError(f"this model takes only the size {preprocessing.size}, not {size}")
        if preprocessing.shape and (preprocessing.is_fixed or (whole and size is None)):
            height, width = preprocessing.shape
        else:
            size = size or (preprocessing.size if whole else PATCHES_SIZE)
            height, width = (
                count * self.patch for count in grid_for(image.shape, size, self.patch)
            )
        return resized(image, height, width, preprocessing.resample).clip(0, 1)

    def encoded(self, colours: Floats32) -> list[ImageFeatures]:
        """For `colours` [N, 3, H, W], each image's features [D], and its patches' [h, w, D]."""
        grid = colours.shape[2] // self.patch, colours.shape[3] // self.patch
        network = self.network
        tower = getattr(network, "vision_model", network)
        forward = getattr(network, "get_image_features", tower) if self.pools else tower
        accepted = inspect.signature(tower.forward).parameters
        inputs: dict[str, object] = {"pixel_values": self.preprocessing.normalise(colours)}
        if "interpolate_pos_encoding" in accepted:
            inputs["interpolate_pos_encoding"] = True
        if "noise" in accepted and not tower.config.mask_ratio:  # by which MAE shuffles its patches
            order = np.arange(grid[0] * grid[1], dtype=np.float32)
            inputs["noise"] = np.tile(order, (len(colours), 1))
        outputs = run_network(network, forward, **inputs)
        states, pooled = outputs["last_hidden_state"], outputs.get("pooler_output")
        if getattr(getattr(network, "timm_model", None), "output_fmt", None) == "NHWC":
            states = np.moveaxis(states, -1, 1)
        split = [_whole_and_patches(image, grid) for image in states]
        if not self.pools or pooled is None:
            return split
        return [(whole.ravel(), patches) for whole, (_, patches) in zip(pooled, split, strict=True)]


def _whole_and_patches(states: Floats32, grid: tuple[int, int]) -> ImageFeatures:
    """An image's features and its patches', from a map [D, h, w] or from tokens [T, D]."""
    if states.ndim == 3:
        return states.mean(axis=(1, 2)), np.moveaxis(states, 0, -1)
    leading = len(states) - grid[0] * grid[1]  # the class token, and any registers
    patches = states[leading:].reshape(*grid, -1) if leading >= 0 else None
    return states[0].copy() if leading > 0 else states.mean(axis=0), patches


@lru_cache(maxsize=2)
def load_vision(files: ModelFiles, device: str | None, *, as_makers: bool) -> VisionModel:
    """A vision model on `device`, with its makers' processor and pooling.

    Without `as_makers`, as for an encoder from an old saved file, the colours are only
    standardised, and the network's own pooling is not used.
    """
    config = files.settings("config.json")
    changes: dict[str, object] = {}
    if as_makers and "mask_ratio" in config:  # MAE hides most patches, for its training
        changes["mask_ratio"] = 0.0
    if "num_classes" in (config.get("model_args") or {}):  # which transformers gives timm itself
        model_args = config["model_args"].copy()
        del model_args["num_classes"]
        changes["model_args"] = model_args
    network = load_network(files, device, **changes)
    tower = getattr(network, "vision_model", network)
    if "pixel_values" not in inspect.signature(tower.forward).parameters:
        raise ValueError(f"{files.name} is not a model of images")
    patch = getattr(tower.config, "patch_size", _STRIDE)
    if not as_makers:
        settings = files.settings("preprocessor_config.json")
        colours = settings.get("image_mean", _IMAGENET[0]), settings.get("image_std", _IMAGENET[1])
        return VisionModel(
            network, Preprocessing(_standardising(*colours)), int(np.max(patch)), False
        )
    if hasattr(network, "timm_model"):
        patch = getattr(getattr(network.timm_model, "patch_embed", None), "patch_size", patch)
    # ViT's pooler is a dense layer for pretraining, which its makers' classifiers leave out.
    pools = not hasattr(getattr(tower, "pooler", None), "dense")
    return VisionModel(network, _makers_preprocessing(files, tower), int(np.max(patch)), pools)


def _makers_preprocessing(files: ModelFiles, network: "PreTrainedModel") -> Preprocessing:
    """How the model's image processor, or timm's settings, prepare an image."""
    from transformers import AutoImageProcessor

    is_timm = hasattr(network, "timm_model")
    nested = files.settings("processor_config.json").get("image_processor")
    if not (is_timm or nested or files.settings("preprocessor_config.json")):
        family = network.config.model_type.removesuffix("_vision_model")
        mean, std = _USUAL_COLOURS.get(family, _IMAGENET)
        note(
            files.name,
            f"has no image processor, so colours get the usual mean {mean} and deviation {std}; "
            "save its processor beside the weights",
        )
        return Preprocessing(_standardising(mean, std))
    with loading(files):
        processor = AutoImageProcessor.from_pretrained(
            files.folder, local_files_only=True, trust_remote_code=False
        )
    if not is_timm:
        return _processors_preprocessing(files, processor)
    settings, (_, height, width) = processor.data_config, processor.data_config["input_size"]
    is_fixed = bool(network.config.pretrained_cfg.get("fixed_input_size"))
    shape = (height, width) if is_fixed or settings["crop_mode"] == "squash" else None
    resample = Resampling[settings["interpolation"].upper()]
    return Preprocessing(
        _standardising(settings["mean"], settings["std"]), height, shape, is_fixed, resample
    )


def _processors_preprocessing(files: ModelFiles, processor: "BaseImageProcessor") -> Preprocessing:
    """All that one of transformers' image processors does, except to crop."""

    def normalise(colours: Floats32) -> Floats32:
        inputs = processor(
            list(colours * 255),
            do_resize=False,
            do_center_crop=False,
            input_data_format="channels_first",
            return_tensors="pt",
        )
        if [*inputs] != ["pixel_values"] or inputs["pixel_values"].shape != colours.shape:
            raise ValueError(
                f"{files.name} takes more than an image's colours; choose a model such as DINOv2"
            )
        return np.asarray(inputs["pixel_values"], np.float32)

    crops = getattr(processor, "do_center_crop", False)
    sides = dict(processor.crop_size if crops else processor.size or {})
    shape = (sides["height"], sides["width"]) if "height" in sides and not crops else None
    size = sides.get("height") or sides.get("shortest_edge") or 224
    resample = Resampling(int(getattr(processor, "resample", None) or Resampling.BICUBIC))
    return Preprocessing(normalise, size, shape, resample=resample)


def _standardising(mean: ArrayLike, std: ArrayLike) -> Callable[[Floats32], Floats32]:
    """A function that standardises colours [N, 3, H, W] by each channel's `mean` and `std` [3]."""
    shift, scale = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (mean, std))
    return lambda colours: np.asarray((colours - shift) / scale)
