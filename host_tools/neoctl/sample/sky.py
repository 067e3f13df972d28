"""Draws what a field camera might see of the sky. Positions and sizes are fractions of the picture."""

from collections.abc import Callable
from random import Random

from PIL import Image, ImageDraw

SIDE_PX = 128

Colour = tuple[int, ...]


class _Canvas:
    def __init__(self, rng: Random, zenith: Colour, horizon: Colour) -> None:
        self.rng = rng
        self.exposure = rng.uniform(0.8, 1.1)
        ends = Image.new("RGB", (1, 2), self.vary(zenith))
        ends.putpixel((0, 1), self.vary(horizon))
        self.image = ends.resize((SIDE_PX, SIDE_PX), Image.Resampling.BILINEAR)
        self._pen = ImageDraw.Draw(self.image)

    def vary(self, colour: Colour) -> Colour:
        return tuple(
            min(max(round(part * self.exposure + self.rng.uniform(-10, 10)), 0), 255) for part in colour
        )

    def spot(self) -> tuple[float, float]:
        return self.rng.uniform(0.22, 0.78), self.rng.uniform(0.2, 0.45)

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self._pen.circle((x * SIDE_PX, y * SIDE_PX), radius * SIDE_PX, colour)

    def stroke(self, x: float, y: float, right: float, down: float, colour: Colour) -> None:
        self._pen.line([part * SIDE_PX for part in (x, y, x + right, y + down)], colour, width=2)

    def cloud(self, x: float, y: float, size: float, colour: Colour) -> None:
        for right, down, radius in (
            (-1.1, 0.3, 0.6),
            (-0.4, -0.1, 0.95),
            (0.45, 0.1, 0.8),
            (1.15, 0.35, 0.55),
        ):
            self.disc(x + right * size, y + down * size, radius * size, colour)

    def hills(self, colour: Colour) -> None:
        for x in (0.1, 0.5, 0.9):
            self.disc(x + self.rng.uniform(-0.2, 0.2), self.rng.uniform(1.45, 1.6), 0.7, self.vary(colour))


def _cloud(rng: Random) -> _Canvas:
    canvas = _Canvas(rng, (85, 150, 230), (170, 205, 240))
    for _ in range(rng.randint(1, 3)):
        canvas.cloud(*canvas.spot(), rng.uniform(0.12, 0.19), canvas.vary((245, 245, 250)))
    canvas.hills((80, 145, 70))
    return canvas


def _moon(rng: Random) -> _Canvas:
    canvas = _Canvas(rng, (14, 18, 50), (35, 45, 90))
    for _ in range(rng.randint(8, 25)):
        canvas.disc(rng.random(), rng.random(), 0.006, (220, 220, 235))
    (x, y), radius = canvas.spot(), rng.uniform(0.11, 0.17)
    night = canvas.image.getpixel((0, round(y * SIDE_PX)))
    assert isinstance(night, tuple)
    canvas.disc(x, y, radius, canvas.vary((240, 238, 210)))
    canvas.disc(x + rng.choice((-1, 1)) * rng.uniform(0.5, 0.9) * radius, y, 0.9 * radius, night)
    canvas.hills((18, 38, 30))
    return canvas


def _rain(rng: Random) -> _Canvas:
    canvas = _Canvas(rng, (135, 148, 168), (175, 185, 198))
    canvas.hills((62, 108, 66))
    (x, y), size, wind = canvas.spot(), rng.uniform(0.15, 0.21), rng.uniform(-0.04, 0.04)
    for _ in range(rng.randint(18, 30)):
        canvas.stroke(
            x + rng.uniform(-1.5, 1.5) * size, rng.uniform(y + 0.05, 0.85), wind, 0.08, (55, 95, 190)
        )
    canvas.cloud(x, y, size, canvas.vary((82, 88, 102)))
    return canvas


def _sun(rng: Random) -> _Canvas:
    canvas = _Canvas(rng, (85, 150, 230), (170, 205, 240))
    (x, y), radius, gold = canvas.spot(), rng.uniform(0.1, 0.16), canvas.vary((275, 230, 60))
    canvas.disc(x, y, radius, gold)
    for hour in range(12):
        ray = radius * 1j ** (hour / 3)
        canvas.stroke(x + 1.25 * ray.real, y + 1.25 * ray.imag, ray.real / 2, ray.imag / 2, gold)
    canvas.hills((80, 145, 70))
    return canvas


_SCENES: dict[str, Callable[[Random], _Canvas]] = {"cloud": _cloud, "moon": _moon, "rain": _rain, "sun": _sun}
LABELS = tuple(_SCENES)


def draw(label: str, rng: Random) -> Image.Image:
    return _SCENES[label](rng).image
