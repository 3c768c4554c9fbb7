import pytest

from tests.support.answers import AnswerFile


@pytest.fixture
def snapshot(snapshot):
    return snapshot.use_extension(AnswerFile)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    """So that an answer names its inputs by relative paths."""
    monkeypatch.chdir(tmp_path)
