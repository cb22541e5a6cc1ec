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


def test_outlines_and_errors_are_drawn_where_they_are():
    predicted, colours = np.zeros((8, 8), int), np.array([[200, 0, 0], [0, 0, 200]], np.uint8)
    predicted[2:6, 2:6] = 1
    mask = predicted.copy()
    mask[0, 0], mask[2, 2], mask[7, 7] = 1, 0, -1
    options = {"colours": colours, "outlines": True, "mask": mask}
    picture = np.asarray(overlay(np.zeros((8, 8)), np.eye(2)[predicted], **options))
    _, classes, _, errors = (
        picture[LINE:, GAP + i * (SMALLEST_SIDE + GAP) :][:SMALLEST_SIDE, :SMALLEST_SIDE]
        for i in range(4)
    )
    assert np.flatnonzero(classes[160].any(axis=-1)).tolist() == [80, 239]
    is_coloured = np.ptp(errors[::40, ::40], axis=-1) > 0
    assert np.argwhere(is_coloured).tolist() == [[0, 0], [2, 2]]
    assert errors[0, 0].tolist() == [0, 0, 200]


@pytest.mark.parametrize("outlines", [False, True])
def test_every_panel_is_chequered_where_there_are_no_data_and_nowhere_else(outlines):
    missing = np.broadcast_to(np.arange(8) < 5, (8, 8))
    probabilities = np.where(missing[..., None], 0.5, [0.0, 1.0])
    arguments = np.zeros((8, 8)), probabilities
    options = {"outlines": outlines, "mask": np.where(missing, -1, 1)}
    marked = np.asarray(overlay(*arguments, **options, missing=missing))
    whole = np.asarray(overlay(np.zeros((8, 8)), np.eye(2)[np.ones((8, 8), int)], **options))
    for i in range(4):
        left, rows = GAP + i * (SMALLEST_SIDE + GAP), slice(LINE, LINE + SMALLEST_SIDE)
        assert np.unique(marked[rows, left : left + 200]).tolist() == [190, 255]
        with_data = rows, slice(left + 200, left + SMALLEST_SIDE)
        assert (marked[with_data] == whole[with_data]).all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 3000, 3), (400, 2, 7)])
def test_any_image_gives_a_picture_of_moderate_size(shape):
    picture = overlay(np.zeros(shape), np.full((*shape[:2], 20), 0.05))
    assert max(picture.size) < 3100


def test_probabilities_must_fit_the_image():
    with pytest.raises(ValueError, match="do not fit"):
        overlay(np.zeros((2, 3)), np.full((3, 2, 2), 0.5))
