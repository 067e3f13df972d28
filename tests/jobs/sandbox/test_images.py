import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from agent_neo.jobs.sandbox.pool import LoadError
from tests.jobs.sandbox.programs import model, raw, real_model, sample, saved, tflite


def pixels(shape):
    return model(tflite(shape, "uint8"))


def row(*values, dtype="uint8"):
    """An image two pixels high."""
    return Image.fromarray(np.array([values, values], dtype))


@pytest.mark.parametrize(
    ("format", "options"),
    [
        *((format, {}) for format in ["PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF"]),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("JPEG", {"progressive": True}),
        ("MPO", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
    ],
)
def test_each_format_is_read_and_resized(run, format, options):
    data = saved(Image.new("RGB", (40, 30), (200, 100, 50)), format, **options)
    assert raw(*run(pixels([1, 2, 2, 3]), data)) == pytest.approx([200, 100, 50] * 4, abs=3)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "YCbCr", "I;16", "I;16B"])
def test_white_is_white_in_every_mode(run, mode):
    is_deep = mode.startswith("I")
    image = Image.new(mode, (9, 9), 65535) if is_deep else Image.new("RGB", (9, 9), "white").convert(mode)
    assert raw(*run(pixels([1, 2, 2, 3]), saved(image, "TIFF"))) == [255] * 12


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([1, 2, 2, 3], [255, 0, 0, 0, 0, 255] * 2),
        ([1, 3, 2, 2], [255, 0, 255, 0, 0, 0, 0, 0, 0, 255, 0, 255]),
        ([1, 2, 2, 4], [255, 0, 0, 255, 0, 0, 255, 255] * 2),
        ([1, 2, 2, 1], [76, 29] * 2),
        ([1, 1, 2, 2], [76, 29] * 2),
        ([1, 2, 2], [76, 29] * 2),
    ],
)
def test_channels_are_laid_out_as_the_model_asks(run, shape, expected):
    assert raw(*run(pixels(shape), saved(row((255, 0, 0), (0, 0, 255))))) == expected


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied(run, format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # the left edge is the top
    data = saved(row(0, 255).resize((64, 32), Image.Resampling.NEAREST), format, exif=exif)
    assert [level > 127 for level in raw(*run(pixels([1, 2, 2]), data))] == [False, False, True, True]


def test_transparent_pixels_are_white(run):
    with_alpha, with_key = (
        saved(row((0, 0, 0, 0), (9, 9, 9, 255))),
        saved(row(0, 9).convert("P"), transparency=0),
    )
    assert [raw(outcome) for outcome in run(pixels([1, 2, 2]), with_alpha, with_key)] == [[255, 9] * 2] * 2


def test_sixteen_bit_grey_is_scaled_not_clipped(run):
    data = saved(row(300, 32768, dtype="uint16"))
    assert raw(*run(model(tflite([1, 2, 2])), data)) == pytest.approx([300 / 65535, 32768 / 65535] * 2)


@pytest.mark.parametrize(
    ("dtype", "quantization", "pixel_range", "expected"),
    [
        ("float32", None, None, [0, 0.2, 1]),
        ("float32", None, (-1, 1), [-1, -0.6, 1]),
        ("int8", (1 / 255, -128), None, [-128, -77, 127]),
        ("int8", (1 / 127.5, -1), None, [-128, -77, 127]),
        ("uint8", (1 / 128, 128), None, [0, 51, 255]),
        ("int8", (0.8 / 255, -128), None, [-128, -64, 127]),
        ("int8", (1 / 127, 0), (0, 1), [0, 25, 127]),
        ("int16", (1 / 32767, 0), None, [0, 6553, 32767]),
    ],
)
def test_pixel_range_says_what_black_and_white_stand_for(run, dtype, quantization, pixel_range, expected):
    program = model(tflite([1, 2, 3], dtype, quantization), pixel_range=pixel_range)
    assert raw(*run(program, saved(row(0, 51, 255)))) == pytest.approx(expected * 2)


@pytest.mark.parametrize("pixel_range", [(0, 255), (-1, 1), (255, 0)])
def test_pixel_range_that_the_model_would_clip_is_refused(run, pixel_range):
    with pytest.raises(LoadError, match="runs from 0 to 1, so most of --pixel-range"):
        run(model(tflite([1, 2, 3], "int8", (1 / 255, -128)), pixel_range=pixel_range), saved(row(0, 1, 2)))


def test_twelve_megapixel_photo_fits_in_little_memory(run):
    photo = Image.open(io.BytesIO(sample("vww/person.png"))).resize((4000, 3000)).convert("RGB")
    (outcome,) = run(real_model("vww", memory_mb=32), saved(photo, "JPEG"))
    assert outcome.label == "person"


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_image_too_large_for_the_memory_limit_is_not_called_damaged(run, format):
    program = model(tflite([1, 2, 2], "uint8"), memory_mb=4)
    (outcome,) = run(program, saved(Image.new("RGB", (2000, 1500)), format))
    assert outcome.fault == "memory"


def test_unusable_images_are_explained(run):
    whole = saved(Image.effect_noise((64, 64), 50))
    huge, floats = saved(Image.new("1", (8100, 8100))), saved(Image.new("F", (2, 2)), "TIFF")
    outcomes = run(pixels([1, 2, 2]), whole[:500], huge, floats) + run(pixels([1, 784]), whole)
    causes = ["damaged", "64 million pixels", "white is unknown", "the model takes uint8 [1, 784]"]
    for outcome, cause in zip(outcomes, causes, strict=True):
        assert outcome.fault == "bad_input"
        assert cause in outcome.error
