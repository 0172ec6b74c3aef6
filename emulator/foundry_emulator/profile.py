"""Turns what the public contract leaves open into settings. docs/fidelity.md gives the standing of each."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from .errors import EmulatorError, invalid

MAX_SETTINGS_BYTES = 1_048_576

# The service is reported to behave so. These are not the defaults, which let tests use ids of their own.
_REPORTED = {"unseen_conversation": "error", "malformed_id": "refused", "null_item_id": "refused"}


class Profile(BaseModel):
    """A profile gives one answer to each question that the service's contract leaves open.

    Each keyword argument is a setting of docs/fidelity.md, and the defaults are the `hosted` profile.
    An unknown setting or a wrong value raises pydantic's `ValidationError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    # All but the last list by creation time, and name what breaks a tie.
    order: Literal["arbitrary", "key-hash", "arrival", "reversed", "scrambled"] = "arbitrary"
    cursor: Literal["key", "id"] = "key"
    vanished_cursor: Literal["error", "empty"] = "error"
    before: Literal["adjacent", "first"] = "adjacent"
    replace_moves: bool = False
    listing_lag_seconds: int = Field(default=0, ge=0, le=86_400)
    max_page_size: int = Field(default=100, ge=1, le=100)
    short_pages: bool = False
    tag_filter: Literal["exact", "loose"] = "exact"
    empty_tag_filter: Literal["exact", "ignored"] = "exact"
    listed_tags: Literal["all", "null", "partial"] = "all"
    absent_store_listing: Literal[404, 400] = 404
    user_header: Literal["honoured", "ignored"] = "honoured"

    max_key_length: PositiveInt = 128
    max_value_bytes: PositiveInt = 1_048_576
    max_tags: PositiveInt = 16
    max_tag_length: PositiveInt = 256
    long_store_names: bool = False

    # For Responses storage.
    unseen_conversation: Literal["empty", "error"] = "empty"
    malformed_id: Literal["accepted", "refused"] = "accepted"
    null_item_id: Literal["accepted", "refused"] = "accepted"
    unknown_item_cursor: Literal["error", "ignored"] = "error"
    missing_call_id: Literal["accepted", "refused"] = "accepted"
    unknown_call_id: Literal["accepted", "refused"] = "accepted"
    response_ttl_seconds: Literal[-1] | Annotated[int, Field(ge=1, le=2**31 - 1)] = -1
    max_response_bytes: PositiveInt = 16 << 20

    @classmethod
    def load(cls, name_or_file: str | os.PathLike[str]) -> "Profile":
        """Return the built-in profile of this name, or read the TOML file of settings at this path.

        Raises `EmulatorError` if it is neither, or if the file holds a wrong setting.
        """
        if isinstance(name_or_file, str) and name_or_file in PROFILES:
            return PROFILES[name_or_file]
        path = Path(name_or_file)
        if not path.is_file():
            raise EmulatorError(f"Profile {str(path)!r} is neither a file nor one of {', '.join(PROFILES)}.")
        try:
            return cls.model_validate(read_toml(path))
        except ValidationError as error:
            raise invalid(str(path), error) from None

    def but(self, **settings: Any) -> Self:
        """Return a copy with these settings changed. Raises `EmulatorError` for a wrong one."""
        try:
            return self.model_validate(self.model_dump(exclude_unset=True) | settings)
        except ValidationError as error:
            raise invalid("Profile", error) from None

    def relaxed(self) -> Self:
        """Return a copy with limits on size that ordinary use never meets."""
        return self.but(
            max_key_length=4096,
            max_value_bytes=128 << 20,
            max_tags=256,
            max_tag_length=4096,
            max_response_bytes=128 << 20,
        )


def with_defaults(profile: Profile, **settings: Any) -> Profile:
    """Return the profile with those of these settings that its author has not chosen."""
    return profile.but(**{name: settings[name] for name in settings.keys() - profile.model_fields_set})


def at_front_door(profile: Profile) -> Profile:
    """Return the profile for a turn that came through the platform's front door."""
    return with_defaults(profile, **_REPORTED)


PROFILES = {
    "hosted": Profile(),
    "sdk-files": Profile(order="key-hash", cursor="id", vanished_cursor="empty", before="first"),
    "insertion": Profile(order="arrival"),
    "reversed": Profile(order="reversed"),
    "hostile": Profile(order="scrambled", short_pages=True, tag_filter="loose"),
}


def read_toml(path: Path) -> dict[str, Any]:
    """Read a file of settings, with or without a byte order mark, or raise `EmulatorError`."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise ValueError(f"larger than {MAX_SETTINGS_BYTES} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise EmulatorError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
