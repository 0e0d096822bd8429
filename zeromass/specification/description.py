"""A model's structure in words."""

from zeromass.specification.specification import Specification
from zeromass.zeros import Mechanism

_SHOWN = "exposure", "repeats", "trials", "sampling_weights"


def _changed_fields(item: object) -> str:
    defaults = type(item)
    formulas = ["formula", *(item.formulas() if isinstance(item, Mechanism) else ())]
    fields = ((key, value) for key, value in vars(item).items() if key not in formulas)
    changed = {key: value for key, value in fields if value != getattr(defaults, key, None)}
    return ", ".join(f"{key} = {value}" for key, value in changed.items())


def title(spec: Specification) -> str:
    """Return a name such as "gamma with Hurdle (link = poisson)"."""
    family = spec.likelihood.given_family
    named = [(family.name, family), *((type(m).__name__, m) for m in spec.likelihood.mechanisms)]
    names = [f"{name} ({own})" if (own := _changed_fields(item)) else name for name, item in named]
    return " with ".join(names[:2]) + "".join(f" and {name}" for name in names[2:])


def describe(spec: Specification) -> str:
    """Return a line for the model, for each formula and for the data."""
    roles, (total, zeros, incomplete, idle) = spec.design.roles, spec.tally
    lines = {"response": roles.response_name}
    lines |= {name: f"~ {formula}" for name, formula in roles.formulas.items()}
    lines |= {key: str(v) for key in _SHOWN if (v := spec.arguments.get(key)) is not None}
    lines |= {name: str(source) for name, source in roles.recording.items()}
    clocks = {term.time: term.clock for term in spec.processes if term.clock}
    clocks |= (
        {roles.state_time: spec.design.clock} if roles.whole_steps and spec.design.clock else {}
    )
    if clocks:
        lines["time"] = "; ".join(f"{name}, in steps of {clock}" for name, clock in clocks.items())
    lines["data"] = f"{total:,.0f} rows, {zeros / total:.1%} zeros"
    if incomplete:
        lines["data"] += f"; {incomplete:,} dropped for missing values"
    if idle:
        lines["data"] += f"; {idle:,} more add nothing, with no exposure or no repeats"
    lines["data"] += "; saved without them" * (not spec.has_rows)
    width = max(map(len, lines))
    return "\n  ".join([f"Model: {title(spec)}", *(f"{k:<{width}}  {v}" for k, v in lines.items())])
