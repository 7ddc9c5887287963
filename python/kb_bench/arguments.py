"""What the benchmarks' command lines have in common."""

import argparse
from collections.abc import Callable, Collection

#: The exit status of a call that ran out of time.
UNFINISHED = 3


def among(known: Collection[str]) -> Callable[[str], list[str]]:
    """Return the type of a flag that takes names with commas. They come in the order of `known`."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name and name not in known]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(known)}")
        return [name for name in known if name in names]

    return parse
