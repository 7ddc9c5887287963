"""What the package's command lines have in common."""

import argparse
import sys
from collections.abc import Callable, Collection

from kb.errors import Error

#: The exit status of a call that ran out of time.
UNFINISHED = 3


def new_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        module, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def run_command(module: str, args: argparse.Namespace) -> int:
    """Return the exit status of `args.command`, which is 2 after an error that it raises."""
    try:
        return int(args.command(args) or 0)
    except (Error, OSError, ModuleNotFoundError, RuntimeError) as error:
        print(f"{module}: error: {error}", file=sys.stderr)
        return 2


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"is '{text}', must be a positive integer")
    return int(text)


def among(known: Collection[str]) -> Callable[[str], list[str]]:
    """Return the type of a flag that takes names with commas. They come in the order of `known`."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name and name not in known]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(known)}")
        return [name for name in known if name in names]

    return parse
