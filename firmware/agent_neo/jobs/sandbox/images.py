"""Reads an image as a model's input."""

import importlib
import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from agent_neo.jobs.sandbox import confine
from agent_neo.jobs.sandbox.port import Array, Port
from agent_neo.jobs.sandbox.wire import Failure
from agent_neo.runtime.limits import IMAGE_PIXELS_MAX

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by number of channels
_OVERSAMPLING = 3  # coarse shrinking stops at this multiple of the final size, so it does not show
_UNCLIPPED_SHARE_MIN = 0.55  # -1 to 1 for a model of 0 to 1 keeps half

# Pillow imports its decoders on first use, when a child can no longer read them.
Image.preinit()
for _plugin in ("Mpo", "Tiff", "WebP"):  # many cameras' JPEG files are MPO
    importlib.import_module(f"PIL.{_plugin}ImagePlugin")
Image.MAX_IMAGE_PIXELS = IMAGE_PIXELS_MAX


class _Layout(NamedTuple):
    height: int
    width: int
    channels: int
    is_channels_first: bool = False


class ImageReader:
    def __init__(self, port: Port, pixel_range: tuple[float, float] | None) -> None:
        self._port = port
        self._layout = _layout_of(port.shape) if port.is_fixed else None
        if pixel_range:
            _check_pixel_range(port, pixel_range)
        self._black, self._white = pixel_range or default_pixel_range(port)
        self._by_level = self._from_brightness(np.arange(256) / 255)

    def read(self, data: bytes) -> Array:
        try:
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            if self._layout is None:
                cause = f"The file is an image, but the model takes {self._port.describe()}."
                raise Failure("bad_input", f"{cause} Give it a .npy tensor.")
            if image.width * image.height > IMAGE_PIXELS_MAX:
                raise Image.DecompressionBombError
            values = self._values(image, self._layout)
        except Failure, MemoryError:
            raise
        except UnidentifiedImageError:
            cause = "The file is not a .npy tensor or a readable image (PNG, JPEG, BMP, GIF, WebP, TIFF)."
            raise Failure("bad_input", f"{cause} The model takes {self._port.describe()}.") from None
        except Image.DecompressionBombError:
            cause = f"The image has more than {IMAGE_PIXELS_MAX // 1_000_000} million pixels. Shrink it."
            raise Failure("bad_input", cause) from None
        except Exception as error:  # Pillow's decoders raise many types
            if confine.was_refused_memory():
                raise MemoryError from None
            raise Failure("bad_input", f"The image is damaged: {str(error).rstrip('.')}.") from None
        if self._layout.is_channels_first:
            values = np.moveaxis(np.atleast_3d(values), 2, 0)
        return values.reshape(self._port.shape)

    def _values(self, image: Image.Image, layout: _Layout) -> Array:
        size, mode = (layout.width, layout.height), _MODES[layout.channels]
        longest = _OVERSAMPLING * max(size)  # on both axes, since the image may be about to turn
        image.draft(None, (longest, longest))  # a JPEG then decodes at down to 1/8 of its size
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("I", "F"):
            cause = (
                "The image has signed or 32-bit pixels, so its white is unknown. Save it as a .npy tensor."
            )
            raise Failure("bad_input", cause)
        if image.mode.startswith("I;16"):  # `convert` would clip it to 255
            grey = np.asarray(_resized(Image.fromarray(np.asarray(image, np.float32)), size)) / 65535
            return self._from_brightness(np.dstack([grey, grey, grey, np.ones_like(grey)][: layout.channels]))
        if image.has_transparency_data:
            image = _resized(_converted(image, "RGBA"), size)
            if mode != "RGBA":
                image = Image.alpha_composite(Image.new("RGBA", size, "white"), image)
        else:
            image = _resized(_converted(image, "L" if image.mode in ("1", "L") else "RGB"), size)
        return np.asarray(self._by_level.take(np.asarray(_converted(image, mode))))

    def _from_brightness(self, brightness: Array) -> Array:
        return self._port.from_real(self._black + brightness * (self._white - self._black))


def default_pixel_range(port: Port) -> tuple[float, float]:
    if port.dtype.kind not in "iu":
        return 0.0, 1.0
    bounds = np.iinfo(port.dtype)
    low, high = port.to_real(bounds.min), port.to_real(bounds.max)
    if port.dtype.itemsize > 1:
        return (0.0, 255.0) if high > 127 else (0.0, 1.0)
    for white in (1.0, 255.0):
        if low == 0 and 0.5 * white < high < 0.98 * white:  # calibrated on images with no pure white
            return 0.0, white
    return low, high


def _check_pixel_range(port: Port, pixel_range: tuple[float, float]) -> None:
    """A model gives confident answers about images that were clipped to nothing."""
    if port.dtype.kind in "iu":
        bounds, (darker, lighter) = np.iinfo(port.dtype), sorted(pixel_range)
        low, high = port.to_real(bounds.min), port.to_real(bounds.max)
        if min(high, lighter) - max(low, darker) < _UNCLIPPED_SHARE_MIN * (lighter - darker):
            cause = f"Its input runs from {low:.3g} to {high:.3g}, so most of --pixel-range would be clipped."
            raise Failure("crashed", f"{cause} Leave that option out.")


def _layout_of(shape: tuple[int, ...]) -> _Layout | None:
    match shape[1:] if shape[:1] == (1,) else shape:
        case (height, width, channels) if channels in _MODES:
            return _Layout(height, width, channels)
        case (channels, height, width) if channels in _MODES:
            return _Layout(height, width, channels, is_channels_first=True)
        case (height, width) if min(height, width) > 1:
            return _Layout(height, width, 1)
    return None


def _converted(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # which would copy it


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=_OVERSAMPLING)
