"""Builds a share of the planted faults as plug-ins.

Most of nvcc's time goes into CUDA's headers, so a share is one source: for each fault, a namespace with a patched copy of
the kernel. Each fault then gets a tiny plug-in of its own, which points at its part of that library.

A fault with "shares_headers" copies only its source and the file that it changes. The other headers' templates are
then compiled once for all such faults of a share, so a fault in `prepare` does not compile the main loop again.

"and_from" and "and_to" are a second replacement, in the same file or in "and_file".

A fault that no longer fits the code never stops the build. It leaves NAME.stale with the reason, and its test fails.
"""

import argparse
import json
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LISTS = [ROOT / "faults/faults.json", ROOT / "faults/slowdowns.json"]
INCLUDE = re.compile(r'#include ([<"])(.*)[>"]')

# Kernels register in the order of their definitions, so each copy's are a run of the one list.
COPY = """
namespace fault_{index} {{
const size_t first = qc::Registration::all().size();
{text}
const size_t count = qc::Registration::all().size() - first;
extern "C" __attribute__((visibility("default"))) const qc_plugin* planted_fault_{index}() {{
  static const qc_plugin plugin{{sizeof(qc_plugin), QC_KERNEL_ABI, qc::Registration::all().data() + first, count}};
  return &plugin;
}}
}}
"""
PLUGIN = (
    "const void* planted_fault_{index}(void);\nconst void* qc_get_plugin(void) {{ return planted_fault_{index}(); }}\n"
)


class StaleFaultError(Exception):
    pass


@dataclass
class PatchedCopy:
    """A kernel's source with the project's headers written out in it, and the fault's replacements made."""

    fault: dict[str, str]
    files: list[Path] = field(default_factory=list)
    outer_includes: list[str] = field(default_factory=list)
    text: str = ""

    def make(self) -> None:
        if self.fault.get("shares_headers"):
            self.share_headers()
        self.text += self.expand(ROOT / self.fault["source"])
        if self.patched_file() not in self.files:
            raise StaleFaultError(f"{self.fault['source']} does not include {self.fault['file']}")

    def share_headers(self) -> None:
        """Includes the headers outside the fault's namespace. That they count as copied keeps them out of it."""
        for path in dict.fromkeys([ROOT / self.fault["source"], self.patched_file()]):
            for include in map(INCLUDE.match, self.read(path).split("\n")):
                if include and include[1] == '"' and ROOT / include[2] != self.patched_file():
                    self.expand(ROOT / include[2])
                    self.outer_includes.append(include[0])
        if self.patched_file() in self.files:
            raise StaleFaultError("a fault that shares its headers can only change one that no other includes")
        self.text = "namespace kernels { using namespace ::kernels; }\n"

    @staticmethod
    def read(path: Path) -> str:
        if not path.exists():
            raise StaleFaultError(f"there is no {path.relative_to(ROOT)}")
        return path.read_text(encoding="utf-8")

    def patched_file(self) -> Path:
        return ROOT / self.fault.get("file", self.fault["source"])

    def patch(self, path: Path, text: str) -> str:
        second_file = ROOT / self.fault.get("and_file", self.patched_file())
        for old, new, file in (("from", "to", self.patched_file()), ("and_from", "and_to", second_file)):
            if old not in self.fault or file != path:
                continue
            if text.count(self.fault[old]) != 1:
                place = path.relative_to(ROOT)
                raise StaleFaultError(f"its '{old}' must occur exactly once in {place}: {self.fault[old]}")
            text = text.replace(self.fault[old], self.fault[new])
        return text

    def expand(self, path: Path) -> str:
        if path in self.files:
            return ""
        text = self.patch(path, self.read(path))
        self.files.append(path)
        lines = [f'#line 1 "{path}"']
        for number, line in enumerate(text.split("\n"), start=1):
            include = INCLUDE.match(line)
            if include and include[1] == '"':
                lines += [self.expand(ROOT / include[2]), f'#line {number + 1} "{path}"']
                continue
            if include:
                self.outer_includes.append(include[0])
            lines.append("" if include or line == "#pragma once" else line)
        return "\n".join(lines)


