"""Every page's code runs as it is written, its links lead somewhere, and the index lists it."""

import re

import pytest

from tests.docs import markdown, scenes
from tests.docs.markdown import PAGES, ROOT, name_of
from tests.docs.reader import Reader

WITH_CODE = [page for page in PAGES if any(map(Reader.runs, markdown.blocks(page.read_text())))]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("page", WITH_CODE, ids=name_of)
def test_its_code_runs_from_top_to_bottom(page, tmp_path):
    with Reader(tmp_path) as reader:
        scenes.SCENES.get(name_of(page), scenes.a_router)(reader)
        for block in markdown.blocks(page.read_text()):
            print(f"{name_of(page)}:{block.line}")
            reader.follow(block)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_all_of_its_code_is_in_fences(page):
    assert not re.findall(r"\n\n {4,}\S.*|```|~~~", markdown.prose(page.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_its_links_lead_somewhere(page):
    for link in markdown.links(page.read_text()):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in markdown.anchors(target.read_text()), link


def test_the_index_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("\n## Documentation\n")[2]
    assert {name_of(page) for page in ROOT.glob("docs/*.md")} <= set(markdown.links(index))


@pytest.mark.parametrize(
    "wrong",
    [
        "```\nunlabelled\n```",
        "```ruby\nputs 1\n```",
        "```sh not-run\ntrue\n```",
        "```sh\nfalse | cat\n```",
        "```console\n$ echo one\ntwo\n```",
        "```python\nprint(1)  # prints: 2\n```",
        "```python\n1 / 0\n```",
    ],
)
def test_a_wrong_block_fails(wrong, tmp_path):
    (block,) = markdown.blocks(wrong)
    with Reader(tmp_path) as reader, pytest.raises(AssertionError):
        reader.follow(block)
