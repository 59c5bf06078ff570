import os

import pytest
from hypothesis import settings

from porttui.toolchain import configure_environment

configure_environment()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unskipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unskipped((yield), collector.config)


def _unskipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def private_state(tmp_path_factory):
    """Keep the tests' projects out of the user's list of trusted ones."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
