import importlib

import pytest


@pytest.fixture
def keeps_no_unread_array(monkeypatch):
    """Small arrays go too, so that a rule fails if it reads more than its operation says."""
    monkeypatch.setattr(importlib.import_module("nnparams.autodiff.operation"), "_WORTH_DROPPING", -1)
