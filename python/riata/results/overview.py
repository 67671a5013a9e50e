"""The summary of a linear model, which leads with what matters most and stays short."""

from __future__ import annotations

import html
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from riata.results.summary import Summary, as_text

_MOST_INPUTS, _MOST_TERMS, _LARGEST_TERMS = 12, 30, 15
_BAR = "background: #1f77b4; height: 0.9em"


@dataclass(frozen=True, eq=False, repr=False)
class Overview(Summary):
    """Text and HTML show the leading inputs and terms. `to_frame` and `to_latex` have all terms."""

    importances: Mapping[str, float] = field(default_factory=dict)
    shows_terms: bool = True

    def _text(self, limit: int | None) -> str:
        return "\n\n".join(map(str, self._sections()))

    def _repr_html_(self) -> str:
        facts, *rest = self._sections()
        shown = [own._repr_html_() for own in (facts, *rest[bool(self.importances) :])]
        return "\n".join([shown[0], self._bars(), *shown[1:]])

    def _sections(self) -> list[Summary]:
        sections = [Summary(self.title, self.facts)]
        if self.importances:
            names, means = zip(*list(self.importances.items())[:_MOST_INPUTS], strict=True)
            sections.append(Summary("", {}, {"input": names, "importance": means}, self._more()))
        sizes = [np.inf if own is None else abs(own) for own in self.columns["standardised"]]
        rows, note = np.arange(len(sizes)), self.note
        if len(rows) > _MOST_TERMS:
            rows = np.argsort(np.negative(sizes), kind="stable")[:_LARGEST_TERMS]
            note = f"... and {len(sizes) - len(rows):,} smaller terms: to_frame() gives them all."
        columns = {heading: [own[k] for k in rows] for heading, own in self.columns.items()}
        return sections + [Summary("", {}, columns, note)] * (
            self.shows_terms or not self.importances
        )

    def _more(self) -> str:
        hidden = len(self.importances) - _MOST_INPUTS
        more = f"... and {hidden:,} more in importances_. " * (hidden > 0)
        return more + "Importance is the mean size of an input's part in the linear predictor."

    def _bars(self) -> str:
        if not self.importances:
            return ""
        largest = max(self.importances.values()) or 1
        rows = (
            f'<tr><td style="text-align: left">{html.escape(as_text(name))}</td><td>{size:.3g}</td>'
            f'<td><div style="{_BAR}; width: {12 * size / largest:.2f}em"></div></td></tr>'
            for name, size in list(self.importances.items())[:_MOST_INPUTS]
        )
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>{"".join(rows)}</table>'
            f"<p>{html.escape(self._more())}</p></div>"
        )
