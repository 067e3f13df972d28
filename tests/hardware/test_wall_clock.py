import ctypes
import time

import pytest

from agent_neo.hardware.wall_clock import KernelClock


@pytest.mark.parametrize(("state", "is_set"), [(0, True), (1, True), (5, False), (-1, False)])
def test_kernel_is_only_asked_and_its_maxerror_is_the_bound(state, is_set):
    def adjtimex(pointer):
        longs = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_long))
        assert longs[0] == 0, "any `modes` would change the clock"
        longs[3] = 1_500_000
        return state

    clock = KernelClock()
    clock._adjtimex = adjtimex
    assert clock.read()[1:] == (is_set, 1750)


def test_real_kernel_gives_a_bound_within_its_limit_of_16_s():
    reading = KernelClock().read()
    assert reading.wall_ms == pytest.approx(time.time() * 1000, abs=5000)
    assert 250 <= reading.error_ms <= 16_250
