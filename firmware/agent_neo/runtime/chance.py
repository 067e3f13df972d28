"""The source of random choices and names, which a simulation swaps for a seeded one. Never for keys."""

import random

source: random.Random = random.SystemRandom()


def token_hex(size_bytes: int) -> str:
    return source.randbytes(size_bytes).hex()
