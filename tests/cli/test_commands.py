"""Each command hands the right things to the library: its numbers match closed forms."""

import inspect
import io
import math
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

import maxpost as mp
from maxpost.cli.arguments import reading_options, split_prior
from maxpost.cli.showing import respelled
from maxpost.tables.files import File


def test_fit_from_standard_input(run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"x;y\n0;1,5\n1;2,5\n2;4,5\n3;7,5\n")))
    outcome = run("fit", "-", "y ~ x", "--json")
    assert outcome.json["params"] == pytest.approx({"Intercept": 1, "x": 2})
    assert outcome.json["se"]["x"] == pytest.approx(math.sqrt(0.5 / 5))
    assert outcome.err == ""


def test_fit_passes_its_options_on(run):
    Path("d.csv").write_text("k,n,w,o,one\n1,4,1,0,1\n3,4,3,0,1\n")

    def fitted(options):
        return list(run("fit", "d.csv", *shlex.split(options), "--json").json["params"].values())

    assert fitted("k~1 --family binomial --trials n --weights w") == pytest.approx([math.log(10 / 6)], abs=1e-4)
    assert fitted("k~1 --family binomial --trials 4 --link probit") == pytest.approx([0], abs=1e-4)
    assert fitted("k~1 --family poisson --offset n --cov none") == pytest.approx([math.log(2) - 4], abs=1e-4)
    assert fitted("k~one --no-intercept --dispersion 1 --prior 'normal(0, 1)'") == pytest.approx([4 / 3])
    assert fitted("k~1 --precision w") == pytest.approx([2.5])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("auto", ("*", "auto")),
        ("normal(mean=0, sd=1)", ("*", "normal(mean=0, sd=1)")),
        ("x = normal(mean=0, sd=1)", ("x", "normal(mean=0, sd=1)")),
        ("I(x == 1)=auto(laplace)", ("I(x == 1)", "auto(laplace)")),
        ("bs(x, df=4)=flat", ("bs(x, df=4)", "flat")),
        ("g[T.a=b]=student-t(3, 0, 1)", ("g[T.a=b]", "student-t(3, 0, 1)")),
        ("x=old models/a.json", ("x", "old models/a.json")),
    ],
)
def test_a_prior_is_split_from_its_term(text, expected):
    assert split_prior(text) == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Pass prior="jeffreys", or', "Pass --prior jeffreys, or"),
        ("prior={'a b': 'auto'}.", "--prior 'a b=auto'."),
        ("prior=mp.Normal(0, 2.5)", "--prior 'normal(0, 2.5)'"),
        ("cov=None or intercept=False or power= here", "--cov none or --no-intercept or --power here"),
        ("mp.File(path, skip_rows=[2, 9])", "--skip-rows 2 --skip-rows 9"),
        ("mp.File(path, na=['$(x)'])", "--na '$(x)'"),
        ("It holds 'theta=1'", "It holds 'theta=1'"),
    ],
)
def test_remedies_become_flags(message, expected):
    assert respelled(message) == expected


def test_every_option_of_a_file_is_a_flag():
    assert ["path", *inspect.signature(reading_options).parameters] == [field.name for field in fields(File)]


def test_a_remedy_can_be_pasted(run):
    Path("d.csv").write_text("y\n1\n3\n2\nsee note\n")
    assert "--na 'see note'" in run("fit", "d.csv", "y ~ 1", status=2).err
    assert run("fit", "d.csv", "y ~ 1", "--na", "see note", "--json").json["params"]["Intercept"] == pytest.approx(2)


def test_score_and_update(run, line_model):
    Path("new.csv").write_text("x,y\n0,2\n3,8\n")
    # Both rows miss the line by 1, and the maximum-likelihood noise variance is 0.25.
    score = run("score", line_model, "new.csv", "--json").json
    assert score.pop("unit") == "nats"
    losses = {
        "cross_entropy": math.log(math.pi / 2) / 2 + 2,
        "baseline_cross_entropy": math.log(18 * math.pi) / 2 + 0.5,
    }
    assert score == pytest.approx(losses | {"rmse": 1, "r2": 8 / 9})
    run("update", line_model, "new.csv", "--save", "next.json")
    assert mp.load("next.json").params.to_dict() == pytest.approx({"Intercept": 4 / 3, "x": 2})


def test_compare(run, line_model):
    run("fit", "line.csv", "y ~ 1", "--save", "flat.json")
    ranking = run("compare", "flat.json", line_model, "--json").json
    assert list(ranking) == [line_model, "flat.json"]
    assert ranking["flat.json"]["delta_aic"] == pytest.approx(4 * math.log(21) - 2)


@pytest.mark.parametrize("censoring", ["--event failed", "--censored running", "--upper end"])
def test_dist_with_censoring(run, censoring):
    Path("d.csv").write_text("t,failed,running,end,n\n2,yes,0,2,1\n3,no,1,,2\n4,yes,0,4,1\n,no,1,,1\n")
    options = ["--law", "exponential", "--weights", "n", "--json", *censoring.split()]
    outcome = run("dist", "d.csv", "t", *options)
    assert outcome.json["params"]["rate"] == pytest.approx(2 / 12)
    assert "1 of 4 rows" in outcome.err


