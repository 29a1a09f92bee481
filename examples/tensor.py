"""A colour photograph with 80% of its values hidden. With no path it is scikit-learn's
china.jpg.

python examples/tensor.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import run
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_image

import mcfast


def main(path: Path | None, figure: Figure) -> pd.DataFrame:
    photograph = np.asarray(
        load_sample_image("china.jpg")
        if path is None
        else Image.open(path).convert("RGB"),
        float,
    )
    hidden = np.random.default_rng(0).random(photograph.shape) < 0.8
    given = np.where(hidden, np.nan, photograph)
    colours = np.moveaxis(given, 2, 0)
    pictures = {
        "each colour, SoftImpute": np.dstack(
            [mcfast.complete(colour, "softimpute") for colour in colours]
        ),
        "each colour, default": np.dstack(
            [mcfast.complete(colour) for colour in colours]
        ),
        "tensor, nuclear": mcfast.complete_tensor(given, "nuclear", tol=1e-3),
        "tensor, factor": mcfast.complete_tensor(given),
    }
    errors = {
        name: np.sqrt(np.mean((picture - photograph)[hidden] ** 2))
        for name, picture in pictures.items()
    }

    figure.set_size_inches(12, 5.8)
    shown = {"original": photograph, "80% hidden": np.nan_to_num(given)}
    shown |= {
        f"{name}: RMSE {errors[name]:.1f}": picture
        for name, picture in pictures.items()
    }
    for axes, (title, picture) in zip(
        figure.subplots(2, 3).T.flat, shown.items(), strict=True
    ):
        axes.imshow(np.clip(picture / 255, 0, 1))
        axes.set_title(title)
        axes.set_axis_off()
    return pd.DataFrame({"RMSE": errors})


if __name__ == "__main__":
    run(main, __doc__, "tensor.png", needs_data=False)
