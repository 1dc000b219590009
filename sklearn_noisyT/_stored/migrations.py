"""From each earlier format to the next. A migration reads and returns plain dicts.

These describe what releases stored, so they never change, and take nothing from today's code. The
migration of an audit's folder, which is no dict, is in ``audit_folder``.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

Stored = dict[str, Any]


def _transition_estimator_1(stored: Stored) -> Stored:
    """Version 1 kept the scores and all evidence in "_error_model", and at first had none."""
    if "transition_matrix_" not in stored:
        return stored
    plain_array = {"columns": None, "has_features": True}
    stored.setdefault(
        "_input_model",
        {"encoding": plain_array, "fold_models": [], "has_class_proba": False, "key_columns": []},
    )
    no_rows = np.empty(0, dtype=int)
    stored.setdefault(
        "_review_state",
        {"unlabeled": no_rows, "verified": no_rows, "error_proba": None, "chances": None},
    )
    if "n_pseudo" in (stored.get("_field") or ()):
        stored["_field"] = stored["_field"] | {"by_fold": False}
    old = stored.pop("_error_model", None)
    if old is None:
        return stored | {"_scores": None, "_learnt": {}, "_threshold": 0.5}

    learnt, answers = {}, dict(old.get("correction", {}))
    scores = {
        "model": old["model"] | {"by_fold": False},
        "classes": stored["classes_"],
        "keys": old["keys"],
        "point_projection": answers.pop("projection", None),
    }
    if old["global_transition"] is not None:
        learnt["local"] = {"global_transition": old["global_transition"]}
    if old["pooled_transition"] is not None:
        learnt["sources"] = {
            "names": stored["sources_"],
            "matrices": old.get("source_matrices", stored["source_transition_matrices_"]),
            "pooled": old["pooled_transition"],
        }
    if answers:
        learnt["answers"] = answers
    return stored | {"_scores": scores, "_learnt": learnt, "_threshold": old["threshold"]}


def _transition_estimator_2(stored: Stored) -> Stored:
    """The answers' correction had no refitted class scores."""
    answers = stored.get("_learnt", {}).get("answers")
    if not (answers and (correction := answers["correction"])):
        return stored
    coefficients = correction["coefficients"]
    shape = correction["landmarks"]["points"].shape[1], coefficients["coef"].shape[1]
    correction = correction | {"coefficients": coefficients | {"refit": np.zeros(shape, "f4")}}
    learnt = stored["_learnt"] | {"answers": answers | {"correction": correction}}
    return stored | {"_learnt": learnt}


def _classifier_1(stored: Stored) -> Stored:
    """Version 1 gained keys as it went. Its first networks pooled features by their shape alone."""
    if "_model" not in stored:
        return stored
    stored.setdefault("correction_", stored["correction"])
    model = {"encoding": {"columns": None, "has_features": True}, "reads_given": False}
    model |= {"unproven_share": 0.0, **stored["_model"]}
    if "module_" in stored:
        pooling = "auto" if model.pop("pools_by_shape", True) else None
        model = {"n_inputs": 1, "returns_proba": False, **model, "pooling": pooling}
    return stored | {"_model": model}


def _checkpoint_1(stored: Stored) -> Stored:
    """The first runs pooled features by their shape alone, and took any output for logits."""
    if stored.pop("pools_by_shape", True):
        return stored | {"pooling": "auto", "returns_proba": False}
    return stored | {"pooling": None, "returns_proba": None}


def _checkpoint_2(stored: Stored) -> Stored:
    """Only the file's name and "start", the sum of the first weights' sizes, told runs apart."""
    return stored | {"identity": None, "is_finished": False}


def _embedding_record_1(stored: Stored) -> Stored:
    """The first files decoded every image in full, and kept the high byte of 16-bit colours."""
    is_first = stored.pop("revision", 1) == 1
    return stored | {"image_decoding": {"draft": None, "deep_colour": False} if is_first else {}}


def _audit_state_1(stored: Stored) -> Stored:
    """An audit had no target."""
    return stored | {"settings": stored["settings"] | {"max_error": None}}


def _audit_state_2(stored: Stored) -> Stored:
    """Only the first features were kept, in place of a table's cells."""
    data = dict(stored["data"])
    columns, rows = data.pop("features"), np.arange(len(data["labels"]))
    data["cells"] = {"columns": columns, "rows": rows, "lines": None} if columns else None
    return stored | {"data": data}


def _audit_state_3(stored: Stored) -> Stored:
    """There were no models' predictions."""
    return stored | {"data": stored["data"] | {"predictions": []}}


def _audit_state_4(stored: Stored) -> Stored:
    """Every row had one label."""
    return stored | {part: stored[part] | {"tags": None} for part in ("data", "state")}


def _audit_state_5(stored: Stored) -> Stored:
    """There were no splits, and no data was given back. Only duplicates in conflict were kept."""
    lacking = dict.fromkeys(["splits", "class_depths", "pictures", "original"])
    pairs = stored["duplicates"]
    return stored | {
        "data": stored["data"] | lacking,
        "about": stored["about"] | {"n_groups_across_splits": 0, "groups_across_splits": []},
        "duplicates": {"pairs": pairs, "matches": np.ones(len(pairs), dtype=int)},  # as near ones
    }


def _audit_record_1(stored: Stored) -> Stored:
    """A record had only answers and draws, none of which belonged to a test."""
    draws = [(*draw, None, None) for draw in stored["draws"]]
    return stored | {"draws": draws, "batches": [], "tests": []}


def _audit_record_2(stored: Stored) -> Stored:
    """Every answer replaced all earlier ones, and had neither an id nor a comment."""
    return stored | {"answers": [(*answer, "final", None, None) for answer in stored["answers"]]}


MIGRATIONS: dict[str, list[Callable[[Stored], Stored]]] = {
    "transition estimator": [_transition_estimator_1, _transition_estimator_2],
    "multi-label estimator": [],
    "classifier": [_classifier_1],
    "embedder": [],
    "scorer": [],
    "checkpoint": [_checkpoint_1, _checkpoint_2],
    "embedding record": [_embedding_record_1],
    "audit summary": [],
    "audit state": [_audit_state_1, _audit_state_2, _audit_state_3, _audit_state_4, _audit_state_5],
    "audit record": [_audit_record_1, _audit_record_2],
}


def upgrade_loss(stored: Stored) -> Stored:
    """A loss is pickled as any torch module is, without a version. The first had no such index."""
    return {"ignore_index": -100, **stored}


def allowing_numpy_scalars() -> AbstractContextManager[object]:
    """Let torch load the first checkpoints, which hold those that a scheduler returned."""
    from torch import serialization

    if not hasattr(serialization, "safe_globals"):  # before torch 2.5
        return nullcontext()
    dtypes = [type(np.dtype(name)) for name in ("f4", "f8", "i4", "i8")]
    needed: list[Any] = [np.float64(0).__reduce__()[0], np.dtype, *dtypes]
    known = serialization.get_safe_globals()
    return serialization.safe_globals([part for part in needed if part not in known])
