"""Follows docs/tutorial.md as a reader would, and holds each report that it shows to the real one.

A `console` block has commands after "$ ", each followed by its output. There, "..." stands for any text, and on a line
of its own for any lines. Any other block changes the file that the sentence before it ends with: a `diff` edits it, and
the others replace it. The steps of a workflow that call `quantcheck` are run too.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^([^\n]*)\n\n```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(command: str, folder: Path) -> subprocess.CompletedProcess[str]:
    settings = os.environ | {"QUANTCHECK_DEVICE": "sim", "QUANTCHECK_CACHE": str(folder / "cache")}
    return subprocess.run(
        ["bash", "-c", command], cwd=folder, env=settings, capture_output=True, text=True, check=False
    )


def pattern_of(shown: str) -> str:
    pattern = ""
    for line in shown.splitlines():
        pattern += r"(?:.*\n)*" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
    return pattern


def run_console(body: str, folder: Path) -> int:
    """Returns the number of commands."""
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE)
    for command, shown in steps:
        done = run(command, folder)
        printed = f"{command}\n{done.stdout}{done.stderr}"
        assert re.fullmatch(pattern_of(shown), done.stdout), printed
        assert done.returncode == (1 if re.search(r"^(none|fail) ", shown, re.MULTILINE) else 0), printed
    return len(steps)


def apply_diff(body: str, file: Path) -> None:
    lines = body.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if not line.startswith("+"))
    new = "".join(line[1:] for line in lines if not line.startswith("-"))
    assert file.read_text().count(old) == 1, old
    file.write_text(file.read_text().replace(old, new))


def test_the_tutorial_leads_from_a_faulty_kernel_to_a_passing_job(tmp_path: Path) -> None:
    shutil.copytree(ROOT / "examples/tutorial", tmp_path / "examples/tutorial")
    commands = 0
    for before, language, body in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "console":
            commands += run_console(body, tmp_path)
            continue
        file = tmp_path / re.findall(r"`([\w./]+)`:$", before)[0]
        if language == "diff":
            apply_diff(body, file)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(body)
    assert commands >= 6

    (step,) = re.findall(r"run: (quantcheck .*)", (tmp_path / ".github/workflows/kernels.yml").read_text())
    done = run(step, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert 'failures="0"' in (tmp_path / "report/junit.xml").read_text()
