import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.brain.export import Quantization, to_tflite
from agent_neo.brain.network import Network


def random_network(widths, head, seed=0):
    rng = np.random.default_rng(seed)
    network = Network.untrained(widths, head, rng)
    for layer in network.layers:
        layer.biases[:] = rng.normal(0, 0.3, layer.biases.shape)
    return network, rng.random((40, widths[0]), np.float32)


def run(model, tensors, kernels=OpResolverType.AUTO):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    (given,), (answer,) = interpreter.get_input_details(), interpreter.get_output_details()
    outputs = []
    for tensor in tensors:
        interpreter.set_tensor(given["index"], tensor[None])
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(answer["index"]))
    return np.concatenate(outputs)


@given(
    widths=st.lists(st.integers(1, 40), min_size=2, max_size=4),
    head=st.sampled_from(["sigmoid", "softmax"]),
    seed=st.integers(0, 1000),
    kernels=st.sampled_from(list(OpResolverType)),
)
def test_the_interpreter_agrees_with_the_float_network(widths, head, seed, kernels):
    network, rows = random_network(widths, head, seed)
    outputs = run(to_tflite(network, rows, float_io=True), rows, kernels)
    assert outputs.dtype == np.float32
    assert outputs == pytest.approx(network.predict(rows), abs=0.03)


def test_an_image_model_takes_and_gives_int8():
    network, rows = random_network((4 * 5 * 3, 16, 3), "softmax")
    model = to_tflite(network, rows, input_shape=(1, 4, 5, 3), input_quantization=Quantization(1 / 255, -128))
    outputs = run(model, np.rint(rows * 255 - 128).astype(np.int8).reshape(-1, 4, 5, 3))
    assert outputs.dtype == np.int8
    assert (outputs + 128.0) / 256 == pytest.approx(network.predict(rows), abs=0.03)


def test_a_network_of_zero_weights_still_gives_its_biases():
    network, rows = random_network((4, 4, 1), "sigmoid")
    for layer in network.layers:
        layer.weights[:], layer.biases[:] = 0, -2
    outputs = run(to_tflite(network, rows * 0, float_io=True), rows)
    assert outputs == pytest.approx(network.predict(rows), abs=0.01)


def test_the_real_schema_reads_a_model_that_is_int8_throughout():
    data = to_tflite(*random_network((7, 5, 3), "softmax"), float_io=True)
    assert schema.Model.ModelBufferHasIdentifier(data, 0)
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    (graph,) = model.subgraphs
    op, kind = schema.BuiltinOperator, schema.TensorType

    codes = [model.operatorCodes[step.opcodeIndex].builtinCode for step in graph.operators]
    assert codes == [op.QUANTIZE, op.FULLY_CONNECTED, op.FULLY_CONNECTED, op.SOFTMAX, op.DEQUANTIZE]
    _, hidden, last, softmax, _ = graph.operators
    assert hidden.builtinOptions.fusedActivationFunction == schema.ActivationFunctionType.RELU
    assert last.builtinOptions.fusedActivationFunction == schema.ActivationFunctionType.NONE
    assert softmax.builtinOptions.beta == 1

    for dense in (hidden, last):
        assert [graph.tensors[index].type for index in dense.inputs] == [kind.INT8, kind.INT8, kind.INT32]
    floats = [index for index, tensor in enumerate(graph.tensors) if tensor.type == kind.FLOAT32]
    assert floats == [*graph.inputs, *graph.outputs]
    assert [data.index(buffer.data.tobytes()) % 16 for buffer in model.buffers[1:]] == [0] * 4
