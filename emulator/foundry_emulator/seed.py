"""Makes choices that follow from their inputs alone, so the order in which they are made does not matter."""

from hashlib import blake2b


def digest(*inputs: object) -> str:
    return blake2b(ascii(inputs).encode(), digest_size=12).hexdigest()


def fraction(*inputs: object) -> float:
    """Return a number that is evenly spread over [0, 1)."""
    return int(digest(*inputs)[:12], 16) / 16**12
