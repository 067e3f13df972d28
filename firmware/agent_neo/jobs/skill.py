"""What goes into the sandbox and what comes out. Hosts import this too, so it needs no numpy."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

SkillKind = Literal["model", "python"]

#: `bad_input` is the file's fault. The rest say something about the skill on this node.
Fault = Literal["bad_input", "crashed", "cpu", "timeout", "memory", "forbidden", "bad_output"]


class Skill(Struct, frozen=True, omit_defaults=True):
    kind: SkillKind
    name: str  # the file's name, for messages only
    code: str  # CID of the model or module
    code_bytes: Annotated[int, Meta(ge=0)]
    labels: str | None = None  # CID of UTF-8 text, one label a line
    pixel_range: tuple[float, float] | None = None  # what black and white stand for


class Limits(Struct, frozen=True):
    """What one input may use."""

    cpu_seconds: float = 10.0
    memory_mb: int = 256

    @property
    def wall_seconds(self) -> float:
        """Room to use the CPU allowance on a busy board, and still an end to a skill that sleeps."""
        return 2 * self.cpu_seconds + 2


class Tensor(Struct, frozen=True, array_like=True):
    """A model's output as it left the model: an int8 score costs one byte on the wire and on flash."""

    format: Literal["b", "B", "h", "H", "i", "I", "q", "Q", "e", "f", "d", "?"]  # as in `struct`
    data: bytes  # little-endian
    scale: float = 0.0  # 0 when not quantized
    zero_point: int = 0


class Outcome(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What one input gave: a model's tensors, a Python skill's value as JSON, or a fault."""

    tensors: tuple[Tensor, ...] = ()
    label: str | None = None
    json: bytes | None = None
    fault: Fault | None = None
    error: str | None = None  # the cause alone; whoever shows it adds the input's name


class Usage(Struct, frozen=True):
    """What a run of inputs cost, as the kernel counted it."""

    cpu_s: float
    wall_s: float
    peak_bytes: int
    load_cpu_s: float = 0.0  # the part of `cpu_s` that went on loading the skill
