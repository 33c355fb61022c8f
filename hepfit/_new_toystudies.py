from hepfit.studies.asymptotics import AsymptoticsCheck, check_asymptotics
from hepfit.studies.pull_study import PullStudy, pull_study

__all__ = ["AsymptoticsCheck", "PullStudy", "check_asymptotics", "pull_study"]
