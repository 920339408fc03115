import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
from helpers import QUICK_RESNET

ROOT = Path(__file__).parents[1]
LAYERS = [
    "imaging",
    "io",
    "features",
    "evaluation",
    "data",
    "networks",
    "training",
    "methods",
    "report",
    "study",
    "deploy",
]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def test_packages_import_only_from_earlier_ones():
    for file in ROOT.glob("octdl/*/**/*.py"):
        later = {
            f"octdl.{name}" for name in LAYERS[LAYERS.index(file.relative_to(ROOT).parts[1]) + 1 :]
        }
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert ".".join(node.module.split(".")[:2]) not in later, file


def test_reading_and_reporting_do_not_import_torch():
    program = (
        "import sys, octdl, octdl.cli; octdl.read, octdl.find_surface, octdl.Study, octdl.inspect"
    )
    assert python("-c", f"{program}; print('torch' in sys.modules)")[0].strip() == "False"


def test_the_built_wheel_runs_the_demo_from_an_empty_folder(tmp_path):
    source, site, empty = tmp_path / "source", tmp_path / "site", tmp_path / "empty"
    for name in ("octdl", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    python("-c", "import setuptools.build_meta as b; b.build_wheel('dist')", cwd=source)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site)
    for folder, installed in (("octdl", "octdl"), ("conf", "octdl/conf")):
        for file in (source / folder).rglob("*"):
            assert (site / installed / file.relative_to(source / folder)).exists()

    empty.mkdir()
    environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    program = (
        "import octdl.conf; from octdl.study.config.compose import *; print(octdl.conf.__file__);"
        "[composed([f'{g}={x}']) for g in GROUPS for x in options(g)];"
        "config_as_yaml(['hydra/launcher=slurm'], 'hydra')"
    )
    where, _ = python("-c", program, cwd=empty, env=environment)
    assert Path(where.strip()).is_relative_to(site)
    out, err = python("-m", "octdl", "demo", cwd=empty, env=environment)
    assert "5/5" in out
    assert "Warning" not in err
    assert [file.name for file in empty.iterdir()] == ["octdl-demo"]
    metrics = pd.read_csv(empty / "octdl-demo/metrics.csv").query("level == 'bscan'")
    assert 0.7 < metrics.set_index("metric")["value"]["balanced_accuracy"] < 0.97


def test_the_host_keeps_its_environment_logging_and_random_numbers(phantom, tmp_path):
    program = f"""
import logging, os
import numpy, onnxruntime, onnxscript, pytorch_lightning, sklearn, timm, torch, torch._dynamo
torch.optim.SGD([torch.zeros(1)])  # all of which set variables of their own

def state():
    names = "root", "tifffile", "pytorch_lightning", "hydra"
    logs = [(x.level, [*x.handlers]) for x in map(logging.getLogger, names)]
    return {{**os.environ}}, logs, logging.root.manager.disable, torch.get_rng_state().tolist()

logging.disable(logging.DEBUG)
before = state()
import octdl, octdl.memory, sys
octdl.memory.tune_allocator = None
octdl.read({str(phantom.parent / "scans/P001_normal.tif")!r})
assert "pydicom" not in sys.modules and "h5py" not in sys.modules
octdl.train({str(phantom)!r}, "s", {[*QUICK_RESNET, "fold=0"]}, config_dir=".")
assert state() == before
octdl.load_model(octdl.export("s"))
assert state()[:3] == before[:3]
"""
    python("-c", program, cwd=tmp_path)


def test_a_codec_is_imported_only_for_its_format(tmp_path):
    program = (
        "import sys, numpy, octdl; numpy.save('a.npy', numpy.ones((4, 9))); octdl.read('a.npy');"
        "print({'tifffile', 'imagecodecs', 'pydicom', 'h5py', 'PIL'} & set(sys.modules))"
    )
    assert python("-c", program, cwd=tmp_path)[0].strip() == "set()"
