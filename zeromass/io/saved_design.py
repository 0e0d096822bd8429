"""What a design learnt from the training rows, as plain values, and back without those rows."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import interpolate, sparse

from zeromass.design.calls import Call
from zeromass.design.cells import SeenCells
from zeromass.design.clock import Clock
from zeromass.design.design import Design, Roles
from zeromass.design.encoding import Encoding, Product, spans_of
from zeromass.design.evaluation import Evaluator, Vector
from zeromass.design.formula import RightSide
from zeromass.design.frames import Column
from zeromass.design.groups import Grouping
from zeromass.design.new_rows import Kind
from zeromass.design.offsets import Offset
from zeromass.design.parts import Part, Varying
from zeromass.design.scaling import Scaling
from zeromass.design.terms import parse_terms
from zeromass.design.values import Labels
from zeromass.errors import ModelError
from zeromass.latent import LatentTerm
from zeromass.latent.splines import Spline

type _State = dict[str, Any]


def _plain(value: Any) -> Any:
    """Return a learnt value as JSON has it. Whatever JSON lacks is a dict that names its kind."""
    match value:
        case np.generic():
            return _plain(value.item())
        case None | bool() | int() | float() | str():
            return value
        case Clock():
            return {"clock": _plain(list(value))}
        case Spline():
            return {"spline": _plain(list(value))}
        case Grouping():
            sets = sorted(value.beside), sorted(value.numeric)
            return {"grouping": [value.columns, _levels(value.keys), _plain(value.labels), *sets]}
        case list() | tuple():
            return [_plain(item) for item in value]
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"array": [value.ravel().tolist(), value.dtype.name, value.shape]}
        case pd.Index():
            return {"index": _plain([value.tolist(), value.name])}
        case dict():
            return {"dict": _plain(list(value.items()))}
        case sparse.csr_array():
            return {"sparse": _plain([value.data, value.indices, value.indptr, value.shape])}
        case interpolate.BSpline():
            return {"bspline": _plain([value.t, value.c, value.k, value.extrapolate])}
        case interpolate.PPoly():
            return {"piecewise": _plain([value.c, value.x, value.extrapolate])}
        case Labels():
            fields = value.label, value.levels, value.spans_intercept, value.codings
            return {"factor": _plain(fields)}
        case Vector():
            return {"vector": _plain([value.code, value.evaluator.legacy, value.evaluator.learnt])}
    raise TypeError(f"A {type(value).__name__} can't be saved.")


_MAKERS: dict[str, Any] = {
    "array": lambda values, dtype, shape: np.array(values, dtype).reshape(shape),
    "index": lambda values, name: pd.Index(values, name=name),
    "dict": lambda *items: dict(items),
    "sparse": lambda *fields: sparse.csr_array(fields[:3], tuple(fields[3])),
    "bspline": interpolate.BSpline,
    "piecewise": interpolate.PPoly,
    "factor": lambda label, levels, spans, own: Labels(label, levels, None, spans, codings=own),
    "clock": Clock,
    "spline": Spline,
    "grouping": lambda columns, keys, labels, *sets: Grouping(
        tuple(columns), pd.MultiIndex.from_arrays(keys), labels, *map(frozenset, sets)
    ),
    "vector": lambda code, legacy, learnt: Vector(code, Evaluator(legacy, learnt)),
}


def _value(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_value(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    ((kind, fields),) = plain.items()
    return _MAKERS[kind](*_value(fields))


def _levels(index: pd.MultiIndex) -> list[Any]:
    return _plain([index.get_level_values(k) for k in range(index.nlevels)])


def _describe_encoding(encoding: Encoding) -> _State:
    terms = [
        {
            "factors": [e.label for e in term],
            "columns": len(encoding.spans[term]),
            "products": [[{e.label: r for e, r in p.reduced.items()}, p.scale] for p in products],
        }
        for term, products in encoding.products.items()
    ]
    return {
        "learnt": _plain(encoding.evaluator.learnt),
        "terms": terms,
        "labels": encoding.labels,
        "compact": bool(encoding.compact),
        "kept": _plain(encoding.kept),
        "cells": [[[e.label for e in own.factors], _levels(own.seen)] for own in encoding.cells],
    }


def _rebuild_encoding(text: str, state: _State, legacy: bool) -> Encoding:
    named = {e.label: e for term in parse_terms(text, legacy) for e in term}
    products = {
        tuple(named[label] for label in term["factors"]): [
            Product({named[label]: r for label, r in reduced.items()}, scale)
            for reduced, scale in term["products"]
        ]
        for term in state["terms"]
    }
    cells = tuple(
        SeenCells(tuple(named[label] for label in labels), pd.MultiIndex.from_arrays(_value(seen)))
        for labels, seen in state["cells"]
    )
    spans = spans_of(products, (term["columns"] for term in state["terms"]))
    evaluator, kept = Evaluator(legacy, _value(state["learnt"])), _value(state["kept"])
    return Encoding(evaluator, products, state["compact"], state["labels"], spans, kept, cells)


def _bare_term(call: Call, part: str) -> LatentTerm:
    term = object.__new__(call.kind.kind_for(call))
    LatentTerm.__init__(term, call, part, pd.DataFrame(), np.zeros(0))
    return term


def _describe_term(term: LatentTerm, call: Call, alone: bool) -> Any:
    """Return a term's attributes, or None if it must learn them again from the rows."""
    given = vars(_bare_term(call, term.part))
    own = {k: v for k, v in vars(term).items() if k not in given or v != given[k]}
    with suppress(TypeError):
        return _plain(own)
    if alone:
        raise ModelError(
            f"{term.name} keeps what a file can't hold, so it needs the fitted rows. Save the fit "
            "with its data."
        )
    return None


