"""Rules for the whole suite: what may skip, and where caches go."""

import os
from functools import cache
from importlib.util import find_spec

import pytest

pytest_plugins = ["support.fixtures"]
MAY_SKIP = ("gpu", "public")
SLOW_FIXTURES = {"view", "cluster", "nsys"}


def pytest_configure(config):
    config.addinivalue_line("markers", "public: needs other people's traces beside the checkout")


@pytest.fixture(autouse=True)
def _private_cache(tmp_path_factory, monkeypatch):
    # Not under tmp_path, whose contents some tests list.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_cuda():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if not any(map(item.get_closest_marker, MAY_SKIP)) and not hasattr(report, "wasxfail"):
        _fail_skip_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """A module-level `importorskip` would otherwise hide a whole file."""
    report = yield
    _fail_skip_in_ci(report)
    return report


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        *_, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"In CI only tests marked `gpu` or `public` may skip. {reason}"


@cache
def _has_cuda():
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()
