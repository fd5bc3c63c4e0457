"""Numbers with decimal commas and digit groups."""

import polars as pl

from tensortide.errors import InputError
from tensortide.ingest.cells import as_numbers
from tensortide.ingest.files.evidence import ColumnEvidence, Lines, UnsettledError, first_example

_EXPONENT = r"([eE][-+]?\d+)?$"
_SHAPES = {
    ".": r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?" + _EXPONENT,
    ",": r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?" + _EXPONENT,
}
_GROUPS = {".": ",", ",": "."}
# Skipping these as slips would drop all prices, or all losses.
_DECORATED = r"\d.*[\p{Sc}%]$|^-?\p{Sc}.*\d|^\(.*\d.*\)$|^[\d.,]+-$|^[A-Z]{3} ?\d|\d ?[A-Z]{3}$"


def read_numbers(
    column: pl.Series,
    decimal: str | None,
    point_is_decimal: bool,
    lines: Lines,
    evidence: ColumnEvidence,
) -> pl.Series:
    """Float64. The whole column decides what a comma means. If it cannot, that is an error."""
    if column.dtype != pl.String:
        return as_numbers(column)
    shown = evidence.examples
    if decimal == "." or (decimal is None and point_is_decimal and "," not in shown):
        numbers = as_numbers(column)
        has_others = numbers.null_count() > column.null_count()
        if not has_others or not column.filter(numbers.is_null()).str.contains(r"\d").any():
            if "." not in shown:
                evidence.note(".", column, column.filter(numbers != numbers.floor()), lines)
            return numbers
    texts = column.drop_nulls().unique(maintain_order=True)
    bare = texts.str.normalize("NFKC").str.strip_chars().str.replace("^[−–]", "-")
    if len(decorated := texts.filter(bare.str.contains(_DECORATED))):
        raise InputError(
            f"{first_example(column, decorated, lines)} is more than a number; take the rest off "
            f"with --field, as in \"{column.name}=replace({column.name}, '$', '')\""
        )
    # Twice, since neighbouring matches share a digit.
    for _ in range(2):
        bare = bare.str.replace_all(r"(\d)[\s'’](\d{3})", "$1$2")
    fits = {mark: bare.str.contains(s) & bare.str.contains(r"\d") for mark, s in _SHAPES.items()}

    if decimal is None:
        for mark in fits:
            evidence.note(mark, column, texts.filter(fits[mark] & ~fits[_GROUPS[mark]]), lines)
        doubt = "," if point_is_decimal else "[,.]"
        either = texts.filter(fits["."] & fits[","] & bare.str.contains(doubt))
        if "." in shown and "," in shown:
            raise InputError(
                f"{shown[',']} has a decimal comma, but {shown['.']} a decimal point; mend the "
                "file, or set --decimal to skip the other kind"
            )
        if len(either) and "." not in shown and "," not in shown:
            raise UnsettledError(
                f"{first_example(column, either, lines)} may have decimals or thousands; "
                "set --decimal , or --decimal ."
            )
        decimal = "," if "," in shown else "."

    digits = bare.str.replace_all(_GROUPS[decimal], "", literal=True).str.replace(",", ".")
    # polars would read 1.5 even where only a comma marks decimals.
    others = texts.set(fits[_GROUPS[decimal]], None)
    numbers = as_numbers(digits.zip_with(fits[decimal], others))
    return column.replace_strict(texts, numbers, default=None, return_dtype=pl.Float64)
