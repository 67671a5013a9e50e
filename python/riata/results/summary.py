"""A titled table with facts above it, as text, HTML, LaTeX or a data frame."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS_ECHOED = 100
_ALIGNMENTS = {"l": "left", "c": "center", "r": "right"}
_PADDINGS = {"l": str.ljust, "c": str.center, "r": str.rjust}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # Bare, these would be read as arguments of the line break before them.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """`columns` maps each heading to its values, and its first entry labels the rows.

    A prompt or a notebook echoes the first 100 rows. `print`, `to_frame` and `to_latex` give all.
    """

    title: str
    facts: Mapping[str, Any]
    columns: Mapping[str, Any] = field(default_factory=dict)
    note: str = ""

    def __str__(self) -> str:
        return self._text(None)

    def __repr__(self) -> str:
        return self._text(_MOST_ROWS_ECHOED)

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str, sides: str) -> str:
            cells = (
                f'<{tag} style="text-align: {_ALIGNMENTS[side]}">{html.escape(text)}</{tag}>'
                for text, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        rows, sides = self._rows(_MOST_ROWS_ECHOED), self._sides()
        parts = [
            # These classes stop a notebook from typesetting a name such as $a_1$.
            '<div class="tex2jax_ignore mathjax_ignore">',
            f"<p><strong>{html.escape(self.title)}</strong></p>" * bool(self.title),
            f"<table>{''.join(line(fact, 'td', 'll') for fact in self._facts())}</table>",
        ]
        if rows:
            parts += [f"<table><thead>{line(rows[0], 'th', sides)}</thead><tbody>"]
            parts += [*(line(row, "td", sides) for row in rows[1:]), "</tbody></table>"]
        parts += [f"<p>{html.escape(note)}</p>" for note in self._notes(_MOST_ROWS_ECHOED)]
        return "\n".join([*parts, "</div>"])

    def to_frame(self) -> pd.DataFrame:
        """The table as a pandas frame, unrounded, with the facts in its `attrs`."""
        import pandas as pd

        frame = pd.DataFrame(dict(self.columns))
        frame = frame.set_index(frame.columns[0]) if self.columns else frame
        frame.attrs.update(self.facts)
        return frame

    def to_latex(self) -> str:
        """A `tabular` environment that needs no package. The facts follow the table."""
        sides = self._sides() or "l"

        def across(text: str) -> str:
            return rf"\multicolumn{{{len(sides)}}}{{l}}{{{as_latex(text)}}} \\"

        rows = [
            " & ".join(
                as_latex(text) if side == "l" or not place else as_latex(text).replace("-", "$-$")
                for text, side in zip(row, sides, strict=True)
            )
            + r" \\"
            for place, row in enumerate(self._rows(None))
        ]
        lines = [rf"\begin{{tabular}}{{{sides}}}", across(self.title), r"\hline"]
        lines += [rows[0], r"\hline", *rows[1:], r"\hline"] if rows else []
        lines += [across(f"{name}: {value}") for name, value in self._facts()]
        lines += [across(line) for note in self._notes(None) for line in textwrap.wrap(note, 60)]
        return "\n".join([*lines, r"\end{tabular}"])

    def _text(self, limit: int | None) -> str:
        table = _aligned(self._rows(limit), self._sides())
        for place in sorted(self._rules(), reverse=True) if table else ():
            table.insert(place, "-" * max(map(len, table)))
        notes = [line for note in self._notes(limit) for line in textwrap.wrap(note, 88)]
        blocks = [[self.title] * bool(self.title) + [*_aligned(self._facts(), "ll")], table, notes]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _facts(self) -> list[list[str]]:
        return [[as_text(name), as_text(value)] for name, value in self.facts.items()]

    def _rows(self, limit: int | None) -> list[list[str]]:
        """The headings and then the rows, as text."""
        columns = ([heading, *values[:limit]] for heading, values in self.columns.items())
        return [list(map(as_text, row)) for row in zip(*columns, strict=True)]

    def _sides(self) -> str:
        """For each column, "l" if it holds text and "r" if it holds numbers."""
        return "".join(
            "l" if not place or any(isinstance(value, str) for value in values) else "r"
            for place, values in enumerate(self.columns.values())
        )

    def _rules(self) -> set[int]:
        """The lines of the table, its headings included, that have a rule above them."""
        return {1}

    def _notes(self, limit: int | None) -> list[str]:
        n_rows = max(map(len, self.columns.values()), default=0)
        hidden = 0 if limit is None else n_rows - limit
        more = f"... and {hidden:,} more rows: print() and to_frame() give all of them."
        return [more] * (hidden > 0) + [self.note] * bool(self.note)


def as_text(value: object) -> str:
    """A value on one line. Control characters, which could rewrite a terminal, are spelt out."""
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.5g}"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], str(value))


def _aligned(rows: list[list[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            _PADDINGS[side](text, width)
            for text, width, side in zip(row, widths, sides, strict=True)
        ).rstrip()
        for row in rows
    ]


def as_latex(text: str) -> str:
    # TeX would join a run of hyphens, or of quotes, into one sign.
    return re.sub(r"([-',])(?=\1)", r"\1{}", text.translate(_LATEX))
