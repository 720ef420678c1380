"""Matplotlib's SVG made small, and cut into panels that a page can rearrange."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

Box = tuple[float, float, float, float]  # left, top, width, height, in points

_FONTS = "'Helvetica Neue',Arial,'Liberation Sans','DejaVu Sans',sans-serif"
_ROOT_STYLE = f"font-family:{_FONTS};stroke-linejoin:round"
_GEOMETRY = ("d", "x", "y", "width", "height", "transform")
_LONG_NUMBER = re.compile(r"-?\d+\.\d{3,}")


def compact(svg: str) -> Element:
    """Parse, and drop what a viewer does not need: about two thirds of the bytes."""
    root = ElementTree.fromstring(svg)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {
            name.rpartition("}")[2]: _compact_attribute(name, value)
            for name, value in element.attrib.items()
        }
        element.tail = None
        if element.tag not in ("text", "tspan"):
            element.text = None
    _flatten(root)
    root.set("style", _ROOT_STYLE)
    return root


def _compact_attribute(name: str, value: str) -> str:
    if name in _GEOMETRY and "scale" not in value and "matrix" not in value:
        value = _LONG_NUMBER.sub(lambda match: f"{round(float(match[0]), 2):g}", value)
        return re.sub(r"\s*([A-Zz])\s*", r"\1", value)
    if name == "style":
        value = re.sub(r"font-family:[^;]*;?", "", value)
        return re.sub(r"([:;]) +", r"\1", value).strip()
    return value


def _flatten(parent: Element) -> None:
    """Dissolve the groups that only carry a name, except for the panels."""
    children: list[Element] = []
    for child in parent:
        _flatten(child)
        if child.get("transform", "").startswith("rotate(-0 "):
            del child.attrib["transform"]
        if child.tag == "g" and not child.get("id", "").startswith("panel-"):
            child.attrib.pop("id", None)
        if child.tag == "g" and not child.attrib:
            children.extend(child)
        elif child.tag not in ("metadata", "style"):
            children.append(child)
    parent[:] = children


def as_file(root: Element) -> str:
    whole = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **root.attrib})
    whole.extend(root)
    return ElementTree.tostring(whole, encoding="unicode") + "\n"


def as_panels(root: Element, boxes: list[Box], label: str) -> list[str]:
    """An inline <svg> for each group named panel-N, showing that group's box.

    Clip paths and markers are defined once and found from any panel of the same page.
    """
    groups = [child for child in root if child.get("id", "").startswith("panel-")]
    contents = [list(group) for group in groups]
    contents[0].extend(root.findall("defs"))
    return [
        _inline(content, " ".join(f"{side:g}" for side in box), label)
        for content, box in zip(contents, boxes, strict=True)
    ]


def as_inline(root: Element, label: str) -> str:
    return _inline(list(root), root.attrib["viewBox"], label)


def _inline(content: list[Element], view: str, label: str) -> str:
    panel = Element("svg", {"viewBox": view, "role": "img", "aria-label": label})
    panel.set("style", _ROOT_STYLE)
    panel.extend(content)
    return ElementTree.tostring(panel, encoding="unicode")
