"""Turns a file's bytes into text."""

import math

# Left to choose among all code pages, the library takes short Western tables for Baltic or Big5.
_NARROW = ["utf_8", "cp1252", "utf_16"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def decoded(content: bytes) -> tuple[str, str] | None:
    """The text and its encoding's name, or None if it is neither Unicode nor Windows-1252."""
    import charset_normalizer

    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=_WIDE if b"\0" in content[:4] else _NARROW,
        threshold=math.inf,  # By the standard of prose, every table is a mess.
    )
    match = next((match for match in matches if match.encoding == "utf_8"), matches.best())
    if match is None:
        return None
    return str(match), match.encoding.upper().replace("_", "-").replace("CP", "Windows-")
