import numpy as np
import pytest

from agent_neo.brain.network import Network

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
XOR = np.array([[0], [1], [1], [0]], np.float32)


def trained(rows, targets, head="sigmoid", seed=0, importance=None):
    rng = np.random.default_rng(seed)
    network = Network.untrained((rows.shape[1], 16, targets.shape[1]), head, rng)
    network.train(rows, targets, rng, steps=800, rate=0.03, importance=importance)
    return network


@pytest.mark.parametrize(("head", "targets"), [("sigmoid", XOR), ("softmax", np.hstack([XOR, 1 - XOR]))])
def test_it_learns_what_no_straight_line_divides(head, targets):
    assert trained(CORNERS, targets, head).predict(CORNERS) == pytest.approx(targets, abs=0.05)


def test_the_seed_decides_the_weights():
    first, again, other = (trained(CORNERS, XOR, seed=seed).layers[0].weights for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_rows_that_disagree_are_weighed_by_importance():
    rows = np.ones((2, 1), np.float32)
    network = trained(rows, np.array([[1], [0]], np.float32), importance=[4, 1])
    assert network.predict(rows[:1]).item() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("head", ["sigmoid", "softmax"])
def test_gradients_are_the_slope_of_the_cross_entropy(head):
    rng = np.random.default_rng(0)
    network = Network.untrained((3, 6, 5, 2), head, rng)
    rows, targets = rng.normal(size=(8, 3)), np.eye(2)[rng.integers(2, size=8)]

    def loss():
        chances = network.predict(rows)
        misses = (1 - targets) * np.log(1 - chances) if head == "sigmoid" else 0
        return -(targets * np.log(chances) + misses).sum() / len(rows)

    for layer in network.layers:
        layer.biases[:] = 0.1  # off the kink of the ReLU, where there is no one slope
    for layer, slopes in zip(network.layers, network.gradients(rows, targets), strict=True):
        for array, slope in zip(layer, slopes, strict=True):
            for place in np.ndindex(array.shape):
                before = loss()
                array[place] += 1e-4
                assert (loss() - before) / 1e-4 == pytest.approx(slope[place], abs=0.005)
                array[place] -= 1e-4


@pytest.mark.parametrize("head", ["sigmoid", "softmax"])
def test_huge_inputs_do_not_overflow(head):
    network = Network.untrained((2, 8, 3), head, np.random.default_rng(0))
    with np.errstate(over="raise", invalid="raise"):
        chances = network.predict(CORNERS * 1e6)
    assert ((chances >= 0) & (chances <= 1)).all()
