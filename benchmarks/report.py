"""Outcomes as Markdown."""

import os
import platform
import re
from pathlib import Path

from scipy import stats

from benchmarks.agreement import LEAST_CHANCE, Verdict, compare


class Report:
    def __init__(self, versions):
        self.versions = versions
        self.workloads, self.scalings, self.two_cores, self.notes = [], [], [], []
        self.trusted = True

    def add_workload(self, workload, outcomes):
        self._note_failures(workload.name, outcomes)
        cells = {name: (_rate if workload.toys else _time)(outcome) for name, outcome in outcomes.items()}
        ours = outcomes["hepfit"]
        peers = {name: peer for name, peer in outcomes.items() if name != "hepfit" and not peer.failure}
        verdicts = {}
        if not ours.failure:
            for name, peer in peers.items():
                verdicts[name], detail = compare(ours.answer, peer.answer)
                if verdicts[name] is not Verdict.AGREES:
                    cells[name] += " †"
                    self.notes.append(f"{workload.name}: † {name} {verdicts[name].value} ({detail}).")
        ratio, met = self._judge(workload, outcomes, verdicts)
        target = (
            f"{workload.seconds:g} s" if workload.seconds else f"{workload.target:g}x {workload.against or ''}".strip()
        )
        self.workloads.append([workload.name, *(cells.get(name, "") for name in self.versions), ratio, target, met])

    def add_scaling(self, scaling, outcomes):
        if not self._all_ran(scaling.name, outcomes):
            return
        small, large = (outcomes[size] for size in scaling.sizes)
        growth = large.seconds / small.seconds
        self.scalings.append(
            [
                scaling.name,
                *(f"{size:,}: {_time(outcomes[size])}" for size in scaling.sizes),
                f"{growth:.1f}x",
                f"{large.memory / 1e6:.0f} MB",
                f"{scaling.growth:g}x, {scaling.memory / 1e6:.0f} MB",
                _yes_no(growth <= scaling.growth and large.memory < scaling.memory),
            ]
        )

    def add_tail(self, tail, outcomes):
        if not self._all_ran(tail.name, outcomes):
            return
        (few, small), (many, large) = outcomes.items()
        p, growth = large.answer["p"], large.memory / small.memory
        if large.answer["bound"]:
            count, found = 0, f"Z > {stats.norm.isf(p):.3f}"
        else:
            z = stats.norm.isf(p)
            count, found = round(p * many), f"Z = {z:.3f} ± {large.answer['error'] / stats.norm.pdf(z):.3f}"
        agrees = stats.binomtest(count, many, stats.norm.sf(tail.z)).pvalue >= LEAST_CHANCE
        self._add_two_cores(
            tail.name,
            f"{many:,} toys: {_time(large)}, {large.memory / 1e6:.0f} MB ({growth:.2f}x that of {few:,}), {found}",
            f"{tail.seconds:g} s, {tail.memory_growth:g}x, Z = {tail.z}",
            met=large.seconds < tail.seconds and growth <= tail.memory_growth,
            agrees=agrees,
        )

    def add_parallel(self, parallel, outcomes):
        if not self._all_ran(parallel.name, outcomes):
            return
        one, two = outcomes.values()
        ratio = one.seconds / two.seconds
        self._add_two_cores(
            parallel.name,
            f"one worker {_time(one)}, two {_time(two)}: {ratio:.2f}x",
            f"{parallel.target:g}x",
            met=ratio >= parallel.target,
            agrees=one.answer == two.answer,
        )

    def __str__(self):
        sections = [
            _table(["Workload", *self.versions, "Speed-up", "Target", "Met"], self.workloads),
            _table(["Case", "Small", "Large", "Growth", "Peak memory", "At most", "Met"], self.scalings),
            _table(["Case", "Wall time on two cores", "Target", "Met"], self.two_cores),
            "\n".join(f"- {note}" for note in self.notes),
            f"Least CPU time on one core of {_hardware()}.",
            f"Versions: {'; '.join(dict.fromkeys(self.versions.values()))}.",
        ]
        return "\n\n".join(filter(None, sections))

    def _judge(self, workload, outcomes, verdicts):
        if outcomes["hepfit"].failure:
            self.trusted = False
            return "", "hepfit failed"
        if workload.seconds:
            return "", _yes_no(outcomes["hepfit"].seconds < workload.seconds)
        rivals = [name for name in verdicts if workload.against in (None, name)]
        if not rivals:
            return "", "no peer"
        fastest = min(rivals, key=lambda name: outcomes[name].cost)
        confirmed = Verdict.AGREES in verdicts.values() or verdicts[fastest] is Verdict.HIGHER
        if not confirmed or Verdict.LOWER in verdicts.values():
            self.trusted = False
            return "", "answers differ"
        ratio = outcomes[fastest].cost / outcomes["hepfit"].cost
        return f"{_rounded(ratio)}x {fastest}", _yes_no(ratio >= workload.target)

    def _add_two_cores(self, *cells, met, agrees):
        self.trusted &= bool(agrees)
        self.two_cores.append([*cells, _yes_no(met) if agrees else "answers differ"])

    def _all_ran(self, title, outcomes):
        self._note_failures(title, outcomes)
        ran = not any(outcome.failure for outcome in outcomes.values())
        self.trusted &= ran
        return ran

    def _note_failures(self, title, outcomes):
        self.notes += [f"{title}: {name} failed ({o.failure})." for name, o in outcomes.items() if o.failure]


def _rounded(number):
    return f"{float(f'{number:.3g}'):g}"


def _time(outcome):
    if outcome.failure:
        return "failed"
    return f"{_rounded(outcome.seconds)} s" if outcome.seconds >= 1 else f"{_rounded(1e3 * outcome.seconds)} ms"


def _rate(outcome):
    return "failed" if outcome.failure else f"{float(_rounded(1 / outcome.cost)):,.10g}/s"


def _yes_no(met):
    return "yes" if met else "**no**"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()} ({os.cpu_count()} cores, {platform.system()})"
