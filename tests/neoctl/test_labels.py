"""From a labels.txt on the host to the label that a node gives."""

import numpy as np
import pytest

from agent_neo.blobs.store import BlobStore
from agent_neo.jobs.sandbox.labels import Labels
from agent_neo.jobs.sandbox.port import Port
from agent_neo.jobs.sandbox.wire import Failure
from agent_neo.runtime.errors import BadInput
from neoctl.skills import store_skill

BIRDS = ["blue tit", "mésange", "wren"]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "birds.tflite").write_bytes(b"only a node parses this")
    return tmp_path / "birds.tflite"


def labels_given(model, content, outputs, name="labels.txt"):
    model.with_name(name).write_bytes(content)
    blobs = BlobStore(model.parent)
    port = Port(0, outputs[0].shape, outputs[0].shape, outputs.dtype, None, 0.0, 0)
    labels = Labels(blobs.read(store_skill(blobs, model, None, None).labels), port)
    return [labels.choose(output) for output in outputs]


@pytest.mark.parametrize("outputs", [np.eye(3), np.array([[0], [1], [2]])], ids=["scores", "class number"])
@pytest.mark.parametrize(
    "text",
    [
        "blue tit\nmésange\nwren",
        "\ufeffblue tit\r\nmésange\r\nwren\r\n",
        "blue tit\rmésange\rwren\r",
        " blue tit \r\nmésange\t\nwren\n  \n\n",
    ],
)
def test_labels_read_the_same_however_they_were_saved(model, text, outputs):
    assert labels_given(model, text.encode(), outputs, "Labels.TXT") == BIRDS


def test_only_a_line_end_separates_labels(model):
    assert labels_given(model, "blue\u2028tit\nwren".encode(), np.array([[1]])) == ["wren"]


def test_blank_lines_are_spacing_when_the_names_fit_the_scores(model):
    assert labels_given(model, "\nblue tit\n\nmésange\n\nwren\n".encode(), np.eye(3)) == BIRDS


def test_blank_line_is_a_class_with_no_name_when_the_lines_fit_the_scores(model):
    assert labels_given(model, b"\nblue tit\nwren\n", np.eye(3)) == [None, "blue tit", "wren"]
    assert labels_given(model, b"\nwren\n", np.array([[0.1], [0.9]])) == [None, "wren"]


def test_blank_line_that_could_shift_class_numbers_is_named(model):
    with pytest.raises(Failure) as refusal:
        labels_given(model, b"blue tit\n\nwren\nrobin\n", np.array([[2]]))
    assert "Line 2 is blank" in refusal.value.cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b" \r\n\r\n", "has no labels"),
        ("mésange".encode("cp1252"), "not UTF-8"),
        ("wren".encode("utf-16"), "not UTF-8"),
    ],
)
def test_file_that_cannot_be_read_is_named_with_the_cause(model, content, cause):
    with pytest.raises(BadInput, match=rf"labels\.txt.*{cause}"):
        labels_given(model, content, np.eye(3))


@pytest.mark.parametrize("text", ["-1,1", "-1, 1", "-1..1", "-1 .. 1", "-1.0:1.0", " -1 1 "])
def test_pixel_range_is_read_as_people_type_it(model, text):
    assert store_skill(BlobStore(model.parent), model, None, text).pixel_range == (-1, 1)


@pytest.mark.parametrize("text", ["", "0...1", "0-255", "0,0,1,0", "1,1", "0,nan"])
def test_pixel_range_that_could_be_misread_is_refused(model, text):
    with pytest.raises(BadInput, match="such as 0,1"):
        store_skill(BlobStore(model.parent), model, None, text)
