"""The demo's model and images. `python -m neoctl.sample.train` makes them."""

from pathlib import Path

MODEL = Path(__file__).with_name("sky.tflite")
IMAGES = Path(__file__).with_name("images")
