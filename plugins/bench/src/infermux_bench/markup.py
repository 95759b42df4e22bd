"""Building HTML and SVG as a tree, so that text is escaped wherever it goes."""

from xml.etree.ElementTree import Element, SubElement

from infermux_bench.text import printable


def add(parent: Element, tag: str, text: str | None = None, /, **attributes: str | float) -> Element:
    """An attribute's underscores become hyphens, and `kind` is its class."""
    child = SubElement(parent, tag)
    for name, value in attributes.items():
        written = f"{value:.1f}" if isinstance(value, float) else str(value)
        child.set("class" if name == "kind" else name.replace("_", "-"), written)
    child.text = text and printable(text)
    return child
