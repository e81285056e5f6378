"""Creates a debrief, and reads it back as a browser would parse it."""

import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

from harness import run_cli

from pilotd.daemon.engine.deployment import Deployment
from pilotd.study.report.flight import summarize_flight
from pilotd.study.report.page import render_page


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self._tree = TreeBuilder()
        self.feed(html)
        self.root = self._tree.close()
        self.text = get_text(self.root.find("body"))
        self.sections = {
            get_text(h2): s for s in self.root.iter("section") if (h2 := s.find("h2")) is not None
        }
        cards = self.root.find(".//div[@class='cards']")
        self.cards = {get_text(card[0]): get_text(card[1]) for card in cards}

    def handle_starttag(self, tag, attrs):
        self._tree.start(tag, dict(attrs))
        if tag in ("meta", "link"):
            self._tree.end(tag)

    def handle_endtag(self, tag):
        assert self._tree.end(tag).tag == tag

    def handle_data(self, data):
        self._tree.data(data)

    def get_rows(self, title):
        return [[get_text(cell) for cell in row] for row in self.sections[title].iterfind(".//tbody/tr")]

    def assert_no_active_content(self):
        for element in self.root.iter():
            assert element.tag not in ("script", "img", "iframe", "object")
            assert not any(key == "src" or key.startswith("on") for key in element.attrib)
            assert element.get("href", "#").startswith(("#", "data:"))
        assert re.findall(r"url\((.)|@import", get_text(self.root.find("head/style"))) == ["#"]


def get_text(element):
    return "".join(element.itertext()).strip()


def create_debrief(flight, config=None, **models):
    summary = summarize_flight(flight, config, {name: Deployment(model) for name, model in models.items()})
    return summary, ParsedPage(render_page(flight, summary))


def run_report(*arguments, status=0):
    return run_cli("report", *arguments, status=status)
