"""The samples of the manual and of `--help` run, its links lead somewhere, and the
reference is complete.
"""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from outputs import PAGES, ROOT, blocks, refresh, run_python
from samples import shop_log, star_triples

import mcfast
from mcfast.cli import COMMANDS, cli, main
from mcfast.distributed.workers import local_cluster

# The only shell lines that are not run here: they install or build, or test_examples.py
# or `make bench` runs them.
EXEMPT = re.compile(
    r"""(\w+="[^"]*" )*"""
    r"""(pip install|brew install|make|python -m bench|python examples/)\b"""
)


def each_of(pages):
    return pytest.mark.parametrize(
        "page", pages, ids=lambda page: page.relative_to(ROOT).as_posix()
    )


def samples(page, *languages):
    return [block for block in blocks(page) if block.language in languages]


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    """A folder with each file that a shell sample names."""
    folder, rng = tmp_path_factory.mktemp("samples"), np.random.default_rng(0)
    users, items, stars = star_triples()
    ratings = pd.DataFrame(
        {
            "user": users,
            "item": items + 250,
            "rating": stars,
            "time": rng.integers(99, size=len(stars)),
        }
    )
    train, test = ratings[ratings.index % 10 > 0], ratings[::10]
    wide = ratings.pivot(index="user", columns="item", values="rating").add_prefix("q")
    drugs, diseases = (
        pd.Index([f"{name} {k}" for k in range(20)]) for name in ("drug", "disease")
    )
    alike = np.exp(-np.abs(np.subtract.outer(np.arange(20), np.arange(20))) / 3)
    long_files = {
        **dict.fromkeys(
            ["ratings.csv", "train.csv", "plays.tsv", "parts/part.0.parquet"], train
        ),
        **dict.fromkeys(["test.csv", "today.csv", "pairs.csv"], test),
        **dict.fromkeys(
            ["mine.csv", "in-stock.csv"],
            train[["item", "rating"]].drop_duplicates("item")[:5],
        ),
    }
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(ratings["time"], "D")
    invoices = pd.DataFrame(
        {
            "CustomerID": users,
            "StockCode": items + 250,
            "Quantity": 2,
            "InvoiceDate": dates,
        }
    )
    long_files |= {
        "invoices.csv": invoices[dates < dates.max()],
        "invoices-today.csv": invoices[dates == dates.max()],
    }
    long_files["events.csv"] = shop_log(40, timed=True)
    (folder / "parts").mkdir()
    for name, frame in long_files.items():
        mcfast.write_table(frame.reset_index(drop=True), folder / name)
    for name, frame in {
        **dict.fromkeys(["table.csv", "matrix.csv"], wide),
        "films.csv": pd.DataFrame(
            {"genre": list("abcd") * 100}, pd.RangeIndex(250, 650, name="item")
        ),
        "products.csv": pd.DataFrame(
            {"name": ["cake tin", "tea tin", "tea cup", "cake fork"] * 100},
            pd.RangeIndex(250, 650, name="StockCode"),
        ),
        "new-products.csv": pd.DataFrame(
            {"name": ["large cake tin"]}, pd.Index([9001], name="StockCode")
        ),
        "links.csv": pd.DataFrame(
            1 * (rng.random(alike.shape) < alike), drugs, diseases
        ),
        "drugs.csv": pd.DataFrame(alike, drugs, drugs),
        "diseases.csv": pd.DataFrame(alike, diseases, diseases),
    }.items():
        mcfast.write_table(frame, folder / name)
    (folder / "estimates.csv").write_text("term,estimate,error\nx,1.1,.2\nx,1.3,.2\n")
    wide.fillna(99).to_excel(folder / "survey.xlsx")
    wide.fillna(-200).to_excel(folder / "sensors.xlsx")
    mcfast.fit(train).save(folder / "films.mcfast")
    return folder