def test_dist_with_truncation_and_a_fixed_parameter(run):
    Path("d.csv").write_text("t\n11\n12.5\n15.5\n")
    options = ["--law", "weibull", "--fixed", "shape=1", "--truncated-below", 10, "--json"]
    assert run("dist", "d.csv", "t", *options).json["params"]["scale"] == pytest.approx(3, rel=1e-4)


def test_dist_ranks_the_laws_asked_for(run):
    def ranked(*laws, column="flipper_length_mm"):
        outcome = run("dist", "penguins.csv", column, "--json", *(f"--law={law}" for law in laws))
        return set(outcome.json["ranking"])

    assert ranked("normal", "gamma") == {"normal", "gamma"} < ranked("continuous")
    assert ranked() == {"poisson", "negative_binomial"}
    assert "--law continuous" in run("dist", "penguins.csv", "flipper_length_mm").out
    assert "normal" in ranked(column="body_mass_g")  # in steps of 25 g


def test_dist_names_the_line_of_a_wrong_value(run):
    Path("d.csv").write_text("t\nNA\n2\n\n-1\n3\n")
    assert "row 3 (line 5 of d.csv) is -1" in run("dist", "d.csv", "t", "--law", "gamma", status=2).err


def test_fuse(run):
    Path("d.csv").write_text("z,error\n10,1\n12,2\n")
    first = run("fuse", "d.csv", "z", "--noise", 2, "--prior", "normal(0, 4)", "--json", "--save", "z.json")
    assert first.json["params"]["x"] == pytest.approx(22 / (2 + 4 / 16))
    assert run("fuse", "d.csv", "z", "--noise", "error", "--json").json["params"]["x"] == pytest.approx(10.4)
    again = run("fuse", "d.csv", "z", "--noise", 2, "--prior", "z.json", "--json")
    assert again.json["params"]["x"] == pytest.approx(44 / (4 + 4 / 16))
    assert "fusion model" in run("predict", "z.json", "d.csv", status=2).err


def test_info(run):
    Path("d.csv").write_text("a,b,code\n" + "u,p,07\nv,q,7\n" * 20)
    columns = run("info", "d.csv", "a", "--json").json["columns"]
    assert columns[2]["mutual_information"] == pytest.approx(math.log(2))
    assert "code" not in run("info", "d.csv", "a", "b").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit none.csv y~x", "no file 'none.csv'"),
        ("fit y~x penguins.csv", "DATA comes first"),
        ("fit penguins.csv yaer~sex", "Did you mean 'year'"),
        ("fit penguins.csv year~sex --family poison", "Did you mean 'poisson'"),
        ("fit penguins.csv year~sex --prior auto --prior flat", "twice"),
        ("fit penguins.csv year~sex --prior 'sex=__import__(1)'", "cannot be read"),
        ("fit penguins.csv year~sex --level 95", "between 0 and 1"),
        ("fit penguins.csv year~sex --family [/red]", "[/red]"),
        ("fit penguins.csv year~sex [/red]", "[/red]"),
        ("fit penguins.csv year~sex --save ./penguins.csv", "would replace an input"),
        ("fit 'pen*.csv' year~sex --report penguins.csv", "would replace an input"),
        ("fit penguins.csv year~sex --save a --report a", "the same file"),
        ("fit penguins.csv year~sex --save a.json --report none/a.html", "does not exist"),
        ("predict penguins.csv penguins.csv", "not a saved maxpost model"),
        ("dist penguins.csv sex", "'male' in row 1 (line 2 of penguins.csv)"),
        ("fit penguins.csv year ~ sex", "Put quotes around"),
        ("dist penguins.csv year --law beta", "maxpost dist without --law"),
        ("dist penguins.csv year --event sex", "yes or no"),
        ("dist penguins.csv year --fixed sd=1", "--law"),
        ("fuse penguins.csv year --noise eror", "no column"),
        ("info penguins.csv specie", "Did you mean 'species'"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(run, folder, command, message):
    before = (folder / "penguins.csv").read_bytes()
    assert message in run(*shlex.split(command), status=2).err
    assert [path.read_bytes() for path in folder.iterdir()] == [before]


@pytest.mark.parametrize("command", ["fit d.csv y~g", "info d.csv y", "dist d.csv g", "fit d.csv y~\x1b[2J"])
def test_text_is_neither_markup_nor_a_terminal_command(run, command, capsys):
    rows = "".join(f"{y},{g},{g}\n" for y, g in zip("12344321", ["A", "[/b]\x1b[2J"] * 4, strict=True))
    Path("d.csv").write_text("y,g,[red]\x1b]0;h\x07\n" + rows)
    outcome = run(*command.split(), status=0 if command[-1] in "y" or command.endswith("~g") else 2)
    assert "\x1b" not in outcome.out + outcome.err
    assert outcome.status or "[/b]" in outcome.out or "[red]" in outcome.out


def test_an_event_may_be_any_code(run, folder):
    (folder / "d.csv").write_text("days,status,state\n2,2,dead\n5,1,alive\n3,2,dead\n9,,\n")
    command = "dist", "d.csv", "days", "--law", "exponential", "--json"
    for flag in (("--event", "status=2"), ("--censored", "state=alive")):
        assert run(*command, *flag).json["params"]["rate"] == pytest.approx(2 / 10)
    assert "write status=VALUE" in run(*command, "--event", "status", status=2).err
    assert "Did you mean 'dead'" in run(*command, "--event", "state=Dead", status=2).err
