import contextlib

import pytest

from storage.store import Store


@pytest.fixture
def reopen(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Store(tmp_path / "data")))
