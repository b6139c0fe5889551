import shlex

import pytest

from gpusim.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        with pytest.raises(SystemExit) as caught:
            main(shlex.split(line))
        return caught.value.code, *capsys.readouterr()

    return call
