"""`--model NAME` and one option for each parameter that any model takes, derived from
the models' signatures.
"""

import ast
import inspect
import re
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

import click

_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}
_NOT_FROM_THE_SHELL = ("warm_start",)  # a command always starts afresh
# For parameters whose docstrings differ between models, or lean on a model's formulas.
_COMMON_HELP = {
    "rank": "the number of factors.",
    "reg": "the strength of the penalty, or auto.",
    "biases": "whether to fit a mean and a bias for each user and item.",
    "bias_reg": "the strength of the penalty on the biases, or auto.",
    "tol": "the change below which to stop; 0 makes exactly --max-iter sweeps.",
    "validation_fraction": (
        "the share of the data that the fit holds out to make its own choices."
    ),
    "learning_rate": "the size of the first steps.",
    "step": "the length of the solver's steps.",
    "solver": "one of auto, cg and cholesky; in SoftImpute, of auto, als and svd.",
    "alpha": "the confidence that a user's typical count adds.",
    "confidence": (
        "how the confidence grows with a count: damped, log, linear or binary."
    ),
    "balance": (
        "from 0 to 1, how far to keep heavy users and popular items from dominating."
    ),
    "delta": "how far a fitted entry may be from its value.",
    "max_iter": "the most sweeps to make.",
    "dtype": "the precision: float32 or float64.",
    "n_jobs": "the number of threads; -1 is all cores.",
    "random_state": "the seed.",
    "verbose": "whether to show progress.",
}


class Literal(click.ParamType):
    """A number, true, false, none, a list such as 1,5, or else a word. The model checks
    the value.
    """

    name = "value"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Any:
        if value.lower() in _WORDS:
            return _WORDS[value.lower()]
        try:
            return ast.literal_eval(value)
        except (ValueError, SyntaxError):
            return value


class ModelCommand(click.Command):
    """A command whose function receives `model`, a name or None, and `parameters`, a
    dict of those that were given.

    The models are imported only once this command is run or asked for its help.
    """

    @cached_property
    def _model_options(self) -> list[click.Option]:
        from mcfast.models.registry import model_names

        taken = {flag for param in self.params for flag in param.opts}
        chooser = click.Option(
            ["-m", "--model"],
            metavar="NAME",
            help=f"One of {', '.join(model_names())}.",
        )
        return [
            chooser,
            *(option for option in _parameter_options() if option.opts[0] not in taken),
        ]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *self._model_options]

    def format_options(
        self, ctx: click.Context, formatter: click.HelpFormatter
    ) -> None:
        own = [
            param
            for param in super().get_params(ctx)
            if isinstance(param, click.Option)
        ]
        for title, params in (("Options", own), ("Model", self._model_options)):
            with formatter.section(title):
                formatter.write_dl(
                    [
                        record
                        for param in params
                        if (record := param.get_help_record(ctx))
                    ]
                )

    def invoke(self, ctx: click.Context) -> Any:
        from mcfast.models.registry import as_model

        values = {
            str(option.name): ctx.params.pop(str(option.name))
            for option in self._model_options[1:]
        }
        given = click.core.ParameterSource.COMMANDLINE
        ctx.params["parameters"] = {
            name: it
            for name, it in values.items()
            if ctx.get_parameter_source(name) is given
        }
        # A slip should not wait for a long file to be read.
        if ctx.params["model"] is not None:
            as_model(ctx.params["model"], **ctx.params["parameters"]).check_parameters()
        return super().invoke(ctx)


@cache
def _parameter_options() -> list[click.Option]:
    from mcfast.models.registry import model_class, model_names

    takers: dict[str, dict[type, inspect.Parameter]] = {}
    for cls in map(model_class, model_names()):
        for name, parameter in inspect.signature(cls).parameters.items():
            takers.setdefault(name, {})[cls] = parameter
    names = sorted(
        takers.keys() - set(_NOT_FROM_THE_SHELL),
        key=lambda name: (-len(takers[name]), name),
    )
    return [
        _option(name, takers[name], everywhere=len(takers[name]) == len(model_names()))
        for name in names
    ]


def _option(
    name: str, takers: Mapping[type, inspect.Parameter], everywhere: bool
) -> click.Option:
    flag = name.replace("_", "-")
    meaning = _COMMON_HELP.get(name) or next(
        filter(None, (_documented(cls, name) for cls in takers)), ""
    )
    text = meaning[:1].upper() + meaning[1:]
    if not everywhere:
        text += f"  [{', '.join(cls.__name__ for cls in takers)}]"
    if all(
        str(parameter.annotation).startswith(("bool", str(bool)))
        for parameter in takers.values()
    ):
        return click.Option(
            [f"--{flag}/--no-{flag}", name], default=None, help=text.strip()
        )
    return click.Option([f"--{flag}", name], type=Literal(), help=text.strip())


def _documented(cls: type, name: str) -> str:
    """The first sentence that the docstring gives a parameter, and its choices if it
    lists any.
    """
    entry = re.search(
        rf"^(?:\w+, )*{name}(?:, \w+)* : (.*)((?:\n +.*)+)",
        inspect.getdoc(cls) or "",
        re.MULTILINE,
    )
    if not entry:
        return ""
    sentence = re.split(r"(?<=\.) ", " ".join(entry[2].split()))[0].replace("`", "")
    choices = re.match(r"\{(.*)\}", entry[1])
    return f"{sentence} One of {choices[1]}." if choices else sentence
