"""Which nodes can hear each other. They are numbered from 0, row by row."""

from dataclasses import dataclass

Link = tuple[int, int]  # the lower number first

SIDE_MAX = 15  # so that a node's number fits in a byte of its address


@dataclass(frozen=True)
class Grid:
    rows: int
    columns: int

    @classmethod
    def parse(cls, text: str) -> Grid:
        rows, columns = map(int, text.split("x"))
        if not (0 < rows <= SIDE_MAX and 1 < columns <= SIDE_MAX):
            raise ValueError(text)
        return cls(rows, columns)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"

    @property
    def nodes(self) -> range:
        return range(self.rows * self.columns)

    @property
    def links(self) -> list[Link]:
        across = [(node, node + 1) for node in self.nodes if (node + 1) % self.columns]
        return across + [(node, node + self.columns) for node in self.nodes[: -self.columns]]

    @property
    def middle(self) -> int:
        return (self.rows - 1) // 2 * self.columns + (self.columns - 1) // 2

    @property
    def tree(self) -> list[Link]:
        """The middle row, and every column."""
        spine = self.middle // self.columns
        return [(a, b) for a, b in self.links if b - a == self.columns or a // self.columns == spine]

    @property
    def divide(self) -> list[Link]:
        """The links between the left half and the right."""
        return [(a, b) for a, b in self.links if b - a == 1 and b % self.columns == self.columns // 2]

    def links_of(self, node: int) -> list[Link]:
        return [link for link in self.links if node in link]

    def neighbours(self, node: int) -> list[int]:
        return [b if a == node else a for a, b in self.links_of(node)]


def address_of(node: int) -> str:
    return f"10.77.0.{node + 1}"
