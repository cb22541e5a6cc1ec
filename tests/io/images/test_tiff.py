"""Scientific images: each file must give the array that was written into it."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ambigp.io.images import tiff
from ambigp.io.images.files import read_labelled, read_new
from ambigp.io.images.formats import read_image, read_mask, read_picture

pytestmark = pytest.mark.filterwarnings("error")

ZYXC = np.random.default_rng(0).integers(0, 1024, (6, 9, 11, 5), np.uint16)
MASKS = (ZYXC[..., 0] % 3).astype(np.uint8)
RGB, GREY = {"photometric": "rgb"}, {"photometric": "minisblack"}


def axes(letters, **options):
    return {"metadata": {"axes": letters}, **options}


@pytest.mark.parametrize(
    ("expected", "order", "options"),
    [
        (ZYXC[0, ..., :3], (0, 1, 2), RGB),
        (ZYXC[0, ..., :3], (0, 1, 2), RGB | {"compression": "lzw", "byteorder": ">"}),
        (ZYXC[0, ..., :3], (2, 0, 1), RGB | {"planarconfig": "separate"}),
        (ZYXC[0, ..., :4], (0, 1, 2), RGB),  # the fourth channel is called alpha
        (ZYXC[0], (0, 1, 2), GREY | {"planarconfig": "contig", "tile": (16, 16)}),
        (ZYXC[0], (2, 0, 1), axes("CYX", imagej=True)),
        (ZYXC[0, ..., :2], (2, 0, 1), axes("CYX", ome=True)),
        (ZYXC[..., :1], (0, 3, 1, 2), axes("ZCYX", imagej=True)),
        (ZYXC, (0, 3, 1, 2), axes("ZCYX", imagej=True)),
        (ZYXC, (3, 0, 1, 2), axes("CZYX", ome=True)),
        (ZYXC[..., :3], (0, 1, 2, 3), RGB),
    ],
)
def test_every_layout_keeps_all_its_values(tmp_path, expected, order, options):
    tifffile.imwrite(tmp_path / "a.tif", expected.transpose(order), **options)
    assert_allclose(65535 * read_image(tmp_path / "a.tif"), expected, atol=1e-3)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "i4"])
def test_floats_and_signed_values_are_kept_as_they_are(tmp_path, dtype):
    values = ZYXC[0, ..., :3].astype(dtype) - 500
    tifffile.imwrite(tmp_path / "a.tif", values, **RGB)
    assert_array_equal(read_image(tmp_path / "a.tif"), values)


def test_a_colour_png_keeps_16_bits(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(ZYXC[0, ..., :3].copy()))
    assert_allclose(65535 * read_image(tmp_path / "a.png"), ZYXC[0, ..., :3], atol=1e-3)


def test_real_transparency_is_dropped(tmp_path):
    rgb = (ZYXC[0, ..., :3] // 4).astype(np.uint8)
    Image.fromarray(rgb).convert("RGBA").save(tmp_path / "a.tif")
    assert_allclose(255 * read_image(tmp_path / "a.tif"), rgb, atol=1e-3)


def test_overviews_and_thumbnails_are_skipped(tmp_path):
    whole = ZYXC[0, :8, :8, :3]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(whole, **RGB, metadata=None)
        file.write(whole[::2, ::2], **RGB, metadata=None, subfiletype=1)
    assert_allclose(65535 * read_image(tmp_path / "a.tif"), whole, atol=1e-3)
    with tifffile.TiffWriter(tmp_path / "b.tif") as file:
        file.write(whole[:3, :5], **RGB)
        file.write(whole, **RGB)
    with pytest.warns(UserWarning, match="read its largest image"):
        assert read_image(tmp_path / "b.tif").shape == whole.shape


def test_a_stack_with_one_header_is_read_whole(tmp_path):
    """ImageJ describes only the first slice of a large stack."""
    tifffile.imwrite(tmp_path / "a.tif", ZYXC[..., 0], truncate=True, **axes("ZYX", imagej=True))
    assert_allclose(65535 * read_image(tmp_path / "a.tif"), ZYXC[..., :1], atol=1e-3)


@pytest.mark.parametrize("slices", [3, 4, 6])
@pytest.mark.parametrize("writer", ["pillow", "array", "page by page"])
def test_the_mask_says_whether_plain_pages_are_slices_or_channels(tmp_path, slices, writer):
    def write(name, pages):
        if writer == "pillow":
            first, *rest = map(Image.fromarray, pages)
            first.save(tmp_path / name, save_all=True, append_images=rest)
        elif writer == "array":  # as scikit-image does it, three or four slices become colours
            options = RGB | {"planarconfig": "separate"} if slices < 5 else {}
            tifffile.imwrite(tmp_path / name, pages, **options)
        else:
            for page in pages:
                tifffile.imwrite(tmp_path / name, page, append=True)

    pages = ZYXC[:slices, ..., 0]
    write("a.tif", pages)
    write("a_mask.tif", MASKS[:slices])
    volume = read_labelled(tmp_path, tmp_path)
    assert_allclose(65535 * volume.images[0][..., 0], pages, atol=1e-3)
    assert_array_equal(volume.labels[0], MASKS[:slices])
    assert_array_equal(read_new(tmp_path / "a.tif", 1, volume=True).values, volume.images[0])

    tifffile.imwrite(tmp_path / "a_mask.tif", MASKS[0])
    (flat,) = read_labelled(tmp_path, tmp_path).images
    assert_allclose(65535 * flat, np.moveaxis(pages, 0, -1), atol=1e-3)
    assert_array_equal(read_new(tmp_path / "a.tif", slices, volume=False).values, flat)


def test_a_z_stack_is_never_taken_for_its_first_slice(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ZYXC[..., 0], **axes("ZYX", imagej=True))
    tifffile.imwrite(tmp_path / "a_mask.tif", MASKS[0])
    with pytest.raises(ValueError, match=r"11 wide and 9 high, but its image .* is 6 slices, each"):
        read_labelled(tmp_path, tmp_path)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16", "I", "F"])
def test_a_tiff_mask_has_the_same_classes_in_every_mode(tmp_path, mode):
    Image.fromarray(255 * (MASKS[0] % 2)).convert(mode).save(tmp_path / "a.tif")
    assert_array_equal(read_mask(tmp_path / "a.tif").values, 255 * (MASKS[0] % 2))


RAMP = 257 * np.arange(256, dtype=np.uint16)[None].repeat(3, axis=0)


@pytest.mark.parametrize(
    "display",
    [
        {"photometric": "miniswhite"},
        {"photometric": "palette", "colormap": RAMP[:, ::-1]},
        {"imagej": True, "colormap": RAMP[:, ::-1] * np.uint16([[1], [0], [0]])},
    ],
)
def test_how_a_mask_is_displayed_does_not_change_its_classes(tmp_path, display):
    for name, options in ("a", display), ("b", {}):
        tifffile.imwrite(tmp_path / f"{name}.tif", ZYXC[0, ..., 0])
        tifffile.imwrite(tmp_path / f"{name}_mask.tif", MASKS[0], **options)
    read = read_labelled(tmp_path, tmp_path)
    assert read.coding.names == ["0", "1", "2"]
    assert_array_equal(read.labels, [MASKS[0]] * 2)


def no_data(text):
    return {"extratags": [(42113, "s", 0, text, True)]}


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("f4", -9999, "-9999"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", np.nan, "nan"),
        ("i2", -32768, "-32768"),
    ],
)
def test_declared_no_data_is_filled_from_its_neighbours_and_unlabelled(
    tmp_path, dtype, value, text
):
    values = ZYXC[0, ..., :3].astype(dtype)
    values[:2] = value
    tifffile.imwrite(tmp_path / "a.tif", values, **RGB, **no_data(text))
    tifffile.imwrite(tmp_path / "a_mask.tif", MASKS[0])
    read = read_labelled(tmp_path, tmp_path)
    assert_array_equal(read.images[0], values[[2, 2, *range(2, 9)]])
    assert_array_equal(
        read.labels[0], np.where(np.arange(9)[:, None] < 2, -1, MASKS[0].astype(int))
    )


def test_a_masks_declared_no_data_is_unlabelled(tmp_path):
    mask = np.where(MASKS[0] == 2, np.int16(-9999), MASKS[0])
    tifffile.imwrite(tmp_path / "a.tif", mask, **no_data("-9999"))
    assert_array_equal(read_mask(tmp_path / "a.tif").values, np.array([0, 1, -1])[MASKS[0]])


@pytest.mark.parametrize(
    ("kind", "header", "expected"),
    [
        ("imagej", {"spacing": 1.5, "unit": "um"}, 6),
        ("imagej", {"unit": "micron"}, 4),
        ("imagej", {"spacing": 500, "unit": "micron", "zunit": "nm"}, 2),
        ("imagej", {}, None),
        ("ome", {"PhysicalSizeX": 0.25, "PhysicalSizeZ": 2.0}, 8),
        ("ome", {"PhysicalSizeX": 4, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 0.05}, 12.5),
        ("ome", {"PhysicalSizeX": 0.25}, None),
    ],
)
def test_the_spacing_of_slices_is_read_in_pixel_widths(tmp_path, kind, header, expected):
    options = {kind: True, "resolution": (4, 4), "metadata": {"axes": "ZYX", **header}}
    tifffile.imwrite(tmp_path / "a.tif", ZYXC[..., 0], **options)
    assert read_picture(tmp_path / "a.tif").spacing == pytest.approx(expected)


def test_what_cannot_be_one_image_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, ZYXC.transpose(0, 3, 1, 2), **axes("TZYX", imagej=True))
    with pytest.raises(ValueError, match="6 along T and 5 along Z; save each time point"):
        read_image(path)
    monkeypatch.setattr(tiff, "MAX_VALUES", 100)
    with pytest.raises(ValueError, match="2,970 values, and the limit is 100"):
        read_image(path)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, axes("ZYX", imagej=True)])
@pytest.mark.parametrize("share", [0.002, 0.1, 0.5, 0.6])
def test_a_file_that_was_cut_short_is_refused(tmp_path, options, share):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.tile(ZYXC[..., 0], (1, 4, 4)), **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"cannot read .*a\.tif"):
        read_image(path)
