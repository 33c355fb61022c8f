from hepfit.plot.toys import asymptotics, distributions, pull_study

__all__ = ["asymptotics", "distributions", "pull_study"]
