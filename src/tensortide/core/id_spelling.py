"""One spelling for each id, however the programs on its way have written it."""

import re
import unicodedata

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


def may_need_respelling(joined: str) -> bool:
    """A quick test of many ids, joined by commas."""
    return not (joined.isascii() and joined.isprintable()) or " " in joined or ".0" in joined


def findable_as(stored: list[str]) -> list[str]:
    """Stored ids as they are spelled today. Format 1 kept them as they came.

    Of several spellings of one id, today's keeps it, or else the first.
    """
    if not may_need_respelling(",".join(stored)):
        return stored
    taken, result = set(stored), []
    for text in stored:
        spelled = respell(text)
        result.append(text if spelled in taken else spelled)
        taken.add(spelled)
    return result
