"""Programs and inputs for the sandbox's tests."""

import io
import json
import textwrap
from hashlib import sha256

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from agent_neo.jobs.sandbox.pool import Program
from agent_neo.jobs.skill import Limits, Skill
from tests.needs import shared_data


def python(source, *, owner="ada", **limits):
    code = textwrap.dedent(source).lstrip().encode()
    skill = Skill("python", "skill.py", sha256(code).hexdigest(), len(code))
    return Program(owner, skill, Limits(**limits), lambda: [code], lambda: None)


def model(code, *, name="model.tflite", labels=None, pixel_range=None, **limits):
    labels_id = labels and sha256(labels).hexdigest()
    skill = Skill("model", name, sha256(code).hexdigest(), len(code), labels_id, pixel_range)
    return Program("ada", skill, Limits(**limits), lambda: [code[:100], code[100:]], lambda: labels)


def real_model(folder, **options):
    (path,) = shared_data(f"models/{folder}").glob("*.tflite")
    options.setdefault("labels", path.with_name("labels.txt").read_bytes())
    return model(path.read_bytes(), name=path.name, **options)


def sample(relative):
    return shared_data(f"models/{relative}").read_bytes()


def tflite(shape, dtype="float32", quantization=None, *, inputs=1, operators=("SQUEEZE",)):
    """A model with one output for each operator. SQUEEZE shows the values that the model was given."""

    def tensor():
        made = schema.TensorT()
        made.shape, made.shapeSignature = [abs(length) for length in shape], list(shape)
        made.type = getattr(schema.TensorType, dtype.upper())
        if quantization:
            made.quantization = schema.QuantizationParametersT()
            made.quantization.scale, made.quantization.zeroPoint = [quantization[0]], [quantization[1]]
        return made

    graph, whole = schema.SubGraphT(), schema.ModelT()
    graph.tensors = [tensor() for _ in range(inputs + len(operators))]
    graph.inputs, graph.outputs = list(range(inputs)), list(range(inputs, len(graph.tensors)))
    graph.operators, whole.operatorCodes = [], []
    for index, name in enumerate(operators):
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        operator.opcodeIndex, operator.inputs, operator.outputs = index, [0], [inputs + index]
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        graph.operators.append(operator)
        whole.operatorCodes.append(code)
    whole.version, whole.subgraphs, whole.buffers = 3, [graph], [schema.BufferT()]
    builder = flatbuffers.Builder()
    builder.Finish(whole.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def npy(values, dtype=None):
    file = io.BytesIO()
    np.save(file, np.asarray(values, dtype))
    return file.getvalue()


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def raw(outcome, index=0):
    assert outcome.fault is None, outcome.error
    return np.frombuffer(outcome.tensors[index].data, outcome.tensors[index].format).tolist()


def value(outcome):
    assert outcome.fault is None, outcome.error
    return json.loads(outcome.json)


def faults(outcomes):
    return [outcome.fault for outcome in outcomes]
