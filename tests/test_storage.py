"""Saved models come back whole, stay readable, and are refused clearly when damaged."""

import contextlib
import copy
import dataclasses
import json
import os
import pickle
import zlib

import numpy as np
import pandas as pd
import pytest
import riata
import scipy
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from oracles import H, h, simulate
from riata import CV, Lasso, basis, load
from riata.losses import Loss
from riata.models.estimator import Estimator
from riata.storage.container import read_sealed, write_sealed
from riata.storage.schema import PUBLIC_CLASSES
from saved.models import FOLDERS, MODELS, X, outputs, y
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

# Raise this for a longer run of the fuzzing tests.
ROUNDS = int(os.environ.get("RIATA_FUZZ_ROUNDS", "40"))

OLD_SCIPY = np.lib.NumpyVersion(scipy.__version__) < "1.17.0"
KEPT = sorted(file for folder in FOLDERS.values() for file in folder.glob("*.riata"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.riata"


def reloaded(model, path):
    model.save(path)
    return load(path)


def assert_same(one, other):
    if isinstance(one, BaseEstimator):
        assert type(one) is type(other)
        assert vars(one).keys() == vars(other).keys()
        for name in vars(one).keys() - {"loadings_"}:
            assert_same(vars(one)[name], vars(other)[name])
    elif dataclasses.is_dataclass(one):
        for field in dataclasses.fields(one):
            assert_same(getattr(one, field.name), getattr(other, field.name))
    elif isinstance(one, dict):
        assert_same(list(one.items()), list(other.items()))
    elif isinstance(one, list | tuple):
        assert type(one) is type(other)
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    elif sp.issparse(one):
        assert_same(one.toarray(), other.toarray())
    else:
        assert_array_equal(one, other, strict=True)


def test_every_class_has_a_tag_and_a_kept_file():
    public = [getattr(riata, name) for name in riata.__all__]
    for cls in (c for c in public if isinstance(c, type) and issubclass(c, BaseEstimator)):
        assert cls in PUBLIC_CLASSES.values() or issubclass(cls, Loss)
        assert not issubclass(cls, Estimator) or (FOLDERS[2] / f"{cls.__name__}.riata").exists()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(name, path):
    model = MODELS[name]()
    loaded = reloaded(model, path)
    if name != "Lasso-dated":
        assert_same(model, loaded)
    expected = outputs(model, name)
    assert outputs(loaded, name) == expected == outputs(pickle.loads(pickle.dumps(loaded)), name)
    assert str(loaded.summary()) == str(model.summary())
    assert outputs(reloaded(loaded, path), name) == expected


@pytest.mark.parametrize("file", KEPT, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_kept_files_give_what_they_gave(file, path):
    model, name = load(file), file.stem
    answers = outputs(model, name)
    assert outputs(reloaded(model, path), name) == answers
    for output, expected in json.loads((file.parent / "outputs.json").read_text())[name].items():
        is_number = np.array(expected).dtype.kind == "f"
        # Before version 1.17, SciPy gives quantiles of t to eight digits.
        share = 1e-8 if output == "conf_int" and OLD_SCIPY else 1e-9
        assert answers[output] == (pytest.approx(expected, rel=share) if is_number else expected)
    assert type(model).__name__ in str(model.summary())


def test_a_file_does_not_grow_with_the_terms(path):
    X, y = simulate(100, 60)
    sizes = []
    for degree in (2, 3):
        model = Lasso("plugin", basis=basis.polynomial(degree)).fit(X, y)
        loaded = reloaded(model, path)
        sizes.append(len(read_sealed(path)[1]))
        selected = model.coef_ != 0
        assert_array_equal(loaded.coef_, model.coef_)
        assert_array_equal(loaded.loadings_, np.where(selected, model.loadings_, np.nan))
    assert len(model.coef_) == 39_710
    assert sizes[1] < 1.1 * sizes[0] < 6000


@pytest.mark.parametrize(
    "settings",
    [
        {"alpha": np.float32(0.25), "keep": X.columns[:2], "n_jobs": np.int64(1)},
        {"alpha": CV(list(KFold(3).split(X))), "keep": range(2), "bounds": {"a": (-np.inf, 0.5)}},
        {"alpha": CV(pd.Series(np.arange(60) % 3)), "penalty_factor": pd.Series({"a": 3.0})},
        {"alpha": CV(X.g), "basis": basis.powers(2, slice(2)) + basis.linear(X.columns[2:])},
        {"penalty_factor": np.arange(6, dtype=">f8")},
    ],
)
def test_a_loaded_model_can_be_fitted_again(settings, path):
    model = Lasso(**settings).fit(X, y)
    assert_array_equal(clone(reloaded(model, path)).fit(X, y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("name", "value"), [("folds", KFold(3)), ("random_state", np.random.RandomState(0))]
)
def test_a_parameter_that_needs_code_is_left_out_and_asked_for(name, value, path):
    model = Lasso(CV(**{name: value})).fit(X, y)
    loaded = reloaded(model, path)
    with pytest.raises(ValueError, match=rf"{type(value).__name__}.*set_params\(alpha__{name}="):
        loaded.fit(X, y)
    assert outputs(loaded, "") == outputs(model, "")
    assert loaded.set_params(**{f"alpha__{name}": value}).fit(X, y).selected_


@pytest.mark.parametrize(
    "levels",
    [
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.date_range("2020", periods=3).date,
        pd.period_range("2020", periods=3, freq="Q"),
        pd.interval_range(0, 3),
        np.array([1.5, 2, 3]),
        np.array([2**62, 2**62 + 1, 0]),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_fixed_effects_keep_levels_of_any_type(levels, path):
    absorb = pd.Series(levels[np.arange(60) % 3])
    model = Lasso(0.1).fit(X, y, absorb=absorb)
    predictions = reloaded(model, path).predict(X, absorb=absorb)
    assert_array_equal(predictions, model.predict(X, absorb=absorb))


def test_what_cannot_be_saved_leaves_the_old_file(path, monkeypatch):
    class Mine(Lasso):
        pass

    def fail(descriptor):
        raise OSError("The disk is full")

    model = Lasso(1).fit(H, h)
    model.save(path)
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        Lasso().save(path)
    with pytest.raises(TypeError, match="Mine cannot be saved"):
        Mine(1).fit(H, h).save(path)
    with pytest.raises(ValueError, match="something else"):
        model.save(path.parent)
    with pytest.raises(FileNotFoundError, match="no folder"):
        model.save(path.parent / "absent" / "model")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        Lasso(2).fit(H, h).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_again_keeps_a_link_and_the_mode(path):
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    Lasso(1).fit(H, h).save(str(link))
    assert (link.is_symlink(), path.stat().st_mode & 0o777, load(path).alpha) == (True, 0o600, 1)


def test_other_and_newer_files_are_refused(path):
    model = Lasso(1).fit(H, h)
    model.save(path)
    for content, message in [
        (path.read_bytes().replace(b"riata 2", b"riata 3", 1), "version 3.*Upgrade"),
        (pickle.dumps(model), "not a saved riata model"),
        (b"", "not a saved riata model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            load(path)


def test_every_changed_byte_and_every_cut_is_refused(path):
    Lasso(1).fit(H, h).save(path)
    sound = path.read_bytes()
    for place, byte in enumerate(sound):
        changed = sound[:place] + bytes([byte ^ 1 << place % 8]) + sound[place + 1 :]
        for content in (changed, sound[:place], sound + sound[: place + 1]):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|format version"):
                load(path)


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ('[{"builtins.print": ["x"]}]', "'builtins.print' that is damaged, or that needs a newer"),
        ('[{"array": [[1], "|O8", 0]}]', "'array' that is damaged"),
        ('[{"array": [[1000000000000], "<f8", 0]}]', "buffer is smaller"),
        ('[[{"array": [[1], "<f8", 0]}, {"array": [[1], "<f8", 0]}]]', "overlap"),
        ('[{"Lasso": {"parameters": {}, "state": {"predict": 1}}}]', "no fit gives"),
        ('[{"Lasso": {"parameters": {}, "state": {}}}]', "not fitted"),
        ('[{"object": 0}]', "cannot be loaded"),
        ("[1]", "no estimator"),
        pytest.param("[" * 100_000, "cannot be loaded", id="deep"),
    ],
)
def test_a_sound_checksum_does_not_excuse_the_content(objects, message, path):
    write_sealed(path, objects.encode() + b"\n" + bytes(8))
    with pytest.raises(ValueError, match=message):
        load(path)


def slots(node):
    """Each place in nested lists and dicts, as its container and key."""
    if isinstance(node, list | dict):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


@pytest.mark.parametrize("name", MODELS)
def test_fuzzed_content_gives_a_model_or_an_ordinary_error(name, path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    text, _, arrays = read_sealed(FOLDERS[2] / f"{name}.riata")[1].partition(b"\n")
    strange = [None, True, -1, 0, 7, 2**31, 2**62, 10**30, 0.5, "", "x", [], {}, {"float": "nan"}]
    refused = 0
    for _ in range(ROUNDS):
        objects, buffer = json.loads(text), bytearray(arrays)
        places = list(slots(objects))
        (node, key), (other, other_key) = (places[i] for i in rng.integers(len(places), size=2))
        match rng.integers(4):
            case 0:
                node[key] = strange[rng.integers(len(strange))]
            case 1:
                node[key] = copy.deepcopy(other[other_key])
            case 2:
                del node[key]
            case 3:
                buffer[rng.integers(len(buffer))] = rng.integers(256)
        write_sealed(path, json.dumps(objects).encode() + b"\n" + buffer)
        try:
            model = load(path)
        except ValueError:
            refused += 1
            continue
        # A Rust panic is no Exception, and so would fail the test.
        with contextlib.suppress(Exception):
            outputs(model, name)
    # Some changes, such as another number in an array, leave a valid model.
    assert refused >= ROUNDS // 4
