"""The command line's grammar. It imports nothing heavy, so that help is instant."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from cantortrie._core.limits import MAX_LEVELS

EXAMPLES = {"iris": "species", "wine": "cultivar"}
"""Each example's name in ``sklearn.datasets``, and what to call its column of groups."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cantortrie: error: {message} (see {self.prog} --help)\n")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse and check the arguments, or exit with status 2."""
    parser = _Parser(
        prog="cantortrie",
        description="Find how groups of rows differ, which rows are alike, and which are odd.",
    )
    parser.add_argument("--version", action="version", version=version("cantortrie"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    compare = commands.add_parser(
        "compare",
        help="compare the groups of rows in a file, or several files",
        description="Test whether the groups differ, and print the regions where one is in excess "
        "and the columns that changed. Then print each pair's coding divergence: the higher it "
        "is, the more alike the groups are.",
        epilog="Try: cantortrie compare --example iris --draw iris.svg",
    )
    _add_data_options(compare)
    _add_output_options(compare)
    _add_spelling_options(compare)
    explore = commands.add_parser(
        "explore",
        help="find the clusters and the oddest rows of a file",
        description="Print the clusters of a file's rows, each with its rule, and the oddest rows, "
        "each with its reason. The page and the written rows also have a map.",
        epilog="Try: cantortrie explore --example iris --html iris.html",
    )
    _add_explore_options(explore)
    _add_spelling_options(explore)

    arguments = parser.parse_args(argv)
    arguments.by = arguments.by or EXAMPLES.get(arguments.example)
    if arguments.command == "explore":
        arguments.files = [] if arguments.file is None else [arguments.file]
        if arguments.by is not None and not arguments.by.strip():
            explore.error("--by needs the name of a column")
        return arguments
    if len(arguments.files) > 1 and arguments.by is not None:
        compare.error("--by does not go with several files, since each file is then a group")
    if len(arguments.files) < 2 and not (arguments.by or "").strip():
        compare.error("--by is required: name the column of groups, or give a file for each")
    return arguments


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "files",
        nargs="*",
        default=[],
        metavar="FILE",
        help="a text, Parquet or spreadsheet file, or - for standard input; of several, each is a "
        "group",
    )
    source.add_argument("--example", choices=EXAMPLES, help="use bundled data instead of a file")
    add = parser.add_argument_group("what to compare").add_argument
    add(
        "--sheet",
        metavar="NAME",
        help="the workbook's sheet (default: the one with the --by column)",
    )
    add("--by", metavar="COLUMN", help="the column that holds each row's group")
    add(
        "--within",
        metavar="COLUMN",
        help="compare the groups only within pairs, sites or other blocks",
    )
    add("--unit", metavar="COLUMN", help="what was assigned to a group with all its rows")
    add(
        "--outcome",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="test only these and estimate the effects; the other columns are covariates",
    )
    add("--reference", metavar="GROUP", help="compare each other group with this one only")
    add("--groups", nargs=2, metavar=("A", "B"), help="two groups (default: all)")
    add("--excess", metavar="GROUP", help="list only the regions where this group is in excess")
    _add_column_options(add)
    add("--max-level", type=_level, metavar="K", help="halve each column at most K times")
    add("--seed", type=_seed, default=0, metavar="N", help="the test's random seed (default: 0)")


def _add_explore_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "file",
        nargs="?",
        metavar="FILE",
        help="a text, Parquet or spreadsheet file, or - for standard input",
    )
    source.add_argument("--example", choices=EXAMPLES, help="use bundled data instead of a file")
    add = parser.add_argument_group("what to explore").add_argument
    add("--sheet", metavar="NAME", help="the workbook's sheet, if it has several")
    add("--by", metavar="COLUMN", help="leave this column out, and colour the map by it")
    _add_column_options(add)
    add("--seed", type=_seed, default=0, metavar="N", help="the random seed (default: 0)")
    add = parser.add_argument_group("output").add_argument
    add("--html", type=Path, metavar="OUT.html", help="write the report and the map as one page")
    add(
        "--output",
        type=Path,
        metavar="OUT.csv",
        help="write every row with its cluster, its score and its place in the map",
    )
    add("--json", action="store_true", help="print JSON instead of the report")


def _add_column_options(add: Callable[..., object]) -> None:
    add("--columns", nargs="+", action="extend", metavar="NAME", help="use only these columns")
    add("--exclude", nargs="+", action="extend", default=[], metavar="NAME", help="omit these")
    add(
        "--categorical",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="take these as categories, even if they look like numbers or ids",
    )


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--draw", type=Path, metavar="OUT.svg", help="draw the trie as SVG, PNG or PDF")
    add("--plot", type=Path, metavar="OUT.png", help="plot the regions as SVG, PNG or PDF")
    add("--html", type=Path, metavar="OUT.html", help="write the report as one page to share")
    add("--open-sets", action="store_true", help="list each pair's separating cells in full")
    add("--json", action="store_true", help="print JSON instead of the report")


def _add_spelling_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how the file is written")
    add = group.add_argument
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". (default) or ,")
    add("--thousands", choices=[",", ".", "'", "space"], metavar="MARK", help=", . ' or space")
    order = group.add_mutually_exclusive_group()
    for name, meaning in (("day-first", "1 February"), ("month-first", "January 2")):
        order.add_argument(
            f"--{name}",
            dest="date_order",
            action="store_const",
            const=name,
            help=f"01/02/2024 is {meaning}",
        )
    add(
        "--group-case",
        choices=["merge", "keep"],
        help="merge group names that differ only in letter case or a final period, or keep them",
    )


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 up, not {text!r}")
    return int(text)


def _level(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_LEVELS:
        raise argparse.ArgumentTypeError(
            f"must be a whole number from 1 to {MAX_LEVELS:,}, not {text!r}"
        )
    return int(text)


_FAILED = 1
_INTERRUPTED = 130


def script() -> int:
    """Run the command line in a process that does nothing else."""
    # Imports make most of the objects, and none is garbage. Searching them again and again, and
    # once more at exit, would take a third of a short run.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = parse_arguments(argv)
    try:
        # Imported late, so that help and usage errors do not wait for pandas and Numba.
        if arguments.command == "explore":
            from cantortrie._cli.explore import run
        else:
            from cantortrie._cli.compare import run

        _print(run(arguments))
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        return _FAILED
    except KeyboardInterrupt:
        print("cantortrie: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        print(f"cantortrie: error: {_describe(error)}", file=sys.stderr)
        return _FAILED
    return 0


def _print(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, flush=True)
    except OSError:
        # Python would flush again as it exits, and complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError | RuntimeError | ImportError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; use fewer rows or columns"
    return f"unexpected {type(error).__name__}: {error}"
