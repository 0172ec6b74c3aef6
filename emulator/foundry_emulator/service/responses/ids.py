"""Makes and recognises ids of the platform's form.

Such an id has a prefix, an underscore, a partition key of 18 characters, and 32 random characters.
"""

import re
import secrets

_ID = re.compile(r"[a-zA-Z]+_(?:(?P<partition>[a-zA-Z0-9]{18})[a-zA-Z0-9]{32}|[a-zA-Z0-9]{48})")


def is_well_formed(text: str) -> bool:
    """Tell whether the text is an id of this form, or of the older one with 48 characters."""
    return bool(_ID.fullmatch(text))


def new_id(prefix: str, beside: str = "") -> str:
    """Make an id in the partition of the id `beside`, by which hosts tell that the two belong together."""
    other = _ID.fullmatch(beside)
    partition = (other and other["partition"]) or f"{secrets.token_hex(8)}00"
    return f"{prefix}_{partition}{secrets.token_hex(16)}"
