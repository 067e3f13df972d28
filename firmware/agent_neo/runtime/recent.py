"""A bounded memory of what was used last."""


class Recent[K, V]:
    def __init__(self, size_max: int) -> None:
        self._size_max = size_max
        self._items: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        return self.put(key, self._items[key]) if key in self._items else None

    def items(self) -> list[tuple[K, V]]:
        return list(self._items.items())

    def put(self, key: K, value: V) -> V:
        self._items.pop(key, None)
        self._items[key] = value
        if len(self._items) > self._size_max:
            del self._items[next(iter(self._items))]
        return value
