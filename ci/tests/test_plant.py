"""A planted fault that no longer fits the code fails its own test, and never the build."""

import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_stale_faults_leave_their_reasons_and_the_others_are_built(tmp_path):
    plant = runpy.run_path(str(ROOT / "faults/plant.py"))
    fault = {"source": "examples/shuffle_plugin.cu", "from": "i >= count", "to": "i > count"}
    changes = {"fits": {}, "edited": {"from": "no such text"}, "broken": {"to": "i >= renamed"}}
    nvcc = ["nvcc", "-std=c++20", "-Xcompiler=-fPIC", f"-I{ROOT}/include"]
    builder = plant["Builder"](tmp_path, ".cu", nvcc, "c++", [])
    plant["plant"](builder, "share", [fault | change | {"name": name} for name, change in changes.items()])
    assert [path.name for path in tmp_path.glob("[feb]*.so")] == ["fits.so"]
    assert "exactly once" in (tmp_path / "edited.stale").read_text()
    assert "renamed" in (tmp_path / "broken.stale").read_text()
