"""The page in headless Chromium."""

import json
import os
import re
import shutil

import pytest
from machine_kernels import launch

import gpusim

webdriver = pytest.importorskip("selenium.webdriver")

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync""".split()  # noqa: SIM905

# Each piece of text that can be seen, where it lies; then those that collide or are cut off.
MISPLACED_TEXT = """
const pieces = [], problems = [], walker = document.createTreeWalker(document.body, 4);
while (walker.nextNode()) {
  const node = walker.currentNode, parent = node.parentElement, range = new Range();
  if (!node.data.trim() || !parent.checkVisibility()) continue;
  range.selectNode(node);
  const frame = parent.closest("svg, .track > span, .place, .link, table, section, main");
  const limit = frame.getBoundingClientRect();
  for (const box of range.getClientRects()) {
    if (box.left < limit.left - 1 || box.right > limit.right + 1 || box.top < limit.top - 2 ||
        box.bottom > limit.bottom + 2) problems.push(`clipped: ${node.data}`);
    pieces.push({ box, text: node.data, pane: parent.closest(".scrolls") });
  }
}
pieces.forEach((a, at) => pieces.slice(0, at).forEach((b) => {
  const wide = Math.min(a.box.right, b.box.right) - Math.max(a.box.left, b.box.left);
  const high = Math.min(a.box.bottom, b.box.bottom) - Math.max(a.box.top, b.box.top);
  if (wide > 1 && high > 3 && a.pane === b.pane) problems.push(`overlap: ${a.text} | ${b.text}`);
}));
const root = document.documentElement;
if (root.scrollWidth > root.clientWidth) problems.push("the page scrolls sideways");
return pieces.length > 100 ? problems : ["there is hardly any text"];
"""


@pytest.fixture(scope="module")
def browser():
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (binary and (driver := shutil.which("chromedriver"))):
        pytest.skip("chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in FLAGS + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get("about:blank")
        yield opened


@pytest.fixture
def visit(browser, tmp_path):
    """Opens markup. Afterwards the console must be empty, and nothing else have been asked for."""
    path = tmp_path / "page.html"

    def open_page(markup, width=1400):
        path.write_text(markup, "utf-8")
        resize(browser, width)
        browser.get(path.as_uri())

    browser.get_log("performance")
    yield open_page
    assert browser.get_log("browser") == []
    events = [json.loads(x["message"])["message"] for x in browser.get_log("performance")]
    asked = {x["params"]["request"]["url"] for x in events if x["method"].endswith("WillBeSent")}
    assert asked - {"data:,"} == {path.as_uri()}


def resize(browser, width):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def find(browser, selector):
    element = browser.find_element("css selector", selector)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    return element


def view(browser):
    """Its start and length, and the launch's length."""
    numbers = re.findall(r"([\d.]+) us", find(browser, "#showing").text)
    start, end, whole = map(float, numbers[:3])
    return start, end - start, whole


def pointer(browser):
    return webdriver.ActionChains(browser, duration=0)


def test_no_label_overlaps_or_is_clipped(browser, visit, gemm, buckets, conflicted):
    for result in (gemm("b200"), gemm("mi300x"), buckets, conflicted):
        page = result.to_html()
        for width in (400, 940, 1400):
            visit(page, width)
            assert browser.execute_script(MISPLACED_TEXT) == [], (result, width)


def test_the_listing_of_machine_code_is_laid_out_and_linked(browser, visit):
    page = gpusim.simulate(launch("strided", 32, ctas=4)).to_html()
    for width in (400, 1400):
        visit(page, width)
        assert browser.execute_script(MISPLACED_TEXT) == [], width
    find(browser, "#instructions a").click()
    assert "STS" in find(browser, "tr:target").text


def test_zoom_and_pan(browser, visit, gemm):
    visit(gemm().to_html())
    start, length, whole = view(browser)
    assert length < whole / 2 and whole == pytest.approx(gemm().time_us, abs=1e-3)
    find(browser, "#zoom-in").click()
    assert view(browser)[:2] == pytest.approx((start + length / 4, length / 2), abs=3e-3)

    start, length, _ = view(browser)
    lane = find(browser, ".lane > svg")
    pointer(browser).drag_and_drop_by_offset(lane, -200, 0).perform()
    moved = start + length * 200 / lane.rect["width"]
    assert view(browser)[:2] == pytest.approx((moved, length), abs=5e-3)

    origin = webdriver.common.actions.wheel_input.ScrollOrigin.from_element(lane)
    control = webdriver.Keys.CONTROL
    pointer(browser).key_down(control).scroll_from_origin(origin, 0, -100).key_up(control).perform()
    assert view(browser)[1] < 0.8 * length

    find(browser, "#load .track > svg").click()
    start, length, _ = view(browser)
    assert start + length / 2 == pytest.approx(whole / 2, rel=0.01)
    find(browser, "#zoom-whole").click()
    assert view(browser) == (0, whole, whole)


def test_hover_and_the_launch_selector(browser, visit, buckets):
    visit(buckets.to_html())
    find(browser, "#launch option").click()
    first = buckets.timeline[0]
    assert find(browser, "#showing").text.startswith(f"{first.kernel} on SM {first.sm}")
    find(browser, "#zoom-whole").click()
    span = max((x for x in first.spans if not x.asynchronous), key=lambda x: x.end_us - x.start_us)
    lane = find(browser, ".lane > svg")
    offset = ((span.start_us + span.end_us) / 2 / first.end_us - 0.5) * lane.rect["width"]
    pointer(browser).move_to_element_with_offset(lane, round(offset), 0).perform()
    tip = browser.find_element("id", "tip").text
    assert f"{span.activity}; role {span.role}, CTA {span.cta}" in tip and span.source in tip


def test_a_truncated_timeline_says_so(browser, visit, endless_record):
    visit(gpusim.simulate(endless_record).to_html())
    assert "Truncated" in find(browser, "#showing").text


def test_hostile_names_stay_text(browser, visit, hostile):
    visit(hostile.to_html())
    pointer(browser).move_to_element(find(browser, ".lane path.wait-1")).perform()
    for selector in ("#tip", "h1", "#showing", "#legend", "#stalls h3", "#banks h3", "#launch"):
        shown = browser.find_element("css selector", selector).get_attribute("textContent")
        assert hostile.workload in shown, selector
    assert browser.execute_script("return [window.hacked, document.images.length]") == [None, 0]


def test_a_notebook_keeps_its_own_style(browser, visit, gemm):
    host = '<!doctype html><div id="host"><h1>a</h1><p class="aside hot">b</p><table><td>c</table>'
    styles = """return [...document.querySelectorAll("#host *")].map(getComputedStyle)
        .map((style) => [...style].map((name) => style.getPropertyValue(name)))"""
    visit(host)
    before = browser.execute_script(styles)
    visit(f"{host}</div><div style='height:0;overflow:hidden'>{gemm()._repr_html_()}</div>")
    assert browser.execute_script(styles) == before
    assert find(browser, ".gpusim .chart").value_of_css_property("display") == "flex"
