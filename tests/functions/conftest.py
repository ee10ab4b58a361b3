import pytest

from fuzzgrad.functions import session


@pytest.fixture(autouse=True)
def private_session(tmp_path, monkeypatch):
    """These tests plant bugs: keep them out of the repository's corpus, and away from the run's own options."""
    monkeypatch.setattr(session, "current", session.Session(seed=0, corpus=str(tmp_path / "corpus")))
