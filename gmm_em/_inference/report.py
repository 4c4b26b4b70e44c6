"""Lines of text around a table, for a terminal or a notebook."""

import math
from abc import ABC, abstractmethod
from html import escape
from itertools import zip_longest
from typing import Any

type Parts = tuple[list[str], list[list[str]], list[str]]


class Report(ABC):
    """A record that prints as a table in a terminal, and as HTML in a notebook."""

    @abstractmethod
    def _parts(self) -> Parts:
        """The lines above the table, its cells, and the lines below."""

    def __repr__(self) -> str:
        return _as_text(*self._parts())

    def _repr_html_(self) -> str:
        return _as_html(*self._parts())


def rounded(value: float, deviation: float) -> str:
    """To the place of the deviation's third digit."""
    if math.isnan(value):
        return ""
    places = 2 - math.floor(math.log10(deviation)) if 0 < deviation < math.inf else math.inf
    if not -9 <= places <= 6:
        return f"{value:.6g}"
    return f"{value:z{',' if abs(value) >= 1e4 else ''}.{max(places, 0)}f}"  # A year gets no comma.


def with_deviation(mean: float, deviation: float) -> str:
    return (
        "" if math.isnan(mean) else f"{rounded(mean, deviation)} ({rounded(deviation, deviation)})"
    )


def as_written(level: Any) -> Any:
    """A column of whole numbers turns into floats if it has a gap."""
    return int(level) if isinstance(level, float) and level.is_integer() else level


def outcome_names(n_components: int, n_outcomes: int) -> list[str]:
    return [*map(str, range(n_components)), "noise"][:n_outcomes]


def _as_text(above: list[str], table: list[list[str]], below: list[str]) -> str:
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    lines = (
        "  ".join(
            [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=False)]
        ).rstrip()
        for name, *cells in table
    )
    return "\n\n".join("\n".join(part) for part in (above, list(lines), below) if part)


def _as_html(above: list[str], table: list[list[str]], below: list[str]) -> str:
    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    head, *lines = table
    body = "".join(f"<tr>{tagged('th', line[:1])}{tagged('td', line[1:])}</tr>" for line in lines)
    grid = f"<table><thead><tr>{tagged('th', head)}</tr></thead><tbody>{body}</tbody></table>"
    return f"<div>{tagged('p', above)}{grid}{tagged('p', below)}</div>"
