"""review.html, in headless Chromium where that is installed."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import data_prep
from anigen.data.loading.opening import open_dataset
from tests.support.helpers import command, table, write_drawings, write_tar

MARKUP = '</script><img src=x onerror="document.title=1">&amp;'
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        root = hasattr(os, "geteuid") and os.geteuid() == 0  # as whom its sandbox does not start
        browser = playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=not root)
        yield browser.new_page()
        browser.close()


@pytest.mark.slow
def test_clicks_and_keys_save_decisions_that_prune_reads(page, gan):
    files = {f"{MARKUP}{path.name}": path.read_bytes() for path in write_drawings(Path("a"), 20, tags=False).iterdir()}
    files |= {name.replace(".png", ".txt"): MARKUP for name in files}
    command("pack", source=write_tar("a.tar", files), out="data", resolution=16)
    command("rank", run=gan, data="data", pretrained=False)
    rows, requests, errors = table("data/ranking.csv"), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(Path("data/review.html").absolute().as_uri())

    cards = page.locator("figure")
    assert cards.evaluate_all("all => all.map(each => each.dataset.key)") == [
        r["key"] for r in rows[:16] + rows[:15:-1]
    ]
    assert page.evaluate("[...document.images].map(each => each.naturalWidth)") == [16] * 20
    assert rows[0]["source"] in cards.first.inner_text() and MARKUP in rows[0]["source"]
    assert cards.first.get_attribute("title").endswith(f"\n{MARKUP}") and page.title() == "Review"

    for key in ("d", "k", "ArrowRight", "D"):
        page.keyboard.press(key)
    cards.nth(16).click()
    cards.nth(5).dblclick()
    page.reload()
    assert page.locator("#tally").inner_text() == "3 dropped, 2 kept"
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("decisions.csv")
    command("prune", data="data", list="decisions.csv")
    dataset = open_dataset("data")
    assert {dataset.key(i) for i in dataset.excluded} == {rows[i]["key"] for i in (0, 3, 19)}

    command("rank", run=gan, data="data", pretrained=False)
    page.reload()
    assert page.locator("figure.drop").count() == 3 and page.locator("#tally").inner_text() == "0 dropped, 0 kept"
    page.locator(f'figure[data-key="{rows[3]["key"]}"]').click()
    with page.expect_download() as download:
        page.click("#save")
    assert data_prep.prune("data", list=download.value.path()).restored == [rows[3]["key"]]
    assert not errors and all(url.startswith(("file:", "data:", "blob:")) for url in requests)


@pytest.mark.slow
def test_the_page_does_not_grow_with_the_dataset(gan):
    command("rank", run=gan, data="builtin:drawings", out="out", pretrained=False)
    assert len(table("out/ranking.csv")) == 2000
    assert Path("out/review.html").read_text(encoding="utf-8").count('"picture"') == 500
