"""The explorer's page, in headless Chromium."""

import contextlib
import re
import shutil

import pytest
from explorer_support import (
    HOSTILE,
    NET,
    NET_INPUTS,
    explore,
    explore_net,
    line_of,
    save_onnx,
)
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
VIEWS = ["source", "passes", "loops", "graph", "kernels", "memory", "profile"]

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")
expect.set_options(timeout=30_000)


@contextlib.contextmanager
def opened(path):
    """It fails if the page reports an error, or asks for anything but itself."""
    with sync_playwright() as playwright:
        flags = [*QUIET, "--no-first-run", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page = browser.new_page(viewport={"width": 1400, "height": 800}, offline=True)
        problems, requests = [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        ready(page, "source")
        yield page
        browser.close()
    assert not problems
    assert requests == [path.as_uri()]


def ready(page, view):
    panel = page.locator(f"#{view}-view")
    expect(panel).to_be_visible()
    expect(panel).to_have_attribute("aria-busy", "false")
    return panel


def show(page, view):
    page.get_by_role("tab", name=view).click()
    return ready(page, view)


def click_line(page, text):
    show(page, "source").locator(".row", has_text=text).first.click()


def cards(page):
    return page.locator("#inspector .card")


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return explore_net(tmp_path_factory.mktemp("explorer"))


def test_a_line_leads_to_its_kernels_in_every_view_and_back(net):
    with opened(net) as page:
        click_line(page, "import numpy")
        expect(page.locator("#inspector")).to_contain_text("No kernel comes from this line")
        click_line(page, "np.tanh(g")
        expect(cards(page)).to_have_text([re.compile("contract_0.*1 call · 1 more elsewhere")])

        nodes = show(page, "graph").locator(".node", has_text="contract_0")
        expect(nodes).to_have_class([re.compile("^(?!.*chosen)"), re.compile("chosen")])
        expect(show(page, "memory").locator("rect.chosen")).to_contain_text(["float32[32, 64]"])
        profile = show(page, "profile")
        expect(profile.locator("tr.chosen")).to_contain_text([f"net.py:{line_of('@ W2')}"])
        expect(profile.locator("circle.chosen")).to_have_count(1)
        expect(profile.locator(".roof")).to_be_visible()

        cards(page).click()
        kernels = ready(page, "kernels")
        expect(kernels.locator(".listing")).to_contain_text("k0.contract_0")
        kernels.get_by_role("radio", name="Fused ops").click()
        expect(kernels.locator(".listing")).to_contain_text("tc.tanh")
        marked = show(page, "source").locator(".row.chosen code")
        expect(marked).to_contain_text(["@ W1", "tanh(h", "@ W2", "tanh(g"])
        page.go_back()
        ready(page, "kernels")

        loops = show(page, "loops").locator(".loop")
        expect(loops.locator(".pill")).to_have_text(["folded", "stays"])
        expect(loops).to_contain_text(["rec(x, +, step)", "tc.sin is not linear"])
        loops.last.locator("summary").click()
        expect(loops.last).to_contain_text("scf.yield")

        passes = show(page, "passes")
        passes.get_by_role("radio", name="tc-pack-weights").click()
        expect(passes.locator(".row.removed", has_text="tc.weight")).to_have_count(2)
        expect(passes.locator(".row", has_text="scf.if")).to_have_count(0)
        passes.locator(".fold").first.click()
        expect(passes.locator(".row", has_text="scf.if").first).to_be_attached()


def test_the_keyboard_is_enough(net):
    with opened(net) as page:
        press, inspector = page.keyboard.press, page.locator("#inspector")
        press("n")
        expect(inspector.locator("h2")).to_have_text(f"net.py:{line_of('@ W1')}")
        press("ArrowDown")
        expect(inspector.locator("h2")).to_have_text(f"net.py:{line_of('tanh(h')}")
        press("Enter")
        expect(ready(page, "kernels").locator(".heading strong")).to_have_text("contract_0")
        press("ArrowDown")
        expect(page.locator("#kernels-view .heading strong")).to_have_text(re.compile("_1$"))

        press("4")
        graph = ready(page, "graph")
        press("Escape")
        expect(graph.locator(".node.chosen")).to_have_count(0)
        press("ArrowDown")
        expect(graph.locator(".node.chosen .name")).to_have_text("x")

        press("2")
        passes = ready(page, "passes")
        for _ in passes.locator(".sidebar button").all():
            press("ArrowDown")
        expect(passes.locator(".heading strong")).to_have_text("tc-lower-to-llvm")
        press("/")
        page.keyboard.type("llvm.func @tc_entry_0")
        expect(passes.locator(".row.cursor")).to_contain_text("llvm.func @tc_entry_0")
        expect(passes.locator(".row.cursor")).to_be_in_viewport()
        assert (
            passes.locator(".row").count()
            < 100
            < int(passes.locator(".row.cursor").get_attribute("data-index"))
        )


def text_in_each_view(page, line):
    click_line(page, line)
    found = {view: show(page, view).text_content() for view in VIEWS}
    expect(page.locator("b")).to_have_count(0)
    return found


def test_names_in_a_model_stay_text(tmp_path):
    save_onnx(tmp_path / "model.onnx", HOSTILE)
    with opened(explore(tmp_path, "model.onnx", "--input", f"{HOSTILE}=float32[8,32]")) as page:
        found = text_in_each_view(page, "MatMul")
        assert f"MatMul '{HOSTILE}node' ({HOSTILE}, {HOSTILE}w)" in found["source"]
        passes = show(page, "passes")
        passes.get_by_role("radio", name="Whole IR").click()
        expect(passes.locator(".listing")).to_contain_text('tc.name = "</script><b>\\22*/"')
        assert "contract_0" in found["profile"]
        graph = show(page, "graph")
        expect(graph.locator(".node.input .name")).to_have_text(HOSTILE)
        graph.locator(".node", has_text="contract_0").click()
        expect(page.locator("#inspector")).to_contain_text(f"{HOSTILE}w")
        expect(page.locator("b")).to_have_count(0)


def test_a_path_and_its_content_stay_text(tmp_path):
    # The slashes make folders of it.
    source = tmp_path / f"{HOSTILE}<b>$script.py"
    source.parent.mkdir(parents=True)
    source.write_text(NET.replace("# folds", f"# {HOSTILE} <!--"))
    with opened(explore(tmp_path, f"{source}:net", *NET_INPUTS)) as page:
        found = text_in_each_view(page, "<!--")
        assert f"# {HOSTILE} <!--" in found["source"]
        assert str(source) in found["loops"]
        expect(page).to_have_title(re.compile(re.escape("<b>$script.py:net")))
        expect(page.locator("h1")).to_have_attribute("title", f"{source}:net")


def test_the_policy_lets_no_other_script_run(net, tmp_path):
    planted = "<script>document.body.id = 'planted'</script></body>"
    (tmp_path / "page.html").write_text(net.read_text().replace("</body>", planted))
    ids = []
    violation = pytest.raises(AssertionError, match="Content Security Policy")
    with violation, opened(tmp_path / "page.html") as page:
        ids.append(page.locator("body").get_attribute("id"))
    assert ids == [None]


@pytest.mark.slow
def test_gpt2_stays_small(tmp_path):
    model = "openai-community/gpt2"
    path = explore(tmp_path, model, "--input", "ids=int64[64]", "position=0", "--dump-ir", "ir")
    assert path.stat().st_size < 3 * 2**20
    assert len(list(tmp_path.glob("ir/*.mlir"))) == 6
    with opened(path) as page:
        click_line(page, "x @ self.weight")
        expect(cards(page).first).to_contain_text("12 calls")
        expect(show(page, "graph").locator(".node.attention")).to_have_count(12)
        expect(show(page, "profile")).to_contain_text("one call of prefill")
        for view in VIEWS:
            show(page, view)
        assert page.locator("body *").count() < 10_000
