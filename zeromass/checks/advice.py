"""What to change in a model that fails: arguments of ``zm.Model`` that the data accept."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from zeromass.checks.neighbours import Neighbours
from zeromass.checks.verdict import SMALL, Finding, Subject
from zeromass.design.formula import RightSide
from zeromass.errors import ZeromassError
from zeromass.latent import Areas
from zeromass.specification.arguments import specify
from zeromass.specification.specification import MANY_CLUSTERS, Specification
from zeromass.zeros import GroupState, Hurdle, Inflated, MarkovState, Mechanism

type Changes = dict[str, Any]

_MOST_TOPICS, _MOST_CHANGES = 4, 2
_SAMPLE = 10_000
_FOR_PRIORS = "These priors make the data implausible. Widen or move them, and check their units."
# For each topic, its name, and the advice if no change of arguments is left to try.
_TOPICS = {
    "zeros": ("the number of zeros", "another source of zeros, or other predictors of them"),
    "zeros_along": ("the zeros along {}", "an interaction, or a predictor that is left out"),
    "mean_along": ("the mean along {}", "an interaction, or a predictor that is left out"),
    "spread_along": ("the spread along {}", "a predictor of the dispersion that is left out"),
    "total": ("the total", "another distribution of the positives"),
    "positives": ("the positives", "another distribution of them, or a predictor that is left out"),
    "group": ("the zeros within {}", "covariates of the groups"),
    "spells": ("the spells", "predictors in stay= and enter=, such as the season"),
}


def as_code(value: Any) -> str:
    """Return an argument as it would be typed."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_code, value))}]"
    if not is_dataclass(value):
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
    given = ((f.name, getattr(value, f.name)) for f in fields(value) if f.init)
    changed = [(k, own) for k, own in given if own != getattr(type(value), k, None)]
    listed = ", ".join(f"{k}=" * (k != "formula") + as_code(own) for k, own in changed)
    prefix = "zm." if type(value).__module__.startswith("zeromass.") else ""
    return f"{prefix}{type(value).__name__}({listed})"


