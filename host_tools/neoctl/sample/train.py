"""Trains the demo's model on pictures that it draws: `python -m neoctl.sample.train`."""

from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from agent_neo.brain.export import Quantization, to_tflite
from agent_neo.brain.network import Floats, Network
from neoctl.sample import IMAGES, MODEL
from neoctl.sample.sky import LABELS, draw

INPUT_SIDE_PX = 16
HIDDEN_WIDTHS = (64, 32)
PIXEL = Quantization(1 / 255, -128)
IMAGES_PER_LABEL = 6
TRAINING_SEED, HELD_OUT_SEED = 1, 2

#: The model meets every one of these in training, so that it does not matter how a node resizes.
FILTERS = tuple(Image.Resampling)


def as_row(picture: Image.Image, resampling: Image.Resampling) -> Floats:
    small = picture.resize((INPUT_SIDE_PX, INPUT_SIDE_PX), resampling)
    return np.asarray(small, np.float32).ravel() / np.float32(255)


def train_model(pictures: int = 12_000, steps: int = 6_000) -> bytes:
    artist, rng = Random(TRAINING_SEED), np.random.default_rng(TRAINING_SEED)
    answers = np.arange(pictures) % len(LABELS)
    rows = np.stack([as_row(draw(LABELS[answer], artist), artist.choice(FILTERS)) for answer in answers])
    network = Network.untrained((rows.shape[1], *HIDDEN_WIDTHS, len(LABELS)), "softmax", rng)
    network.train(rows, np.eye(len(LABELS), dtype=np.float32)[answers], rng, steps=steps, rate=0.002)
    return to_tflite(
        network, rows, input_shape=(1, INPUT_SIDE_PX, INPUT_SIDE_PX, 3), input_quantization=PIXEL
    )


def write_images(folder: Path) -> None:
    artist = Random(HELD_OUT_SEED)
    folder.mkdir(exist_ok=True)
    for label in LABELS:
        for number in range(1, IMAGES_PER_LABEL + 1):
            draw(label, artist).save(folder / f"{label}-{number:02}.png", optimize=True)


def main() -> None:
    size = MODEL.write_bytes(train_model())
    MODEL.with_name("labels.txt").write_text("\n".join(LABELS) + "\n", encoding="utf-8")
    write_images(IMAGES)
    print(f"Wrote {MODEL} ({size:,} bytes), its labels, and {IMAGES}.")


if __name__ == "__main__":
    main()
