import pytest

from mcfast.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a scratch folder, which is also the current one; return (status,
    output, messages).
    """
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as exit_:
            main(line.split())
        return exit_.value.code, *capsys.readouterr()

    return run
