import ast
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
LAYERS = [
    "imaging",
    "io",
    "features",
    "evaluation",
    "data",
    "networks",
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
        "import octdl.conf; from octdl.study.config.overrides import *; print(octdl.conf.__file__);"
        "[composed([f'{g}={x}']) for g in ('method', 'experiment') for x in options(g)];"
        "running_of(['hydra/launcher=slurm'])"
    )
    where, _ = python("-c", program, cwd=empty, env=environment)
    metadata = next(site.glob("*.dist-info/METADATA")).read_text(encoding="utf-8")
    assert "Requires-Python: <3.14" in metadata  # where Hydra 1.3 is reported to crash
    assert Path(where.strip()).is_relative_to(site)
    out, err = python("-m", "octdl", "demo", cwd=empty, env=environment)
    assert "5/5" in out
    assert "Warning" not in err
    assert [file.name for file in empty.iterdir()] == ["octdl-demo"]
    metrics = pd.read_csv(empty / "octdl-demo/metrics.csv").query("level == 'bscan'")
    assert 0.7 < metrics.set_index("metric")["value"]["balanced_accuracy"] < 0.97
