"""Saved fits open whole, in another process and in later releases, and leak nothing."""

import copy
import io
import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pqstats
from pqstats import DataError, SavedFitError, pql
from pqstats.results import persistence
from tests.support import assert_same_fit

SAVED = Path(__file__).parents[1] / "saved"
KNOTS = "knots=[1, 1.5], lower_bound=0.5, upper_bound=2"
MODEL = {
    "formula": [
        f"~ center(age) + cr(w, {KNOTS}, constraints='center')",
        "R2 ~ standardize(age) + A1",
    ],
    "treat": [
        "A1 ~ x",
        "A2 ~ bs(x, df=3, lower_bound=-5, upper_bound=5) + C(sex, Sum) + np.log(w)",
    ],
    "eligible": [None, "O2 < 0 | age > 30"],
}


def answers(results, data):
    stage = results.stage(2)
    tables = [
        results.conf_int(0.2),
        results.pvalues,
        results.unpenalized.conf_int(),
        results.value(),
    ]
    tables += [stage.recommend(data), stage.predict(data), stage.effects(data).effect]
    tables = [table.dropna() for table in tables]
    return [
        str(results.summary()),
        results.describe_regime(),
        *(t.to_numpy().tolist() for t in tables),
    ]


def with_rows(results):
    stage = results.stage(2)
    tables = [stage.effects().upper.dropna(), stage.resid, results.bootstrap(reps=20).conf_int()]
    return [t.to_numpy().tolist() for t in [*tables, results.embedded_regimes().table()]]


@pytest.fixture
def fitted(trial):
    return pql(data=trial, weights=trial.w**2, groups="site", **MODEL).fit()


