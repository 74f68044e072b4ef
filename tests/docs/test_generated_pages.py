import pytest

from docs.generators.pages import pages

PAGES = pages()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_it_is_current(path):
    assert path.read_text(encoding="utf-8") == PAGES[path], "run: python -m docs.generators"
