import shutil

import pytest
from helpers import QUICK_AUTO, QUICK_RESNET, QUICK_XCEPTION

import octdl
from octdl.data.simulate import simulate


@pytest.fixture(scope="package")
def study(phantom, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    octdl.train(phantom, out, [*QUICK_RESNET, "name=resnet", "fold=1"])
    octdl.train(
        phantom, out, [*QUICK_XCEPTION, "name=xception", "method.roi.flatten=true", "fold=1"]
    )
    band = ["method.roi.depth_px=64", "method.roi.width_px=96"]
    octdl.train(phantom, out, [*QUICK_AUTO, "name=auto", *band])
    for method in ("dft_csac", "morphology", "contours", "scores"):
        study = octdl.train(phantom, out, [f"method={method}", "split.folds=3"])
    return study


@pytest.fixture(scope="package")
def exported(study, tmp_path_factory):
    """A function from a method, and perhaps a fold, to its model's folder, moved after export."""
    folder = tmp_path_factory.mktemp("models")

    def export(method, fold=None):
        if not (moved := folder / f"{method}{fold}").exists():
            shutil.move(octdl.export(study.path, folder / "new", method=method, fold=fold), moved)
        return moved

    return export


@pytest.fixture
def other_site(tmp_path):
    file = simulate(tmp_path / "site", patients=6, frames=3, depth_px=96, width_px=160, seed=5)
    file.write_text(file.read_text().replace(",P0", ",Q0"))
    return file