@dataclass
class Builder:
    folder: Path
    suffix: str
    compiler: list[str]
    cxx: str
    libraries: list[str]

    def give_up(self, fault: dict[str, str], reason: str) -> None:
        (self.folder / f"{fault['name']}.stale").write_text(reason, encoding="utf-8")
        print(f"The planted fault {fault['name']} no longer fits the code, so its test will fail: {reason}")

    def build(self, name: str, copies: list[PatchedCopy]) -> None:
        source = self.folder / f"{name}{self.suffix}"
        includes = dict.fromkeys(line for copy in copies for line in copy.outer_includes)
        parts = [COPY.format(index=index, text=copy.text) for index, copy in enumerate(copies)]
        source.write_text("\n".join([*includes, *parts]), encoding="utf-8")

        compiled = source.with_suffix(".o")
        command = [*self.compiler, f"-I{ROOT}", "-c", str(source), "-o", str(compiled)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            self.link(compiled, copies)
        elif len(copies) == 1:
            self.give_up(copies[0].fault, f"it does not compile:\n{result.stderr}")
        else:
            for copy in copies:
                self.build(f"only-{copy.fault['name']}", [copy])

    def link(self, compiled: Path, copies: list[PatchedCopy]) -> None:
        library = f"lib{compiled.stem}.so"
        folders = {Path(path).parent for path in self.libraries}
        link = [self.cxx, "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN", *(f"-Wl,-rpath,{folder}" for folder in folders)]
        subprocess.run([*link, compiled, *self.libraries, "-o", self.folder / library], check=True)
        for index, copy in enumerate(copies):
            plugin = self.folder / f"{copy.fault['name']}.so"
            command = [*link, "-nostdlib", "-xc", "-", f"-L{self.folder}", f"-l:{library}", "-o", str(plugin)]
            subprocess.run(command, input=PLUGIN.format(index=index), text=True, check=True)


def plant(builder: Builder, name: str, faults: list[dict[str, str]]) -> set[Path]:
    """Returns the files that went into them."""
    files = set()
    copies = []
    for fault in faults:
        for suffix in (".so", ".stale"):
            (builder.folder / f"{fault['name']}{suffix}").unlink(missing_ok=True)
        copy = PatchedCopy(fault)
        try:
            copy.make()
            copies.append(copy)
        except StaleFaultError as error:
            builder.give_up(fault, str(error))
        files.update(copy.files)
    if copies:
        builder.build(name, copies)
    return files


def plant_share(builder: Builder, name: str, share: int, shares: int) -> None:
    # Sorted by source, so that an edit rebuilds few shares.
    faults = sorted((fault for path in LISTS for fault in json.loads(path.read_bytes())), key=lambda f: f["source"])
    faults = [fault for fault in faults if fault["source"].endswith(builder.suffix)]
    own = faults[len(faults) * share // shares : len(faults) * (share + 1) // shares]
    files = {*LISTS, *plant(builder, name, own)}

    stamp = builder.folder / f"{name}.stamp"
    target, *prerequisites = (str(path).replace(" ", "\\ ") for path in (stamp, *sorted(files)))
    stamp.with_suffix(".d").write_text(f"{target}: {' '.join(prerequisites)}\n", encoding="utf-8")
    stamp.touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True, help="of the share's files")
    parser.add_argument("--suffix", required=True, help="of the sources that the compiler takes")
    parser.add_argument("--share", type=int, nargs=2, required=True, metavar=("INDEX", "COUNT"))
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--cxx", required=True)
    parser.add_argument("--libraries", nargs="+", required=True)
    parser.add_argument("--compiler", nargs=argparse.REMAINDER, required=True, help="the command, with its options")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    builder = Builder(options.folder, options.suffix, options.compiler, options.cxx, options.libraries)
    plant_share(builder, options.name, *options.share)


if __name__ == "__main__":
    main()
