import json

import numpy as np
import pytest
from accounts import logs
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from ambigp.io.images.files import find_images, read_labelled
from ambigp.io.images.formats import read_image, read_mask
from ambigp.io.images.masks import MaskCoding, write_mask

pytestmark = pytest.mark.filterwarnings("error")

CLASSES = np.array([[0, 0, 1, 1], [0, 2, 2, 1], [2, 2, 2, 1]], np.uint8)
COLOURS = np.array([[0, 0, 0], [0, 128, 0], [255, 0, 0]], np.uint8)
GREY = (20 * np.arange(12, dtype=np.uint8)).reshape(3, 4)
picture = Image.fromarray


def indexed(indices, colours=COLOURS):
    mask = picture(indices.astype(np.uint8))
    mask.putpalette(np.resize(colours, (256, 3)).tobytes())
    return mask


@pytest.fixture
def read(tmp_path):
    """Save masks beside grey images named 0, 1, ..., and read the folder."""

    def read(*masks, **options):
        for i, mask in enumerate(masks):
            picture(GREY).save(tmp_path / f"{i}.png")
            mask.save(tmp_path / f"{i}_labels.png")
        return read_labelled(tmp_path, tmp_path, **options)

    return read


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.PNG", picture(GREY)),
        ("deep.png", picture(GREY.astype(np.uint16) * 257)),
        ("big_endian.TIFF", picture((GREY.astype(np.uint16) * 257).astype(">u2"))),
        ("float.tif", picture(GREY.astype(np.float32) / 255)),
        ("alpha.png", picture(GREY).convert("LA")),
        ("rgba.png", picture(GREY).convert("RGBA")),
        ("cmyk.tif", picture(GREY).convert("CMYK")),
        ("palette.png", indexed(GREY // 20, GREY.reshape(-1, 1).repeat(3, axis=1))),
    ],
)
def test_every_encoding_reads_the_same(tmp_path, name, image):
    image.save(tmp_path / name)
    assert_allclose(read_image(tmp_path / name).mean(axis=-1), GREY / 255, atol=1e-6)


