"""Lets the docstring of an estimator list the parameters and attributes that it inherits."""

import inspect
import re

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_INHERITED = "Parameters", "Attributes"


def with_inherited(own: str, base: str) -> str:
    """`own`, with the entries of `base` after its own in each inherited section."""
    (summary, sections), (_, inherited) = _split(own), _split(base)
    merged = {
        name: "\n".join(each[name] for each in (sections, inherited) if name in each)
        for name in _INHERITED
    }
    merged |= {name: text for name, text in sections.items() if name not in _INHERITED}
    parts = [f"{name}\n{'-' * len(name)}\n{text}" for name, text in merged.items() if text]
    return "\n\n".join([summary, *parts]) + "\n"


def _split(docstring: str) -> tuple[str, dict[str, str]]:
    """The text before the first heading, and the text under each heading."""
    summary, *rest = (part.strip() for part in _HEADING.split(inspect.cleandoc(docstring)))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))
