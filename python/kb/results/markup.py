"""Builds the page as a tree, so that no text can ever become markup."""

import math
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from kb.results.tables import printable

Child = Element | str | None | Iterable["Child"]


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """`class_` gives "class", and `data_key` "data-key". An attribute of None is left out."""
    element = Element(name)
    for key, value in attributes.items():
        if value is not None:
            text = f"{value:.1f}" if isinstance(value, float) else printable(str(value))
            element.set(key.rstrip("_").replace("_", "-"), text)
    _append(element, children)
    return element


def _append(parent: Element, child: Child) -> None:
    if isinstance(child, Element):
        parent.append(child)
    elif isinstance(child, str):
        text = "\n".join(printable(line.expandtabs()) for line in child.split("\n"))
        if len(parent):
            parent[-1].tail = (parent[-1].tail or "") + text
        else:
            parent.text = (parent.text or "") + text
    elif child is not None:
        for item in child:
            _append(parent, item)


def figure(value: float) -> str:
    """Three digits or the whole number, with an exponent only for extremes."""
    if value == 0 or not 1e-3 <= abs(value) < 1e9:
        return f"{value:.3g}"
    if value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def scaled(value: float) -> str:
    """Gives "1.50 M" for 1500000."""
    steps = min(max(int(math.log10(value) // 3), 0), 5) if value > 0 else 0
    return f"{figure(value / 1000**steps)} {' kMGTP'[steps]}".strip()
