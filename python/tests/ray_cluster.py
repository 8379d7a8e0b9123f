"""A conversion on a local Ray cluster of two nodes, one of whose workers is lost. Usage: ray_cluster.py PROGRAMS"""

import filecmp
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import psutil
import ray
from grpc_health.v1 import health_pb2, health_pb2_grpc
from ray.cluster_utils import Cluster

PROGRAMS = Path(sys.argv[1]).resolve()
QUANTCHECK = str(PROGRAMS / "quantcheck")
# Three processes share this machine's cores.
os.environ["OMP_WAIT_POLICY"] = "passive"


def workers_of(cluster):
    nodes = [psutil.Process(node.all_processes["raylet"][0].process.pid) for node in cluster.list_all_nodes()]
    children = [child for node in nodes for child in node.children(recursive=True)]
    return [child for child in children if is_worker(child)]


def is_worker(process):
    try:
        return process.cmdline()[:2] == [QUANTCHECK, "worker"]
    except psutil.NoSuchProcess:
        return False


def check_health_service():
    command = [QUANTCHECK, "worker", "--device", "cpu", "--listen", "127.0.0.1:0", "--end-with-stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        address = next(line for line in worker.stdout if line.startswith("Listening")).split()[-1]
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
        assert answer.status == health_pb2.HealthCheckResponse.SERVING


def check_conversion(cluster, folder):
    config = {"model_type": "mixtral", "num_local_experts": 4, "num_hidden_layers": 3}
    subprocess.run([PROGRAMS / "make_tiny_model", folder, json.dumps(config)], check=True)
    convert = [
        "convert",
        "-i",
        folder / "model",
        "-c",
        folder / "tokens.safetensors",
        "--format",
        "exl3",
        "--device",
        "cpu",
    ]
    subprocess.run([QUANTCHECK, *convert, "-o", folder / "local"], check=True, capture_output=True)
    command = [sys.executable, "-m", "quantcheck.ray", "--address", cluster.address, "--program", QUANTCHECK, "--"]
    command += [*convert, "-o", folder / "ray", "--json", folder / "report.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        for line in run.stdout:
            if not line.startswith("model."):
                print(line, end="")
            if "quantize model.layers.0.block_sparse_moe" in line:
                time.sleep(0.5)
                lost = workers_of(cluster)[0]
                lost.parent().send_signal(signal.SIGKILL)
                deadline = time.monotonic() + 60
                while lost in (workers := workers_of(cluster)) or len(workers) != 2:
                    assert time.monotonic() < deadline, "the lost worker was not replaced"
                    time.sleep(0.5)
    assert run.returncode == 0
    names = os.listdir(folder / "local/model")
    assert filecmp.cmpfiles(folder / "local/model", folder / "ray/model", names, shallow=False)[0] == names
    places = json.loads((folder / "report.json").read_text())["encoding"]["places"]
    remote = [place for name, place in places.items() if name != "cpu"]
    assert len(remote) == 2 and any(place["tensors"] for place in remote), places
    assert sum(place["failures"] for place in remote) > 0, places
    assert not workers_of(cluster)


check_health_service()
local_cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
try:
    local_cluster.add_node(num_cpus=1)
    with tempfile.TemporaryDirectory() as scratch:
        check_conversion(local_cluster, Path(scratch))
finally:
    ray.shutdown()
    local_cluster.shutdown()
print("The same bytes as a local run.")
