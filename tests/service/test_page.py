"""The live page, in Chromium."""

import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import acclimate
from tests.helpers import eventually

expect.set_options(timeout=30_000)
NAME = "<img src=x onerror=alert(1)> & #7?"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens the page, which must then throw nothing and ask no other server for anything."""
    faults = []
    with browser.new_context() as context:

        def opened(url, width=1280):
            page = context.new_page()
            page.set_viewport_size({"width": width, "height": 800})
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda request: url in request.url or faults.append(request.url))
            page.goto(url)
            return page

        yield opened
    assert not faults


def test_a_visit_from_start_to_end(serve, visit, model, shifted, tmp_path):
    with serve() as client:
        page, stream = visit(client.url), client.stream(NAME)
        expect(page.locator("#classes li")).to_have_text(model.classes)
        expect(page.locator("#domains li")).to_have_text(model.domains)
        expect(page.get_by_text("No stream yet")).to_be_visible()

        answers = stream.predict(shifted[:100])
        snapshot = page.get_by_role("article", name=NAME)
        expect(snapshot.locator(".name")).to_have_text(NAME)
        client.label({"id": a.id, "true_label": f.parent.name} for a, f in zip(answers, shifted, strict=False))
        report = stream.describe()
        expect(snapshot).to_contain_text(f"{report.accuracy:.1%} against {report.frozen_accuracy:.1%} frozen")
        expect(snapshot).to_contain_text(f"Shift {report.shift:.1f}")
        line = snapshot.locator("polyline.adapted")
        expect(line).not_to_have_attribute("points", line.get_attribute("points"))

        page.get_by_label("Send to").select_option(label=NAME)
        dropped = page.evaluate_handle(
            "bytes => { const d = new DataTransfer();"
            "d.items.add(new File([Uint8Array.from(bytes)], 'a.png')); return d }",
            list(shifted[100].read_bytes()),
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator("#weights span")).to_have_count(3)
        [past] = client.predictions(ref="a.png")
        expect(page.locator("#verdict")).to_contain_text(past.label)
        page.get_by_label("True class").select_option("seven")
        page.get_by_role("button", name="Label").click()
        expect(page.locator("#labelled")).to_contain_text("has learnt")
        assert [(past.stream, past.true_label) for past in client.predictions(ref="a.png")] == [(NAME, "seven")]

        (tmp_path / "notes.txt").write_text("no image")
        page.set_input_files("#file", tmp_path / "notes.txt")
        expect(page.get_by_role("alert")).to_contain_text("Cannot read image 0 (notes.txt)")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_with_a_key_on_a_phone_and_by_keyboard(serve, visit, shifted, tmp_path):
    key = "k" * 16
    (tmp_path / "keys.toml").write_text(f'[clients]\nnorth = "{key}"')
    with serve("--api-keys", str(tmp_path / "keys.toml")) as server:
        client = acclimate.Client(server.url, api_key=key)
        stream = client.stream("a" * 128)
        stream.predict(shifted[:40])
        page = visit(server.url, width=360)
        page.on("dialog", lambda dialog: dialog.accept())
        for typed, expected in (("w" * 16, page.get_by_text("key is not known")), (key, page.get_by_role("article"))):
            page.get_by_label("This server needs an API key").fill(typed)
            page.keyboard.press("Enter")
            expect(expected).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.get_by_role("link", name="API").focus()
        for press in ("Tab", "Tab", "ArrowDown"):
            page.keyboard.press(press)
        eventually(lambda: stream.describe().mode == "shadow")
        stream.predict(shifted[0])
        expect(page.get_by_text("41 images")).to_be_visible()  # the focus must outlast that update
        for press in ("Tab", "Enter"):
            page.keyboard.press(press)
        eventually(lambda: stream.describe().updates == 0)

        for number in range(30):
            client.stream(f"b{number:02}").configure()
        client.stream("z").predict([Image.effect_noise((28, 28), 100) for _ in range(64)])
        expect(page.locator("#summary")).to_contain_text("32 streams")
        expect(page.locator(".name").first).to_have_text("north / z")  # it has shifted
        page.get_by_label("Find a stream").fill("B29")
        expect(page.locator(".name")).to_have_text(["north / b29"])
