from hepfit.studies.pulls import Pulls, pulls
from hepfit.studies.ranking import Ranking, ranking
from hepfit.studies.systematics import Systematic, Systematics, systematics

__all__ = ["Pulls", "Ranking", "Systematic", "Systematics", "pulls", "ranking", "systematics"]
