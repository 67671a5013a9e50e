"""Runs the benchmarks behind the manual, and writes their tables into it.

    python benches/figures.py [SECTION ...] [--also PYTHON]

A section's table goes between the lines `<!-- figures: SECTION -->` and `<!-- end -->`. By default
every section that a page has is run. `--also` names a second Python to look for peers in.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
SECTIONS = {
    "headline": "lasso.py headline --seeds 1",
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
    label = "times faster than the fastest peer"
    axes.set(xscale="log", xlim=(1, 3 * max(ratios.values(), default=1)), xlabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--also", metavar="PYTHON")
    options, manual = parser.parse_args(), FOLDER.parent / "docs"
    pages = {
        section: page
        for page in manual.glob("*.md")
        for section in SECTIONS
        if place_of(section).search(page.read_text("utf-8"))
    }
    if set(options.sections) - set(pages):
        parser.error(f"the manual has markers for these sections only: {list(pages)}")
    for section in options.sections or pages:
        table, page = measure(section, options.also), pages[section]
        print(table)
        before, after = place_of(section).split(page.read_text("utf-8"))
        page.write_text(f"{before}\n{table}\n{after}", "utf-8")
        if section == "headline":
            draw(table, manual / "images" / "speed.png")


if __name__ == "__main__":
    main()
