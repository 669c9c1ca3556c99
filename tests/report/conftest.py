import os
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver

CHROMIUM_FLAGS = [
    "--headless",
    "--window-size=1400,1000",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def make_discovery():
    """Return a factory of stub discoveries, in which typicality decreases with the row index."""

    def make(clusters, known_classes):
        is_new = np.array([name is None for name in known_classes], dtype=bool)
        nearest = next(filter(None, known_classes), None)
        return SimpleNamespace(
            labels_=clusters,
            typicality_=np.linspace(1, 0, len(clusters)),
            is_new_=is_new,
            status_=np.where(is_new, "new", "known").astype(object),
            cluster_p_values_=np.where(is_new, 1e-5, 1),
            stability_=np.full(len(is_new), 0.9),
            p_values_=np.ones(len(clusters)),
            min_detectable_size_=5.0,
            false_discovery_rate=0.1,
            suspect_labels_=pd.DataFrame(columns=["label", "suggestion"]),
            known_class_=np.array(known_classes, dtype=object),
            nearest_class_=np.full(len(is_new), nearest, dtype=object),
            novelty_=np.linspace(0.5, 1, len(is_new)) * is_new,
            cluster_sizes_=np.bincount(clusters[clusters >= 0]),
        )

    return make


@pytest.fixture(scope="session")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH (Debian: chromium, chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root without it.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture(scope="session")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="session")
def firefox(download_directory):
    binary, driver = shutil.which("firefox-esr"), shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("needs firefox-esr and geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    for flag in "--headless", "--width=1400", "--height=1000":
        options.add_argument(flag)
    options.set_preference("browser.download.folderList", 2)  # Use browser.download.dir.
    options.set_preference("browser.download.dir", str(download_directory))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as session:
        yield session
