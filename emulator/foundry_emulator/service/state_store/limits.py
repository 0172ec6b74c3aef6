"""Checks the contract's limits. Lengths are counted in UTF-16 units."""

import re
from collections.abc import Mapping

from ...profile import Profile
from ..wire import Refusal, bad_request

MAX_DESCRIPTION_LENGTH = 1024
LONG_STORE_NAME_LENGTH = 256
HOST_STORE_PREFIX = "langchain_azure_ai.agents.hosting/"
TAG_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def max_body_bytes(profile: Profile) -> int:
    """Return room for the largest value with every byte escaped as \\uXXXX, and for its envelope."""
    tag_bytes = profile.max_tag_length + 80  # With its name and punctuation.
    envelope_bytes = profile.max_tags * tag_bytes + 16_384
    return len("\\uXXXX") * (profile.max_value_bytes + envelope_bytes)


def check_length(param: str, text: str, most: int, *, least: int = 0) -> None:
    """Refuse text that is too short or too long. An emoji counts as two characters."""
    utf16_units = len(text.encode("utf-16-le")) // 2
    if not least <= utf16_units <= most:
        raise bad_request(param, f"must have {least} to {most} characters")


def check_name(name: str, profile: Profile) -> None:
    """Refuse a store's name that is empty or too long."""
    may_be_long = profile.long_store_names
    if "long_store_names" not in profile.model_fields_set:
        # LangGraph's stock host sends a name past the documented limit in every turn that has a user.
        may_be_long = name.startswith(HOST_STORE_PREFIX)
    most = max(profile.max_key_length, LONG_STORE_NAME_LENGTH if may_be_long else 0)
    check_length("name", name, most, least=1)


def check_key(key: str, profile: Profile) -> None:
    """Refuse a key that is empty or too long."""
    check_length("key", key, profile.max_key_length, least=1)


def check_tag_names(tags: Mapping[str, str], profile: Profile) -> None:
    """Refuse too many tags, or a name that a tag cannot have."""
    if len(tags) > profile.max_tags:
        raise bad_request("tags", f"at most {profile.max_tags} are allowed")
    if not all(map(TAG_NAME.fullmatch, tags)):
        raise bad_request("tags", "a name must have 1 to 64 of a-z, A-Z, 0-9, '_', '.' and '-'")


def check_tags(tags: Mapping[str, str], profile: Profile) -> None:
    """Refuse tags that cannot be stored, for their names or their values."""
    check_tag_names(tags, profile)
    for name, value in tags.items():
        if 2 * len(value) > profile.max_tag_length:  # No character takes more than two units.
            check_length(f"tags.{name}", value, profile.max_tag_length)


def check_item(key: str, tags: Mapping[str, str], value_json: str, profile: Profile) -> None:
    """Refuse an item whose key, tags or value is past a limit."""
    check_key(key, profile)
    check_tags(tags, profile)
    if len(value_json.encode()) > profile.max_value_bytes:
        raise value_too_large(profile)


def value_too_large(profile: Profile) -> Refusal:
    """Return the 400 for a value that is past the limit."""
    return bad_request("value", f"must serialize to at most {profile.max_value_bytes} bytes")
