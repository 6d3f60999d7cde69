import contextlib
import os
import shutil

import pytest

from tests.browser.lab import Notebook, Page, chromium, jupyter_server


@pytest.fixture(scope="session")
def chromium_path():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The browser tests need chromium on PATH.")
    return path


# Not for the whole session: while Playwright is open, its event loop is the running one.
@pytest.fixture(scope="module")
def browser(chromium_path):
    with chromium(chromium_path) as browser:
        yield browser


@pytest.fixture(scope="session")
def server(chromium_path, tmp_path_factory):
    with jupyter_server(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


def _without_console_errors(tab):
    with contextlib.closing(tab):
        yield tab
        assert tab.errors == []


@pytest.fixture
def lab(browser, server):
    """A notebook to `open`."""
    yield from _without_console_errors(Notebook(browser, server))


@pytest.fixture
def tab(browser):
    """A tab with no network."""
    yield from _without_console_errors(Page(browser, offline=True))
