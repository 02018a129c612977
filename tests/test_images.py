import io
import os
import struct
import tracemalloc
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image

from refexp import limits
from refexp.errors import InputError, LimitError
from refexp.images import open_image, read_image_size

BLOCKS = [[(250, 0, 0), (0, 250, 0), (0, 0, 250)], [(0, 0, 0), (250, 250, 0), (120, 120, 120)]]
PIXELS = np.array(BLOCKS, np.uint8).repeat(16, axis=0).repeat(16, axis=1)
# How a camera stores the upright image under each EXIF orientation.
STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.transpose(1, 0, 2),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(PIXELS, -1),
}


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def assert_image_matches(image, expected):
    assert image.mode == "RGB" and image.size == expected.shape[1::-1]
    np.testing.assert_allclose(np.asarray(image, int)[8::16, 8::16], expected[8::16, 8::16], atol=8)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied_once(orientation, format, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode_image(Image.fromarray(STORED[orientation]), format, exif=exif, lossless=True)
    (tmp_path / "photo").write_bytes(data)

    for source in (data, tmp_path / "photo", Image.open(io.BytesIO(data)), open_image(data)):
        assert read_image_size(source) == (48, 32)
        assert_image_matches(open_image(source), PIXELS)


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("P", "GIF"), ("RGBA", "WEBP")])
def test_other_color_modes(mode, format):
    image = Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert_image_matches(open_image(encode_image(image, format, lossless=True)), PIXELS)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grayscale_is_scaled_not_clipped(format):
    gray = PIXELS[:, :, 0]
    data = encode_image(Image.fromarray(gray.astype(np.uint16) * 257), format)
    assert_image_matches(open_image(data), np.dstack([gray] * 3))


def encode_png16(values):
    """Encode 16-bit color, which Pillow cannot write."""

    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(header)
        + encode_chunk(b"IDAT" + rows)
        + encode_chunk(b"IEND")
    )


def encode_tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_bit_depth_is_inferred_in_16_bit_containers(bits):
    color = PIXELS.astype(np.uint16) << (bits - 8)
    tiffs = [encode_tiff(color, **o) for o in ({}, {"byteorder": ">"}, {"compression": "zlib"})]
    gray = Image.fromarray(color[:, :, 0])

    for source in (color, color.astype(int), color.astype(float), encode_png16(color), *tiffs):
        assert_image_matches(open_image(source), PIXELS)
    for source in (gray, gray.convert("I"), gray.convert("F"), encode_image(gray, "PNG")):
        assert_image_matches(open_image(source), PIXELS[:, :, [0, 0, 0]])


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("outlier", [1.1, -0.1, np.nan, np.inf])
def test_float_outlier_does_not_change_the_range(white, outlier):
    values = (PIXELS / 255 * white).astype(np.float32)
    values[0, 0] = outlier * white

    assert_image_matches(open_image(values), PIXELS)
    assert_image_matches(open_image(encode_tiff(values[:, :, 0])), PIXELS[:, :, [0, 0, 0]])


@pytest.mark.parametrize("values", [[0, 1.5, 4.5], [-40, -20, 20]])
def test_measurements_are_min_max_scaled(values):
    assert np.asarray(open_image(np.array([values])))[0, :, 0].tolist() == [0, 85, 255]


def test_16_bit_conversion_has_bounded_peak_memory():
    values = np.zeros((3000, 2000, 3), np.uint16)
    values[0, 0], values[-1, -1] = 512, 1023
    tracemalloc.start()
    try:
        image = open_image(values)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes * 1.5
    finally:
        tracemalloc.stop()
    assert [image.getpixel(at)[0] for at in ((0, 0), (-1, -1))] == [128, 255]


def test_chw_tensors():
    tensor = torch.tensor(PIXELS).permute(2, 0, 1)
    scaled = (tensor / 255).requires_grad_()

    for source in (tensor, scaled, scaled[None].bfloat16(), tensor.numpy(), torch.tensor(PIXELS)):
        assert_image_matches(open_image(source), PIXELS)
    assert read_image_size(torch.zeros(3, 5, 4)) == (4, 5) and read_image_size(
        np.zeros((3, 5, 4))
    ) == (5, 3)


