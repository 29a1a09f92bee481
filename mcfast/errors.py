"""Errors that callers may want to tell apart. Everything else that is wrong with an input is a plain ValueError."""


class RowError(ValueError):
    """Something is wrong with one row of the input. `row` counts from 0."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(int(row), problem)
        self.row = int(row)
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row} (counting from 0): {self.problem}"


class DivergenceError(ArithmeticError):
    """A solver's iterates grew without bound."""


class UnknownIdWarning(UserWarning):
    """Ids that the model has not met were left out. `ids` holds them all."""

    def __init__(self, message: str, ids: list[object] | None = None) -> None:
        super().__init__(message)
        self.ids = ids or []
