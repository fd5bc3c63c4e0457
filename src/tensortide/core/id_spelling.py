"""One spelling for each id, however the programs on its way have written it."""

import re
import unicodedata

import numpy as np

_NO_BREAK_SPACES = dict.fromkeys(map(ord, "\u00a0\u2007\u202f"), " ")
_PADDING = re.compile(r"^[\s\u200b\ufeff]+|(?<![\s\u200b\ufeff])[\s\u200b\ufeff]+$")
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)\.0+")


def respell(text: str) -> str:
    """In Unicode's composed form, with plain spaces and none around it; 17850.0 is 17850."""
    if text.isascii():
        text = text.strip()
    else:
        text = _PADDING.sub("", unicodedata.normalize("NFC", text).translate(_NO_BREAK_SPACES))
    whole = _WHOLE_NUMBER.fullmatch(text) if text.endswith("0") else None
    return whole[1] if whole else text


def may_need_respelling(joined: bytes) -> bool:
    """A quick test of many ids in UTF-8, one after the other."""
    codes = np.frombuffer(joined, np.int8)
    return bool(codes.min(initial=127) <= ord(" ")) or (b"." in joined and b".0" in joined)


def findable_as(stored: list[str]) -> list[str]:
    """Stored ids as they are spelled today. Format 1 kept them as they came.

    Of several spellings of one id, today's keeps it, or else the first.
    """
    if not may_need_respelling("".join(stored).encode()):
        return stored
    taken, result = set(stored), []
    for text in stored:
        spelled = respell(text)
        result.append(text if spelled in taken else spelled)
        taken.add(spelled)
    return result