def test_bgr_arrays_are_converted_and_alpha_stays_last():
    bgr = PIXELS[:, :, ::-1].copy()
    bgra = np.dstack([bgr, np.full(bgr.shape[:2], 255, np.uint8)])

    for source in (bgr, bgra, bgr / 255, torch.tensor(bgr).permute(2, 0, 1)):
        assert_image_matches(open_image(source, "bgr"), PIXELS)
    assert_image_matches(open_image(PIXELS, "rgb"), PIXELS)
    assert_image_matches(open_image(PIXELS[:, :, 0], "bgr"), PIXELS[:, :, [0, 0, 0]])


@pytest.mark.parametrize(
    ("source", "channel_order", "cause"),
    [(PIXELS, "grb", "not 'grb'"), (Image.fromarray(PIXELS), "bgr", "not to Image")],
)
def test_invalid_channel_order_is_rejected(source, channel_order, cause):
    with pytest.raises(InputError, match=cause):
        open_image(source, channel_order)


def test_an_open_file_is_read_whole_and_left_open():
    data = encode_image(Image.fromarray(PIXELS), "PNG")
    written, (pipe, write_end) = io.BytesIO(), os.pipe()
    written.write(data)
    os.write(write_end, data)
    os.close(write_end)

    with os.fdopen(pipe, "rb") as stream:
        for file in (written, written, stream):
            assert_image_matches(open_image(file), PIXELS)
            assert not file.closed


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic_orientation_is_applied_once(orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    heif = pillow_heif.from_pillow(Image.fromarray(STORED[orientation]))
    heif.save(file, quality=95, exif=exif.tobytes())

    assert read_image_size(file) == (48, 32)
    assert_image_matches(open_image(file), PIXELS)
    with pytest.raises(InputError):
        open_image(file.getvalue()[:-40])


def test_a_local_file_may_be_larger_than_an_upload(tmp_path):
    Image.new("RGB", (4000, 3000), "red").save(tmp_path / "scan.tif")

    assert (tmp_path / "scan.tif").stat().st_size > limits.IMAGE_BYTES
    assert open_image(tmp_path / "scan.tif").getpixel((3999, 2999)) == (255, 0, 0)


def test_transparency_is_composited_on_white():
    palette = Image.new("P", (2, 2), 0)
    assert open_image(encode_image(palette, "PNG", transparency=0)).getpixel((0, 0)) == (
        255,
        255,
        255,
    )
    assert open_image(Image.new("LA", (2, 2), (0, 0))).getpixel((0, 0)) == (255, 255, 255)
    assert open_image(Image.new("RGBA", (2, 2), (0, 0, 255, 51))).getpixel((0, 0)) == (
        204,
        204,
        255,
    )


def test_open_image_does_not_mutate_input():
    image = Image.fromarray(PIXELS)
    image.info["comment"] = "mine"
    assert open_image(image) is not image and image.info == {"comment": "mine"}
    assert_image_matches(open_image(PIXELS[:, ::-1]), PIXELS[:, ::-1])


@pytest.mark.parametrize(
    "content", [None, b"", b"<html>404</html>", encode_image(Image.fromarray(PIXELS), "JPEG")[:-60]]
)
def test_error_names_the_invalid_file(content, tmp_path):
    if content is not None:
        (tmp_path / "shelf.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"shelf\.jpg"):
        open_image(tmp_path / "shelf.jpg")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ((PIXELS / 255 - 0.45) / 0.22, "normalised for a network"),
        (PIXELS * np.nan, "NaN"),
        (PIXELS.astype(str), "holds numbers"),
        (np.stack([PIXELS] * 2), "shape"),
        (io.StringIO(), "'rb'"),
        (PIXELS[:0], "no pixels"),
        (None, "not NoneType"),
    ],
)
def test_invalid_source_is_rejected(source, cause):
    with pytest.raises(InputError, match=cause):
        open_image(source)


def forge_png_size(width, height):
    data = encode_image(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("error")
def test_limits_are_checked_before_decoding(tmp_path):
    assert read_image_size(forge_png_size(12_000, 10_000)) == (12_000, 10_000)
    for side in (11_000, 60_000):
        with pytest.raises(LimitError, match="120 megapixels"):
            open_image(forge_png_size(side, side))
    (tmp_path / "film").touch()
    os.truncate(tmp_path / "film", limits.LOCAL_IMAGE_BYTES + 1)
    with pytest.raises(LimitError, match="1,024 MB"):
        open_image(tmp_path / "film")
