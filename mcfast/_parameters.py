"""Rules for the values that parameters and fitted numbers may take, and the parameters
that models share.
"""

import numbers
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from sklearn.utils import check_random_state

from mcfast._checks import check_choice, check_number
from mcfast._kernels import threads

# Takes the parameter's name and its value, and raises ValueError.
Rule = Callable[[str, Any], Any]


def number(*bounds: float, **options: Any) -> Rule:
    """See `check_number`."""
    return lambda name, value: check_number(name, value, *bounds, **options)


def one_of(*choices: Any) -> Rule:
    return partial(check_choice, choices=choices)


def flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}")


def pair(each: Rule, ascending: bool = False) -> Rule:
    def rule(name: str, value: Any) -> None:
        if not (isinstance(value, tuple) and len(value) == 2):
            raise ValueError(f"{name} must be a pair of numbers")
        for member in value:
            each(name, member)
        if ascending and value[0] > value[1]:
            raise ValueError(f"{name} must be (lowest, highest); got {value}")

    return rule


# Types for a scorer's fields, with the rules that `load` holds them to.
Number = Annotated[float, number(-np.inf)]
Amount = Annotated[float, number(0)]
Positive = Annotated[float, number(0, strict=True)]
Amounts = Annotated[tuple[float, float], pair(number(0))]
Flag = Annotated[bool, flag]


def _precision(name: str, value: Any) -> None:
    if value not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f"{name} must be 'float32' or 'float64'; got {value!r}")


def _seed(name: str, value: Any) -> None:
    if not isinstance(value, np.random.RandomState | np.random.Generator):
        check_number(name, value, 0, 2**63 - 1, integer=True, also=[None])


def draw_seed(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


COMMON_RULES: dict[str, Rule] = {
    "rank": number(1, integer=True),
    "reg": number(0, also=["auto"]),
    "bias_reg": number(0, also=["auto"]),
    "biases": flag,
    "max_iter": number(1, integer=True),
    "tol": number(0),
    "learning_rate": number(0, strict=True),
    "validation_fraction": number(0, 0.5),
    "warm_start": flag,
    "dtype": _precision,
    "n_jobs": lambda _, value: threads(value, work=0),
    "random_state": _seed,
}


def check_parameters(estimator: Any, own_rules: dict[str, Rule]) -> None:
    """Hold an estimator's parameters to its own rules, and the others to the common
    ones.
    """
    rules = COMMON_RULES | own_rules
    for name, value in estimator.get_params(deep=False).items():
        if name in rules:
            rules[name](name, value)
