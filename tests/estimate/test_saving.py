import contextlib
import copy
import hashlib
import json
import pickle
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import maxpost as mp
from maxpost.estimate import document


def refuse(word):
    raise AssertionError(f"{word} is not JSON")


def signed(entries):
    """With a checksum made as the documentation says."""
    entries = {key: value for key, value in entries.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(entries, separators=(",", ":")).encode()).hexdigest()
    return json.dumps(entries | {"checksum": f"sha256:{digest}"})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def test_a_loaded_model_is_the_same(any_fit, path, table):
    any_fit.save(path)
    loaded = mp.load(path)
    assert json.loads(path.read_text(), parse_constant=refuse) == any_fit.to_dict() == loaded.to_dict()
    assert type(loaded) is type(any_fit)
    assert loaded.summary() == any_fit.summary()
    assert repr(loaded.prior) == repr(any_fit.prior)
    pd.testing.assert_frame_equal(loaded.table(), any_fit.table(), check_exact=True)
    if getattr(any_fit, "formula", None):
        pd.testing.assert_frame_equal(loaded.predict_interval(table), any_fit.predict_interval(table))


@pytest.mark.parametrize("name", ["splines", "logistic", "softmax", "counts", "pooled", "weibull", "fused"])
@pytest.mark.filterwarnings("ignore:The data contradict")
def test_a_loaded_model_updates_the_same(made, name, path, table):
    new = {"weibull": [0.5, 2.0], "fused": [9.9]}.get(name, table[10:40])
    made(name).save(path)
    pd.testing.assert_frame_equal(mp.load(path).update(new).table(), made(name).update(new).table(), rtol=1e-9)


def test_a_pickle_keeps_the_numbers(any_fit):
    assert pickle.loads(pickle.dumps(any_fit)).summary() == any_fit.summary()


def test_nan_and_infinity(made):
    assert made("aliased").to_dict()["params"]["twice"] is None
    assert made("limit").to_dict()["params"]["theta"] == "Infinity"
    assert made("bare").to_dict()["se"] is None


def test_what_needs_rows_says_so(made, path):
    made("logistic").save(path)
    for ask in (mp.load(path).prior_effect, lambda: mp.load(path).interval(method="profile")):
        with pytest.raises(mp.InputError, match="needs the rows"):
            ask()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_layout_and_encoding_are_free(made, path, encoding):
    path.write_text(json.dumps(made("fused").to_dict(), indent=4), encoding=encoding, newline="\r\n")
    assert mp.load(path).params["x"] == pytest.approx(19.9 / (2 + 0.25 / 4))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut off"),
        (lambda text: "", "cut off"),
        (lambda text: text.replace("9.648", "9.649"), "edited"),
        (lambda text: text.replace('"n": 2.0', '"n": NaN'), "edited"),
        (lambda text: text.replace("checksum", "was"), "edited"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "version 4, from a newer"),
        (lambda text: signed(json.loads(text) | {"kind": "os.system"}), "'kind'"),
        (lambda text: "a,b\n1,2\n", "not a saved maxpost model"),
        (lambda text: "[1]", "not a saved maxpost model"),
        (lambda text: "[" * 40 + "]" * 40, "nested"),
        (lambda text: "[" * 1_000_000, "nested"),
        (lambda text: "[" + "0," * 20_000_000 + "0]", "20,000,000 values"),
    ],
)
def test_damage_is_named(made, path, damage, cause):
    path.write_text(damage(json.dumps(made("fused").to_dict())))
    with pytest.raises(mp.InputError, match=f"model.json.*{cause}"):
        mp.load(path)


def test_what_could_not_be_loaded_is_not_saved(made, path, monkeypatch):
    made("fused").save(path)
    monkeypatch.setattr(document, "MAX_BYTES", 100)
    for act in (mp.load, made("coin").save):
        with pytest.raises(mp.InputError, match="at most 100 bytes"):
            act(path)
    assert json.loads(path.read_text())["kind"] == "fusion"


def test_a_missing_file_or_no_path(path):
    with pytest.raises(mp.InputError, match="No such file"):
        mp.load(path)
    with pytest.raises(mp.InputError, match="got a dict"):
        mp.load({})


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_a_forged_file_gives_a_model_or_a_clear_error_and_runs_nothing(any_fit, path, table):
    witness = path.with_name("witness")
    code = f"__import__('pathlib').Path({str(witness)!r}).touch()"
    strange = [None, True, -1, 0, 2.5, 1e308, 10**400, "", "Infinity", code, f"I({code})", [], [[]], {}, {"a": 1}]
    rng, original = random.Random(0), any_fit.to_dict()
    for _ in range(25):
        entries = copy.deepcopy(original)
        node, key = rng.choice(list(places(entries)))
        if rng.random() < 0.15:
            del node[key]
        else:
            node[key] = rng.choice(strange)
        path.write_text(signed(entries))
        with contextlib.suppress(mp.Error), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            loaded = mp.load(path)
            loaded.summary()
            if loaded.kind == "regression":
                loaded.predict_interval(table[:5])
    assert not witness.exists()
