import os
from pathlib import Path

import pytest
from interpreter import python

from mcfast._kernels import machine

HERE = Path(__file__).parent


@pytest.mark.parametrize("isa", [isa for isa in machine.USABLE_ISAS if isa != machine.ISA])
def test_kernels_pass_on_the_other_instruction_sets(isa):
    result = python("-m", "pytest", "-q", str(HERE), f"--ignore={__file__}", MCFAST_ISA=isa)
    assert result.returncode == 0, result.stdout


def test_an_unknown_instruction_set_is_refused():
    assert "MCFAST_ISA may be" in python("-c", "import mcfast._kernels", MCFAST_ISA="mmx").stderr


def test_import_is_lazy_and_leaves_the_environment_alone():
    code = """
import os, sys, mcfast
assert "numpy" not in sys.modules
before = dict(os.environ)
mcfast.Ratings([1], [1], [1])
assert "sklearn" not in sys.modules and dict(os.environ) == before
"""
    assert python("-c", code).stderr == ""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_a_fit_can_fit():
    code = """
import os, signal, numpy as np, mcfast
matrix = np.random.default_rng(0).random((600, 300))
fit = lambda: mcfast.ALS(max_iter=2, tol=0, n_jobs=2).fit(matrix).to_dense()
first = fit()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(not np.allclose(fit(), first)))
assert os.wait()[1] == 0
"""
    assert python("-c", code).returncode == 0
