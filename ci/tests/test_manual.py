"""Runs the examples of the manual and of every --help, and follows the manual's links.

In a page's `sh` blocks, the lines that start with `quantcheck`, `nvcc` or `python` run in order, in one folder. Its
`python` blocks run too, but one that is introduced by a file name is saved under it instead, as a `json` block is.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import pytest
from safetensors.numpy import save_file

import quantcheck

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Other tests run these: all built-in kernels, Ray, and the examples of Triton and PyTorch.
TOO_SLOW = re.compile(
    r"quantcheck check *(#.*)?$|python -m quantcheck\.ray|python examples/python/(triton_gptq|pytorch_int4)\.py *(#.*)?$"
)
# These write nothing that a later example reads, so they run only on the first page that shows them.
ONLY_REPORTS = re.compile(r"(quantcheck check|python) examples/\S+")
NEEDS_TORCH = re.compile("torch|triton")
PROGRAM = """
#include <cstdio>
__global__ void greet() { printf("Hello from thread %d\\n", threadIdx.x); }
int main() { greet<<<1, 2>>>(); return cudaDeviceSynchronize(); }
"""


def run(line, folder, status=0):
    done = subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="session")
def placeholders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("placeholders")
    run("""make_tiny_model tiny '{"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}' """, folder)
    (folder / "tiny/model").rename(folder / "MODEL")
    (folder / "text.txt").write_text("".join(f"Line {i} of a text that is long enough.\n" for i in range(600)))
    run("quantcheck convert -i MODEL -c text.txt -o made --format gptq --sym -r 4 -l 64", folder)
    (folder / "made/model").rename(folder / "QUANTIZED")
    (folder / "program.cu").write_text(PROGRAM)
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "include").symlink_to(quantcheck.prefix() / "include")
    os.environ["QUANTCHECK_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture
def folder(placeholders):
    """Always at one path, so that nvcc's results stay cached."""
    yield shutil.copytree(placeholders, placeholders.with_name("work"), symlinks=True)
    shutil.rmtree(placeholders.with_name("work"))


def blocks(page):
    """Each with its language, and the file name in the sentence before it, if there is one."""
    for before, language, body in re.findall(
        r"^([^\n]*)\n\n```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        name = re.search(r"`(\w+\.(?:py|json))`[^.]*:$", before)
        yield language, name and name[1], body


class Shell:
    """A worker runs in the background, on a free port in place of the documented one."""

    reported: ClassVar = set()

    def __init__(self, folder):
        self.folder = folder
        self.workers = []
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.port = str(server.getsockname()[1])

    def is_repeat(self, line):
        command = line.split("#")[0].strip()
        is_known = command in self.reported
        if ONLY_REPORTS.fullmatch(command):
            self.reported.add(command)
        return is_known

    def run(self, line):
        line = line.replace("50051", self.port)
        if not line.startswith("quantcheck worker"):
            return run(line, self.folder)
        command = [*shlex.split(line.removesuffix("&")), "--end-with-stdin"]
        self.workers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        assert any(said.startswith("Listening") for said in self.workers[-1].stdout)


@pytest.fixture
def shell(folder):
    started = Shell(folder)
    yield started
    for worker in started.workers:
        worker.communicate()


def python_for(code):
    python = os.environ.get("QUANTCHECK_TORCH_PYTHON") if NEEDS_TORCH.search(code) else sys.executable
    if not python or not Path(python).exists():
        assert not os.environ.get("CI"), "CI has no Python with PyTorch and Triton"
        pytest.skip("its later examples need PyTorch and Triton")
    return shlex.quote(python)


def has_examples(page):
    return any(
        language == "python" or re.search(r"^(quantcheck|nvcc) ", body, re.MULTILINE)
        for language, _, body in blocks(page)
        if language
    )


@pytest.mark.parametrize("page", filter(has_examples, PAGES), ids=lambda page: page.stem)
def test_a_pages_examples_run(page, shell):
    for language, name, body in blocks(page):
        if name:
            (shell.folder / name).write_text(body)
        elif language == "python":
            (shell.folder / "test_block.py").write_text(body)
            shell.run(python_for(body) + (" -m pytest" if "def test_" in body else "") + " test_block.py")
        elif language == "sh":
            for line in body.splitlines():
                if (
                    re.match(r"(quantcheck|nvcc|python) ", line)
                    and not TOO_SLOW.match(line)
                    and not shell.is_repeat(line)
                ):
                    shell.run(python_for(line) + line.removeprefix("python") if line.startswith("python") else line)


def test_the_readmes_failure_report_is_real(folder):
    kernel = folder / "examples/gemv/gptq_gemv.cu"
    kernel.write_text(kernel.read_text().replace("& 15) + 1", "& 15)"))
    printed = run("quantcheck check examples/gemv/adapter.cu --device sim", folder, status=1)
    shown = next(body for _, _, body in blocks(ROOT / "README.md") if body.startswith("fail"))
    for line in shown.splitlines():
        assert line.removesuffix("...") in printed


def commands(words):
    text = run(" ".join([*words, "--help"]), ROOT)
    yield words, text
    listed = re.search(r"^Subcommands:\n(.*?)\n\n", text, re.MULTILINE | re.DOTALL | re.IGNORECASE)
    for name in re.findall(r"^  (\w+)", listed[1], re.MULTILINE) if listed else []:
        yield from commands([*words, name])


def test_every_commands_help_has_an_example_that_runs(shell):
    examples = {}
    for words, text in commands(["quantcheck"]):
        (examples[words[-1]],) = re.findall(r"^Example: (.*)", text, re.MULTILINE)
        assert examples[words[-1]].startswith(" ".join(words))
    assert len(examples) >= 20
    shell.run(examples.pop("make"))
    shell.run(examples.pop("bench") + " && cp after.json before.json")
    shell.run("nvcc -arch=sm_80 -cudart shared program.cu -o program")
    (shell.folder / "outputs").mkdir()
    for case in quantcheck.load_golden_set(shell.folder / "cases"):
        save_file(case.expected, shell.folder / "outputs" / case.path.name)
    for line in examples.values():
        shell.run(line)


def test_doctor_says_what_is_missing_and_how_to_get_it(tmp_path):
    def examine(settings):
        run(f"{settings} quantcheck doctor --json found.json", tmp_path)
        return {item["name"]: item for item in json.loads((tmp_path / "found.json").read_text())["items"]}

    assert all(examine("")[name]["found"] for name in ("built-in kernels", "simulator", "nvcc", "Python helper"))
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'\n")
    (tmp_path / "nvcc").chmod(0o755)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "empty"], check=True)
    items = examine("CUDACXX=./nvcc QUANTCHECK_PYTHON=empty/bin/python")
    assert not items["nvcc"]["found"] and "12.8 or later" in items["nvcc"]["detail"]
    assert not items["Python helper"]["found"] and "pip install" in items["Python helper"]["detail"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
