import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import CORRIDOR

import hrl_jax as hrl

# Written by the release that introduced the format. Never write it again.
VERSION_1 = Path(__file__).with_name("version-1")


def test_a_version_1_folder_opens_whole():
    runs, expected = hrl.load(VERSION_1), json.loads(VERSION_1.with_suffix(".json").read_text())
    for name in ("episodes", "evals"):
        for variable, values in expected[name].items():
            np.testing.assert_allclose(getattr(runs, name)[variable], np.array(values, float), rtol=1e-6)
    assert runs.timing.frames == expected["frames"]
    assert runs.summary().index.tolist() == [
        ("option-critic", "esif"),
        ("option-critic", "psif-2s"),
        ("q-learning", "-"),
    ]
    for number, high in enumerate(expected["high"]):
        np.testing.assert_allclose(
            runs.agent(1, eval=number, learner="option-critic", framework="esif").state.high, high
        )
    np.testing.assert_allclose(hrl.evaluate(runs).scores(), runs.scores(), rtol=1e-5)


def test_xarray_opens_a_block_file(tmp_path):
    runs = hrl.sweep("option-critic", CORRIDOR, seeds=[3, 8], episodes=10, evals=2, out=tmp_path)
    (path,) = tmp_path.glob("blocks/*.nc")
    with xr.open_dataset(path, engine="h5netcdf") as block:
        assert block["seed"].values.tolist() == [3, 8]
        np.testing.assert_array_equal(block["train_steps"], runs.episodes["steps"])
        np.testing.assert_array_equal(block["eval_steps"].sel(mode="me"), runs.evals["steps"].sel(mode="me"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda text: text.replace('"format_version": 1', '"format_version": 99'),
            "format version 99.*upgrade hrl-jax",
        ),
        (lambda text: text[:200], "manifest.json is damaged"),
        (lambda text: text.replace('"blocks": {\n  "', '"blocks": {\n  "../'), "manifest.json is damaged"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_named(edit, message, tmp_path):
    manifest = shutil.copytree(VERSION_1, tmp_path / "copy") / "manifest.json"
    manifest.write_text(edit(manifest.read_text()))
    with pytest.raises(hrl.StorageError, match=message):
        hrl.load(manifest.parent)


def test_a_class_named_in_a_manifest_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = shutil.copytree(VERSION_1, tmp_path / "copy") / "manifest.json"
    manifest.write_text(manifest.read_text().replace("hrl_jax.QLearning", "planted.Learner"))
    with pytest.raises(hrl.InputError, match="cannot be rebuilt"):
        hrl.load(manifest.parent).agent(learner="q-learning")


def test_a_temporary_folder_lasts_as_long_as_its_values():
    import gc

    runs = hrl.sweep("option-critic", CORRIDOR, seeds=2, episodes=10, evals=2)
    steps, path = runs.episodes["steps"], runs.path
    del runs
    gc.collect()
    assert steps.notnull().all()
    del steps
    gc.collect()
    assert not path.exists()
