from hepfit.studies.exclusion import ExclusionContour, exclusion_contour
from hepfit.studies.families import SignalModels, signal_family
from hepfit.studies.limit_scan import ExcludedRange, ExcludedRanges, LimitScan, limit_scan
from hepfit.workspace import WorkspaceLoader

__all__ = [
    "ExcludedRange",
    "ExcludedRanges",
    "ExclusionContour",
    "LimitScan",
    "SignalModels",
    "WorkspaceLoader",
    "exclusion_contour",
    "limit_scan",
    "signal_family",
]