class _Candidates:
    """Changes that might mend each topic, best first. None is a change that doesn't apply."""

    def __init__(self, spec: Specification) -> None:
        self.spec, self.roles, self.family = spec, spec.design.roles, spec.likelihood.family
        self.formulas = self.roles.formulas
        self.row = next(iter(spec.likelihood.by_row.mechanisms), None)
        offsets = (own.offsets for own in self.formulas.values())
        # As predictors these would break the proportion to exposure, or use the outcome.
        self.sizes = self.reads(RightSide("1", sum(offsets, ()))) | {self.roles.exposure}
        response = self.roles.response
        outcomes = {*self.roles.observed.values(), *self.reads(RightSide(response))}
        self.barred = self.sizes | outcomes | {self.roles.repeats, self.roles.sampling_weights}

    def reads(self, formula: RightSide) -> set[str | None]:
        return set(formula.uses(set(self.spec.frame.columns), self.roles.legacy).columns)

    def zeros(self, mechanism: Mechanism) -> Changes:
        """Put a mechanism in the place of any of its kind."""
        listed = [m for m in self.spec.likelihood.mechanisms if m.part != mechanism.part]
        listed = sorted([*listed, mechanism], key=lambda m: m.part == "state")
        return {"zeros": listed if len(listed) > 1 else mechanism}

    def add(self, part: str, terms: list[str]) -> Changes | None:
        """Add terms to a part that the model has."""
        if not terms or part not in self.formulas:
            return None
        own = str(self.formulas[part])
        text = "~ " + " + ".join([own, *terms]).removeprefix("1 + ")
        if part == "zero" and self.row:
            return self.zeros(replace(self.row, formula=text))
        return {"formula": f"{self.roles.response} {text}"} if part == "mean" else {part: text}

    def term(self, part: str, column: str) -> list[str]:
        """Return a column's next term in a part: as the mean has it if it is new, else a smooth."""
        name, own = _quoted(column), self.formulas.get(part, RightSide("1"))
        if column in self.barred or column not in self.spec.frame:
            return []
        forms = [own.label for own in self.spec.design.parts["mean"].fixed.expressions]
        factor = any(c.name == column and c.levels for c in self.spec.design.columns)
        name = f"log({name})" if f"log({name})" in forms else name
        if column not in self.reads(own):
            return [f"C({name})" if factor and f"C({name})" in forms else name]
        smoothed = column in self.reads(RightSide("1", calls=own.calls))
        return [] if factor or smoothed else [f"s({name})"]

    def terms(self, part: str, column: str | None) -> list[str]:
        """Return that term, or for the fitted mean those of its predictors that the part lacks."""
        if column is not None:
            return self.term(part, column)
        own = self.formulas.get(part, RightSide("1"))
        lacking = self.reads(self.formulas["mean"]) - self.reads(own)
        names = (c.name for c in self.spec.design.columns if c.name in lacking)
        return [term for name in names for term in self.term(part, name)]

    def amounts(self, name: str) -> Changes | None:
        """Change the family of amounts, with a hurdle if the zeros were the family's."""
        if self.family.discrete or self.family.bounded or self.family.name == name:
            return None
        if not self.family.has_zeros or (isinstance(self.row, Hurdle) and not self.roles.exposure):
            return {"family": name}
        link = "poisson" if self.roles.exposure or self.formulas["mean"].offsets else "logit"
        # A hurdle's default terms leave the mean's offsets out, and its zeros would ignore them.
        offsets = [f"offset(-({offset}))" for offset in self.formulas["mean"].offsets]
        terms = " + ".join([f"~ {self.formulas['mean'].without_offsets()}", *offsets])
        return {"family": name} | self.zeros(Hurdle(terms if offsets else None, link))

    def transitions(self, column: str | None) -> Changes | None:
        """Add terms to a Markov state's chances of staying and of entering."""
        if not isinstance(state := self.spec.likelihood.process, MarkovState):
            return None
        terms = {part: self.terms(part, column) for part in ("stay", "enter")}
        added = [self.add(part, own) or {} for part, own in terms.items()]
        return self.zeros(replace(state, **added[0], **added[1])) if any(added) else None

    def markov(self, near: Neighbours) -> Changes | None:
        """Give each series a state that changes over its times."""
        if not near.series or isinstance(self.spec.likelihood.process, MarkovState):
            return None
        state = MarkovState(group=":".join(near.series), time=near.columns[0])
        if self.family.has_zeros or self.row is None or self.roles.exposure:
            return self.zeros(state)
        # The state takes over from the hurdle, which would then have no zeros left to explain.
        formula = f"~ {self.formulas['zero']}"
        return {"zeros": replace(state, stay=formula, enter=formula)}

    def latent(self, near: Neighbours) -> Changes | None:
        """Add a field or a series that the mean lacks."""
        names = ", ".join(map(_quoted, near.columns))
        if near.within == "space":
            term = f"gp({names})"
        else:
            term = f"ar1({names}{''.join(f', by={_quoted(own)}' for own in near.series)})"
        return None if term in str(self.formulas["mean"]) else self.add("mean", [term])

    def overdispersed(self) -> Changes | None:
        lacks = self.family.discrete and "dispersion" not in self.formulas
        name = "beta_binomial" if self.family.takes_trials else "negative_binomial"
        return {"family": name} if lacks and self.family.has_amounts else None

    def counts(self, name: str) -> Changes | None:
        """Change the family of counts that have no upper end."""
        is_open = self.family.discrete and not self.family.bounded
        return {"family": name} if is_open and self.family.name != name else None

    def of(self, finding: Finding, column: str | None) -> Iterator[Changes | None]:
        """Yield the changes for a finding's topic. ``column`` is its predictor or grouping."""
        topic, above, own_zeros = finding.statistic.topic, finding.above, self.row is None
        if topic == "zeros":
            yield self.overdispersed() if above else None
            yield self.zeros(Inflated()) if above and own_zeros and self.family.has_zeros else None
            yield self.amounts("gamma") if own_zeros and self.family.has_zeros else None
            yield None if isinstance(self.row, Hurdle) else self.zeros(Hurdle())
        elif topic == "zeros_along":
            part = "zero" if self.family.has_amounts else "mean"
            yield self.transitions(column)
            yield self.add(part, self.terms(part, column))
            if own_zeros and self.family.has_amounts:
                yield self.amounts("gamma") if self.family.has_zeros else None
                yield self.overdispersed()
                if self.family.discrete and (terms := self.terms("zero", column)):
                    yield self.zeros(Inflated("~ " + " + ".join(terms)))
                yield self.add("dispersion", self.terms("dispersion", column))
        elif topic == "mean_along":
            yield self.add("mean", self.terms("mean", column))
        elif topic == "spread_along":
            yield self.add("dispersion", self.terms("dispersion", column))
            yield self.overdispersed()
            yield self.counts("negative_binomial_1") if column is None and not above else None
            yield self.amounts("gamma") if self.family.has_zeros else None
        elif topic == "total":  # A Gamma's estimate of the mean holds whatever the tails are.
            yield self.amounts("gamma")
            yield self.add("dispersion", self.terms("dispersion", None))
        elif topic == "positives":
            yield self.overdispersed() if above else self.counts("com_poisson")
            yield self.amounts("lognormal" if above else "gamma")
            yield self.amounts("generalized_gamma")
            yield self.add("dispersion", self.terms("dispersion", None))
        elif topic == "group" and column is not None:
            yield from self.of_groups(column)

    def of_groups(self, group: str) -> Iterator[Changes | None]:
        columns = (group,) if group in self.spec.frame else group.split(":")
        effect = f"(1 | {':'.join(map(_quoted, columns))})"
        parts = self.spec.design.parts
        lacks = {k: group not in own.varying_labels for k, own in parts.items()}
        yield None if self.spec.likelihood.process else self.zeros(GroupState(group=group))
        yield self.add("zero", [effect]) if lacks.get("zero") else None
        yield self.add("mean", [effect]) if lacks["mean"] else None

    def specified(self, changes: Changes, frame: pd.DataFrame) -> Specification | None:
        likelihood = self.spec.likelihood
        given: Changes = {"family": likelihood.given_family, "zeros": likelihood.mechanisms}
        areas = (term for term in self.spec.sequential if isinstance(term, Areas))
        given["neighbors"] = {term.areas.name: term.pairs for term in areas}
        try:
            with warnings.catch_warnings(action="ignore"):
                return specify(frame=frame, priors=None, **(self.spec.arguments | given | changes))
        except ZeromassError:
            return None

    def model(self, changes: Changes) -> Specification | None:
        """Return the changed model, unless it is refused or loses rows."""
        spec, rows = self.spec, self.spec.rows
        if len(rows) > _SAMPLE:
            # What a sample accepts all the rows do, unless it reads a column that is unchecked.
            kinds = rows.position[rows.y > 0], rows.position[rows.y == 0]
            some = np.concatenate([own[:: 1 + 2 * len(own) // _SAMPLE] for own in kinds])
            other = self.specified(changes, spec.frame.iloc[some])
            if other and set(other.design.used) <= set(spec.design.used):
                return other
        other = self.specified(changes, spec.frame)
        return other if other and len(other.rows) == len(rows) else None

    def checked(self, changes: Changes | None) -> tuple[Changes, str] | None:
        """Return changes that are accepted, with their wording."""
        if changes is None or (other := self.model(changes)) is None:
            return None
        words = ", ".join(f"{name}={as_code(value)}" for name, value in changes.items())
        kept = {s.variable for slot in other.priors.values() for s in (slot, slot.alternative) if s}
        given = {slot.variable for slot in self.spec.priors.values() if slot.given}
        lost = ", ".join(sorted(given - kept))
        return changes, words + f" without your prior on {lost}" * bool(lost)


def _quoted(column: str) -> str:
    return column if column.isidentifier() else f"`{column}`"


def _for_dependence(subject: Subject, within: str, changes: list[str]) -> str:
    near, first = subject.neighbours[within], f"try {'; or '.join(changes)}; or " * bool(changes)
    if within == "space":
        return (
            f"For the dependence in space, {first}add covariates of the places. To widen the "
            "intervals for it, pass fit(cluster=...) a column of spatial blocks."
        )
    more = "another earlier response" if subject.lag else "the previous response"
    own = subject.spec and subject.spec.own_group
    many = subject.spec and own and subject.spec.rows.codes[own].max() + 1 >= MANY_CLUSTERS
    cluster = f"fit(cluster={as_code(own)})" if many and own in near.series else None
    return (
        f"For the dependence in time, {first}add {more} as a predictor if you forecast one step "
        "ahead. To widen the intervals for it, use "
        f"{cluster or 'fit(cluster=...) on long blocks of time'}."
    )


def advise(findings: list[Finding], subject: Subject) -> tuple[list[str], list[Changes]]:
    """Return a sentence for each of the largest misfits, and the changes that they name."""
    if subject.prior:
        return [_FOR_PRIORS], []
    candidates = _Candidates(subject.spec) if subject.spec and findings else None
    topics: dict[tuple[str, str | None], Finding] = {}
    for finding in (one for one in findings if one.size >= SMALL and one.statistic.topic != "own"):
        topics.setdefault((finding.statistic.topic, finding.statistic.column), finding)
    sentences, offered = list[str](), dict[str, Changes]()
    for (topic, column), finding in topics.items():
        # Where a family gives the zeros, a missed curve of the mean is one of the zeros too.
        curved = {own for kind, own in topics if kind == "mean_along"}
        follows = candidates and not candidates.row and (column in curved if column else curved)
        if len(sentences) == _MOST_TOPICS or (topic == "zeros_along" and follows):
            continue
        if topic in subject.neighbours and topic != "group":
            of_zeros = any(f.statistic.kind == "zeros_in_time" for f in findings)
            near, found = subject.neighbours[topic], []
            if candidates and not subject.lag:
                state = candidates.markov(near) if of_zeros and topic == "time" else None
                found = list(
                    filter(None, map(candidates.checked, [state, candidates.latent(near)]))
                )
            sentences.append(_for_dependence(subject, topic, [words for _, words in found]))
            offered |= {words: changes for changes, words in found}
            continue
        if candidates and column not in candidates.spec.frame:  # As by= may name them.
            column = {"fitted": None, "exposure": candidates.roles.exposure}.get(
                str(column), column
            )
        if candidates and column and column in candidates.sizes:
            sentence = (
                f"Events are not in proportion to {column}. A term for it would change what a "
                "prediction for a full exposure means, so look for the cause: an event may end the "
                "exposure, or short ones may differ in a predictor that is left out."
            )
            sentences += [sentence] * (sentence not in sentences)
            continue
        column = subject.group if topic == "group" else column
        name, otherwise = _TOPICS[topic]
        valid = map(candidates.checked, candidates.of(finding, column)) if candidates else ()
        found = list(islice(filter(None, valid), _MOST_CHANGES + (topic == "group")))
        if found and found[0][1] in offered:  # The best remedy has been named.
            continue
        options = "; or ".join(words for _, words in found if words not in offered) or otherwise
        sentences.append(f"For {name.format(column or 'the fitted mean')}, try {options}.")
        offered |= {words: changes for changes, words in found}
    return sentences, list(offered.values())
