"""Reading the kernel's one-value files."""

from pathlib import Path

VALUE_MAX = 1e18
_VALUE_CHARS_MAX = 4096  # a sysfs file's most; a device named by mistake may never end


def read_number(path: Path, lowest: float, highest: float) -> float:
    """Raises ValueError for anything outside the range, since a failing sensor often answers with junk."""
    with path.open(encoding="ascii", errors="replace") as file:
        text = file.read(_VALUE_CHARS_MAX).strip()
    try:
        if lowest <= (number := float(text)) <= highest:
            return number
    except ValueError:
        pass
    raise ValueError(f"{path} holds {text[:20]!r}, not a number from {lowest} to {highest}")


def read_optional(path: Path) -> str | None:
    try:
        return path.read_text("ascii", errors="replace").strip()
    except OSError:  # a driver may also publish a file and then answer ENODATA
        return None
