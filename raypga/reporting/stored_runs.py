"""Read the result so far from a checkpoint and its journal, without the problem and without the lock."""

from __future__ import annotations

from typing import Any

import numpy as np

from raypga import files
from raypga.core.batch import rank_failures_last
from raypga.core.population import Population
from raypga.errors import UsageError
from raypga.evaluation.table import EvaluationTable
from raypga.persistence import schemas
from raypga.persistence.container import deserialize_tree
from raypga.persistence.journal import Journal
from raypga.persistence.migrations import migrate_tree
from raypga.persistence.value_types import ValueType, decode_tree
from raypga.planning.plan import Costs, Plan
from raypga.problem import get_signs
from raypga.reporting.evaluations import EvaluationRecord, convert_table_rows, describe_answer
from raypga.search.archive import create_archive


def read_checkpoint_fields(path: Any, content: bytes, constructors: dict[ValueType, Any]) -> dict[str, Any]:
    """Return the arguments of a `Result`."""
    name = files.format_path(path)
    version, tree = deserialize_tree(content, "checkpoint", schemas.FORMAT_VERSION, name)
    stored = decode_tree(schemas.CHECKPOINT_SUMMARY, migrate_tree(tree, "checkpoint", version), constructors)
    if "journal_id" not in stored:
        raise UsageError(f"{name} is from a release that stored no result in it. Resume it once, with the same call.")
    table, sense = EvaluationTable(0.0), stored["identity"].get("sense", "min")
    for record in Journal(files.get_local_path(path) or path, stored["journal_id"]).read_records():
        table.append_rows(record)
    if not (stored.get("result") or table.row_count):
        raise UsageError(f"{name} holds no evaluation yet.")
    fields: dict[str, Any] = stored.get("result") or {
        **dict.fromkeys(("nfev", "replayed", "generations"), 0),
        "seed": stored["run_state"]["seed"],
        "plan": Plan((), Costs(1.0), 1),
        "stop": None,
        "timings": constructors[schemas.TIMINGS](0.0, 0.0, 0.0, 0.0),
        "populations": [],
        "history": {},
        "deme_history": np.empty((0, 0)),
        "sense": sense,
    }
    limits = ", ".join(f"{key}={value:,}" for key, value in stored["stopping_criteria"].items() if value is not None)
    if fields["stop"] is None and limits:
        fields["notes"] = (f"The run ends at {limits}.",)
    if not (rows := table.get_rows()):
        return fields
    signs = get_signs(sense, rows["scores"].shape[1] - 1)
    record = convert_table_rows(rows, rows["xs"], signs)
    fields["_record"], evaluation_count = EvaluationRecord(record), int((~record["is_initial"]).sum())
    if fields["stop"] is not None or evaluation_count < fields["nfev"] or fields.get("noisy"):
        return fields
    # The journal is ahead of the checkpoint.
    individuals, failure_count = rank_failures_last(Population(np.arange(table.row_count), rows["scores"]))
    objective_count = individuals.scores.shape[1] - 1
    best = create_archive(objective_count).merge_populations(individuals.select_rows(slice(0)), [individuals])
    xs = rows["xs"][best.genomes]
    answer = describe_answer(xs.tolist() if xs.dtype == object and xs.ndim == 1 else xs, best.scores, signs)
    return fields | answer | {"nfev": evaluation_count, "failures": failure_count}
