import nbformat
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

SETUP = """\
%load_ext gradscope
import os, time
import gradscope as gs, numpy as np
from tests.training.models import Network
net = Network()
debugger = gs.GradientDebugger(net.params)
debugger"""


def start(lab, *cells):
    dashboard = lab.open(SETUP, *cells).run(0).locator(".gs-dashboard")
    expect(dashboard).to_contain_text("Nothing is recorded yet")
    return dashboard


def press(dashboard, name):
    dashboard.get_by_role("button", name=name).first.click()


def click_track(slider, along):
    track = slider.locator(".gd-slider input")
    size = track.bounding_box()
    track.click(position={"x": along * size["width"], "y": size["height"] / 2}, force=True)


def expect_redrawn(dashboard, action):
    picture = dashboard.locator("img.gd-history")
    before = picture.get_attribute("src")
    action()
    expect(picture).not_to_have_attribute("src", before)


def test_every_control_acts_during_a_run(lab):
    dashboard = start(
        lab,
        "run = debugger.run(lambda i: time.sleep(0.01) or net.backward(), 10**6, optimizer=net.update)",
    )
    status, clip = dashboard.locator(".gd-status"), dashboard.locator(".gd-clip-control")
    progress = dashboard.locator(".gd-progress-text")
    expect_redrawn(dashboard, lambda: lab.run(1))
    expect(status).to_have_text("running")

    # A threshold that moves by itself moves the slider, and that must not count as a choice.
    lab.execute("debugger.clip = gs.Adaptive()")
    for _ in range(2):
        expect(clip.locator("input")).not_to_have_value(clip.locator("input").input_value())
    assert lab.execute("print(type(debugger.clip).__name__)") == "Adaptive"

    click_track(clip, 0.1)
    expect(clip).to_contain_text("would clip 100% of the steps")
    expect(dashboard.locator(".gd-tile", has_text="Clipped").locator("b")).not_to_have_text("0%")
    press(dashboard, "Pause")
    expect(status).to_have_text("paused")
    steps = int(lab.execute("print(debugger.steps)"))
    press(dashboard, "95th percentile")
    expect(clip).not_to_contain_text("100%")
    press(dashboard, "Step")
    expect(progress).to_have_text(f"{steps + 1:,} / 1,000,000")
    expect(clip).to_contain_text(f"GlobalNorm(max_norm={lab.execute('print(debugger.history[-1].threshold)')})")
    press(dashboard, "No clipping")
    expect(clip.locator(".gs-chip")).to_have_text("off")
    assert lab.execute("print(debugger.clip, debugger.steps)") == f"None {steps + 1}"

    expect_redrawn(dashboard, lambda: dashboard.get_by_label("Heat map").select_option("Dead units"))
    expect_redrawn(dashboard, lambda: dashboard.get_by_label("Histograms").select_option("W2"))
    expect_redrawn(dashboard, lambda: lab.set_theme("dark"))
    lab.set_theme("light")

    press(dashboard, "Resume")
    expect(status).to_have_text("running")
    press(dashboard, "Stop")
    expect(status).to_have_text("stopped")
    expect(dashboard.get_by_role("button", name="Resume")).to_be_disabled()
    assert lab.execute("print(run.wait())") == "True"

    lab.execute("run = debugger.run(lambda i: net.backward({}['<b>key']), 5)")
    expect(dashboard.locator(".gd-alert")).to_have_text("KeyError: '<b>key'")
    assert lab.execute("try: run.wait()\nexcept KeyError: print('raised')") == "raised"


def test_a_plain_loop_is_live_and_ends_at_its_failure(lab, tmp_path):
    release = tmp_path / "release"
    loop = f"""\
while debugger.steps < 20 or not os.path.exists({str(release)!r}):
    net.train(debugger, 1)
    time.sleep(0.01)
print(debugger.clip)
net.train(debugger, 1, lambda step: np.nan)"""
    dashboard = start(lab, loop)
    clip, steps = dashboard.locator(".gd-clip-control"), dashboard.locator(".gd-steps")
    # Started, and not waited for.
    lab.page.evaluate("""() => {
        jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
        jupyterapp.commands.execute("notebook:run-cell");
    }""")
    expect(clip).to_contain_text("changes apply when the cell ends")
    expect_redrawn(dashboard, lambda: None)
    press(dashboard, "95th percentile")
    expect(dashboard.locator(".gd-tile").first).not_to_have_text(dashboard.locator(".gd-tile").first.text_content())
    release.touch()
    expect(lab.output(1)).to_contain_text("GradientError")
    expect(lab.output(1).locator("pre").first).to_have_text("None")
    expect(clip).to_contain_text("GlobalNorm")
    expect(clip).not_to_contain_text("when the cell ends")
    failed = int(lab.execute("print(debugger.steps - 1)"))
    expect(dashboard.locator(".gd-findings")).to_contain_text(f"step {failed}")

    expect(steps).to_contain_text("first failure")
    press(steps, "Inspect")
    expect(steps.locator(".gs-inspector")).to_contain_text("NaN")
    click_track(steps, 0.01)
    expect(steps.locator(".gd-step-text")).to_have_text(f"step {failed - 7}")
    expect(steps.locator(".gs-inspector")).to_contain_text("No problems found")
    press(steps, "Close")
    expect(steps.locator(".gs-inspector")).to_have_count(0)

    # The picture for readers without widgets is hidden here, and is saved as of the run's end.
    expect(lab.output(0).locator(".jp-RenderedImage")).to_be_hidden()
    lab.command("docmanager:save")
    picture = nbformat.read(lab.path, 4).cells[0].outputs[1].data["image/png"]
    latest = "from gradscope.widgets.dashboard import _still; import base64\n"
    assert picture.strip() == lab.execute(
        latest + "print(base64.b64encode(_still(debugger)['obj']['image/png']).decode())"
    )

    lab.execute("old_listeners = debugger.listeners")
    lab.run(0)
    assert lab.execute("print(old_listeners)") == "[]"
    assert lab.execute("print([shown is debugger for shown in Out.values()])") == "[True]"
