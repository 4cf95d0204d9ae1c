"""A search's page, in a browser."""

import pytest

from tests.report.conftest import MARKUP, texts
from tests.search.test_searcher import Author, kernel, search


@pytest.mark.slow
def test_it_follows_a_search_from_its_record_to_its_last_verdict(folder, show):
    author = Author({1: kernel(50, f"# {MARKUP}"), 2: kernel(9, "wrong"), 3: kernel(80)}.get)
    result, _ = search(folder.root, author, start=kernel(100), evaluations=4)

    def opened():
        (page := show()).click("#search a")
        return page

    page = opened()
    assert texts(page, "#outcome h2") == ["No last verdict"]
    assert texts(page, "#facts dd")[:4] == ["4", "3", "27", "$0.7500"]
    assert page.locator("#progress circle").count() == 2 * 3
    assert texts(page, ".kernel .tag.bad") == ["Incorrect"]
    assert texts(page, ".kernel.path summary code")[1:] == [result.best]
    page.click(f"#{result.best} summary")
    assert MARKUP in page.inner_text(f"#{result.best} pre")
    assert page.locator("#made").count() == 0
    page.click(f"#{result.best} a")
    assert "Episode 2 of a search" in page.inner_text("#step")

    folder.search_result.write_text(result.model_dump_json())
    assert opened().inner_text("#outcome h2").startswith("20.00× as fast as the reference")
    search(folder.root, Author(lambda _: kernel(30)), start=kernel(100), evaluations=5)
    assert texts(opened(), "#outcome h2") == ["No last verdict"]
