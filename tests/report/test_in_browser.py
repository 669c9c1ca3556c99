import csv
import json

import h5py
import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from skdimred._io.tables import escape_cell
from skdimred.datasets import GlitchDataWarning, load_gravity_spy
from skdimred.report import write_report

MARKUP = (
    "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
)
SPECIAL_IDS = ["0012345678", "12e4567890", "1243436731.921880007", "=cmd", "'=a", 'a,"b";c', "<b>é"]
IDS = SPECIAL_IDS + [f"glitch{row}" for row in range(7, 42)]
# Twenty rows of a new cluster, one of them labelled; twenty of a known one; two strays.
CLUSTERS = np.repeat([0, 1, -1], [20, 20, 2])
EXISTING_LABELS = {"glitch8": "Tomte", "glitch20": MARKUP, "glitch21": MARKUP, "glitch41": "+1"}
SAMPLES = np.random.default_rng(0).integers(0, 256, (42, 1, 140, 170), dtype=np.uint8)


@pytest.fixture(scope="module")
def report(make_discovery, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    embedding = (
        np.column_stack([np.arange(42), np.arange(42)]) + 100.0 * (np.arange(42) > 3)[:, None]
    )
    embedding[3] = embedding[[0, -1]].mean(axis=0)  # Isolated, at the centre of the map.
    discovery = make_discovery(CLUSTERS, [None, MARKUP])
    discovery.suspect_labels_ = pd.DataFrame({"label": "Tomte", "suggestion": MARKUP}, [8])
    write_report(
        path,
        discovery,
        embedding,
        samples=SAMPLES,
        ids=IDS,
        metadata=pd.DataFrame({"detector": ["H1", MARKUP] * 21, "gps_time": 1e9 + np.arange(42)}),
        durations=[4],
        labels=[EXISTING_LABELS.get(name) for name in IDS],
        history=pd.DataFrame({"epoch": [1, 2], "train_loss": [2, 1], MARKUP: [1, 0]}),
        title=MARKUP,
    )
    return path


class Page:
    def __init__(self, browser, path, downloads):
        self.browser, self.file = browser, downloads / "labels.csv"
        self.file.unlink(missing_ok=True)
        if browser.name == "chrome":
            behaviour = {"behavior": "allow", "downloadPath": str(downloads)}
            browser.execute_cdp_cmd("Browser.setDownloadBehavior", behaviour)
        self.load(lambda: browser.get(path.as_uri()))

    def load(self, navigate):
        navigate()
        self.wait_until(lambda: self.find_element("#status").text)

    def click(self, selector):
        element = self.find_element(selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def look_up(self, text):
        self.find_element("#lookup input").clear()
        self.find_element("#lookup input").send_keys(text + Keys.ENTER)

    def find_element(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def wait_until(self, condition):
        WebDriverWait(self.browser, 60, poll_frequency=0.02).until(lambda _: condition())

    def send_keys(self, field, keys, cluster=0):
        self.find_element(f"#cluster-{cluster} [name={field}]").send_keys(keys)

    def save_labels(self):
        self.find_element("#save").click()
        self.wait_until(lambda: self.file.exists() and self.file.stat().st_size)
        with self.file.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        self.file.rename(self.file.with_name("saved.csv"))
        assert header == ["id", "label"]
        assert len(rows) == len(dict(rows))
        return dict(rows)


@pytest.fixture
def page(request, report, download_directory):
    browser = request.getfixturevalue(getattr(request, "param", "browser"))
    yield Page(browser, report, download_directory)
    browser.execute_script("localStorage.clear()")
    if browser.name == "chrome":
        assert browser.get_log("browser") == []


in_both_browsers = pytest.mark.parametrize(
    "page", ["browser", "firefox"], ids=["chromium", "firefox"], indirect=True
)


def escape_labels(labels):
    return {escape_cell(name): escape_cell(label) for name, label in labels.items()}


def test_markup_is_escaped_and_no_request_is_made(page, browser, report):
    assert browser.title == page.find_element("h1").text == MARKUP
    assert page.find_element("#cluster-1 summary b").text.startswith("</script><script>")
    assert (
        browser.execute_script("return [...document.images].filter(i => i.src && !i.naturalWidth)")
        == []
    )
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = {
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
        and event["params"]["documentURL"] == report.as_uri()
    }
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {report.as_uri()}


@in_both_browsers
def test_map_hover_shows_tooltip_and_click_enlarges_sample(page):
    browser = page.browser
    assert not page.find_element("#preview").is_displayed()
    ActionChains(browser, duration=0).move_to_element(page.find_element("#map")).perform()
    assert page.find_element("#preview").text.startswith("4 s\nCluster 0\n=cmd · </script>")
    assert page.find_element("#preview").text.endswith("GPS 1000000003.00")
    assert page.find_element("#preview img").get_property("naturalWidth") > 0
    ActionChains(browser, duration=0).click().perform()
    assert not page.find_element("#preview").is_displayed()
    assert page.find_element("#viewer h2").text == "=cmd"
    images = [page.find_element(f"{parent} img") for parent in ("#viewer", "[data-row='3']")]
    assert images[0].get_property("src") == images[1].get_property("src")
    assert images[0].size["width"] > 3 * images[1].size["width"]
    text = page.find_element("#viewer-figure").text.split("\n")
    assert {"Frequency (Hz)", "1024", "Time (s)", "-1.6", "Normalised energy", "25"} <= set(text)
    page.find_element("#viewer-cluster").click()
    assert browser.execute_script("return scrollY") > 0
    page.load(browser.back)
    assert browser.current_url.endswith("report.html")


@in_both_browsers
def test_edits_survive_navigation_and_saving(page):
    page.click("#cluster-0 [data-row='1'] img")
    page.click("#suspects img")
    assert page.find_element("#cluster-0 [data-row='8'] output").text == "Tomte → no label"
    assert page.find_element("#removal-notice").is_displayed()
    page.browser.get("about:blank")
    page.load(page.browser.back)
    page.send_keys("label", "Q")
    expected = dict.fromkeys(IDS[:20], "Q") | EXISTING_LABELS
    del expected[IDS[1]], expected["glitch8"]
    assert page.save_labels() == escape_labels(expected)

    page.load(page.browser.refresh)
    assert page.find_element(".index b").text == page.find_element("h3").text == "Cluster 0: Q"
    page.click("#cluster-1 summary")
    page.send_keys("label", "q", cluster=1)
    assert "merges it with cluster 1" in page.find_element("#cluster-0 [name=outcome]").text
    assert page.save_labels() == escape_labels(expected | dict.fromkeys(IDS[22:40], "q"))


@in_both_browsers
def test_lookup_finds_members_and_strays(page):
    query = page.find_element("#lookup input")
    page.look_up("h4")
    assert query.get_property("validationMessage").startswith("2 ids contain")
    page.look_up("h41")
    assert page.find_element("#viewer").text.startswith("glitch41\nClose\nIn no cluster")
    page.find_element("#viewer-include").click()
    assert page.find_element("#status").text.endswith("1 label removed")
    page.find_element("#viewer button").click()
    page.click("#strays [data-row='40'] .enlarge")
    assert page.find_element("#viewer h2").text == "glitch40"
    page.find_element("#viewer button").click()
    page.click("#stray-ids summary")
    page.wait_until(lambda: page.find_element("textarea").get_property("value"))
    assert page.find_element("textarea").get_property("value").split() == IDS[40:]


def test_second_tab_shares_edits_until_reset(page, browser, report):
    page.send_keys("label", "tomte")
    assert "existing class Tomte" in page.find_element("#cluster-0 [name=outcome]").text
    first_tab = browser.current_window_handle
    browser.switch_to.new_window()
    page.load(lambda: browser.get(report.as_uri()))
    assert page.find_element("h3").text == "Cluster 0: tomte"
    page.find_element("#reset").click()
    browser.switch_to.alert.accept()
    page.wait_until(lambda: page.find_element("h3").text == "Cluster 0")
    browser.close()
    browser.switch_to.window(first_tab)
    page.wait_until(lambda: page.find_element("h3").text == "Cluster 0")


def test_denied_storage_shows_notice_and_keeps_edits(page, browser):
    browser.execute_script("Storage.prototype.setItem = () => { throw new Error('quota'); }")
    page.send_keys("label", "Q")
    assert page.find_element("#storage-notice").is_displayed()
    assert page.save_labels()["glitch7"] == "Q"


@pytest.mark.parametrize("name", ["=cmd|' /C calc'!A0", '<script>, "é"'])
def test_exported_labels_are_escaped_and_round_trip(name, page, tmp_path):
    page.send_keys("label", name + Keys.ENTER)
    expected = dict.fromkeys(IDS[:20], name) | EXISTING_LABELS
    assert page.find_element("#status").text == "1 cluster named, 19 new labels"
    assert page.save_labels() == escape_labels(expected)

    with h5py.File(tmp_path / "pool.h5", "w") as file:
        for glitch, views in zip(IDS, SAMPLES, strict=True):
            file[f"Unsorted/train/{glitch}/4.0.png"] = views / np.float32(255)
    with pytest.warns(GlitchDataWarning, match="filed under Unsorted"):
        pool = load_gravity_spy(tmp_path / "pool.h5", labels=page.file.with_name("saved.csv"))
    assert (
        dict(zip(pool.ids, pool.target, strict=True)) == dict.fromkeys(IDS, "Unsorted") | expected
    )


def test_thumbnail_ids_are_not_clipped(page):
    caption = page.find_element("#cluster-0 .tile:nth-child(3) code")
    assert caption.text == IDS[2]
    assert 0 < caption.get_property("scrollWidth") <= caption.get_property("clientWidth")


def test_export_excludes_borderline_and_unchecked_members(page):
    page.send_keys("label", "Crown")
    page.send_keys("fraction", Keys.LEFT * 10)
    page.click("#cluster-0 .tile:nth-child(2) img")
    assert not page.find_element("#cluster-0 [data-row='19'] input").is_enabled()
    assert page.save_labels() == escape_labels(
        dict.fromkeys([IDS[0], *IDS[2:10]], "Crown") | EXISTING_LABELS
    )


def test_existing_labels_are_replaced_only_if_checked(page):
    page.find_element("#cluster-1 summary").click()
    page.send_keys("label", "Whistle", cluster=1)
    page.send_keys("relabel", Keys.SPACE, cluster=1)
    assert page.save_labels() == escape_labels(
        EXISTING_LABELS | dict.fromkeys(IDS[20:40], "Whistle")
    )


def test_name_that_means_unlabelled_is_rejected(page):
    page.send_keys("label", "None")
    assert "means unlabelled" in page.find_element("#cluster-0 [name=outcome]").text
    assert not page.find_element("#save").is_enabled()
