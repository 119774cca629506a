import contextlib
import os
import site
import subprocess
import sys
import zipfile

from tests.harness import ROOT, Deck, build_wheel


def test_the_wheel_is_whole_and_works_outside_the_checkout(tmp_path):
    wheel = build_wheel(tmp_path)
    sources = {
        f"jobdeck/{path.relative_to(ROOT)}"
        for folder in ("console", "drivers", "themes")
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == sources
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", "--no-index", wheel], check=True)
    # The libraries are borrowed. Folders named in a .pth file bring no editable install with them.
    (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        os.linesep.join(site.getsitepackages())
    )
    with contextlib.closing(Deck(tmp_path, command=str(venv / "bin/jobdeck"))) as deck:
        assert deck.cli("run", "--follow", "--", "echo", "hi").stdout == "hi\n"
