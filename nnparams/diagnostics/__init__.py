"""Seeing whether an initialization works, and fitting one to data."""

from nnparams.diagnostics.probing import probe
from nnparams.diagnostics.report import Report
from nnparams.diagnostics.rescaling import lsuv

__all__ = ["Report", "lsuv", "probe"]
