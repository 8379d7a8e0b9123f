"""Modules that a developer's machine may lack, and CI may not."""

import importlib
import os

import pytest


def import_or_skip(name):
    if os.environ.get("CI"):
        return importlib.import_module(name)
    return pytest.importorskip(name)
