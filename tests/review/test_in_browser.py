from threading import Thread

import pytest
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait
from werkzeug.serving import make_server


@pytest.fixture
def address(make_app):
    server = make_server("127.0.0.1", 0, make_app(), threaded=True)
    Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/?token=secret"
    server.shutdown()
    server.server_close()


def test_keyboard_and_map(browser, address):
    def find(selector):
        return browser.find_element("css selector", selector)

    def press_keys(*keys):
        ActionChains(browser, duration=0).send_keys(*keys).perform()

    def wait_for_text(selector, expected):
        wait = WebDriverWait(browser, 20, 0.02, [StaleElementReferenceException])
        wait.until(lambda _: expected in find(selector).text, f"{selector} lacks {expected!r}")

    browser.get(address)
    wait_for_text("#range", "of 30")
    assert "secret" not in browser.current_url
    press_keys("x", "n<u>Helix", Keys.ENTER)
    wait_for_text("#status", "labelling 29 samples")
    browser.refresh()
    wait_for_text("#heading", "<u>Helix")
    assert find(".tile code").text.startswith("<i>0")

    press_keys("lnone", Keys.ENTER)
    wait_for_text("#prompt .notice", "means unlabelled")
    press_keys("Chirp", Keys.ENTER, "..")
    wait_for_text("#labels", "Chirp\n3")
    press_keys("u")
    wait_for_text("#labels", "Chirp\n2")

    press_keys("/1200000105", Keys.ENTER, Keys.ENTER)
    wait_for_text("#detail h2", "<i>010")
    wait_for_text("#detail dl", "1200000104.875")
    press_keys("s")
    wait_for_text("#range", "of 100")

    browser.find_element("link text", "Map").click()
    WebDriverWait(browser, 20, 0.02).until(lambda _: find("#map").get_dom_attribute("width"))
    x, y = find("#map").size["width"] // 2 - 2, find("#map").size["height"] // 2 - 2
    lasso = ActionChains(browser, duration=0).move_to_element_with_offset(find("#map"), -x, -y)
    lasso.click_and_hold().move_by_offset(x, 0).move_by_offset(0, 2 * y).move_by_offset(-x, 0)
    lasso.release().perform()
    points = browser.execute_script(
        "return JSON.parse(arguments[0].text).points", find("#map-data")
    )
    middle = (min(point["x"] for point in points) + max(point["x"] for point in points)) / 2
    wait_for_text("#range", f"of {sum(point['x'] < middle for point in points)}")
    browser.get("about:blank")
