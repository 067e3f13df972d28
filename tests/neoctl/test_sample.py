from random import Random

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from neoctl.sample import IMAGES, MODEL
from neoctl.sample.sky import LABELS, draw
from neoctl.sample.train import train_model, write_images


def classify(model, pictures, resampling=Image.Resampling.BILINEAR):
    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()
    (given,), (answer,) = interpreter.get_input_details(), interpreter.get_output_details()
    _, height, width, _ = given["shape"]
    labels = MODEL.with_name("labels.txt").read_text().splitlines()
    for picture in pictures:
        assert picture.width > width and picture.height > height
        pixels = np.asarray(picture.resize((width, height), resampling), np.int16)
        interpreter.set_tensor(given["index"], (pixels - 128).astype(np.int8)[None])
        interpreter.invoke()
        yield labels[interpreter.get_tensor(answer["index"]).argmax()]


def accuracy_on_new_pictures(model):
    artist, truth = Random(3), LABELS * 100
    return np.mean(np.array(list(classify(model, (draw(label, artist) for label in truth)))) == truth)


def test_the_model_is_small_and_takes_plain_int8_pixels():
    interpreter = Interpreter(model_path=str(MODEL))
    (given,), (answer,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert MODEL.stat().st_size < 100_000
    assert given["dtype"] == answer["dtype"] == np.int8
    assert given["quantization"] == pytest.approx((1 / 255, -128))


@pytest.mark.parametrize("resampling", Image.Resampling, ids=lambda resampling: resampling.name)
def test_every_sample_image_gets_the_label_in_its_name(resampling):
    paths = sorted(IMAGES.iterdir())
    assert len(paths) == 24
    labels = classify(MODEL.read_bytes(), map(Image.open, paths), resampling)
    assert list(labels) == [path.name.split("-")[0] for path in paths]


def test_the_model_knows_pictures_it_never_saw():
    assert accuracy_on_new_pictures(MODEL.read_bytes()) >= 0.99


def test_a_short_run_of_the_script_makes_a_working_model_and_the_same_files(tmp_path):
    assert accuracy_on_new_pictures(train_model(pictures=1200, steps=800)) >= 0.9
    write_images(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in IMAGES.iterdir()}
