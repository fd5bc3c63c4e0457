"""Numbers with decimal commas, digit groups and currency signs."""

import polars as pl

from tensortide.errors import InputError
from tensortide.ingest.files.cells import first_example

_EXPONENT = r"(e[-+]?\d+)?$"
_SHAPES = {
    ".": r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?" + _EXPONENT,
    ",": r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?" + _EXPONENT,
}
_GROUPS = {".": ",", ",": "."}


def plain_numbers(
    column: pl.Series, decimal: str | None, point_is_decimal: bool, first_line: int
) -> pl.Series:
    """A column of text with its numbers as polars reads them. Other cells stay as they are.

    The whole column decides what a comma means. If it cannot, that is an error.
    """
    if column.dtype != pl.String:
        return column
    if decimal != "," and (point_is_decimal or decimal):
        numbers = column.cast(pl.Float64, strict=False)
        if numbers.null_count() == column.null_count():
            return numbers
        if not column.filter(numbers.is_null()).str.contains(r"\d").any():
            return column
    texts = column.drop_nulls().unique(maintain_order=True)
    bare = (
        texts.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(r"\p{Sc}|^\s*(eur|usd|gbp|chf)|(eur|usd|gbp|chf)\s*$", "")
        .str.strip_chars()
        .str.replace_all(r"(\d)[\s'’](\d{3})", "$1$2")
        .str.replace_all(r"(\d)[\s'’](\d{3})", "$1$2")
        .str.replace(r"^\((.*)\)$|^[−–-]\s*(.*)$|^(.*\d)-$", "-$1$2$3")
    )
    percent = bare.str.ends_with("%")
    bare = bare.str.strip_suffix("%").str.strip_chars()
    fits = {mark: bare.str.contains(s) & bare.str.contains(r"\d") for mark, s in _SHAPES.items()}

    if decimal is None:
        only = {mark: texts.filter(fits[mark] & ~fits[_GROUPS[mark]]) for mark in fits}
        doubt = "," if point_is_decimal else "[,.]"
        either = texts.filter(fits["."] & fits[","] & bare.str.contains(doubt))
        if len(only["."]) and len(only[","]):
            raise InputError(
                f"{first_example(column, only[','], first_line)} has a decimal comma, but "
                f"{first_example(column, only['.'], first_line)} a decimal point; mend the file, "
                "or set --decimal to skip the other kind"
            )
        if len(either) and not len(only["."]) and not len(only[","]):
            raise InputError(
                f"{first_example(column, either, first_line)} may have decimals or thousands; "
                "set --decimal , or --decimal ."
            )
        decimal = "," if len(only[","]) else "."

    digits = bare.str.replace_all(_GROUPS[decimal], "", literal=True).str.replace(",", ".")
    numbers = digits.cast(pl.Float64, strict=False)
    numbers = (numbers / 100).zip_with(percent, numbers).cast(pl.String)
    # polars would read 1.5 even where only a comma marks decimals.
    others = ("?" + texts).zip_with(fits[_GROUPS[decimal]], texts)
    return column.replace(texts, numbers.zip_with(fits[decimal], others))
