import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import scale

from ambigp.estimators.segment.features.pixels import feature_strips, find_value_range


def pixel_features(image, *args):
    return next(feature_strips(image, *args, max_pixels=image.size))[1]


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (7, 1), (20, 30)])
@pytest.mark.parametrize(("channels", "count"), [((), 55), ((3,), 68), ((5,), 78)])
def test_features_are_finite_at_any_size(size, channels, count):
    for image in noise(*size, *channels), np.zeros(size + channels, np.float32):
        features = pixel_features(image)
        assert (features.shape, features.dtype) == ((*size, count), np.float32)
        assert np.isfinite(features).all()


@pytest.mark.parametrize(("shape", "max_pixels"), [((60, 11), 1), ((300, 40, 3), 2000)])
def test_strips_equal_the_whole(shape, max_pixels):
    image = noise(*shape)
    rows, strips = zip(*feature_strips(image, max_pixels=max_pixels), strict=True)
    assert [i for r in rows for i in range(r.start, r.stop)] == list(range(shape[0]))
    assert max(strip[..., 0].size for strip in strips) <= max(max_pixels, shape[1])
    assert_array_equal(np.concatenate(strips), pixel_features(image))


@pytest.mark.parametrize("shape", [(30, 40, 3), (20, 600, 3)])
def test_a_mirrored_image_has_mirrored_features(shape):
    image = noise(*shape)
    assert_allclose(pixel_features(image[:, ::-1])[:, ::-1], pixel_features(image), atol=1e-3)


def test_units_do_not_matter():
    image = noise(20, 20, 3)
    scaled = 4096 * image
    assert_allclose(pixel_features(scaled, find_value_range([scaled])), pixel_features(image))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1, 0.9], (0, 1)),
        ([0, 255], (0, 256)),
        ([-1, 1], (-2, 2)),
        ([100, 110], (95, 115)),
        ([0, 0], (-1, 1)),
    ],
)
def test_value_range(values, expected):
    assert find_value_range([np.array([values], np.float32)[..., None]]) == expected


def test_a_faint_channel_and_a_hot_pixel_lose_nothing():
    image = noise(60, 60, 3)
    faint = image * np.float32([1, 1 / 256, 4])
    assert_allclose(pixel_features(faint, find_value_range([faint])), pixel_features(image))
    image[3, 3] = 1000
    assert find_value_range([image]) == (0, 1)
    image[4, 4] = 900
    assert find_value_range([image]) == (0, 8)


def test_textures_of_equal_brightness_are_told_apart_in_a_new_layout():
    rows, columns = np.indices((64, 64))

    def example(labels):
        stripes = np.where(labels, rows, columns) // 2 % 2
        features = pixel_features((0.3 + 0.3 * stripes + 0.1 * noise(64, 64)).astype(np.float32))
        return scale(features.reshape(64 * 64, -1).astype(float)), labels.ravel()

    model = RidgeClassifier(alpha=1000).fit(*example((rows < 32) ^ (columns < 32)))
    assert model.score(*example(np.hypot(rows - 32, columns - 32) < 25)) > 0.9
