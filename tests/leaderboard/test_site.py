import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from crl_leaderboard import SubmissionError, verify
from crl_leaderboard.archive import read_entry, write_entry
from crl_leaderboard.board import load_boards
from crl_leaderboard.ranking import standings
from crl_leaderboard.site import build_site
from submissions import CARTPOLE

HOSTILE = "<img src=x onerror=window.ran=1> | **a** [b](c) $\\x$ é" + "w" * 24
PLAIN = CARTPOLE.with_name("ppo.zip")
PAGE = "cartpole-5-v1-labels.html"
QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaderboard")
    (folder / "in").mkdir()
    shutil.copy(PLAIN, folder / "in")
    script = "</pre></script><script>window.ran=1</script>"
    text = {"name": HOSTILE, "authors": script, "notes": script, "command": script, "settings": {script: script}}
    write_entry(replace(read_entry(CARTPOLE), **text), folder / "in" / "hostile.zip")
    build_site(folder / "in", folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def names(page):
    return page.locator("#scores td.name").all_text_contents()


def test_submitters_text_stays_text_in_a_browser(site, browser):
    page = browser.new_page()
    page.goto((site / "index.html").as_uri())
    assert page.get_by_text(HOSTILE).count() == 1 and page.evaluate("window.ran") is None
    page.get_by_role("link", name="cartpole-5").click()
    assert names(page) == [HOSTILE, "ppo"]
    page.get_by_role("link", name=HOSTILE).click()
    assert page.locator("#entry-1").is_visible()
    assert page.locator("#entry-1").inner_text().startswith("</pre></script>")
    assert page.evaluate("window.ran") is None


def test_columns_sort(site, browser):
    page = browser.new_page()
    page.goto((site / PAGE).as_uri())
    page.get_by_role("button", name="Forgetting").click()
    assert names(page) == [HOSTILE, "ppo"]
    page.get_by_role("button", name="Forgetting").click()
    assert names(page) == ["ppo", HOSTILE]


@pytest.mark.parametrize("width", [360, 1280])
def test_every_page_fits_and_loads_nothing_else(site, browser, width):
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 700}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    pages = sorted(site.glob("*.html"))
    for path in pages:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path.name
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert len(pages) == 9 and not errors
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri() for path in pages]


def test_submitters_text_stays_text_in_markdown(site):
    rows = [line for line in (site / "leaderboard.md").read_text(encoding="utf-8").splitlines() if line.startswith("|")]
    assert len(rows) == 4 and len({row.count("|") for row in rows}) == 1
    assert not set("<*$\\") & set(rows[2]) and "[b]" not in rows[2]


def test_an_empty_table_is_shown_as_empty(site):
    assert "No entries yet." in (site / "atari-keys-v1-labels.html").read_text(encoding="utf-8")


def test_equal_entries_tie_and_a_clearly_worse_one_does_not():
    best, worst = verify(CARTPOLE, replaying=False), verify(PLAIN, replaying=False)
    ranks = [standing[:2] for standing in standings([worst, best, best], "final_performance")]
    assert ranks == [(1, True), (1, True), (3, False)]


def test_two_entries_cannot_share_a_name(tmp_path):
    for name in ("a.zip", "b.zip"):
        shutil.copy(PLAIN, tmp_path / name)
    with pytest.raises(SubmissionError, match="both named 'ppo'"):
        load_boards(tmp_path, replaying=False)


def test_a_folder_of_other_files_is_left_alone(site, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(SubmissionError, match="neither empty nor an earlier leaderboard"):
        build_site(site.parent / "in", tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
