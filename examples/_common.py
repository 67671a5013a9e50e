"""The command line that the examples share."""

import argparse
from pathlib import Path

from matplotlib import pyplot


def read_options(description, needs_data=False):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="run at a reduced size")
    parser.add_argument("--save", type=Path, help="write the picture here, and do not show it")
    if needs_data:
        parser.add_argument("data", type=Path, help="the CSV file")
    return parser.parse_args()


def new_axes(n_columns, n_rows=1):
    size = (4.6 * n_columns, 3.8 * n_rows)
    return pyplot.subplots(n_rows, n_columns, figsize=size, layout="constrained")[1]


def finish(options):
    if options.save:
        pyplot.savefig(options.save, dpi=75)
    else:
        pyplot.show()