@pytest.mark.parametrize("suffix", ["JPG", "png", "tif"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100} if suffix == "JPG" else {}
    picture(np.rot90(GREY)).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    assert_allclose(read_image(tmp_path / f"a.{suffix}")[..., 0], GREY / 255, atol=0.02)
    if suffix != "tif":
        with logs("turned pictures upright"):
            read_image(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("mask", "kind", "expected"),
    [
        (indexed(CLASSES), "indexed", CLASSES),
        (picture(CLASSES), "grey", CLASSES),
        (picture(np.array([0, 128, 255], np.uint8)[CLASSES]), "grey", CLASSES),
        (picture(CLASSES.astype(np.uint16) * 1000), "grey", CLASSES),
        (picture(COLOURS[CLASSES]), "colour", CLASSES),
        (picture((CLASSES > 0).astype(np.uint8) * 255), "grey", CLASSES > 0),
        (indexed((CLASSES > 0) * 255), "indexed", CLASSES > 0),
    ],
)
def test_masks_are_written_back_as_they_came(read, tmp_path, mask, kind, expected):
    data = read(mask)
    assert data.coding.kind == kind
    assert_array_equal(data.labels[0], expected)
    coding = MaskCoding(**json.loads(json.dumps(data.coding._asdict())))
    write_mask(tmp_path / "out.png", data.labels[0], coding)
    with Image.open(tmp_path / "out.png") as written:
        assert written.mode == mask.mode
        assert_array_equal(written, mask)
        assert_array_equal(written.convert("RGB"), mask.convert("RGB"))


def test_masks_that_look_alike_are_read_alike(read):
    data = read(indexed(CLASSES), indexed(2 - CLASSES, COLOURS[::-1]), picture(COLOURS[CLASSES]))
    assert_array_equal(data.labels, [CLASSES] * 3)
    assert data.coding.names == ["#000000", "#008000", "#ff0000"]
    assert_array_equal(data.coding.colours, COLOURS)


def test_binary_masks_in_any_mode_are_read_alike(read):
    binary = picture(CLASSES > 0)
    black_and_white = indexed(CLASSES > 0, np.array([[0] * 3, [255] * 3], np.uint8))
    data = read(binary, binary.convert("L"), binary.convert("RGB"), black_and_white)
    assert_array_equal(data.labels, [CLASSES > 0] * 4)


def test_255_beside_indices_is_unknown(read):
    values, expected = np.array([0, 3, 255], np.uint8)[CLASSES], np.array([0, 1, -1])[CLASSES]
    assert_array_equal(read(indexed(values)).labels[0], expected)
    with logs("took 255"):
        assert_array_equal(read(picture(np.uint8([1, 2, 255])[CLASSES])).labels[0], expected)


@pytest.mark.parametrize("middle", [3, 50])
def test_255_beside_levels_with_a_gap_is_asked_about(read, middle):
    mask = picture(np.uint8([0, middle, 255])[CLASSES])
    for stored in mask, mask.convert("P"):
        with pytest.raises(ValueError, match="--unlabelled 255 or --unlabelled none"):
            read(stored)
    assert_array_equal(read(mask, unlabelled="none").labels[0], CLASSES)
    assert_array_equal(read(mask, unlabelled=255).labels[0], np.array([0, 1, -1])[CLASSES])


@pytest.mark.parametrize(
    ("mask", "unlabelled"),
    [
        (picture(np.dstack([COLOURS[CLASSES], 127 * CLASSES])), None),
        (picture(CLASSES), 0),
        (picture(np.array([0, 1, 255], np.uint8)[CLASSES]), "0"),
        (indexed(CLASSES), "black"),
        (picture(COLOURS[CLASSES]), "#000000"),
    ],
)
def test_scribbles(read, mask, unlabelled):
    assert_array_equal(read(mask, unlabelled=unlabelled).labels[0], CLASSES.astype(int) - 1)


def test_two_folders_with_strays_and_grey_among_colour(tmp_path):
    images, masks = tmp_path / "images", tmp_path / "masks"
    for folder in images, masks:
        folder.mkdir()
    picture(GREY).save(images / "A.JPEG")
    picture(COLOURS[CLASSES[1:2]]).save(images / "b.tif")
    (images / "._b.tif").write_text("a resource fork")
    for name, mask in ("a.png", CLASSES), ("b-mask.PNG", CLASSES[1:2]), ("c.png", CLASSES):
        picture(mask).save(masks / name)
    with logs(r"skipped '\._b\.tif'"), pytest.warns(UserWarning, match="skipped") as notes:
        data = read_labelled(images, masks)
    assert [str(note.message).split("'")[1] for note in notes] == ["c.png"]
    assert [image.shape for image in data.images] == [(3, 4, 3), (1, 4, 3)]
    assert not data.are_feature_maps


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_blends_on_smoothed_outlines_are_not_taken_for_classes(tmp_path, mode):
    mask = picture(COLOURS[CLASSES]).convert(mode).resize((16, 12), Image.Resampling.NEAREST)
    mask.resize((32, 24), Image.Resampling.BILINEAR).save(tmp_path / "smooth.png")
    with pytest.raises(ValueError, match="smooth resizing or a soft brush"):
        read_mask(tmp_path / "smooth.png")


@pytest.mark.parametrize("row", [range(8), [*range(6), 255], [0, 0, 60, 120, 120, 180, 255, 255]])
def test_thin_classes_are_not_taken_for_blends(tmp_path, row):
    picture(np.uint8([row] * 4)).save(tmp_path / "layers.png")
    assert read_mask(tmp_path / "layers.png").used == tuple(sorted(set(row)))


def test_annotators_who_draw_one_class_in_two_colours_are_named(tmp_path):
    picture(GREY).save(tmp_path / "a.png")
    for name, colour in ("ann", 1), ("bo", 1), ("cy", 2):
        (tmp_path / "masks" / name).mkdir(parents=True)
        picture(COLOURS[CLASSES // 2 * colour]).save(tmp_path / "masks" / name / "a.png")
    with pytest.warns(UserWarning, match="only 'cy' uses the class #ff0000"):
        read_labelled(tmp_path, tmp_path / "masks")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("e\u0301.png", "\u00e9_mask.png"),
        ("a.jpg", "a.jpg.png"),
        ("a.ome.tif", "a_mask.ome.tif"),
        ("a.ome.tif", "a.ome_labels.png"),
    ],
)
def test_a_mask_is_found_under_the_names_that_programs_give_it(tmp_path, image, mask):
    picture(GREY).save(tmp_path / image)
    picture(CLASSES).save(tmp_path / mask)
    assert_array_equal(read_labelled(tmp_path, tmp_path).labels, [CLASSES])


def test_an_image_is_no_mask_for_having_two_suffixes(tmp_path):
    for name in "a.png", "a.tif.png":
        picture(GREY).save(tmp_path / name)
    assert [path.name for path in find_images(tmp_path)] == ["a.png", "a.tif.png"]


def test_a_dark_grey_is_a_colour_beside_others(read):
    is_marked = (CLASSES > 0)[..., None]
    masks = [is_marked * np.uint8(colour) for colour in ([50, 50, 50], [255, 0, 0])]
    assert read(*map(picture, masks)).coding.values == (0, 0x323232, 0xFF0000)


def test_feature_maps_stand_in_for_images(tmp_path):
    features = np.random.default_rng(0).normal(size=(3, 4, 7)).astype(np.float32)
    np.save(tmp_path / "a.npy", features)
    np.save(tmp_path / "a_gt.npy", CLASSES.astype(int) - 1)
    data = read_labelled(tmp_path, tmp_path)
    assert data.are_feature_maps
    assert_array_equal(data.images[0], features)
    assert_array_equal(data.labels[0], CLASSES.astype(int) - 1)
    with logs(r"'a_gt\.npy' as masks"):
        assert find_images(tmp_path) == [tmp_path / "a.npy"]


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([CLASSES.T], r"0_labels\.png is 3 wide and 4 high, but its image .*0\.png is 4 wide"),
        ([GREY.repeat(9, 0) + np.arange(27, dtype="u1")[:, None]], r"0_labels\.png has .* JPEG"),
        ([0 * CLASSES], "must label from 2 to 64 classes, but label 1"),
        ([CLASSES // 2, CLASSES // 2 * 255], r"0_labels\.png uses 0 and 1, but .*1_labels\.png"),
        ([CLASSES // 2 * 255, CLASSES // 2 * np.uint16(65535)], "0 and 255, but .* 0 and 65535"),
        ([COLOURS[CLASSES], CLASSES], r"1_labels\.png numbers its classes, but .* colours them"),
    ],
)
def test_bad_masks_are_named(read, masks, message):
    with pytest.raises(ValueError, match=message):
        read(*map(picture, masks))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("0.png", lambda path: path.write_text("text"), "cannot read"),
        ("0_labels.png", lambda path: path.write_bytes(path.read_bytes()[:45]), "cannot read"),
        ("1.png", picture(GREY).save, "has no mask"),
        ("0.jpg", picture(GREY).save, "have the same name"),
        ("0_mask.png", picture(CLASSES).save, "more than one mask"),
        ("1.npy", lambda path: np.save(path, GREY), "mix pictures"),
    ],
)
def test_bad_files_are_named_in_one_line(read, tmp_path, name, spoil, message):
    read(picture(CLASSES))
    spoil(tmp_path / name)
    with pytest.raises((ValueError, FileNotFoundError), match=message) as error:
        read_labelled(tmp_path, tmp_path)
    assert name in str(error.value)
    assert "\n" not in str(error.value)


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(ValueError, match=r"cannot read .*a\.npy"):
        read_image(tmp_path / "a.npy")
