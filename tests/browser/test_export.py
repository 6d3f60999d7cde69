"""The exported page, with no kernel and no network."""

import numpy as np
import pytest
from playwright.sync_api import expect

import gradscope as gs
from tests import programs
from tests.browser.lab import drag, node, open_tab

pytestmark = pytest.mark.browser


@pytest.fixture
def visit(tab, tmp_path):
    def visit(obj):
        tab.page.goto(gs.export_html(obj, tmp_path / "report.html").as_uri())
        return tab.page

    return visit


def test_findings_details_source_and_search(visit):
    page = visit(programs.nan_gradient())
    title = page.locator(".gradscope-details h3")
    expect(title).to_have_text("distance")
    expect(page.locator(".gs-edge.gs-on-path")).to_have_count(3)
    node(page, "centred").click()
    expect(page.locator(".gradscope-details")).to_contain_text("1 NaN")
    page.locator(".gradscope-details").get_by_role("button", name="w", exact=True).click()
    expect(title).to_have_text("w")
    page.get_by_label("Find a node").fill("sum")
    page.get_by_role("option", name="loss").click()
    expect(title).to_have_text("loss")
    open_tab(page, "Source")
    page.locator(".gs-line", has_text="square =").click()
    expect(page.locator(".gs-node.gs-selected")).to_contain_text("square")


def test_groups_open_and_the_slider_moves(visit):
    page = visit(programs.transformer(layers=4))
    drag(page.get_by_label("Iteration", exact=True), 0.01, 1.0)
    node(page, "_layer_norm").first.locator(".gs-toggle").click()
    node(page, "sqrt").first.click()
    expect(page.locator(".gradscope-details")).to_contain_text("np.sqrt(np.mean(c * c")
    expect(node(page, "iterations 0–2")).to_be_attached()


def test_names_stay_text_and_the_theme_follows_the_system(visit):
    page = visit(programs.awkward_names())
    page.locator(".gs-parameter-node").first.click()
    expect(page.locator(".gradscope-details h3")).to_have_text(programs.AWKWARD)
    expect(page.locator("img[src=x]")).to_have_count(0)
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".gradscope")).to_have_attribute("data-theme", "dark")


def test_a_debugger_shows_its_history_above_its_trace(visit):
    w = gs.tensor([1.0], requires_grad=True)
    debugger = gs.GradientDebugger({"w": w})
    with debugger.step():
        np.sum(w * w).backward()
    page = visit(debugger)
    expect(page.locator(".gs-run img")).to_be_visible()
    expect(node(page, "multiply")).to_be_visible()
