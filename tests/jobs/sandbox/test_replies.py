import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.jobs.sandbox.replies import MALFORMED, TOO_DEEP, checked
from agent_neo.jobs.skill import Outcome, Tensor
from agent_neo.runtime.limits import OUTPUT_NESTING_MAX

frame = msgspec.msgpack.encode


@pytest.mark.parametrize("text", [b"{", b"NaN", b'"\xff"', b"1 2", b'"\\ud800"', b"[1,]", b""])
def test_invalid_json_is_refused(text):
    assert checked(frame(Outcome(json=text)), "python") == MALFORMED


def test_python_skill_cannot_pose_as_a_model():
    forged = Outcome((Tensor("b", b"1"),), "person", b"[1, 2]", error="x")
    assert checked(frame(forged), "python") == Outcome(json=b"[1,2]")


def test_tensor_must_hold_whole_values():
    assert checked(frame(Outcome((Tensor("f", b"123"),))), "model") == MALFORMED


@given(st.binary(), st.sampled_from(["model", "python"]))
def test_any_bytes_become_an_outcome(data, kind):
    outcome = checked(data, kind)
    assert outcome.fault or outcome.json or outcome.tensors


@given(st.text('[]{}"\\a'), st.integers(OUTPUT_NESTING_MAX - 1, OUTPUT_NESTING_MAX + 2))
def test_nesting_is_measured_outside_strings(text, depth):
    nested = text
    for level in range(depth):
        nested = [text, nested] if level % 2 else {text: nested}
    outcome = checked(frame(Outcome(json=json.dumps(nested).encode())), "python")
    assert outcome == TOO_DEEP if depth > OUTPUT_NESTING_MAX else json.loads(outcome.json) == nested
