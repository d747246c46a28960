import threading

import pytest


@pytest.fixture(autouse=True)
def without_earlier_threads(monkeypatch):
    """What compiles depends on whether other threads exist, and other tests leave some behind."""
    every = threading.enumerate
    earlier = set(every()) - {threading.current_thread()}
    monkeypatch.setattr(threading, "enumerate", lambda: [x for x in every() if x not in earlier])