def test_every_way_of_saving_is_exact_in_a_new_process(fitted, trial, tmp_path):
    fitted.save(tmp_path / "whole")
    fitted.save(tmp_path / "bare", remove_data=True)
    joblib.dump(fitted, tmp_path / "joblib", compress=3)
    (tmp_path / "pickle").write_bytes(pickle.dumps((fitted, trial)))
    script = f"""
import json, pickle, joblib, pqstats
from pathlib import Path
from tests.results.test_saving import answers, with_rows
folder = Path({str(tmp_path)!r})
pickled, trial = pickle.loads((folder / "pickle").read_bytes())
fits = [pqstats.load(folder / "whole"), joblib.load(folder / "joblib"), pickled]
bare = answers(pqstats.PQLResults.load(folder / "bare"), trial)
print(json.dumps([bare, *(answers(fit, trial) + with_rows(fit) for fit in fits)]))
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=SAVED.parents[1], capture_output=True, check=True
    )
    expected = answers(fitted, trial)
    assert json.loads(run.stdout) == [expected] + [expected + with_rows(fitted)] * 3


def saved(results, **options):
    file = io.BytesIO()
    results.save(file, **options)
    return file.getvalue()


def test_a_file_holds_plain_values_and_one_function(fitted):
    operations = [operation.name for operation, *_ in pickletools.genops(saved(fitted))]
    assert [name for name in operations if "GLOBAL" in name or "REDUCE" in name] == [
        "STACK_GLOBAL",
        "REDUCE",
    ]


def test_unused_columns_are_never_saved(trial):
    results = pql(
        data=trial.assign(secret="Patient Name", floor_number=trial.site % 2), **MODEL
    ).fit()
    results.embedded_regimes(by=["floor_number", None])
    for content in (saved(results), pickle.dumps(results.model)):
        assert b"Patient Name" not in content
        assert b"floor_number" not in content


@pytest.mark.parametrize("options", [{}, {"groups": "clinic"}, {"propensity": ["~ x", "~ w"]}])
def test_removing_the_data_leaves_nothing_of_any_patient(trial, options):
    model = {**MODEL, "formula": ["~ center(age)", "R2 ~ A1"], "treat": ["A1 ~ x", "A2 ~ x + w"]}
    trial = trial.assign(clinic="clinic-" + trial.site.astype(str)).rename("id-{}".format)
    results = pql(data=trial, **model, **options).fit()
    whole, bare = saved(results), saved(results, remove_data=True)
    numbers = trial[["x", "w", "R2"]].to_numpy().ravel()
    assert all(number.tobytes() in whole for number in numbers) and b"id-7" in whole
    assert not any(number.tobytes() in bare or number.tobytes()[::-1] in bare for number in numbers)
    assert b"id-" not in bare and b"clinic-" not in bare
    larger = pql(data=pd.concat([trial] * 5), **model, **options).fit()
    assert abs(len(saved(larger, remove_data=True)) - len(bare)) < 16

    loaded = pqstats.load(io.BytesIO(bare))
    assert loaded.stage(2).recommend(trial).equals(results.stage(2).recommend(trial))
    with pytest.raises(DataError, match="needs the patients' rows"):
        loaded.stage(2).recommend()
    assert results.stage(2).recommend().count() > 0


def test_stages_models_and_pooled_fits_can_be_saved(fitted, trial):
    assert pickle.loads(pickle.dumps(fitted.stage(2))).conf_int().equals(fitted.stage(2).conf_int())
    assert_same_fit(pickle.loads(pickle.dumps(fitted.model)).fit(), fitted, 0)
    pooled = pqstats.pool(
        pql(data=trial.assign(R2=trial.R2 + k * trial.O1), **MODEL).fit() for k in (0, 1)
    )
    assert answers(pqstats.load(io.BytesIO(saved(pooled))), trial) == answers(pooled, trial)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-01", periods=200),
        pd.MultiIndex.from_product([["a", "b"], range(100)]),
    ],
)
def test_the_index_and_binned_labels_survive(trial, index):
    results = pql(
        "R2 ~ 1", "A2 ~ band", trial.assign(band=pd.cut(trial.age, 3)).set_axis(index)
    ).fit()
    pd.testing.assert_frame_equal(
        pqstats.load(io.BytesIO(saved(results))).effects(),
        results.effects(),
        check_freq=False,
        check_index_type=False,
    )


def test_a_local_function_is_saved_by_name_and_handed_back(trial):
    functions = {"halved": lambda values: values / 2}
    results = pql("R2 ~ 1", "A2 ~ halved(x)", trial, eval_env=functions).fit()
    loaded = pqstats.load(io.BytesIO(saved(results)))
    assert str(loaded.summary()) == str(results.summary())
    with pytest.raises(DataError, match=r"'halved', which cannot be imported.*functions="):
        loaded.recommend(trial)
    assert pqstats.load(io.BytesIO(saved(results)), functions).effects().equals(results.effects())


@pytest.mark.parametrize("name", ["format-1.pkl", "format-1-no-data.pkl"])
def test_files_of_format_1_still_open(name):
    """These files are never regenerated: a later release migrates them."""
    expected = json.loads((SAVED / "format-1.json").read_text())
    results, new = pqstats.load(SAVED / name), pd.DataFrame(expected["new"])
    lower, upper = np.transpose(expected["conf_int"])
    assert ((lower < results.params) & (results.params < upper)).all()
    assert_allclose(results.conf_int(), pqstats.load(SAVED / "format-1.pkl").conf_int())
    assert_allclose(results.stage(1).predict(new), expected["q1"], rtol=1e-9)
    assert_allclose(results.stage(2).predict(new), expected["q2"], rtol=1e-9)
    assert results.stage(2).recommend(new).tolist() == expected["recommend"]
    assert "Stage 2" in str(results.summary())
    if name == "format-1.pkl":
        rows = results.model.study.table.frame()
        assert results.stage(2).predict().equals(results.stage(2).predict(rows))


@pytest.mark.parametrize(
    "name", ["pooled", "clustered", "propensity", "closed", "closed-no-data", "masks", "text"]
)
def test_every_design_of_format_1_gives_the_answers_that_it_gave(name):
    expected = json.loads((SAVED / "format-1-designs.json").read_text())[name.split("-")[0]]
    opened, new = pqstats.load(SAVED / f"format-1-{name}.pkl"), pd.DataFrame(expected["new"])
    for results in (opened, pqstats.load(io.BytesIO(saved(opened)))):
        assert_allclose([results.params, results.bse], [expected["params"], expected["bse"]])
        for k, (arms, q) in enumerate(zip(expected["recommend"], expected["q"]), 1):
            assert results.stage(k).recommend(new).tolist() == arms
            assert_allclose(results.stage(k).predict(new).fillna(-999), q, atol=1e-12)
        assert "Stage 2" in str(results.summary())
        if results.model.study.has_rows:
            assert results.stage(2).recommend().dropna().tolist() == expected["study"]
            assert np.isfinite(
                results.regime_values([results.stage(k).recommend() for k in (1, 2)]).table().se
            ).all()
            # A propensity under dropout is now fitted on more patients.
            if name != "propensity":
                assert_allclose(results.model.fit().params, expected["params"], atol=1e-8)


def test_newer_cut_off_and_foreign_files_get_a_clear_error(fitted, monkeypatch):
    content = saved(fitted)
    for broken in (content[:0], content[:1], content[:100], content[:-1], b"a,b\n1,2\n"):
        with pytest.raises(SavedFitError, match="cut off, damaged, or not a saved fit"):
            pqstats.load(io.BytesIO(broken))
    with pytest.raises(SavedFitError, match="holds a dict"):
        pqstats.load(io.BytesIO(pickle.dumps({})))
    with monkeypatch.context() as newer:
        newer.setattr(persistence, "FORMAT", 3)
        content = saved(fitted)
    with pytest.raises(SavedFitError, match=r"format 3.*upgrade pqstats"):
        pqstats.load(io.BytesIO(content))


def test_a_failed_save_leaves_the_earlier_file_whole(fitted, results, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    results.save(tmp_path / "fit")
    monkeypatch.setattr(persistence.os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        fitted.save(tmp_path / "fit")
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]
    assert_same_fit(pqstats.load(tmp_path / "fit"), results, 0)


def test_a_spline_with_the_datas_knots_is_refused_with_a_remedy_that_works(trial, tmp_path):
    results = pql("R2 ~ 1", "A2 ~ bs(x, df=5)", trial).fit()
    results.save(tmp_path / "fit")
    with pytest.raises(DataError, match="takes its knots from patients' values") as error:
        results.save(tmp_path / "fit", remove_data=True)
    assert pqstats.load(tmp_path / "fit").recommend().equals(results.recommend())
    remedy = str(error.value).split("Refit with ")[1].split(" in place")[0]
    refit = pql("R2 ~ 1", f"A2 ~ bs(x, {remedy})", trial).fit()
    loaded = pqstats.load(io.BytesIO(saved(refit, remove_data=True)))
    assert_allclose(loaded.unpenalized.predict(trial), results.unpenalized.predict(), atol=0.05)


def test_cluster_labels_stay_out_of_a_file_without_data_when_a_condition_reads_them(trial):
    df = trial.assign(site="clinic " + trial.site.astype(str))
    results = pql("R2 ~ 1", "A2 ~ x", df, groups="site", eligible="site != 'clinic 1'").fit()
    assert b"clinic 2" in saved(results) and b"clinic 2" not in saved(results, remove_data=True)


def test_a_transform_that_the_user_imported_is_found_again(trial):
    names = {"bs": patsy.bs, "middle": patsy.center, "coding": patsy.Sum(0), "f": expit}
    results = pql(
        "R2 ~ middle(age) + C(sex, coding) + f(w)", "A2 ~ bs(x, df=4)", trial, eval_env=names
    ).fit()
    assert pqstats.load(io.BytesIO(saved(results))).predict(trial).equals(results.predict(trial))


def test_copies_and_workers_keep_functions(trial):
    results = pql("R2 ~ 1", "A2 ~ half(x)", trial, eval_env={"half": lambda v: v / 2}).fit()
    for twin in (copy.copy(results), copy.deepcopy(results), pickle.loads(pickle.dumps(results))):
        assert twin.predict(trial).equals(results.predict())
        twin.remove_data()
    assert copy.deepcopy(results).embedded_regimes(by="sex").names
    assert copy.deepcopy(results.stage(1)).number == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_multiprocessing_backend_gives_the_same_draws(results):
    with joblib.parallel_config("multiprocessing"):
        draws = results.bootstrap(reps=20, n_jobs=2).draws
    assert_allclose(draws, results.bootstrap(reps=20).draws)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-01", periods=200, tz="Europe/Oslo"),
        pd.period_range("2020-01", periods=200, freq="M"),
        pd.CategoricalIndex(["b", "a"] * 100, ["b", "a"], name="ward"),
        pd.Index(range(200), dtype="Int16"),
    ],
)
def test_a_loaded_fit_sees_the_columns_and_index_that_the_original_saw(trial, index):
    frame = trial.assign(
        flag=np.where(trial.w > 1, "TRUE", " false"),
        site=trial.site.astype("int8"),
        x=trial.x.astype("float32"),
        age=trial.age.astype("int64[pyarrow]"),
        sex=pd.Categorical(trial.sex, ["male", "other", "female"]),
    ).set_axis(index)
    results = pql("R2 ~ flag + site + x + age + sex", "A2 ~ 1", frame, weights=frame.w).fit()
    seen = []
    pqstats.load(io.BytesIO(saved(results))).regime_values([lambda d: seen.append(d) or 1])
    expected = frame[["R2", "flag", "site", "x", "age", "sex", "A2"]]
    pd.testing.assert_frame_equal(seen[0], expected, check_like=True, check_freq=False)
