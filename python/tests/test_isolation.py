"""A crash or an endless loop is a finding, and the function still seems to run in the test's process."""

import concurrent.futures
import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
import types
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import quantcheck

CASES = 6
CALLS = 2 * CASES
DOUBLE = quantcheck.Contract(
    "my.double",
    axes={"n": [1, 33, 500]},
    generate=lambda rng, n: {"x": rng.uniform(1, 2, n)},
    reference=lambda x: 2 * x,
    cases=CASES,
)


def check(act, least=0, **options):
    def double(x):
        if len(x) >= least:
            act()
        return 2 * x

    return quantcheck.check(double, DOUBLE, **options)


@pytest.fixture(autouse=True)
def leaves_no_process():
    yield
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def place_of(function):
    return f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"


@pytest.mark.parametrize(
    ("act", "text"),
    [
        (lambda: ctypes.string_at(0), "signal 11"),
        (lambda: as_strided(np.zeros(9), [1 << 40], [8]).fill(1), "signal 11"),
        (lambda: os.abort(), "signal 6"),
        (lambda: os._exit(0), "exited with status 0"),
    ],
)
def test_a_crash_is_shrunk_and_saved_with_its_line(act, text):
    report = check(act, least=2)
    (finding,) = report.findings
    assert report.verdict == "fail" and finding.kind == "crash" and text in finding.message
    # Writes through the whole heap may spoil Python's frames too.
    assert finding.source == place_of(act) or "fill" in act.__code__.co_names
    assert quantcheck.load_case(report.failing_case).scalars == {"n": 33}
    assert check(act, case=report.failing_case).findings[0].kind == "crash"
    assert check(lambda: None)


def test_a_built_in_contract_and_prepare_are_isolated_too():
    report = quantcheck.check(lambda: None, "gptq.pack", prepare=lambda: os.kill(os.getpid(), signal.SIGKILL))
    assert report.findings[0].kind == "crash" and "signal 9" in report.text


def spin():
    while True:
        print("still here")


def test_an_endless_loop_is_a_hang_with_its_line_and_output(capsys):
    report = check(spin, least=2, timeout=0.3)
    assert report.findings[0].kind == "hang" and report.findings[0].source.startswith(__file__)
    assert "after 0.3 s" in report.text and quantcheck.load_case(report.failing_case).scalars["n"] > 1
    assert "still here" in capsys.readouterr().out


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_what_a_hanging_function_has_started_ends_with_it():
    def wait_for_ever():
        sleeper = subprocess.Popen(["sleep", "1000"])
        Path("sleeper").write_text(str(sleeper.pid))
        sleeper.wait()

    assert check(wait_for_ever, timeout=0.3).findings[0].kind == "hang"
    wait_until(lambda: not is_running(Path("sleeper").read_text()))


def test_the_limit_is_for_each_call_and_spares_a_compiler():
    assert check(lambda: time.sleep(0.06), timeout=0.5)

    def compile_once():
        if not Path("compiled").exists():
            subprocess.run(["timeout", "0.8", "sh", "-c", ": > compiled; while :; do :; done"], check=False)

    assert check(compile_once, timeout=0.4)
    with pytest.raises(quantcheck.InputError, match="timeout must be"):
        check(compile_once, timeout=0)


HANGING_PROGRAM = """
import os, pathlib, signal, time, quantcheck
signal.signal(signal.SIGINT, signal.default_int_handler)
quantcheck.check(lambda: pathlib.Path(f"worker.{os.getpid()}").touch() or time.sleep(1000), "gptq.pack")
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_worker_ends_with_its_parent(ending):
    program = subprocess.Popen([sys.executable, "-c", HANGING_PROGRAM], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: any(Path().glob("worker.*")))
    program.send_signal(ending)
    assert ("KeyboardInterrupt" in program.communicate()[1]) == (ending == signal.SIGINT)
    wait_until(lambda: not is_running(next(Path().glob("worker.*")).suffix[1:]))


total = 0


def count_in_a_global():
    global total
    total += 1


def test_each_call_changes_what_the_test_holds_exactly_once():
    calls, counts, spy, holder = [], np.zeros(3), mock.Mock(), types.SimpleNamespace(count=0)
    for act in (
        lambda: calls.append(os.getpid()),
        lambda: np.add(counts, 1, out=counts),
        spy,
        lambda: setattr(holder, "count", holder.count + 1),
        count_in_a_global,
    ):
        assert check(act)
    assert calls == CALLS * [os.getpid()]
    assert [counts[2], spy.call_count, holder.count, total] == 4 * [CALLS]


def test_a_magic_mock_is_called_only_by_the_function():
    platform = mock.MagicMock()
    assert check(lambda: platform.is_cuda())
    assert platform.mock_calls == CALLS * [mock.call.is_cuda()]


def test_a_function_with_side_effects_may_crash_too():
    calls = []
    report = check(lambda: calls.append(1) or (len(calls) > 4 and os.abort()))
    assert report.findings[0].kind == "crash" and len(calls) == 4


def test_a_function_without_side_effects_runs_only_in_the_worker():
    with open("log", "w") as log:
        assert check(lambda: print(os.getpid(), file=log))
    processes = Path("log").read_text().split()
    assert len(processes) == CALLS and len(set(processes)) == 1 and processes[0] != str(os.getpid())


def test_the_worker_sees_what_the_generator_has_left_for_it():
    factors = []

    def generate(rng):
        factors[:] = [rng.uniform(1, 2)]
        return {}

    contract = quantcheck.Contract("my.factor", generate=generate, reference=lambda: factors[0], cases=CASES)
    quantcheck.assert_correct(lambda: factors[0], contract)


@pytest.mark.parametrize("has_side_effects", [False, True])
def test_output_warnings_and_logs_arrive_once(has_side_effects, capsys, caplog):
    calls = []

    def talk():
        print("out")
        print("err", file=sys.stderr)
        warnings.warn("careful", RuntimeWarning, stacklevel=1)
        logging.getLogger("kernel").error("tile %d", 3)
        if has_side_effects:
            calls.append(1)

    with pytest.warns(RuntimeWarning, match="careful") as caught:
        assert check(talk)
    assert capsys.readouterr() == (CALLS * "out\n", CALLS * "err\n")
    assert len(caught) == CALLS and caplog.messages == CALLS * ["tile 3"]


def test_an_exception_is_the_functions_own():
    class Local(Exception):
        pass

    def fail():
        raise Local

    error = check(fail).exception
    assert isinstance(error, Local) and pytest.ExceptionInfo.from_exception(error).traceback[-1].name == "fail"


def test_a_function_runs_here_if_it_needs_a_thread_or_a_debugger_or_is_told_to(monkeypatch):
    def note_process():
        Path(str(os.getpid())).touch()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert check(lambda: pool.submit(note_process).result(), timeout=5)
    monkeypatch.setattr(sys, "breakpointhook", note_process)
    assert check(breakpoint)
    assert check(note_process, isolate=False)
    assert os.listdir() == [str(os.getpid())]


def test_openmp_works_in_the_worker_after_it_has_run_here():
    Path("team.c").write_text(
        "int team(void) { int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\n++n;\nreturn n; }"
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "-fopenmp", "team.c", "-o", "team.so"], check=True)
    team = ctypes.CDLL(str(Path("team.so").absolute())).team
    assert team() == 3
    assert check(lambda: team() == 3 or os.abort(), timeout=5)
