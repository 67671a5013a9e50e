"""Runs the benchmarks behind docs/performance.md, and writes their tables into it.

    python benches/figures.py [SECTION ...] [--also PYTHON]

A section's table goes between the lines `<!-- figures: SECTION -->` and `<!-- end -->`. By default
every section that the page has is run. `--also` names a second Python to look for peers in.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
SECTIONS = {
    "headline": "lasso.py headline --seeds 1 2 3",
    "wider": "lasso.py wider",
    "defaults": "defaults.py",
    "estimators": "estimators.py",
    "losses": "losses.py",
    "alo-cost": "leave_one_out.py cost",
    "alo-choices": "leave_one_out.py choices",
    "interfaces": "interfaces.py",
    "memory": "memory.py",
    "scaling": "scaling.py",
    "many-terms": "many_terms.py",
    "census": "census.py",
    "kernels": "kernels.py kernels",
    "threads": "kernels.py threads",
    "start-up": "start_up.py",
}
TAKE_ALSO = "estimators", "losses"


def place_of(section: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- figures: {section} -->\n)(?:(?!<!--).)*(?=<!-- end -->)", re.S)


def measure(section: str, also: str | None) -> str:
    script, *arguments = SECTIONS[section].split()
    arguments += ["--also", also] if also and section in TAKE_ALSO else []
    return subprocess.check_output([sys.executable, FOLDER / script, *arguments], text=True)


def draw(table: str, path: Path) -> None:
    """The ratios of the headline table, as bars."""
    import matplotlib.pyplot as plt

    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    ratios = {f"{r[0]} ({r[4]})": float(r[7].partition("x")[0]) for r in rows if len(r) == 8}
    names = sorted(ratios, key=ratios.get)
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    axes.bar_label(axes.barh(names, [ratios[name] for name in names]), fmt=" %.3gx")
    label = "times faster than the fastest peer, on the worst of three seeds"
    axes.set(xscale="log", xlim=(1, 3 * max(ratios.values(), default=1)), xlabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--also", metavar="PYTHON")
    parser.add_argument("--page", type=Path, default=FOLDER.parent / "docs" / "performance.md")
    options = parser.parse_args()
    page = options.page
    marked = [own for own in SECTIONS if place_of(own).search(page.read_text("utf-8"))]
    if not marked or set(options.sections) - set(marked):
        parser.error(f"{page} has markers for these sections only: {marked}")
    for section in options.sections or marked:
        table = measure(section, options.also)
        print(table)
        before, after = place_of(section).split(page.read_text("utf-8"))
        page.write_text(f"{before}\n{table}\n{after}", "utf-8")
        if section == "headline":
            draw(table, page.parent / "images" / "speed.png")


if __name__ == "__main__":
    main()
