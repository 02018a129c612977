"""Image decoding to upright 8-bit RGB, as an image viewer displays it."""

import io
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from refexp import limits
from refexp.errors import InputError, LimitError
from refexp.images.uint8_conversion import convert_to_uint8

ImageSource = str | PathLike[str] | bytes | bytearray | IO[bytes] | Image.Image | ArrayLike
ChannelOrder = Literal["rgb", "bgr"]

# Pillow supports more formats, but some (EPS) run external programs on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
_CHANNEL_COUNTS = (1, 3, 4)
# Suffixes of Pillow's 16-bit raw modes: big-endian, little-endian and native.
_SWAPPED_BYTE_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}


def open_image(source: ImageSource, channel_order: ChannelOrder | None = None) -> Image.Image:
    """Return a new upright 8-bit RGB image, with transparency composited on white.

    `channel_order` describes an array or tensor, and defaults to "rgb". Alpha is always last.
    """
    _check_channel_order(source, channel_order)
    source = _read_file_object(source)
    with _open_lazily(source) as image:
        transpose = _EXIF_TRANSPOSES.get(_get_orientation(image))
        rgb_image = _convert_to_rgb(
            image if isinstance(source, Image.Image) else _decode_full_depth(image, source)
        )
    if channel_order == "bgr":
        rgb_image = Image.merge("RGB", rgb_image.split()[::-1])
    rgb_image.info = {}  # Drop EXIF, or reopening would apply the orientation twice.
    return rgb_image if transpose is None else rgb_image.transpose(transpose)


def read_image_size(source: ImageSource) -> tuple[int, int]:
    """Return the (width, height) that `open_image` would give, reading only the header."""
    with _open_lazily(source) as image:
        width, height = image.size
        return (
            (height, width)
            if _get_orientation(image) in _TRANSPOSING_ORIENTATIONS
            else (width, height)
        )


def has_transposing_orientation(source: ImageSource) -> bool:
    """Return whether the EXIF orientation swaps width and height."""
    with _open_lazily(source) as image:
        return _get_orientation(image) in _TRANSPOSING_ORIENTATIONS


def get_decoder_name(source: ImageSource) -> str | None:
    """Return "16-bit" for 16-bit color, otherwise Pillow's codec name. Reads only the header."""
    with _open_lazily(source) as image:
        tile = next(iter(getattr(image, "tile", ())), None)
        return tile and ("16-bit" if _swap_tile_byte_order(tile) else tile.codec_name)


def get_encoder_checksum(source: ImageSource) -> int:
    """Return a checksum of the file format, color mode and any JPEG quantization tables."""
    with _open_lazily(source) as image:
        tables = [list(table) for table in getattr(image, "quantization", {}).values()]
        return zlib.crc32(repr((image.format, image.mode, tables)).encode())


def check_byte_count(size: int, limit: int, name: str = "the image") -> None:
    if size > limit:
        raise LimitError(f"{name} has {size:,} bytes, over the limit of {limit >> 20:,} MB")


