"""Texas Instruments' INA219, which measures volts and amps but knows no charge level."""

import time

from agent_neo.hardware.batteries.sample import Sample
from agent_neo.hardware.i2c import I2cChip
from agent_neo.hardware.sections import BatterySection

_CONFIG, _SHUNT, _BUS = 0x00, 0x01, 0x02
_AVERAGING = 0x3FFF  # 32 V and 320 mV ranges, without pause, 128 samples each: a Pi's draw is spiky
_CONVERSION_S = 0.15  # both averages
_SHUNT_STEP_V, _BUS_STEP_V = 10e-6, 4e-3
_SHUNT_STEPS_MAX = 32_000
_NOISE_STEPS = 10  # the chip's own offset


class Ina219:
    def __init__(self, section: BatterySection) -> None:
        self._chip = I2cChip(section.device, section.address)
        self._section = section

    def read(self) -> Sample:
        if self._chip.read_word(_CONFIG) != _AVERAGING:  # it forgets whenever its supply dips
            self._chip.write_word(_CONFIG, _AVERAGING)
            time.sleep(_CONVERSION_S)
        steps = self._chip.read_word(_SHUNT, signed=True)
        if abs(steps) >= _SHUNT_STEPS_MAX:
            raise ValueError("the current is beyond its range, so the shunt is loose or too large")
        volts = (self._chip.read_word(_BUS) >> 3) * _BUS_STEP_V
        if self._section.reversed:  # the chip measures at VIN-, across the shunt from the battery
            volts, steps = volts + steps * _SHUNT_STEP_V, -steps
        amps = steps * _SHUNT_STEP_V / self._section.shunt_ohms
        return Sample(volts=round(volts, 3), amps=amps, charging=steps > _NOISE_STEPS)
