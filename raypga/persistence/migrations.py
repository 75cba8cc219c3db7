"""Conversion of stored trees from older formats to the current one. It uses no in-memory class."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from raypga.persistence.schemas import FORMAT_VERSION
from raypga.persistence.value_types import SchemaError

Tree = dict[str, Any]

# For each algorithm or model, the format 1 name of a field of its state, and the current name.
# A name is replaced at any depth of an array's dotted path. The entries under "*" apply to all.
RENAMED_STATE_FIELDS: dict[str, dict[str, str]] = {
    "*": {
        "kinds": "gene_types",
        "whole": "is_integer",
        "unordered": "is_categorical",
        "room": "scratch",
        "genes": "gene_indices",
    },
    "Memetic": {"idle": "unimproved_generation_count", "order": "mating_order"},
    "NSGA2": {"ranking": "ranked_rows", "landmark": "reference_front", "tallies": "counters"},
    "DE": {
        "box": "bounds",
        "marker": "reference_score",
        "drawn": "sampled_parameters",
        "picks": "donor_indices",
        "rows": "selected_rows",
        "dice": "random_bytes",
    },
    "CMAES": {
        "free": "free_genes",
        "box": "bounds",
        "least_spread": "min_std_devs",
        "spread": "std_devs",
        "factor": "cholesky_factor",
        "lengths": "squared_norms",
        "order": "ranked_rows",
        "recent": "recent_best_values",
        "notes": "scalars",
    },
    "GOM": {"values": "value_counts", "members": "cursors", "busy": "active_rows", "tallies": "counters"},
    "Cellular": {"places": "candidate_indices", "barren": "duplicate_generation_count"},
    "Panmictic": {"ga": "ga_state"},
}

# Format 1 stored these records as tuples, in this order.
_POPULATION_KEYS = "genomes scores"
_BATCH_KEYS = "genomes scores candidates candidate_scores mate_indices best_genome best_score rng_state counters"
_TASK_KEYS = (
    "epoch immigrants epoch_end_generation convergence_limit max_generations slice_end_evaluations max_evaluations"
)
_STATUS_KEYS = (
    "is_done generation evaluation_count failure_count replayed_count last_improved_generation convergence_status "
    "best is_epoch_over emigrants converged_genome"
)
_ROUND_SUMMARY_KEYS = "evaluation_count generation_count best_score has_improved"

_RENAMED_ROUND_KEYS = {
    "inherits": "seeds_with_incumbent",
    "ends_at_stall": "ends_at_stagnation",
    "farmed": "uses_remote_evaluation",
    "optima": "analytic_optima",
    "choice": "description",
    "runners_up": "alternatives",
}
_RENAMED_COUNTER_KEYS = {
    "evaluations": "evaluation_count",
    "failures": "failure_count",
    "replayed": "replayed_count",
    "generations": "generation_count",
    "epochs": "epoch_count",
}
_RENAMED_DEME_KEYS = {
    "trials": "candidates",
    "trial_scores": "candidate_scores",
    "mates": "mate_indices",
    "best": "best_genome",
    "rng": "rng_state",
    "memo.genomes": "cache_genomes",
    "memo.scores": "cache_scores",
    "memo.idle": "cache_idle_batch_count",
}


def migrate_tree(tree: Any, file_type: str, version: int) -> Any:
    """Return the tree in the current format. `file_type` is "plan", "result" or "checkpoint"."""
    for source_version in range(version, FORMAT_VERSION):
        try:
            tree = _STEPS[source_version][file_type](tree)
        except KeyError as error:
            raise SchemaError(f"the key {error} is missing") from None
        except (TypeError, ValueError, AttributeError, IndexError, SyntaxError) as error:
            raise SchemaError(f"it does not match format {source_version}: {error}") from None
    return tree


def _rename_keys(record: Any, new_keys: dict[str, str]) -> Any:
    return {new_keys.get(key, key): value for key, value in record.items()} if isinstance(record, dict) else record


def _name_items(items: Any, keys: str) -> Any:
    """Convert a tuple to a record. Any other value is left for the schema to report by its key."""
    is_match = isinstance(items, list | tuple) and len(items) == len(keys.split())
    return dict(zip(keys.split(), items, strict=True)) if is_match else items


def _convert_list(record: Any, key: str, convert: Callable[[Any], Any]) -> Any:
    if not (isinstance(record, dict) and isinstance(record.get(key), list | tuple)):
        return record
    return record | {key: [convert(item) for item in record[key]]}


def _migrate_round_1(record: Any) -> Any:
    record = _rename_keys(record, _RENAMED_ROUND_KEYS)
    if isinstance(record, dict) and "slices" in record:
        record["slices"] = _name_items(record["slices"], "min_evaluations max_evaluations")
    return _convert_list(record, "alternatives", lambda pair: _name_items(pair, "description predicted_seconds"))


def _migrate_pilot_1(batch: Any, seconds: Any) -> dict[str, Any]:
    """Format 1 stored the pilot as a deme, whose counters 6 and 8 are the evaluated count and the operator seed."""
    scores, evaluated_count = batch["candidate_scores"].copy(), int(batch["counters"][6])
    evaluated_scores = scores[:evaluated_count]
    evaluated_scores[(evaluated_scores == float("inf")).all(axis=1)] = float("nan")  # A failure.
    return {
        "genomes": batch["candidates"],
        "scores": scores,
        "seconds": seconds,
        "evaluated_count": evaluated_count,
        "operator_seed": int(batch["counters"][8]),
    }


def _migrate_plan_1(plan: Tree) -> Tree:
    plan = {key: value for key, value in plan.items() if key not in ("format", "model")}
    plan = _convert_list(_rename_keys(plan, {"given_model": "user_model"}), "rounds", _migrate_round_1)
    return _convert_list(plan, "speedups", lambda pair: _name_items(pair, "workers speedup"))  # type: ignore[no-any-return]


def _migrate_result_1(result: Tree) -> Tree:
    return result | {"plan": _migrate_plan_1(result["plan"])}


def _migrate_checkpoint_1(checkpoint: Tree) -> Tree:
    def name_with_populations(items: Any, keys: str, *population_keys: str) -> Any:
        record = _name_items(items, keys)
        return record | {key: _name_items(record[key], _POPULATION_KEYS) for key in population_keys}

    state = checkpoint["state"]
    run_state = {
        "seed": state["seed"],
        "best": _name_items(state["best"], _POPULATION_KEYS),
        "best_before_round": _name_items(state["best_before_round"], _POPULATION_KEYS),
        "reevaluation_candidates": _name_items(state["finalists"], _POPULATION_KEYS),
        "pilot": state["pilot"] and _migrate_pilot_1(_name_items(state["pilot"], _BATCH_KEYS), state["pilot_times"]),
        "plan": state["plan"] and _migrate_plan_1(state["plan"]),
        "is_noisy": state["noisy"],
        "completed_counters": _rename_keys(state["past"], _RENAMED_COUNTER_KEYS),
        "round_summaries": [_name_items(items, _ROUND_SUMMARY_KEYS) for items in state["tallies"]],
        "last_improved_generation": state["improved_at"],
        "history": _rename_keys(state["history"], {"seen": "total_row_count"}),
        "elapsed_seconds": state["seconds"],
        "epoch": state["epoch"],
        "island_tasks": [name_with_populations(items, _TASK_KEYS, "immigrants") for items in state["orders"]],
        "island_statuses": [
            name_with_populations(items, _STATUS_KEYS, "best", "emigrants") for items in state["reports"]
        ],
        "converged_epoch_count": state["quiet_epochs"],
        "last_evaluating_epoch": _name_items(state["last_busy"], "epoch evaluation_count"),
    }
    demes = checkpoint["demes"] if state["orders"] else None
    if demes:
        current_round = state["plan"]["rounds"][len(state["tallies"])]
        demes = [_migrate_deme_1(deme, index, current_round) for index, deme in enumerate(demes)]
    return {
        "identity": _migrate_identity_1(checkpoint["identity"]),
        "stopping_criteria": checkpoint["stops"],
        "run_state": run_state,
        "demes": demes,
    }


def _migrate_deme_1(deme: Tree, index: int, current_round: Tree) -> Tree:
    algorithms, new_names = current_round["algorithms"], {}
    for owner in ("*", algorithms[index % len(algorithms)]["kind"], current_round["model"]["kind"]):
        new_names.update(RENAMED_STATE_FIELDS.get(owner, {}))
    arrays, state = {}, {}
    for path, array in deme.items():
        if path.startswith("work."):
            state[".".join(new_names.get(name, name) for name in path.split(".")[1:])] = array
        else:
            arrays[_RENAMED_DEME_KEYS.get(path, path)] = array
    return {"arrays": arrays, "state_version": 1, "model_state_version": 1, "state": state}


def _migrate_identity_1(identity: Tree) -> Tree:
    """Format 1 stored the algorithms as their reprs, with defaults resolved and floats at four significant digits."""
    quality, confidence = identity["quality and confidence"]
    record = {
        "space": identity["space"],
        "sense": identity["sense"],
        "objectives": identity["number of objectives"],
        "operators": identity["set of operators"],
        "quality": quality,
        "confidence": quality and confidence,
        "unrecorded_keys": ["args", "initial"],
    }
    if identity["algorithm"] != "the default":
        calls: Any = ast.parse(f"[{identity['algorithm']}]", mode="eval").body
        record["resolved_algorithm"] = [
            {"kind": call.func.id} | {keyword.arg: _parse_literal(keyword.value) for keyword in call.keywords}
            for call in calls.elts
        ]
    if identity["model"] != "the default":
        name, brace, arguments = identity["model"].partition("{")
        parsed = _parse_literal(ast.parse(brace + arguments, mode="eval").body)
        record["model"] = {"kind": name} | {key: value for key, value in parsed.items() if value is not None}
    return {key: value for key, value in record.items() if value is not None}


def _parse_literal(node: Any) -> Any:
    """Return the JSON value of a literal, which may hold the reprs of NumPy scalars."""
    match node:
        case ast.Call(args=[argument]):
            return _parse_literal(argument)
        case ast.Attribute(attr="True_" | "False_"):
            return node.attr == "True_"
        case ast.List() | ast.Tuple():
            return [_parse_literal(item) for item in node.elts]
        case ast.Dict():
            return dict(zip(map(_parse_literal, node.keys), map(_parse_literal, node.values), strict=True))
    return ast.literal_eval(node)


_STEPS = {1: {"plan": _migrate_plan_1, "result": _migrate_result_1, "checkpoint": _migrate_checkpoint_1}}
