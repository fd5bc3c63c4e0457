"""An expression's text, checked and prepared before polars sees it.

polars runs a subquery, which may read files, while it parses. So the text is cut into tokens
first, and whatever could hide a word from this check is refused: comments and unusual quoting.
"""

import re

from tensortide.errors import InputError
from tensortide.ingest.cells import EXACT_INTEGERS

_PART = r'(?:[^\W\d]\w*|"(?:[^"\\]|"")+")'
_TOKEN = re.compile(
    rf"""\s*(
        '(?:[^'\\]|''|\\[^'])*'
        | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w'"])
        | (?>\$?{_PART}(?:\.{_PART})*)(?!['"])
        | (?!--|/\*)(?:<=>|<=|>=|<>|!=|==|\|\||::|!?~\*?|[-+*/%=<>(),\[\]])
    )""",
    re.VERBOSE,
)
_MESSAGE_FIELDS = ("$key", "$timestamp")
# These would make an event depend on files, on other events or on the time of reading.
_REFUSED_WORDS = {"select", "with", "table", "values", "over", "exists"}
_REFUSED_WORDS |= {"current_date", "current_time", "current_timestamp", "localtimestamp"}
_REFUSED_CALLS = {"now", "random", "rand", "count", "columns", "unnest"}
_BEFORE_IDS = {"=", "==", "!=", "<>", "<=>", "(", ",", "when"}
_BEFORE_OPERANDS = {"and", "or", "not", "case", "when", "then", "else", "between", "from", "like"}
_WORDS = {"null", "true", "false", "not", "case", "when", "between", "like", "ilike", "distinct"}
_WORDS |= {"in", "similar", "regexp", "rlike", "array", "both", "leading", "trailing", "interval"}


def split_tokens(text: str) -> list[str]:
    """With each field, such as user, a.b or $key, as one quoted name."""
    tokens, position, text = [], 0, text.strip()
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise InputError(f"cannot read it from {text[position:].strip()[:20]!r} on")
        tokens.append(match[1])
        position = match.end()
    for before, token, after in zip(["(", *tokens], tokens, [*tokens[1:], ""], strict=False):
        word = token.lower()
        if (
            word in _REFUSED_WORDS
            or (word in _REFUSED_CALLS and after == "(")
            or (word == "from" and before == "(")
        ):
            raise InputError(
                f"{token} is not allowed, as an expression sees only its own record; "
                "if it is a field, put it in double quotes"
            )
        if token.isdecimal() and float(token) >= EXACT_INTEGERS and before.lower() in _BEFORE_IDS:
            raise InputError(
                f"{token} has more digits than a number keeps, so it would equal its neighbours; "
                "if it is an id, put it in single quotes"
            )
    around = zip(["(", *tokens], tokens, [*tokens[1:], ""], strict=False)
    return [
        f'"{three[1]}"' if _is_plain_field(*three) else _quoted_path(three[1]) for three in around
    ]


def field_name(token: str) -> str:
    """The field that a token names, if it names one."""
    return token[1:-1].replace('""', '"') if token.startswith('"') else token


def _is_plain_field(before: str, token: str, after: str) -> bool:
    """Unless it is quoted, SQL takes a name such as user or order for a word of its own."""
    is_operand = before.lower() in _BEFORE_OPERANDS or before[-1] in "(,[+-*/%=<>|~"
    is_syntax = after == "(" or after.startswith("'") or after.lower() == "from"
    return token.isidentifier() and is_operand and not is_syntax and token.lower() not in _WORDS


def _quoted_path(token: str) -> str:
    if not re.match(rf"\$?{_PART}", token):
        return token
    parts = list(map(field_name, re.findall(rf"\$?{_PART}", token)))
    if token.startswith("$") and parts[0] not in _MESSAGE_FIELDS:
        raise InputError(f"{parts[0]} is neither $key nor $timestamp")
    if len(parts) == 1 and not token.startswith("$"):
        return token
    return '"' + ".".join(parts).replace('"', '""') + '"'
