import os
import subprocess
import sys
from pathlib import Path

import pytest

from anigen.runtime import cache
from anigen.runtime.errors import UserError
from tests.support.helpers import ROOT, write_files

USER = """
import sys
from anigen.runtime import cache
cache.use_compiled()
for key in sys.argv[1]:
    with cache.entry("things", key) as folder:
        (folder / "data").write_bytes(bytes(1000))
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANIGEN_CACHE", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setenv("ANIGEN_CACHE_GB", "4.5e-6")  # four entries


def user(keys):
    """A process that uses those entries, and lives until its block ends."""
    line, pipe = [sys.executable, "-c", USER, keys], subprocess.PIPE
    process = subprocess.Popen(line, stdin=pipe, stdout=pipe, env=os.environ | {"PYTHONPATH": str(ROOT)})
    process.stdout.readline()
    return process


def add(keys):
    for key in keys:
        with cache.entry("things", key) as folder:
            (folder / "data").write_bytes(bytes(1000))
    return "".join(sorted(path.name for path in Path("things").iterdir()))


def test_the_entry_used_longest_ago_goes_unless_it_is_in_use_or_not_ours():
    write_files("things/M", {"data": bytes(9000)})
    with user("a") as reader:
        with user("bcdb"):
            pass
        assert add("e") == "Mabde"
        assert add("fgh") == "Maefgh"
        reader.kill()
    assert add("i") == "Mefghi"


FORKING = """
import multiprocessing
from anigen.runtime import cache
child = multiprocessing.get_context("fork").Process(target=cache.use_compiled, daemon=True)
cache.use_compiled()
cache._alive, held = {}, cache._alive  # as if the parent had taken its lock after the fork
child.start()
child.join(20)
raise SystemExit(child.exitcode != 0)
"""


@pytest.mark.skipif(os.name != "posix", reason="it forks")
def test_a_forked_process_does_not_wait_for_its_parent():
    subprocess.run([sys.executable, "-c", FORKING], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def test_the_compile_cache_starts_afresh_when_large_unused_and_ours(monkeypatch):
    with user(""):
        kernel = write_files("compiled", {"kernel": bytes(2000)}) / "kernel"
        with user(""):
            assert kernel.exists()
    with monkeypatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", "elsewhere")
        cache.use_compiled()
    assert kernel.exists()
    cache.use_compiled()
    assert not kernel.exists()


@pytest.mark.parametrize("bound", ["lots", "-1", "nan"])
def test_a_bad_bound_is_refused(monkeypatch, bound):
    monkeypatch.setenv("ANIGEN_CACHE_GB", bound)
    with pytest.raises(UserError, match=f"ANIGEN_CACHE_GB={bound} must"):
        add("a")
