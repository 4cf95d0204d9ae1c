"""Making other people's text safe to show, in a terminal or on a page."""

import re

# Control codes drive terminals, direction overrides disguise code, and surrogates have no UTF-8.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN = b"\t\n" + bytes(range(0x20, 0x7F))


def showable(text: str) -> str:
    """Writes characters that must not be shown as their escapes."""
    # Nearly all text is plain, and this finds it so ten times sooner than the pattern does.
    if text.isascii() and not text.encode().translate(None, _PLAIN):
        return text
    return _UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
