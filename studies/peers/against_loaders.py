"""Holds what `quantcheck inspect` says of each loader to that loader's own code. It needs no GPU.

ci/setup-loaders && .tools/loaders/bin/python studies/peers/against_loaders.py

A loader "loads" a checkpoint, "refuses" it, or "misreads" it without an error. "error" is a failure that is not among
the loader's known refusals, and so may be this check's own; it agrees with no verdict but "untried".
"""

import argparse
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from loaders.cases import CASES, Case
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

HERE = Path(__file__).resolve().parent
# In lower case, each is also the name of a package and of a module in loaders/.
LOADERS = ["vLLM", "transformers", "GPTQModel", "exllamav2", "exllamav3"]
ENVIRONMENT = os.environ | {
    "QUANTCHECK_DEVICE": "cpu",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}

# The verdict, and its evidence.
Verdict = tuple[str, str]


def run(*command: object, **variables: str) -> None:
    words = [str(word) for word in command]
    result = subprocess.run(words, cwd=HERE, env=ENVIRONMENT | variables, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")


def make_rows_positive(file: Path) -> None:
    tensors = load_file(file)
    for name, weights in tensors.items():
        if name.endswith("up_proj.weight"):
            weights[::4] = abs(weights[::4])
    save_file(tensors, file, {"format": "pt"})


def edit_config(file: Path, case: Case) -> None:
    config = json.loads(file.read_text())
    for key, value in case.edits.items():
        if value is None:
            config.pop(key, None)
        else:
            config[key] = value
    file.write_text(json.dumps(config))


def make_case(programs: Path, case: Case, folder: Path) -> None:
    """Writes the checkpoint, and beside it what loaders/reference.py reads."""
    quantcheck = programs / "quantcheck"
    source = folder / "source/model"
    tokens = folder / "source/tokens.safetensors"
    run(programs / "make_tiny_model", folder / "source", json.dumps(case.model))
    # GPTQModel wants keys that a real tokenizer has, and the tiny model's leaves out.
    tokenizer = str(source / "tokenizer.json")
    Tokenizer.from_file(tokenizer).save(tokenizer)
    if case.has_zero_zeros:
        make_rows_positive(source / "model.safetensors")
    run(quantcheck, "convert", "-i", source, "-c", tokens, "-o", folder / "job", *case.convert.split())
    written = folder / "job/model"
    # Repacking changes no weight, and a rank's folder cannot be run alone.
    run(quantcheck, "dequantize", written, "-o", folder / "weights.safetensors")
    run(quantcheck, "perplexity", written, "--text", tokens, "--rows", 1, "--logits", folder / "logits.safetensors")
    if case.repack:
        run(quantcheck, "repack", written, "-o", folder / "repacked", *case.repack.split())
        written = folder / ("repacked/rank-0" if "--tp" in case.repack else "repacked")
    shutil.copytree(written, folder / "checkpoint")
    edit_config(folder / "checkpoint/config.json", case)


def ask_loader(loader: str, folders: list[Path]) -> list[Verdict]:
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.json")
        run(sys.executable, "-m", "loaders.probe", loader.lower(), results, *folders, VLLM_CACHE_ROOT=scratch)
        return [(verdict, detail) for verdict, detail in json.loads(results.read_text())]


def ask_quantcheck(programs: Path, folder: Path) -> dict[str, dict[str, str]]:
    report = folder / "report.json"
    # Its status is 1 if it finds a fault, and the report is written all the same.
    command: list[str | Path] = [programs / "quantcheck", "inspect", folder / "checkpoint", "--json", report]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return {claim["name"]: claim for claim in json.loads(report.read_text())["loaders"]}


def disagreement(claim: dict[str, str], found: Verdict, version: str) -> str:
    verdict, detail = found
    if claim["version"] != version:
        return f"inspect speaks of version {claim['version']}, but {version} is installed"
    if claim["verdict"] == "untried":
        return ""
    if verdict == "error":
        return f"an error that is no known refusal: {detail}"
    if claim["verdict"] != verdict:
        return f"it {verdict} ({detail}), but inspect says that it {claim['verdict']} ({claim['reason']})"
    return ""


def compare(programs: Path, folders: list[Path], found: dict[str, list[Verdict]]) -> bool:
    compared = 0
    disagreements = 0
    for index, folder in enumerate(folders):
        claims = ask_quantcheck(programs, folder)
        for loader, verdicts in found.items():
            claim = claims[loader]
            if claim["verdict"] != "untried":
                compared += 1
            if problem := disagreement(claim, verdicts[index], importlib.metadata.version(loader)):
                disagreements += 1
                print(f"{folder.name}, {loader}: {problem}")
    untried = len(folders) * len(found) - compared
    print(f"Verdicts compared: {compared}. Untried: {untried}. Disagreements: {disagreements}.")
    return compared > 0 and disagreements == 0


def print_table(names: list[str], found: dict[str, list[Verdict]], with_details: bool) -> None:
    width = max(map(len, names)) + 2
    print(" " * width + "".join(f"{loader:14}" for loader in found).rstrip())
    for index, name in enumerate(names):
        row = {loader: verdicts[index] for loader, verdicts in found.items()}
        print(name.ljust(width) + "".join(f"{verdict:14}" for verdict, _ in row.values()).rstrip())
        for loader, (_, detail) in row.items():
            if with_details and detail:
                print(f"    {loader}: {detail:.200}")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=Path, default=HERE.parents[1] / "build/bin", help="quantcheck's folder")
    parser.add_argument("--cases", default="", help="only the cases whose names match this regular expression")
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=LOADERS)
    parser.add_argument("--details", action="store_true", help="also print why a loader refuses or misreads")
    options = parser.parse_args()
    programs = options.programs.resolve()
    names = [name for name in CASES if re.search(options.cases, name)]
    if not names:
        sys.exit("No case has such a name.")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, name) for name in names]
        for folder in folders:
            make_case(programs, CASES[folder.name], folder)
        found = {loader: ask_loader(loader, folders) for loader in options.loaders}
        print_table(names, found, options.details)
        return compare(programs, folders, found)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
