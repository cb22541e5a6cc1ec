import numpy as np
import pytest

from ambigp.io.images.overlay import GAP, LINE, SMALLEST_SIDE, overlay


def test_panels_show_the_image_the_classes_and_the_uncertainty():
    probabilities = np.array([[[1, 0], [0.49, 0.51]]])
    colours = np.array([[200, 0, 0], [0, 0, 200]], np.uint8)
    picture = np.asarray(overlay(np.array([[0.0, 1.0]]), probabilities, ["a", "b"], colours))
    image, classes, doubt = (
        picture[LINE, GAP + i * (SMALLEST_SIDE + GAP) + np.array([0, SMALLEST_SIDE - 1])]
        for i in range(3)
    )
    assert image.tolist() == [[0, 0, 0], [255, 255, 255]]
    assert classes.argmax(axis=1).tolist() == [0, 2]
    assert doubt[0].sum() < 10 < 600 < doubt[1].sum()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 3000, 3), (400, 2, 7)])
def test_any_image_gives_a_picture_of_moderate_size(shape):
    picture = overlay(np.zeros(shape), np.full((*shape[:2], 20), 0.05))
    assert max(picture.size) < 3100


def test_probabilities_must_fit_the_image():
    with pytest.raises(ValueError, match="do not fit"):
        overlay(np.zeros((2, 3)), np.full((3, 2, 2), 0.5))
