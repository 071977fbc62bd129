import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

import surefoot
from surefoot.cli.main import main
from surefoot.math.intervals import iqm_with_interval
from tests.rows import made_up, written
from tests.toy_envs import Counting, Faulty

MARKUP = "<img src=x onerror='window.sprung=1'></script><a href='x'>b"


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (path := next(found, None)):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def opened(browser, file, width):
    page, complaints = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda asked: asked.url == file.as_uri() or complaints.append(asked.url))
    page.goto(file.as_uri())
    return page, complaints


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_opens_with_the_verdict_and_draws_offline(browser, width, tmp_path):
    record = made_up(env=MARKUP, kl=2, settings={"step_rule": "kl", "target_kl": 2})
    surefoot.report(written(record, tmp_path / "<b>run", 90), out=tmp_path / "page.html")
    page, complaints = opened(browser, tmp_path / "page.html", width)
    assert page.inner_text("h1") == "1 thing needs attention."
    assert MARKUP in page.inner_text("body")
    assert "<b>run" in page.inner_text(".name")
    assert page.locator(".js-plotly-plot").count() == 5
    assert page.locator(".scatterlayer .js-line").count() == 6
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not complaints


def test_runs_are_grouped_by_method_and_their_names_stay_text(browser, tmp_path):
    runs = [
        written(
            made_up(env=MARKUP, settings={"seed": seed, "gamma": gamma}),
            tmp_path / f"{gamma}-{seed}",
            mean,
        )
        for gamma in (0.9, 0.99)
        for seed, mean in enumerate([0, 10, 20, 1000])
    ]
    found = surefoot.report(*runs, out=tmp_path / "page.html")
    assert [(row["method"][-9:], row["iqm"]) for row in found["methods"]] == [
        ("gamma=0.9", 15),
        ("amma=0.99", 15),
    ]
    page, complaints = opened(browser, tmp_path / "page.html", 1280)
    assert page.locator(".legendtext").first.text_content() == f"{MARKUP} kfac gamma=0.9"
    page.locator("summary").first.click()
    page.wait_for_function("document.querySelectorAll('.js-plotly-plot').length == 6")
    assert page.evaluate("window.sprung") is None
    assert not complaints


def test_a_run_in_progress_and_then_crashed(tmp_path, capsys):
    def look(row):
        if row["update"] == 1:
            seen.append(surefoot.report(tmp_path, out=tmp_path / "early.html")["runs"][0]["status"])

    seen, small = [], {"num_envs": 2, "rollout_steps": 16}
    with pytest.raises(ZeroDivisionError):
        surefoot.train(
            lambda: Faulty(Counting(), 40, lambda *_: 1 / 0), out=tmp_path, callback=look, **small
        )
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"update": 3, "st')
    main(["report", str(tmp_path)])
    assert seen == ["unfinished"]
    assert "crashed\nZeroDivisionError" in capsys.readouterr().out
    assert "The run crashed." in (tmp_path / "report.html").read_text("utf-8")


def test_a_run_with_no_rows_yet(tmp_path):
    run = written(made_up(0), tmp_path / "run")
    assert surefoot.report(run, out=tmp_path / "page.html")["findings"] == []
    assert "Too few updates" in (tmp_path / "page.html").read_text("utf-8")


def test_a_long_run_gives_a_small_page(tmp_path):
    surefoot.report(written(made_up(100_000), tmp_path / "run"), out=tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 6e6


def test_the_interquartile_mean_is_scipys():
    values = np.random.default_rng(0).normal(size=30)
    middle, low, high = iqm_with_interval(values)
    assert middle == pytest.approx(stats.trim_mean(values, 0.25))
    expected = stats.bootstrap(
        [values], lambda x: stats.trim_mean(x, 0.25), n_resamples=2000, method="percentile", rng=0
    )
    assert (low, high) == pytest.approx(expected.confidence_interval, abs=0.05)
