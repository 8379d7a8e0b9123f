"""A verdict, as the library gives it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    source: str | None = None
    """From the simulator: "file:line"."""

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def findings_in(document: dict[str, Any], key: str = "findings") -> list[Finding]:
    return [Finding(item["kind"], item["message"], item.get("source")) for item in document.get(key, [])]


@dataclass(frozen=True, repr=False)
class Report:
    """True only if the kernel passed. It prints as `quantcheck check` does."""

    text: str
    details: dict[str, Any]
    """An item of the JSON report's "kernels" (docs/commands.md)."""
    exception: BaseException | None = field(default=None, compare=False)
    """What the function raised in the failing case, if anything."""

    @property
    def verdict(self) -> str:
        """One of pass, fail and unchecked."""
        return str(self.details["verdict"])

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def cases(self) -> int:
        return int(self.details["cases"])

    @property
    def findings(self) -> list[Finding]:
        return findings_in(self.details)

    @property
    def warnings(self) -> list[Finding]:
        """Races whose values reach nothing. They do not change the verdict."""
        return findings_in(self.details, "warnings")

    @property
    def suppressed(self) -> list[Finding]:
        return findings_in(self.details, "suppressed")

    @property
    def cause(self) -> str | None:
        """The known fault that reproduces a wrong result, such as "zero_point_off_by_one"."""
        cause: str | None = self.details.get("diagnosis", {}).get("cause")
        return cause

    @property
    def failing_case(self) -> Path | None:
        """The file with the shrunk case."""
        file = self.details.get("failing_case", {}).get("file")
        return None if file is None else Path(file)

    def assert_passed(self) -> None:
        """An unchecked kernel does not pass either."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError("\n" + self.text) from self.exception

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.text
