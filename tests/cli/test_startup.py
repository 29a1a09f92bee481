"""The command starts quickly: it imports only what it needs."""

from interpreter import python


def test_help_imports_nothing_heavy():
    result = python("-X", "importtime", "-m", "mcfast", "--help")
    assert "recommend" in result.stdout
    assert not {"numpy", "pandas", "sklearn"} & set(result.stderr.split())


def test_scipy_stats_is_imported_only_once_it_is_used():
    program = """
import sys
from mcfast.cli.startup import trim_overheads
trim_overheads()
import scipy.stats, sklearn.base
assert "scipy.stats.distributions" not in sys.modules
from scipy.stats.distributions import norm
from scipy.stats import rankdata
print(scipy.stats.mode([1, 2, 2]).mode, norm.cdf(0), *rankdata([5, 3]))
"""
    assert python("-c", program).stdout.split() == ["2", "0.5", "2.0", "1.0"]
