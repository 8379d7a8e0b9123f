"""The package's exceptions."""

from quantcheck._report import Finding


class InputError(ValueError):
    """Bad usage or unreadable input: the program's exit status 2."""


class Unsupported(RuntimeError):
    """Well-formed, but beyond what can be checked: the program's exit status 3."""


class Refused(Exception):
    """Raise this in a checked function to decline a case. The reason is counted and shown."""


class SimulatorError(RuntimeError):
    """What the simulator found in a launch."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("\n".join(map(str, findings)) or "the simulator ended the launch")
        self.findings = findings
