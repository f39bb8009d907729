"""Seeing whether an initialization works, and fitting one to data or to a width."""

from nnparams.diagnostics.coordinates import CoordinateCheck
from nnparams.diagnostics.report import Report
from nnparams.diagnostics.tools import Mup, coordinate_check, lsuv, mup, probe

__all__ = ["CoordinateCheck", "Mup", "Report", "coordinate_check", "lsuv", "mup", "probe"]
