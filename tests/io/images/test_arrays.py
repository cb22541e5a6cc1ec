import numpy as np
import pytest
from numpy.testing import assert_allclose

from ambigp.io.images.arrays import as_images
from ambigp.models.crf.maps import as_labels_of

GREY = np.ones((2, 4, 5))


@pytest.mark.parametrize(
    ("dtype", "white"),
    [(bool, 1), ("u1", 255), ("u2", 65535), (">u2", 65535), ("f2", 1), ("i8", 1)],
)
def test_white_is_one_in_every_dtype(dtype, white):
    images = as_images(np.full((2, 4, 5), white, dtype))
    assert [(image.shape, image.dtype) for image in images] == [((4, 5, 1), np.float32)] * 2
    assert_allclose(images, 1)


def test_grey_and_colour_of_different_sizes_mix():
    mixed = [np.zeros((1, 6)), np.random.default_rng(0).random((3, 2, 3))]
    assert [image.shape for image in as_images(mixed)] == [(1, 6, 3), (3, 2, 3)]
    with pytest.warns(UserWarning, match="image 1 is in colour"):
        assert as_images(mixed, channels=1)[1].shape == (3, 2, 1)


@pytest.mark.parametrize(
    ("images", "channels", "message"),
    [
        ([], None, "images is empty"),
        ("photos/", None, "array or a list of arrays, not str"),
        (GREY[0], None, r"pass \[image\]"),
        (np.ones((4, 5, 3)), 3, r"pass \[image\]"),
        ([np.ones((0, 3))], None, r"image 0 has shape \(0, 3\)"),
        ([GREY[0], [[1, np.nan]]], None, "image 1 has a NaN .* row 0, column 1"),
        ([[[1], [1, 2]]], None, "rows of different lengths"),
        (["a.png"], None, "must hold real numbers"),
        ([np.ones((4, 5, 7))], 3, "image 0 has 7 channels where 3"),
    ],
)
def test_bad_images_are_explained(images, channels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        as_images(images, channels)


def test_whole_floats_and_booleans_are_labels():
    labels = as_labels_of([np.full((4, 5), -1.0), np.ones((4, 5, 1), bool)], [(4, 5)] * 2)
    assert [(m.dtype, m.shape, m[0, 0]) for m in labels] == [("i4", (4, 5), -1), ("i4", (4, 5), 1)]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (GREY[:1], "2 images but 1 label maps"),
        (GREY[0], "single map"),
        (GREY[:, :3], r"label map 0 has shape \(3, 5\), but its image has \(4, 5\)"),
        (GREY / 2, "holds 0.5"),
        (GREY * np.nan, "holds nan"),
        (GREY * -2, "holds -2"),
        (-GREY, "no pixel is labelled"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(ValueError, match=message):
        as_labels_of(labels, [(4, 5)] * 2)
