"""Maxim's Li-ion gauges: the MAX17040 and MAX17048, and their two-cell twins."""

from agent_neo.hardware.batteries.sample import Sample
from agent_neo.hardware.i2c import I2cChip
from agent_neo.hardware.sections import BatterySection

_ADDRESS = 0x36
_VCELL, _SOC, _CRATE = 0x02, 0x04, 0x16
_VCELL_STEP_V = 78.125e-6  # the 17040 leaves four bits empty, which makes its 1.25 mV the same scale


class Max17040:
    def __init__(self, section: BatterySection) -> None:
        self._chip = I2cChip(section.device, _ADDRESS)
        self._cells = section.cells or 1
        self._tells_rate = section.driver == "max17048"

    def read(self) -> Sample:
        return Sample(
            pct=self._chip.read_word(_SOC) / 256,
            volts=round(self._chip.read_word(_VCELL) * _VCELL_STEP_V * self._cells, 4),
            charging=self._tells_rate and self._chip.read_word(_CRATE, signed=True) > 0,
        )
