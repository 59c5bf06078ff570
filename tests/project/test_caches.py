import os

from helpers import porttui

from porttui.caches import trim_shared
from porttui.errors import from_os_error


def write(path, size=1000, age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (1e9 - age, 1e9 - age))
    return path


def test_clean_reports_what_it_frees_and_keeps_the_rest(tmp_path):
    env = {**os.environ, "PORTTUI_CACHE": str(tmp_path / "cache")}
    kept = [
        write(tmp_path / name) for name in (".porttui/history/1.json", "kernels/k/kernel.mojo", "cache/mine")
    ]
    write(tmp_path / ".porttui/models/a/graph")
    write(tmp_path / "cache/bundles/a.mef", 500)
    (tmp_path / ".porttui/traces").symlink_to(tmp_path / "kernels")
    assert porttui(tmp_path, "clean", "--json", env=env).json["freed"] == {"project": 1000, "shared": 0}
    assert porttui(tmp_path, "clean", "--shared", "--json", env=env).json["freed_bytes"] == 500
    assert all(path.exists() for path in kept)


def test_the_shared_cache_drops_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("PORTTUI_CACHE", str(tmp_path))
    files = [write(tmp_path / "bundles" / f"{age}.mef", age=age) for age in range(4)]
    trim_shared(limit=2500)
    assert [file.exists() for file in files] == [True, True, False, False]


def test_an_os_error_with_no_number_keeps_its_words():
    assert "no room for the cache" in from_os_error(OSError("no room for the cache")).message
