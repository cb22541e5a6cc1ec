import pytest

from ambigp.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its exit `status`, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(args))
        captured = capsys.readouterr()
        assert stop.value.code == status, captured.err
        return captured

    return run