@pytest.fixture(scope="module")
def scheduler():
    """The address of a cluster of the tests' own, which takes the place of the one in a
    sample.
    """
    with local_cluster(n_workers=1, threads_per_worker=1) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def current_client(scheduler):
    """Without one, each call on Dask would spend seconds starting a cluster of
    its own.
    """
    with Client(scheduler):
        yield


@pytest.fixture
def shell(sample_files, tmp_path, monkeypatch, request, capsys):
    """Runs lines of `mcfast` commands, in a copy of the sample files."""
    monkeypatch.chdir(shutil.copytree(sample_files, tmp_path / "folder"))

    def run(lines):
        for line in lines.replace("\\\n", " ").splitlines():
            if (words := shlex.split(line, comments=True)) and not EXEMPT.match(line):
                program, *arguments = words
                assert program == "mcfast", line
                if "--scheduler" in arguments:
                    arguments[arguments.index("--scheduler") + 1] = (
                        request.getfixturevalue("scheduler")
                    )
                with pytest.raises(SystemExit) as exit_:
                    main(arguments)
                assert exit_.value.code == 0, f"{line}: {capsys.readouterr().err}"

    return run


@each_of([page for page in PAGES if samples(page, "python", "sh")])
@pytest.mark.slow
def test_a_pages_samples_run_in_order(page, shell, request):
    """The digits of an output differ from one processor to another, so only its
    presence is checked.
    """
    if any("mcfast.distributed." in block.code for block in samples(page, "python")):
        request.getfixturevalue("current_client")
    names = {"__name__": "__main__"}
    for block in samples(page, "python", "sh"):
        if block.language == "sh":
            shell(block.code)
        else:
            printed, figure = run_python(page, block, names)
            assert printed or not block.output, (
                f"the sample at line {block.line} prints nothing"
            )
            assert figure or not block.picture, (
                f"the sample at line {block.line} draws nothing"
            )


@pytest.mark.parametrize("command", [cli, *COMMANDS], ids=lambda command: command.name)
def test_the_examples_of_help_run(command, shell):
    shell(command.epilog.partition("Examples:")[2])


def test_a_refresh_rewrites_only_outputs_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    page = tmp_path / "page.md"
    text = (
        "```python\nimport matplotlib.pyplot as plt\nx = 2\n```\n\nProse.\n\n"
        "```python\nplt.plot([0, x])\nprint(x + 1)\n```\n\n```text\n{}```\n\n![A "
        "line](images/line.png)\n\n"
        "```sh\necho hello\n```\n\n```text\n{}```\n"
    )
    page.write_text(text.format("stale\n", ""))
    refresh(page)
    assert page.read_text() == text.format("3\n", "hello\n")
    assert (tmp_path / "images" / "line.png").read_bytes().startswith(b"\x89PNG")


@each_of(PAGES)
def test_no_sample_goes_unrun_under_another_language(page):
    """A block with no language is a diagram or a formula, braces mark Sphinx's, and
    "py" the excerpt from bench/.
    """
    allowed = {
        "python",
        "sh",
        "",
        "{toctree}",
        "{include}",
        "{eval-rst}",
        "py" if page.name == "method.md" else "",
    }
    assert [block.code for block in blocks(page) if block.language not in allowed] == []
    assert [
        block.code
        for block in samples(page, "")
        if re.search(r"(?m)^(\$ )?mcfast [a-z]|^import ", block.code)
    ] == []


@each_of(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(
                r"^#+ (.+)$", target.read_text(encoding="utf-8"), re.MULTILINE
            )
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                for heading in headings
            ]


def test_the_reference_lists_everything_public():
    listed = re.findall(
        r"^   (?:\w+\.)?(\w+)$",
        (ROOT / "docs" / "api.md").read_text(encoding="utf-8"),
        re.MULTILINE,
    )
    packages = mcfast, mcfast.applications, mcfast.distributed
    public = {
        name
        for package in packages
        for name in package.__all__
        if callable(getattr(package, name))
    }
    assert public - set(listed) == set()
