"""Parses a report as an element tree, for assertions on its structure."""

import re
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, TreeBuilder

HTML_NAME = '<script>"&x</script>'
VOID_TAGS = {"meta", "link", "br", "img"}


class _TreeParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.builder, self.open_tags = TreeBuilder(), []

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        self.open_tags.append(tag)
        if tag in VOID_TAGS:
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag
        self.builder.end(tag)

    def handle_data(self, data):
        if self.open_tags:
            self.builder.data(data)


def parse_page(page: str) -> Element:
    parser = _TreeParser()
    parser.feed(page)
    return parser.builder.close()


def get_text(element: Element) -> str:
    return " ".join("".join(element.itertext()).split())


def parse_numbers(text: str) -> list[float]:
    return [float(match) for match in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", text.replace("−", "-"))]


def read_rows(table: Element) -> dict[str, list[str]]:
    """Return the text of each row's cells, by the text of its first cell."""
    rows = [[get_text(cell) for cell in row] for row in table.iter("tr")]
    return {row[0]: row[1:] for row in rows}
