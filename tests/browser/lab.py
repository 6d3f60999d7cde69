"""A real JupyterLab on loopback, and a notebook in it driven through Chromium."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE = 120  # seconds
CHROMIUM_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    # Every cell stays in the page, wherever it is scrolled to.
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@dataclass
class Server:
    root: Path
    url: str
    token: str


@contextlib.contextmanager
def jupyter_server(home):
    """A server whose notebooks, settings and runtime files are all under `home`."""
    root, runtime, token = home / "notebooks", home / "runtime", secrets.token_hex(16)
    root.mkdir()
    for plugin, values in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
        "JUPYTER_TOKEN": token,
        "OPENBLAS_NUM_THREADS": "1",
        # Kernels can import `benchmarks` and `tests`.
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    command = [
        sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0",
        f"--ServerApp.root_dir={root}", "--expose-app-in-browser", "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly", "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    log = home / "server.log"
    with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + PATIENCE
            while "is running at" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            port = json.loads((runtime / f"jpserver-{process.pid}.json").read_text())["port"]
            yield Server(root, f"http://127.0.0.1:{port}", token)
        finally:
            process.terminate()


@contextlib.contextmanager
def chromium(executable):
    expect.set_options(timeout=PATIENCE * 1000 / 2)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


class Page:
    """A browser tab that collects its console errors."""

    def __init__(self, browser, **options):
        self.page = browser.new_page(**{"viewport": {"width": 1400, "height": 1300}, **options})
        self.page.set_default_timeout(PATIENCE * 1000)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))

    def close(self):
        self.page.close()


class Notebook(Page):
    """A notebook with a kernel of its own. Cells are counted from 0."""

    _PANEL = "jupyterapp.shell.currentWidget"

    def __init__(self, browser, server, **options):
        super().__init__(browser, **options)
        self.server, self.path = server, server.root / f"{secrets.token_hex(4)}.ipynb"

    def open(self, *cells, copy_of=None, app="lab"):
        """Open a new notebook of code cells, or a copy of a file, in "lab" or in "notebook" (Notebook 7)."""
        notebook = nbformat.read(copy_of, 4) if copy_of else nbformat.v4.new_notebook()
        notebook.cells += [nbformat.v4.new_code_cell(cell) for cell in cells]
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.path)
        route = f"lab/workspaces/{self.path.stem}/tree" if app == "lab" else "notebooks"
        self.page.goto(f"{self.server.url}/{route}/{self.path.name}?token={self.server.token}")
        self.page.wait_for_function(
            f"window.jupyterapp && {self._PANEL}?.sessionContext?.session?.kernel?.status === 'idle'", polling=100
        )
        if app == "lab":
            self.page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
        # What JupyterLab logs while it starts is not ours.
        self.errors.clear()
        return self

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def output(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea").first

    def run(self, index):
        """Run a cell to its end and return its output area."""
        self.page.evaluate(f"index => {{ {self._PANEL}.content.activeCellIndex = index }}", index)
        self.command("notebook:run-cell")
        return self.output(index)

    def run_all(self):
        self.command("notebook:run-all-cells")

    def execute(self, code):
        """Run code in the kernel, outside any cell, and return what it printed."""
        printed, reply = self.page.evaluate(
            f"""async code => {{
                const {{ kernel }} = {self._PANEL}.sessionContext.session;
                const future = kernel.requestExecute({{code, store_history: false}});
                let printed = "";
                future.onIOPub = message => {{ printed += message.content.text ?? "" }};
                const reply = await future.done;
                return [printed, reply.content];
            }}""",
            code,
        )
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", []))
        return printed.strip()

    def set_theme(self, name):
        """Switch to the "light" or "dark" theme. The server remembers it, so a test switches back."""
        theme = f"JupyterLab {name.title()}"
        self.command("apputils:change-theme", theme=theme)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", theme)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def close(self):
        self.page.evaluate("async () => { await window.jupyterapp?.shell.currentWidget?.sessionContext?.shutdown() }")
        super().close()


def node(within, text):
    """The drawn nodes and boxes that show some text."""
    return within.locator("[data-node]", has_text=text)


def open_tab(within, title):
    within.get_by_role("tab", name=title).click()


def drag(element, start, stop, *, down=0, steps=5):
    """Drag along an element, between fractions of its width."""
    element.scroll_into_view_if_needed()
    box, mouse = element.bounding_box(), element.page.mouse
    middle = box["y"] + box["height"] / 2
    mouse.move(box["x"] + start * box["width"], middle)
    mouse.down()
    mouse.move(box["x"] + stop * box["width"], middle + down, steps=steps)
    mouse.up()
