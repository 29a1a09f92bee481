"""`mcfast info`."""

import click

from mcfast.cli.messages import printable
from mcfast.cli.options import INPUT_FILE


@click.command(epilog="\b\nExamples:\n  mcfast info\n  mcfast info films.mcfast")
@click.argument("model_file", metavar="[MODEL]", type=INPUT_FILE, required=False)
def info(model_file: str | None) -> None:
    """Show the kernels and threads in use, or what a model holds."""
    import mcfast
    from mcfast import _kernels

    if model_file is None:
        facts = _kernels.info()
    else:
        model = mcfast.load(model_file)
        facts = {
            "model": type(model).__name__,
            "parameters": ", ".join(
                f"{name}={value!r}"
                for name, value in model.get_params(deep=False).items()
            ),
            "users": f"{len(model.user_ids_):,}",
            "items": f"{len(model.item_ids_):,}",
            "rank": getattr(model, "rank_", "none (it has no factors)"),
            "sweeps": (
                f"{model.n_iter_} "
                f"({'converged' if model.converged_ else 'not converged'})"
            ),
            "training data": "not kept"
            if model.fitted.ratings is None
            else model.fitted.ratings,
        }
    for name, fact in facts.items():
        click.echo(printable(f"{name}: {fact}"))
