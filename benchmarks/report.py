"""Outcomes as Markdown."""

import os
import platform
import re
from pathlib import Path

from benchmarks.agreement import Verdict, compare


class Report:
    def __init__(self, versions):
        self.versions = versions
        self.workloads, self.scalings, self.notes = [], [], []
        self.trusted = True

    def add_workload(self, workload, outcomes):
        self._note_failures(workload.name, outcomes)
        cells = {name: _time(outcome) for name, outcome in outcomes.items()}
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
        target = f"{workload.target:g}x {workload.against or ''}".strip()
        self.workloads.append([workload.name, *(cells.get(name, "") for name in self.versions), ratio, target, met])

    def add_scaling(self, scaling, outcomes):
        self._note_failures(scaling.name, outcomes)
        small, large = (outcomes[size] for size in scaling.sizes)
        if small.failure or large.failure:
            self.trusted = False
            return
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

    def __str__(self):
        sections = [
            _table(["Workload", *self.versions, "Speed-up", "Target", "Met"], self.workloads),
            _table(["Case", "Small", "Large", "Growth", "Peak memory", "At most", "Met"], self.scalings),
            "\n".join(f"- {note}" for note in self.notes),
            f"Least CPU time on one core of {_hardware()}.",
            f"Versions: {'; '.join(dict.fromkeys(self.versions.values()))}.",
        ]
        return "\n\n".join(filter(None, sections))

    def _judge(self, workload, outcomes, verdicts):
        if outcomes["hepfit"].failure:
            self.trusted = False
            return "", "hepfit failed"
        rivals = [name for name in verdicts if workload.against in (None, name)]
        if not rivals:
            return "", "no peer"
        fastest = min(rivals, key=lambda name: outcomes[name].seconds)
        confirmed = Verdict.AGREES in verdicts.values() or verdicts[fastest] is Verdict.HIGHER
        if not confirmed or Verdict.LOWER in verdicts.values():
            self.trusted = False
            return "", "answers differ"
        ratio = outcomes[fastest].seconds / outcomes["hepfit"].seconds
        return f"{_rounded(ratio)}x {fastest}", _yes_no(ratio >= workload.target)

    def _note_failures(self, title, outcomes):
        self.notes += [f"{title}: {name} failed ({o.failure})." for name, o in outcomes.items() if o.failure]


def _rounded(number):
    return f"{float(f'{number:.3g}'):g}"


def _time(outcome):
    if outcome.failure:
        return "failed"
    return f"{_rounded(outcome.seconds)} s" if outcome.seconds >= 1 else f"{_rounded(1e3 * outcome.seconds)} ms"


def _yes_no(met):
    return "yes" if met else "**no**"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()} ({os.cpu_count()} cores, {platform.system()})"
