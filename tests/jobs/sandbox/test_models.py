import io

import numpy as np
import pytest

from agent_neo.jobs.sandbox.pool import LoadError
from tests.jobs.sandbox.programs import faults, model, npy, raw, real_model, sample, tflite


def test_keyword_model_gives_the_known_scores(run):
    words = ["yes", "no", "silence"]
    outcomes = run(real_model("kws"), *(sample(f"kws/{word}_features.npy") for word in words))
    assert [outcome.label for outcome in outcomes] == words
    assert raw(outcomes[1]) == pytest.approx([-128, -114, -128, 114], abs=3)
    assert (outcomes[1].tensors[0].scale, outcomes[1].tensors[0].zero_point) == (1 / 256, -128)


def test_person_model_gives_the_known_scores(run):
    person, giraffe = run(real_model("vww"), sample("vww/person.png"), sample("vww/no_person.png"))
    assert (person.label, giraffe.label) == ("person", "notperson")
    assert raw(person) + raw(giraffe) == pytest.approx([-93, 93, 57, -57], abs=3)


def test_lstm_forgets_the_input_before(run):
    outcomes = run(real_model("mnist"), *(sample(f"mnist/sample{digit}.png") for digit in range(10)))
    assert [outcome.label for outcome in outcomes] == list("0123456789")


def test_rejected_model_is_explained_once(run):
    with pytest.raises(LoadError) as caught:
        run(real_model("rejected"), b"x")
    assert str(caught.value) == (
        "person_detect.tflite does not load: LiteRT rejects it (quantized_dimension must be in range "
        "[0, 1), was 3; Tensor 33 has invalid quantization parameters)."
    )


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (b"", "not a TensorFlow Lite model"),
        (b"<html>404</html>", "not a TensorFlow Lite model"),
        (tflite([1, 4])[:60], "LiteRT rejects it"),
        (tflite([1, 4], inputs=2), "takes 2 inputs"),
        (tflite([1, 4], "string"), "not plain numbers"),
    ],
    ids=["empty", "html", "cut short", "two inputs", "strings"],
)
def test_unusable_model_is_named_with_its_cause(run, code, cause):
    with pytest.raises(LoadError, match=f"model.tflite does not load: .*{cause}"):
        run(model(code), b"x")


@pytest.mark.parametrize("operator", ["SQUEEZE", "RELU"])
def test_model_too_large_for_its_memory_says_so(run, operator):
    with pytest.raises(LoadError, match="--memory-mb") as caught:
        run(model(tflite([1, 50_000_000], operators=[operator]), memory_mb=32), b"x")
    assert caught.value.fault == "memory"


def test_several_outputs_come_in_order(run):
    (outcome,) = run(model(tflite([1, 2], operators=["NEG", "RELU"]), labels=b"a\nb\n"), npy([-1.0, 2.0]))
    assert (raw(outcome, 0), raw(outcome, 1), outcome.label) == ([1, -2], [0, 2], "a")


def test_equivalent_tensors_give_the_same_result(run):
    steps = np.load(io.BytesIO(sample("kws/no_features.npy")))
    real = (steps.astype(float) + 128) * 0.10171568393707275
    forms = [steps, steps[0], steps[None, ..., None], real, real.astype(">f4")]
    first, *others = run(real_model("kws"), *map(npy, forms))
    assert first.label == "no"
    assert others == [first] * 4


def test_fortran_order_is_honoured(run):
    values = np.asfortranarray(np.arange(6, dtype="float32").reshape(2, 3))
    assert raw(*run(model(tflite([1, 2, 3])), npy(values))) == [0, 1, 2, 3, 4, 5]


def test_floats_are_rounded_and_saturate(run):
    program = model(tflite([1, 4], "int8", (0.5, 10)))
    assert raw(*run(program, npy([0.3, -1.0, 1e9, -np.inf]))) == [11, 8, 127, -128]


def test_plain_integers_are_converted_only_if_they_fit(run):
    fits, overflows = run(model(tflite([1, 2], "int32")), npy([7, -9], "int64"), npy([7, 2**40]))
    assert (raw(fits), overflows.fault) == ([7, -9], "bad_input")


def test_axis_of_any_length_follows_the_tensor(run):
    outcomes = run(model(tflite([1, -1, 2])), npy(np.ones((3, 2))), npy(np.ones((1, 2))), npy(np.ones(3)))
    assert [len(raw(outcome)) for outcome in outcomes[:2]] == [6, 2]
    assert "float32 [1, any, 2]" in outcomes[2].error


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (npy(np.zeros((49, 40), "int8")), "is int8 [49, 40], but the model takes int8 [1, 1960]"),
        (npy(np.zeros((2, 1960), "int8")), "int8 [2, 1960]"),
        (npy(np.zeros(1960, "uint8")), "is uint8 [1960], but the model takes int8"),
        (npy(np.zeros(1960, "int64")), "Save it as int8"),
        (npy([None] * 1960), "is object"),
        (npy(np.full(1960, np.nan)), "NaN"),
        (npy(np.zeros(1960, "int8"))[:-5], "promises 1,960 bytes of data and it holds 1,955"),
        (b"\x93NUMPY\x01\x00\x04\x00{'a(", "header cannot be read"),
        (b"\x93NUMPY", "header cannot be read"),
        (b"RIFF....WAVE", "not a .npy tensor or a readable image"),
        (b"", "empty"),
    ],
    ids=range(11),
)
def test_bad_input_is_explained_and_the_others_finish(run, data, cause):
    good = sample("kws/yes_features.npy")
    outcomes = run(real_model("kws"), good, data, good)
    assert faults(outcomes) == [None, "bad_input", None]
    assert cause in outcomes[1].error


def test_labels_that_do_not_fit_are_refused(run):
    with pytest.raises(LoadError, match="gives 4 scores, but the number of labels is 2"):
        run(real_model("kws", labels=b"yes\nno\n"), b"x")
    with pytest.raises(LoadError, match="needs 2 labels"):
        run(model(tflite([1, 1], operators=["RELU"]), labels=b"cat\n"), npy([0.1]))


def test_one_score_is_the_probability_of_the_second_label(run):
    no, yes, logit = run(model(tflite([1, 1]), labels=b"no\nyes\n"), npy([0.2]), npy([0.9]), npy([-4.0]))
    assert (no.label, yes.label, logit.fault) == ("no", "yes", "bad_output")


def test_one_integer_is_a_class_number(run):
    known, unknown = run(model(tflite([1], "int32"), labels=b"a\nb\nc"), npy([2]), npy([-1]))
    assert (known.label, unknown.fault) == ("c", "bad_output")


def test_nan_scores_have_no_label(run):
    (outcome,) = run(model(tflite([1, 2]), labels=b"a\nb"), npy([1.0, np.nan]))
    assert (outcome.fault, outcome.label) == (None, None)


def test_oversized_output_is_refused(run):
    assert faults(run(model(tflite([1, 300_000])), npy(np.zeros(300_000)))) == ["bad_output"]
