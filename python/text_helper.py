"""Tokenizing and model downloads for the `quantcheck` program: text_helper.py REQUEST.json ANSWER.json.

The request's "task" names a function here, and its other fields are the arguments. The answer has "result" or "error".
Each library is imported by the task that needs it, so that plain text works without pyarrow.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

# Few tokenizers average more, so the first attempt nearly always has enough text.
CHARACTERS_PER_TOKEN = 8
# Tokens this near to where the text was cut might have merged with what follows.
CUT_MARGIN = 64
PIECE_CHARACTERS = 1 << 14
BLANKS = " \t\r\n"
ARRAY_PUNCTUATION = BLANKS + "[,]"
RECORDS_AT_ONCE = 256
MODEL_FILES = ["*.json", "*.safetensors", "merges.txt", "tokenizer.model", "*.jinja"]


class BadInput(Exception):
    """Its message is shown as it is."""


def load_tokenizer(path: str) -> Any:
    from tokenizers import Tokenizer, __version__

    if not __version__.startswith("0."):
        raise BadInput(f"{sys.executable} has tokenizers {__version__}, and a version below 1 is needed")
    try:
        tokenizer = Tokenizer.from_file(path)
    except Exception as error:  # The library raises nothing narrower.
        raise BadInput(f"{path}: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def read_text(path: Path) -> Iterator[str]:
    """In pieces of a bounded size, since a file may be one long line."""
    with path.open(encoding="utf-8-sig") as file:
        while piece := file.read(PIECE_CHARACTERS):
            if "\0" in piece:
                raise ValueError("it holds NUL bytes, so it is not UTF-8 text")
            yield piece


def read_json_values(path: Path) -> Iterator[tuple[int, object]]:
    """The items of a JSON array, or the values of JSON Lines, each with its line. Only those that are asked for are read."""
    decoder = json.JSONDecoder()
    pieces = read_text(path)
    text = next(pieces, "")
    between = ARRAY_PUNCTUATION if text.lstrip().startswith("[") else BLANKS
    line = 1
    while True:
        rest = text.lstrip(between)
        line += text.count("\n", 0, len(text) - len(rest))
        try:
            value, end = decoder.raw_decode(rest)
        except json.JSONDecodeError as error:
            # Doubling what is held keeps the time for a long record linear.
            more = "".join(islice(pieces, 1 + len(rest) // PIECE_CHARACTERS))
            if not more and not rest:
                return
            # A line break cannot be inside a token, so more text does not mend an error before one.
            if not more or "\n" in rest[error.pos :]:
                raise ValueError(f"line {line + error.lineno - 1} is not JSON: {error.msg}") from error
            text = rest + more
            continue
        yield line, value
        line += rest.count("\n", 0, end)
        text = rest[end:]


def read_json(path: Path, column: str) -> Iterator[object]:
    for line, record in read_json_values(path):
        if not isinstance(record, dict) or column not in record:
            found = ", ".join(record) if isinstance(record, dict) else "none"
            raise ValueError(f"line {line} has no column '{column}' (--column); it has: {found}")
        yield record[column]


def read_parquet(path: Path, column: str) -> Iterator[object]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        if column not in file.schema_arrow.names:
            raise ValueError(f"it has no column '{column}' (--column); it has: {', '.join(file.schema_arrow.names)}")
        for batch in file.iter_batches(batch_size=RECORDS_AT_ONCE, columns=[column]):
            yield from batch.column(0).to_pylist()


def read_pieces(path: Path, column: str) -> Iterator[str]:
    """A text and each record end with a line break, so a text gives the same tokens whole and as a record a line."""
    readers = {".parquet": read_parquet, ".jsonl": read_json, ".ndjson": read_json, ".json": read_json}
    reader = readers.get(path.suffix.lower())
    if reader is None:
        piece = "\n"
        for piece in read_text(path):
            yield piece
        if not piece.endswith("\n"):
            yield "\n"
        return

    for value in reader(path, column):
        if value is None:
            continue
        if not isinstance(value, str):
            raise TypeError(f"the column '{column}' holds {type(value).__name__}, not text")
        record = value if value.endswith("\n") else value + "\n"
        for start in range(0, len(record), PIECE_CHARACTERS):
            yield record[start : start + PIECE_CHARACTERS]


def tokenize(tokenizer: str, path: str, column: str, count: int) -> list[int]:
    """The first `count` tokens, without special ones. Reads little more of the file than they need."""
    encoder = load_tokenizer(tokenizer)
    pieces: list[str] = []
    size = 0
    wanted = (count + CUT_MARGIN) * CHARACTERS_PER_TOKEN

    def encoded() -> list[int]:
        return list(encoder.encode("".join(pieces), add_special_tokens=False).ids)

    try:
        for piece in read_pieces(Path(path), column):
            pieces.append(piece)
            size += len(piece)
            if size >= wanted:
                if len(tokens := encoded()) >= count + CUT_MARGIN:
                    return tokens[:count]
                wanted = 2 * size
        return encoded()[:count]
    except UnicodeError as error:
        raise BadInput(f"{path}: it is not UTF-8 text: {error}") from error
    except (OSError, TypeError, ValueError) as error:
        raise BadInput(f"{path}: {error}") from error


def encode(tokenizer: str, text: str) -> list[int]:
    return list(load_tokenizer(tokenizer).encode(text).ids)


def decode(tokenizer: str, tokens: list[int]) -> str:
    return str(load_tokenizer(tokenizer).decode(tokens))


def download(name: str) -> str:
    from huggingface_hub import snapshot_download

    try:
        # Subfolders and "consolidated" files hold the same weights again, for other programs.
        return str(snapshot_download(name, allow_patterns=MODEL_FILES, ignore_patterns=["*/*", "consolidated*"]))
    except Exception as error:  # Each version of the library has its own HTTP client, with its own errors.
        raise BadInput(f"{name}: there is no such folder, and the hub does not give it: {error}") from error


def versions(packages: list[str]) -> dict[str, str]:
    found = {}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


TASKS: dict[str, Callable[..., object]] = {
    task.__name__: task for task in (tokenize, encode, decode, download, versions)
}


def main(request_path: str, answer_path: str) -> None:
    request = json.loads(Path(request_path).read_text(encoding="utf-8"))
    try:
        answer = {"result": TASKS[request.pop("task")](**request)}
    except BadInput as error:
        answer = {"error": str(error)}
    except ModuleNotFoundError as error:
        answer = {"error": f"{sys.executable} lacks '{error.name}'; `quantcheck doctor` says how to get it"}
    Path(answer_path).write_text(json.dumps(answer), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
