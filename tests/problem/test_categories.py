"""Columns of labels and yes/no targets, from the table to predictions, files and exports."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import optimize, special, stats

import gesr_jax
from gesr_jax.cli import main
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.checking import informed
from gesr_jax.problem.knowledge.losses import Loss, check_loss
from gesr_jax.problem.options import check_options
from gesr_jax.results.scores import loss_and_r2

needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
RNG, ROWS = np.random.default_rng(0), 60
ODD = 'loam "B" */ $5\\'
X = pd.DataFrame(
    {
        "soil": RNG.choice(["sand", "clay", ODD], ROWS),
        "rain": RNG.uniform(1, 3, ROWS).round(3),
        "plot": RNG.choice(["wet", "dry"], ROWS),
    }
)
TERMS = np.column_stack([X["rain"], X["soil"] == ODD, X["plot"] == "wet"])
Y = pd.Series(TERMS @ [2, 5, -3] + RNG.normal(0, 0.1, ROWS), name="crop").round(3)
SLOPES = np.linalg.lstsq(TERMS, Y)[0]
TEXT = f"a*rain + b*`soil={ODD}` + c*`plot=wet`"
FATE = pd.Series(np.where(RNG.random(ROWS) < special.expit(Y - 4), "survived", "died"), name="fate")


@pytest.fixture(scope="module")
def formula():
    return gesr_jax.fit(TEXT, X, Y, dict.fromkeys("abc", 1.0))


def known(problem, loss="squared", units=None, template=None, guesses=()):
    return informed(problem, check_options(), loss, units, None, template, guesses)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_labels_become_indicators_in_their_place(dtype):
    problem = check_problem(X.astype({"soil": dtype, "plot": dtype}), Y)
    expected = pd.get_dummies(X, prefix_sep="=", dtype=float).drop(columns="plot=dry")
    assert problem.names == ("soil=clay", f"soil={ODD}", "soil=sand", "rain", "plot=wet")
    np.testing.assert_array_equal(problem.columns.T, expected[list(problem.names)])
    assert not any(map(problem.proportional_to, range(5)))
    assert problem.digest == check_problem(X, Y).digest
    assert problem.digest != check_problem(X.replace("dry", "arid"), Y).digest


def test_blanks_are_dropped_and_letter_case_is_kept():
    with pytest.warns(UserWarning, match="both 'AA' and 'Aa'"):
        problem = check_problem({"gene": ["AA", " AA", "Aa ", "Aa"]}, [1, 2, 3, 4])
    assert problem.categories == {"gene": ("AA", "Aa")}


def test_codes_are_levels_only_as_a_category_of_text():
    codes = pd.Series([4, 6, 8, 4, 6, 8])
    assert check_problem({"n": codes.astype("category")}, codes).names == ("n",)
    problem = check_problem({"n": codes.astype(str).astype("category")}, codes)
    assert problem.names == ("n=4", "n=6", "n=8")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.5, 2, "n/a", 2], "text in row 2, not a number: 'n/a'"),
        (["1", "2", "1,5", "2"], "text in row 2, not a number: '1,5'"),
        (["1", "2", "1", "2"], "text in row 0, not a number: '1'"),
        (["1 kg", "2 kg", "1 kg", "2 kg"], "text in row 0, not a number: '1 kg'"),
        (["a", "b", None, "a"], r"NaN \(a missing value\) in row 2"),
        (["a", "b", " ", "a"], r"NaN \(a missing value\) in row 2"),
        ([f"id{row}" for row in range(9)], "9 different labels in 9 rows, as an identifier"),
        ([f"v{row // 3}" for row in range(99)], "33 different labels; the limit is 32"),
    ],
)
def test_what_is_no_category_is_refused(column, message):
    with pytest.raises(ValueError, match=f"Column 'c' of X .*{message}"):
        check_problem({"c": column}, np.arange(len(column)))


def test_rows_of_weight_zero_add_no_level_and_errors_follow_their_column():
    table = {"c": ["a", "b", 7, "b"], "x": [1, 2, 3, 5]}
    problem = check_problem(table, [1, 2, 3, 4], [1, 1, 0, 1], x_sigma={"x": [1, 2, np.nan, 3]})
    assert problem.categories == {"c": ("a", "b")}
    np.testing.assert_array_equal(problem.x_sigma, [[0, 0, 0], [1, 2, 3]])
    sample = problem.sample(2, np.random.default_rng(0))
    assert sample.x_sigma[1].tolist() == [{1: 1, 2: 2, 5: 3}[x] for x in sample.columns[1]]
    with pytest.raises(ValueError, match="'c', which is categorical"):
        check_problem(table, [1, 2, 3, 4], [1, 1, 0, 1], x_sigma={"c": 1})


def test_guesses_templates_and_units_know_the_levels():
    problem = check_problem(X, Y)
    units = {"rain": "mm", "crop": "mm"}
    (guess,) = known(problem, units=units, guesses=["rain*`plot=DRY`"]).knowledge.guesses
    np.testing.assert_array_equal(values(guess, problem.columns), X["rain"] * (X["plot"] == "dry"))
    assert known(problem, template="f(rain) + a*`soil=sand`").knowledge.template
    for name in ("soil", "`soil=peat`"):
        with pytest.raises(ValueError, match=r"'soil' is categorical.*`soil=clay`"):
            known(problem, template=f"f(rain) + a*{name}")


def test_predictions_take_labels_by_name_or_position(formula, tmp_path):
    formula.save(tmp_path / "a.json")
    loaded = gesr_jax.load(tmp_path / "a.json")
    assert loaded.categories == {"soil": ("clay", ODD, "sand"), "plot": ("dry", "wet")}
    retyped = X.assign(plot=X["plot"].str.upper() + " ").iloc[:, ::-1]
    for table in (X, retyped, X.to_numpy(), formula.encode(X)):
        np.testing.assert_allclose(loaded.predict(table), TERMS @ SLOPES)
    lower, upper = loaded.prediction_interval(X)
    assert np.mean((lower < Y) & (upper > Y)) > 0.85
    assert np.isnan(loaded.predict({"soil": [None], "rain": [1], "plot": ["wet"]})).all()
    with pytest.raises(ValueError, match=r"'plot' of X .* level 'damp' in row 0.* 'dry', 'wet'"):
        loaded.predict(X.assign(plot="damp"))


def test_exports_take_the_indicators(formula, tmp_path):
    encoded, expected = formula.encode(X), TERMS @ SLOPES
    exec(source := formula.code("numpy"), scope := {})
    assert '4: 1 where "plot" is "wet", else 0' in source
    np.testing.assert_allclose(scope["formula"](encoded), expected)
    function = sympy.lambdify(list(map(sympy.Symbol, formula.names)), formula.sympy())
    np.testing.assert_allclose(function(*encoded.T), expected)
    function, constants = formula.jax()
    np.testing.assert_allclose(function(constants, encoded), expected, atol=1e-5)
    assert r"\$5\backslash" in formula.latex()
    (tmp_path / "a.c").write_text(formula.code("c"))
    subprocess.run(["cc", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "a.c"], check=True)


@pytest.mark.parametrize(
    ("labels", "event"),
    [
        (["Yes", "No", "yes"], "Yes"),
        (["TRUE", "FALSE"], "TRUE"),
        (["survived", "died"], "survived"),
        (["case", "control"], "case"),
        (["infected", "uninfected"], "infected"),
        (pd.Categorical(["died", "survived"], ["survived", "died"], ordered=True), "died"),
    ],
)
def test_a_target_of_two_labels(labels, event):
    problem = check_problem({"x": range(len(labels))}, labels)
    assert problem.outcome[1] == event
    assert problem.y.tolist() == [label.lower() == event.lower() for label in labels]
    assert known(problem).knowledge.loss == Loss("logistic")


def test_other_targets_keep_their_loss_or_are_refused():
    assert known(check_problem(X, Y > 4)).knowledge.loss == Loss()
    with pytest.raises(ValueError, match=r"exactly two labels.* it has 3: 'clay'"):
        check_problem(X[["rain"]], X["soil"])
    with pytest.raises(ValueError, match="proportions between 0 and 1"):
        check_loss("logistic", np.array([0, 1.5]))


def test_proportions_score_as_their_trials_do():
    x, trials, hits = np.arange(4.0), np.array([5, 8, 10, 4]), np.array([0, 3, 7, 4])
    problem = known(check_problem({"x": x}, hits / trials, trials), "logistic")
    loss, r2 = loss_and_r2(parse("1.5*x - 2", ["x"]), problem)
    chances = (special.expit(1.5 * x - 2), hits.sum() / trials.sum(), hits / trials)
    fit, flat, full = (stats.binom.logpmf(hits, trials, chance).sum() for chance in chances)
    orders = np.log(special.comb(trials, hits)).sum()
    assert loss * problem.trials * problem.rows == pytest.approx(orders - fit)
    assert r2 == pytest.approx(1 - (full - fit) / (full - flat))


@pytest.mark.parametrize(
    ("name", "y", "law"),
    [
        ("poisson", np.array([0, 1, 7.0]), lambda y, mean: stats.poisson.logpmf(y, mean)),
        ("binomial", np.array([0, 0.25, 1]), lambda y, p: stats.binom.logpmf(4 * y, 4, p) / 4),
    ],
)
def test_deviance_terms(name, y, law):
    mean = np.array([0.2, 0.6, 0.9])
    loss, derivative, curvature = Loss(name).terms(mean, y)
    np.testing.assert_allclose(loss, law(y, y) - law(y, mean))
    slope = optimize.approx_fprime(mean, lambda at: -law(y, at).sum())
    np.testing.assert_allclose(derivative, slope, rtol=1e-5)
    np.testing.assert_allclose(1 / curvature, mean * (1 - mean * (name == "binomial")))
    assert not Loss(name).terms(y, y)[0].any()
    assert np.isinf(Loss(name).terms(-mean, y)[0]).all()


def test_a_written_formula_may_name_the_first_of_two_levels():
    fitted = gesr_jax.fit("a + b*`plot=dry`", X, FATE)
    shares = (FATE == "survived").groupby(X["plot"]).transform("mean")
    np.testing.assert_allclose(fitted.predict_probability(X), shares, rtol=1e-5)


def run(capsys, status, *arguments):
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr()


def test_labels_in_files(tmp_path, capsys):
    path, saved = tmp_path / "a.csv", tmp_path / "a.json"
    path.write_text(X.assign(crop=Y).to_csv(index=False) + "NA,2,wet,1\n")
    fit = ("fit", path, "--target", "crop", "--formula", TEXT, "--start", "a=1,b=1,c=1")
    assert "Line 62" in run(capsys, 2, *fit).err
    out = run(capsys, 0, *fit, "--drop-incomplete", "--json", "--out", saved).out
    assert list(json.loads(out)["best"]["constants"].values()) == pytest.approx(SLOPES)
    path.write_text("Plot;rain;soil\n WET ;1;sand\n;1;clay\n")
    out = run(capsys, 0, "predict", saved, path).out
    np.testing.assert_allclose(list(map(float, out.split())), [SLOPES @ [1, 0, 1], np.nan])
    assert "no log-odds" in run(capsys, 2, "predict", saved, path, "--probability").err
    path.write_text("plot,rain,soil\nwet,1,sand\ndamp,1,sand\n")
    message = run(capsys, 2, "predict", saved, path).err
    assert "Line 3" in message and "'damp'. The known levels are 'dry', 'wet'" in message


@needs_kernel
def test_a_yes_no_search_from_a_file(tmp_path, capsys):
    path, saved = tmp_path / "a.csv", tmp_path / "a.json"
    others = {"id": [f"p{row}" for row in range(ROWS)], "note": ["odd"] * 3 + [""] * (ROWS - 3)}
    X.assign(**others, day=["2026-01-05", "2026-01-06"] * (ROWS // 2), fate=FATE).to_csv(
        path, index=False
    )
    fit = ("fit", path, "--target", "fate", "--max-evaluations", 3000, "--max-size", 9)
    notices = run(capsys, 0, *fit, "--event", "Died", "--out", saved).err
    assert all(text in notices for text in ("'id'", "'note'", "'day'", "'died' counts as 1"))
    result = gesr_jax.load(saved)
    chances = np.array(run(capsys, 0, "predict", saved, path, "--probability").out.split(), float)
    likelihood = stats.bernoulli.logpmf(FATE == "died", chances).mean()
    assert result.best.loss == pytest.approx(-likelihood) and result.best.r2 > 0.2
    # Rows of one outcome alone are still scored by the fitted table's labels.
    rows = FATE == "survived"
    front = result.rescore(X[rows], FATE[rows]).front
    loss = next(member.loss for member in front if member.tree == result.best.tree)
    assert loss == pytest.approx(-np.log(1 - chances[rows]).mean())


@needs_kernel
def test_the_estimator_and_replay():
    model = gesr_jax.GESRRegressor(max_evaluations=3000, max_size=9).fit(X, FATE)
    assert model.formula_.outcome == ("died", "survived")
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1]), model.formula_.predict(X))
    assert model.score(X, FATE) == pytest.approx(model.formula_.r2)
    again = gesr_jax.replay(model.result_, X, FATE)
    assert gesr_jax.merge([model.result_, again]).best.categories == model.formula_.categories
