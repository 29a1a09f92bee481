"""The docstrings are the reference: their examples run, and they agree with the
signatures and the fitted models.
"""

import ast
import doctest
import importlib
import inspect
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from all_models import NAMES, taken_by, triples_for
from numpydoc.docscrape import NumpyDocString

import mcfast

PACKAGE = Path(mcfast.__file__).parent
# The optional dependency that the examples of a module or package need.
NEEDS = {
    "mcfast.distributed": "distributed",
    "mcfast.evaluation.plots": "matplotlib",
    "mcfast.evaluation.tuning": "optuna",
}
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


def exports():
    """The public classes and functions, by their names below `mcfast`."""
    packages = [
        mcfast,
        mcfast.applications,
        *([mcfast.distributed] if find_spec("distributed") else []),
    ]
    return {
        f"{package.__name__}.{name}".removeprefix("mcfast."): export
        for package in packages
        for name in package.__all__
        if callable(export := getattr(package, name))
    }


def own_methods(cls):
    """The public methods that mcfast defines for this class, each under the name of the
    class that defines it.
    """
    members = inspect.getmembers(
        cls, lambda member: inspect.isfunction(member) or inspect.ismethod(member)
    )
    return {
        member.__qualname__: member
        for name, member in members
        if not name.startswith("_") and member.__module__.startswith("mcfast.")
    }


EXPORTS = exports()
PUBLIC = EXPORTS | {
    name: method
    for cls in EXPORTS.values()
    if inspect.isclass(cls)
    for name, method in own_methods(cls).items()
}


def every(names):
    return pytest.mark.parametrize("name", names)


def sections(name):
    """As `help` shows them: a method with no docstring has that of the method that it
    overrides.
    """
    return NumpyDocString(inspect.getdoc(PUBLIC[name]) or "")


def listed(name, section):
    """The (name, type, description) of each entry of a section. One line may name
    several, with commas between.
    """
    return [
        (each.strip(), kind, text)
        for names, kind, text in sections(name)[section]
        for each in names.split(",")
    ]


def stands_for(text, value):
    """Whether a documented default is this value. 1 may stand for 1.0, but not for
    True.
    """
    try:
        written = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text == repr(value)
    return written == value and isinstance(written, bool) == isinstance(value, bool)


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_examples_run(module, tmp_path, monkeypatch):
    for prefix, dependency in NEEDS.items():
        if module.startswith(prefix):
            pytest.importorskip(dependency)
    if find_spec("matplotlib"):
        importlib.import_module("matplotlib").use("agg")
    monkeypatch.chdir(tmp_path)
    runner, report = (
        doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE),
        [],
    )
    found = [
        test
        for test in doctest.DocTestFinder().find(importlib.import_module(module))
        if test.examples
    ]
    assert found, "the module's examples are out of doctest's reach"
    for test in found:
        runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)


@every(PUBLIC)
def test_the_parameters_are_those_of_the_signature(name):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    defaults = {
        stars.get(parameter.kind, "") + parameter.name: parameter.default
        for parameter in inspect.signature(PUBLIC[name]).parameters.values()
        if parameter.name != "self"
    }
    documented = listed(name, "Parameters")
    assert [parameter for parameter, _, _ in documented] == list(defaults)
    for parameter, header, description in documented:
        kind, has_default, default = re.fullmatch(
            r"(.*?)((?:^|, )default=(.*))?", header
        ).groups()
        assert description, f"{parameter} is not described"
        assert kind or parameter.startswith("*"), f"{parameter} has no type"
        if defaults[parameter] is inspect.Parameter.empty:
            assert not has_default, f"{parameter} has no default"
        else:
            assert has_default and stands_for(default, defaults[parameter]), (
                f"{parameter}={defaults[parameter]!r}"
            )


@every(PUBLIC)
def test_no_section_is_missing(name):
    subject, found = PUBLIC[name], sections(name)
    assert any(found["Summary"])
    if inspect.isclass(subject):
        assert found["Attributes"]
    elif inspect.signature(subject).return_annotation not in (None, "None"):
        assert found["Returns"] or found["Yields"]
    if name in EXPORTS:
        assert any(line.startswith(">>> ") for line in found["Examples"])


@every(NAMES)
def test_a_fitted_model_has_its_attributes(name):
    ratings = mcfast.Ratings(
        *triples_for(name, shape=(30, 16)), kind=EXPORTS[name].input_kind
    )
    model = mcfast.fit(ratings, name, **taken_by(name, max_iter=2, tol=0))
    documented = [attribute for attribute, _, _ in listed(name, "Attributes")]
    assert "user_ids_" in documented
    assert [
        attribute for attribute in documented if not hasattr(model, attribute)
    ] == []
