"""Runs a conversion against workers that Ray places and restarts: one for each GPU, or for each node without one.

    python -m quantcheck.ray --address auto -- convert -i MODEL -c TEXT -o OUT --format exl3

The `quantcheck` program must be on every node. Each run has a certificate and a token of its own.
"""

import argparse
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

START_SECONDS = 120
RESTART_PAUSE_SECONDS = 1
CERTIFICATE_DAYS = 365
BAD_INPUT = 2


class WorkerHost:
    """An actor that keeps one worker process alive. The process ends with it, however it ends."""

    def __init__(self, command: list[str], host: str, port: int, credentials: dict[str, str]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.command = [*command, "--listen", f"{host}:{port}", "--end-with-stdin"]
        for flag, content in credentials.items():
            path = Path(self.folder.name, flag)
            path.write_text(content)
            self.command += [f"--{flag}", str(path)]
        self.listening = threading.Event()
        self.stopping = False
        self.process = self.launch()
        threading.Thread(target=self.supervise, daemon=True).start()

    def launch(self) -> subprocess.Popen[str]:
        # Ray gives an actor one thread, and a worker is to use its whole node.
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        return subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)

    def supervise(self) -> None:
        while True:
            for line in self.process.stdout or ():
                if line.startswith("Listening on"):
                    self.listening.set()
            self.process.wait()
            time.sleep(RESTART_PAUSE_SECONDS)
            if self.stopping:
                return
            self.process = self.launch()

    def is_listening(self) -> bool:
        return self.listening.wait(START_SECONDS)

    def stop(self) -> None:
        self.stopping = True
        self.process.terminate()
        self.process.wait()
        self.folder.cleanup()


def free_ports(host: str, count: int) -> list[int]:
    """Chosen beforehand, so that a worker that Ray restarts has the address that the conversion knows."""
    servers = [socket.create_server((host, 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def make_credentials(folder: Path, hosts: list[str]) -> dict[str, str]:
    """By the worker's flag. The files stay in the folder for the conversion."""
    names = ",".join(f"IP:{host}" for host in hosts)
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-days", str(CERTIFICATE_DAYS), "-subj", "/CN=quantcheck", "-addext", f"subjectAltName={names}"]
    subprocess.run(
        [*command, "-keyout", folder / "tls-key", "-out", folder / "tls-cert"], check=True, capture_output=True
    )
    (folder / "token-file").write_text(secrets.token_hex())
    return {flag: (folder / flag).read_text() for flag in ("tls-cert", "tls-key", "token-file")}


def start_workers(node: dict[str, Any], program: str, credentials: dict[str, str]) -> dict[str, Any]:
    """The actors, by their workers' addresses. Ray shows each only its own GPU."""
    host = node["NodeManagerAddress"]
    gpus = int(node["Resources"].get("GPU", 0))
    here = {"scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False), "num_cpus": 0}
    ports = ray.get(ray.remote(free_ports).options(**here).remote(host, max(gpus, 1)), timeout=START_SECONDS)
    actor = ray.remote(WorkerHost).options(**here, num_gpus=min(gpus, 1), max_restarts=-1)
    command = [program, "worker", "--device", "gpu" if gpus else "cpu"]
    return {f"{host}:{port}": actor.remote(command, host, port, credentials) for port in ports}


def keep_listening(workers: dict[str, Any]) -> list[str]:
    answers = {address: actor.is_listening.remote() for address, actor in workers.items()}
    listening = []
    for address, answer in answers.items():
        try:
            if not ray.get(answer, timeout=2 * START_SECONDS):
                raise TimeoutError("it does not listen")
            listening.append(address)
        except (ray.exceptions.RayError, TimeoutError) as error:
            print(f"quantcheck.ray: the worker {address} did not start: {error}", file=sys.stderr)
    return listening


def convert_on_cluster(program: str, arguments: list[str], folder: Path) -> int:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    credentials = make_credentials(folder, sorted({node["NodeManagerAddress"] for node in nodes}))
    workers: dict[str, Any] = {}
    try:
        for node in nodes:
            workers |= start_workers(node, program, credentials)
        addresses = keep_listening(workers)
        print(f"Workers on Ray: {', '.join(addresses) or 'none'}", flush=True)
        remote = ["--workers", ",".join(addresses)]
        remote += ["--worker-ca", str(folder / "tls-cert"), "--worker-token-file", str(folder / "token-file")]
        return subprocess.run([program, *arguments, *remote], check=False).returncode
    finally:
        stops = [actor.stop.remote() for actor in workers.values()]
        ray.wait(stops, num_returns=len(stops), timeout=START_SECONDS)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m quantcheck.ray", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--address", default="auto", help="the cluster's; 'local' starts one [auto]")
    parser.add_argument("--program", default="quantcheck", help="its name, or its path on every node [quantcheck]")
    parser.add_argument("arguments", nargs="+", help="after --: convert, and its options")
    options = parser.parse_args()
    if options.arguments[0] != "convert":
        parser.error("what follows -- must begin with convert")
    if shutil.which(options.program) is None:
        parser.error(f"there is no program '{options.program}'; name it with --program")
    program = str(Path(options.program).resolve()) if "/" in options.program else options.program
    try:
        ray.init(address=options.address)
    except ConnectionError as error:
        print(f"quantcheck.ray: {error}", file=sys.stderr)
        return BAD_INPUT
    with tempfile.TemporaryDirectory() as folder:
        return convert_on_cluster(program, options.arguments, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