@contextmanager
def _open_lazily(source: ImageSource) -> Iterator[Image.Image]:
    """Yield the undecoded image after checking limits. Decoding errors become InputError."""
    name = str(source) if isinstance(source, str | PathLike) else "the image"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # See limits.py.
            if isinstance(source, Image.Image):
                _check_pixels(source.size, name)
                yield source
            elif _is_array(source):
                yield _convert_array(source)
            else:
                with _identify_image(_resolve_file(_read_file_object(source), name)) as image:
                    _check_pixels(image.size, name)
                    yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise LimitError(f"{name} is over {_format_pixel_limit()}") from None
    except FileNotFoundError:
        raise InputError(f"{name} does not exist") from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not a picture in one of HEIC, {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an image: {error}") from None


def _is_array(source: object) -> bool:
    return hasattr(source, "__array__") and not isinstance(source, str | bytes)


def _check_channel_order(source: ImageSource, channel_order: object) -> None:
    if not isinstance(channel_order, str | None) or channel_order not in (
        None,
        *get_args(ChannelOrder),
    ):
        raise InputError(f"channel_order must be 'rgb' or 'bgr', not {channel_order!r}")
    if channel_order == "bgr" and not _is_array(source):
        raise InputError(
            f"channel_order='bgr' applies to arrays and tensors, not to {type(source).__name__}"
        )


def _read_file_object(source: Any) -> Any:
    """Read a file object from its start if it is seekable, without closing it."""
    if not hasattr(source, "read"):
        return source
    if isinstance(source, io.TextIOBase):
        raise InputError("the image's file is open as text; open it with 'rb'")
    try:
        if hasattr(source, "seekable") and source.seekable():
            source.seek(0)
        return source.read(limits.LOCAL_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"the image's file cannot be read: {error}") from None


def _resolve_file(source: object, name: str) -> Path | io.BytesIO:
    if isinstance(source, bytes | bytearray):
        check_byte_count(len(source), limits.LOCAL_IMAGE_BYTES)
        return io.BytesIO(source)
    if isinstance(source, str | PathLike):
        check_byte_count(Path(source).stat().st_size, limits.LOCAL_IMAGE_BYTES, name)
        return Path(source)
    raise InputError(
        "an image is a path, bytes, an open file, a PIL image, an array or a tensor, "
        f"not {type(source).__name__}"
    )


def _identify_image(file: Path | io.BytesIO) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        from pillow_heif import register_heif_opener  # Lazy: loads two video codecs.

        register_heif_opener()
        return Image.open(file, formats=["HEIF"])


def _convert_array(source: Any) -> Image.Image:
    is_tensor = hasattr(source, "detach")  # Avoids importing torch.
    if is_tensor:
        source = source.detach().cpu()
        source = source.float() if source.is_floating_point() else source  # numpy has no bfloat16
    array = np.asarray(source)
    if array.ndim == 4 and len(array) == 1:  # a batch of one
        array = array[0]
    # If the channel axis is ambiguous, assume CHW for tensors and HWC for arrays.
    is_channels_first = array.ndim == 3 and len(array) in _CHANNEL_COUNTS
    if is_channels_first and (is_tensor or array.shape[2] not in _CHANNEL_COUNTS):
        array = array.transpose(1, 2, 0)
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS):
        raise InputError(
            "an image array has the shape (height, width, 3) or (3, height, width), "
            f"not {array.shape}"
        )
    _check_pixels((array.shape[1], array.shape[0]), "the image")
    return Image.fromarray(convert_to_uint8(array[:, :, 0] if array.shape[2:] == (1,) else array))


def _decode_full_depth(image: Image.Image, source: ImageSource) -> Image.Image:
    """Decode 16-bit color at full depth if it uses at most 14 bits.

    Pillow keeps only the high byte, in which a 10-bit image is black. A second decode with the
    opposite byte order yields the low byte.
    """
    tiles = [_swap_tile_byte_order(tile) for tile in getattr(image, "tile", ())]
    if image.mode not in ("RGB", "RGBA") or not tiles or None in tiles:
        return image
    if np.max(np.array(image.getextrema())[:3]) >= 64:  # over 14 bits are in use
        return image
    values = np.empty((image.height, image.width, len(image.mode)), ">u2")
    _move_bands(image, values.view(np.uint8)[..., ::2])
    with _open_lazily(source) as reopened:
        vars(reopened)["tile"] = tiles
        _move_bands(reopened, values.view(np.uint8)[..., 1::2])
    values = convert_to_uint8(values)
    return Image.fromarray(values)


def _move_bands(image: Image.Image, output: np.ndarray) -> None:
    """Copy `image` into `output` one band at a time and close it, to limit peak memory."""
    for band in range(output.shape[2]):
        output[..., band] = image.getchannel(band)
    image.close()


def _swap_tile_byte_order(tile: Any) -> Any:
    """Return `tile` with the opposite byte order, or None if it is not 16-bit color."""
    mode, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
    if mode not in [bands + order for bands in ("RGB", "RGBA") for order in _SWAPPED_BYTE_ORDER]:
        return None
    swapped = mode[:-4] + _SWAPPED_BYTE_ORDER[mode[-4:]]
    return tile._replace(args=(swapped, *rest) if rest else swapped)


def _check_pixels(size: tuple[int, int], name: str) -> None:
    width, height = size
    if width * height > limits.IMAGE_PIXELS:
        raise LimitError(f"{name} is {width} x {height} pixels, over {_format_pixel_limit()}")
    if width * height == 0:
        raise InputError(f"{name} has no pixels")


def _format_pixel_limit() -> str:
    return f"the limit of {limits.IMAGE_PIXELS // 1_000_000} megapixels"


def _get_orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow applies TIFF orientation on load.
        return 1
    # The base method reads only the header; the PNG override decodes the whole image.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # High bit depth grayscale, which `convert` would clip.
        image = Image.fromarray(convert_to_uint8(np.asarray(image)))
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _apply_icc_profile(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer = image.convert("RGBA")
    rgb_image = Image.new("RGB", layer.size, "white")
    rgb_image.paste(layer, mask=layer)
    return rgb_image


def _apply_icc_profile(image: Image.Image) -> Image.Image:
    """Convert CMYK to sRGB with the embedded ICC profile. Like viewers, ignore a corrupt one."""
    profile, srgb_profile = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(image, profile, srgb_profile, outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image
