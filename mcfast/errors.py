"""Errors that callers may want to tell apart. Everything else that is wrong with an
input is a plain ValueError.
"""


class RowError(ValueError):
    """Something is wrong with one row of the input. The readers of files restate it
    with the file's line.

    Attributes
    ----------
    row : int
        Its place, counting from 0.
    problem : str
        What is wrong, without the place.

    Examples
    --------
    >>> import mcfast
    >>> try:
    ...     mcfast.Ratings([1, 2], [7, 7], [4, "good"])
    ... except mcfast.errors.RowError as error:
    ...     print(error.row, error.problem)
    1 the value 'good' is not a number
    """

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(int(row), problem)
        self.row = int(row)
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row} (counting from 0): {self.problem}"


class DivergenceError(ArithmeticError):
    """A solver's iterates grew without bound. The model keeps its last fit, if it had
    one.

    A lower learning rate or a higher penalty usually helps.
    """


class UnknownIdWarning(UserWarning):
    """Ids that the model has not met were left out.

    Attributes
    ----------
    ids : list
        All of them; the message shows only a few.
    """

    def __init__(self, message: str, ids: list[object] | None = None) -> None:
        super().__init__(message)
        self.ids = ids or []


class NoRatingsError(ValueError):
    """A call needs the training ratings, and the model was saved or fitted without
    keeping them.
    """

    def __str__(self) -> str:
        why = (
            "keep_ratings=False, keep_users=False, or a fit on a cluster: see "
            "mcfast.distributed.recommend"
        )
        return (
            f"this model does not hold its training ratings ({why}), which "
            f"{self.args[0]}"
        )
