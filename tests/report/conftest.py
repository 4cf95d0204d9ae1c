import shutil
from pathlib import Path

import pytest

from kettle.record.folder import RunFolder
from kettle.record.speedup import DEFAULT_BASIS
from kettle.report.pages import write_report

FORMAT_1 = Path(__file__).parents[1] / "record" / "format_1"
MARKUP = '</pre></title><script>document.title="x"</script><img src=x>"><b id=made>{{ 7*7 }}'


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def column(page, number):
    return texts(page, f"#list tbody td:nth-child({number})")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path)


@pytest.fixture
def example(folder):
    log = folder.log("example #1")
    log.parent.mkdir(parents=True)
    shutil.copy(FORMAT_1 / log.name, log)
    return "example #1"


@pytest.fixture
def show(browser, folder):
    """Writes the report and opens an episode's page, or the index. No page may load anything."""
    requests, errors = [], []

    def show(name=None, runs=(), basis=DEFAULT_BASIS, **context):
        write_report(*runs or [folder], out=folder, basis=basis)
        page = browser.new_context(offline=True, **context).new_page()
        page.on("request", lambda request: requests.append(request.resource_type))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((folder.page(name) if name else folder.index).as_uri())
        return page

    yield show
    for context in browser.contexts:
        context.close()
    assert (set(requests), errors) == ({"document"}, [])
