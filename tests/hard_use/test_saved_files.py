"""Files that earlier versions wrote still open, and still give the answers that they
gave.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved.specimens import CURRENT, FOLDER, NAMES, answers

import mcfast

FILES = sorted(FOLDER.rglob("*.mcfast"))


def test_every_model_has_a_file_of_the_current_format():
    wanted = {CURRENT / f"{name}.mcfast" for name in NAMES}
    assert wanted <= set(FILES), "run: PYTHONPATH=tests python -m saved.specimens"


@pytest.mark.parametrize(
    "path", FILES, ids=lambda path: path.relative_to(FOLDER).as_posix()
)
def test_an_old_file_gives_its_answers_and_takes_new_ratings(path):
    model = mcfast.load(path)
    found = answers(model)
    for question, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert_allclose(
            found[question], expected, rtol=1e-4, atol=1e-5, err_msg=question
        )
    assert len(model.recommend_for({100: 4, 103: 2}, n=3)) == 3
    types = {"event": ["buy", "view"]} if "types" in path.name else {}
    model.update(mcfast.Ratings(["new", "u00"], [100, 999], [4.0, 2.0], **types))
    assert np.isfinite(model.predict(["new", "u00"], [101, 999], unknown="raise")).all()
