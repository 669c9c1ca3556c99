"""Run the examples of the README and of every page, each page in its own directory.

A page's ``python`` blocks and the ``$ skdimred`` lines of its ``console`` blocks run in order.
"""

import inspect
import re
import runpy
import shlex
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import distributed
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image

import skdimred
from skdimred.cli._commands import commands
from skdimred.datasets import make_glitches

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(python|py|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_page(page):
    return PAGES[page].read_text("utf-8")


def write_plot_directory():
    glitches = make_glitches(24, classes=["Blip", "Helix", "Tomte"], balanced=True, random_state=0)
    for glitch_id, name, views in zip(glitches.ids, glitches.target, glitches.data, strict=True):
        Path("plots", name).mkdir(parents=True, exist_ok=True)
        for duration, view in zip(glitches.durations, views, strict=True):
            image = Image.fromarray(colormaps["viridis"](view, bytes=True))
            image.save(f"plots/{name}/H1_{glitch_id}_spectrogram_{duration}.png")
    pd.DataFrame({"id": glitches.ids, "label": glitches.target}).to_csv("labels.csv", index=False)
    return {}


def write_plots_and_tables():
    for name in "monday.csv", "tuesday.csv":
        Path(name).write_text("snr,state\n7.5,locked\n8.5,locked\n9.5,down\n")
    return write_plot_directory()


def write_strain_file():
    timeseries = pytest.importorskip("gwpy.timeseries")
    rate, start = 4096, 1126259446
    strain = np.random.default_rng(0).normal(scale=1e-22, size=32 * rate)
    with h5py.File("H-H1_LOSC_4_V2-1126259446-32.hdf5", "w") as file:
        file["strain/Strain"] = strain
        file["strain/Strain"].attrs.update(Xspacing=1 / rate, Xstart=start)
    series = timeseries.TimeSeries(strain, t0=start, sample_rate=rate)
    return {"strain": strain, "timeseries": series, "gps_times": [start + 16.42]}


def write_o3_glitches():
    classes = ["Koi_Fish", "Scattered_Light", "Paired_Doves"]
    glitches = make_glitches(45, classes=classes, balanced=True, random_state=0)
    y = np.char.replace(glitches.target.astype(str), "Paired_Doves", "Fast_Scattering")
    ids = [f"{1266072412.7 + 100 * row:.2f}" for row in range(len(y))]
    np.savez("o3.npz", X=glitches.data[:, 3:], y=y, id=ids)
    pd.DataFrame({"id": ids, "label": y}).to_csv("labels.csv", index=False)
    return {}


@pytest.fixture
def local_cluster(monkeypatch):
    """Replace any scheduler address in a page with an in-process cluster."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    client = partial(distributed.Client, processes=False, n_workers=1, **options)
    monkeypatch.setattr("distributed.Client", lambda address: client())


# Each function writes the input files that its page assumes, and returns predefined variables.
PAGE_SETUP = {
    "large-data": write_plot_directory,
    "report": write_plot_directory,
    "strain-and-simulation": write_strain_file,
    "tutorial": write_o3_glitches,
    "your-data": write_plots_and_tables,
}


@pytest.mark.usefixtures("local_cluster")
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(read_page(page))])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    text, variables = read_page(page), PAGE_SETUP.get(page, dict)()
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language != "console":
            # Pad the code so that tracebacks show the page's line numbers.
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + code, PAGES[page], "exec"), variables)
        else:
            for line in re.findall(r"^\$ skdimred (.*)", code, re.MULTILINE):
                commands.main(shlex.split(line), standalone_mode=False)
    plt.close("all")


def iter_public_names(module):
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from iter_public_names(member)
        else:
            yield f"{module.__name__}.{name}"


def test_api_page_lists_every_public_name():
    sections = re.findall(r"currentmodule:: (\S+)(.*?)```", read_page("api"), re.DOTALL)
    listed = [
        f"{module}.{name}"
        for module, section in sections
        for name in re.findall(r"^ +(\w+)$", section, re.MULTILINE)
    ]
    assert sorted(listed) == sorted(iter_public_names(skdimred))


def test_architecture_page_lists_every_module():
    package = Path(skdimred.__file__).parent
    modules = [path.stem for path in package.iterdir() if not path.name.startswith(("__", "py."))]
    assert [module for module in modules if f"`{module}`" not in read_page("architecture")] == []


def test_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+)\.md", read_page("README")))
    assert set(PAGES) - linked == {"README", "index", "changelog"}


@pytest.mark.parametrize(
    ("name", "markup"),
    [
        ("page.html", '<script defer src="{}"></script>'),
        ("page.html", '<link rel="stylesheet" href="{}">'),
        ("site.css", "@font-face {{ src: url({}) }}"),
        ("site.css", "@import '{}';"),
    ],
)
def test_site_build_rejects_external_resources(name, markup, tmp_path):
    pytest.importorskip("latex2mathml", reason="needs the docs extra")
    check_site = runpy.run_path(ROOT / "docs/conf.py")["check_external_resources"]
    app, url = SimpleNamespace(outdir=tmp_path), "https://cdn.example/file"
    (tmp_path / name).write_text(markup.format("_static/file") + f'<a href="{url}">')
    check_site(app, None)
    (tmp_path / name).write_text(markup.format(url))
    with pytest.raises(Exception, match=f"loads {url}"):
        check_site(app, None)