def _rebuild_term(call: Call, part: str, state: Any) -> LatentTerm | None:
    if state is None:
        return None
    term = _bare_term(call, part)
    vars(term).update(_value(state))
    return term


def _describe_part(part: Part, formula: RightSide, alone: bool) -> _State:
    calls = zip(part.latent, formula.calls, strict=True)
    return {
        "encodings": [_describe_encoding(encoding) for encoding in part.encodings],
        "intercepts": part.scaling.intercepts.tolist(),
        "offsets": _plain([offset.vector for offset in part.offsets]),
        "latent": [_describe_term(term, call, alone) for term, call in calls],
    }


def _rebuild_part(name: str, formula: RightSide, state: _State, legacy: bool) -> Part:
    texts = [formula.linear, *(term.terms for term in formula.groups)]
    pairs = zip(texts, state["encodings"], strict=True)
    fixed, *others = (_rebuild_encoding(text, own, legacy) for text, own in pairs)
    varying = tuple(
        Varying(term, own, Scaling.identity(np.zeros(len(own.labels), bool)))
        for term, own in zip(formula.groups, others, strict=True)
    )
    offsets = tuple(Offset(vector, None) for vector in _value(state["offsets"]))
    calls = zip(formula.calls, state["latent"], strict=True)
    latent = tuple(_rebuild_term(call, name, own) for call, own in calls)
    scaling = Scaling.identity(np.array(state["intercepts"], bool))
    return Part(fixed, scaling, offsets, varying, latent)


def describe_design(design: Design, alone: bool) -> _State:
    """Return all that codes a new row. With ``alone``, the rows won't be saved beside it."""
    columns = [
        [c.name, c.numeric, c.levels and _plain([c.levels.categories, c.levels.ordered])]
        for c in design.columns
    ]
    groupings = {name: _plain(own)["grouping"] for name, own in design.groupings.items()}
    formulas = design.roles.formulas
    return {
        "columns": columns,
        "used": design.used,
        "kinds": design.kinds,
        "parts": {k: _describe_part(part, formulas[k], alone) for k, part in design.parts.items()},
        "groupings": groupings,
        "clock": design.clock,
        "response": _plain(design.response),
        "mean_weight": design.mean_weight,
    }


def rebuild_design(state: Mapping[str, Any], roles: Roles) -> Design:
    """Return a design that codes new rows. ``Design.learn`` can add the fitted ones."""
    columns = tuple(
        Column(name, levels and pd.CategoricalDtype(*_value(levels)), numeric)
        for name, numeric, levels in state["columns"]
    )
    groupings = {name: _value({"grouping": own}) for name, own in state["groupings"].items()}
    parts = {
        name: _rebuild_part(name, formula, state["parts"][name], bool(roles.legacy))
        for name, formula in roles.formulas.items()
    }
    kinds = {name: Kind(*kind) for name, kind in state["kinds"].items()}
    coding = (
        parts,
        groupings,
        state["clock"] and Clock(*state["clock"]),
        kinds,
        _value(state["response"]),
        state.get("mean_weight", 1.0),
    )
    return Design(roles, columns, tuple(state["used"]), np.zeros(0, int), *coding)
