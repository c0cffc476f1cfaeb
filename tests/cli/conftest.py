import json
from dataclasses import dataclass

import pytest

from edgekit.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one message of a command that could not be done."""
        assert (self.status, self.out, self.err.count("error: ")) == (1, "", 1)
        return self.err.partition("error: ")[2]


@pytest.fixture
def edgekit(capfd, tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return Result(exit_info.value.code, *capfd.readouterr())

    return run
