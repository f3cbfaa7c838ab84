import pytest

from tests.support.sessions import PlainChat, Session


@pytest.fixture
def dialect():
    return PlainChat


@pytest.fixture
def session(network, dialect):
    """Change its policy, then `start` it."""
    return Session(network, dialect)
