"""Lines of text around a table, for a terminal or a notebook."""

import math
from html import escape
from itertools import zip_longest


def with_deviation(mean: float, deviation: float) -> str:
    """Both to the place of the deviation's third digit."""
    places = 2 - math.floor(math.log10(deviation))
    if not -9 <= places <= 6:
        return f"{mean:.6g} ({deviation:.3g})"
    style = f"{',' if abs(mean) >= 1e4 else ''}.{max(places, 0)}f"  # A year gets no comma.
    return f"{mean:{style}} ({deviation:{style}})"


def as_text(above: list[str], table: list[list[str]], below: list[str]) -> str:
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    lines = (
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=False)])
        for name, *cells in table
    )
    return "\n\n".join("\n".join(part) for part in (above, list(lines), below) if part)


def as_html(above: list[str], table: list[list[str]], below: list[str]) -> str:
    def tagged(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    head, *lines = table
    body = "".join(f"<tr>{tagged('th', line[:1])}{tagged('td', line[1:])}</tr>" for line in lines)
    grid = f"<table><thead><tr>{tagged('th', head)}</tr></thead><tbody>{body}</tbody></table>"
    return f"<div>{tagged('p', above)}{grid}{tagged('p', below)}</div>"
