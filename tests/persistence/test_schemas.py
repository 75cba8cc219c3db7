"""Stored records are validated by key, and survive a change of an algorithm's state."""

import copy
import dataclasses

import numpy as np
import pytest
from fixtures.stored_cases import CASES

import raypga
from raypga import CheckpointError
from raypga.algorithms.base import Algorithm
from raypga.models.base import Model
from raypga.persistence import container, schemas
from raypga.persistence.value_types import Record
from raypga.runtime.checkpoint import CONSTRUCTORS
from raypga.search.candidate_pool import PoolState


def read_tree(path, file_type="checkpoint"):
    return container.deserialize_tree(path.read_bytes(), file_type, schemas.FORMAT_VERSION, str(path))[1]


def write_tree(path, tree, file_type="checkpoint"):
    path.write_bytes(b"".join(container.serialize_tree(tree, file_type, schemas.FORMAT_VERSION)))


def get_node(tree, keys):
    for key in keys:
        tree = tree[key]
    return tree


def list_array_keys(node, keys=()):
    if isinstance(node, np.ndarray):
        yield keys
    for key, child in node.items() if isinstance(node, dict) else enumerate(node[:1]) if isinstance(node, list) else ():
        yield from list_array_keys(child, (*keys, key))


def reverse_keys(node):
    if isinstance(node, dict):
        return {key: reverse_keys(node[key]) for key in reversed(node)}
    return [reverse_keys(item) for item in node] if isinstance(node, list) else node


def test_every_field_in_memory_has_a_stored_key():
    classes = CONSTRUCTORS | {schemas.RESULT: raypga.Result, schemas.CANDIDATE_POOL: PoolState}
    for record, record_class in classes.items():
        if isinstance(record, Record) and record is not schemas.EVALUATION_RECORD:  # That class is not a dataclass.
            names = getattr(record_class, "_fields", None) or [item.name for item in dataclasses.fields(record_class)]
            assert record.attributes == set(names), record_class


def test_order_of_stored_keys_does_not_matter(tmp_path):
    case, path = CASES["mixed-graph"], tmp_path / "run"
    case.run(checkpoint=path, max_evaluations=305)
    write_tree(tmp_path / "reversed", reverse_keys(read_tree(path)))
    first, second = (case.run(checkpoint=tmp_path / name, max_evaluations=600) for name in ("run", "reversed"))
    np.testing.assert_equal(list(first.populations), list(second.populations))


def test_missing_key_or_wrong_shape_is_reported_by_name(tmp_path):
    case, path = CASES["de-islands"], tmp_path / "run"
    case.run(checkpoint=path, max_evaluations=350)
    original = read_tree(path)
    array_keys = [keys for keys in list_array_keys(original) if keys[0] not in ("identity", "result")]
    required_keys = [("run_state", key) for key, field in schemas.RUN_STATE.fields.items() if not field.is_optional]
    required_keys += [("run_state", "island_tasks", 0, "epoch"), ("demes", 1, "state_version"), ("identity", "space")]
    assert {keys[2] for keys in array_keys if keys[0] == "demes"} == {"arrays", "state"}
    for keys, is_deleted in [*((keys, True) for keys in array_keys + required_keys), *((k, False) for k in array_keys)]:
        tree = copy.deepcopy(original)
        parent = get_node(tree, keys[:-1])
        array = parent.pop(keys[-1])
        if not is_deleted:
            parent[keys[-1]] = np.zeros((*array.shape[:-1], array.shape[-1] + 1), array.dtype)
        write_tree(path, tree)
        content = path.read_bytes()
        with pytest.raises(CheckpointError, match="is missing" if is_deleted else "shape") as raised:
            case.run(checkpoint=path, max_evaluations=350)
        assert keys[-1] in str(raised.value) or keys[-1] == "mate_indices"
        assert path.read_bytes() == content


def test_result_with_missing_key_is_rejected(tmp_path):
    path = tmp_path / "result"
    CASES["reals"].run(max_evaluations=50).save(path)
    tree = read_tree(path, "result")
    del tree["timings"]["total"]
    write_tree(path, tree, "result")
    with pytest.raises(raypga.UsageError, match=r"timings\.total is missing"):
        raypga.Result.load(path)


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        *((name, Algorithm) for name in ("cmaes", "mixed-graph", "gom", "memetic", "front", "pilot", "panmictic")),
        ("cellular", Model),
    ],
)
def test_new_state_version_restarts_round_from_stored_population(name, owner, tmp_path, monkeypatch, caplog):
    case, path = CASES[name], tmp_path / "run"
    stored = case.run(checkpoint=path, max_evaluations=case.max_evaluations)
    tree = read_tree(path)
    for deme in tree["demes"]:
        deme["state"] = {"obsolete_array": np.zeros(3)}
    write_tree(path, tree)
    write_tree(tmp_path / "copy", tree)
    monkeypatch.setattr(owner, "state_version", 1000)

    loaded = case.run(checkpoint=path, max_evaluations=case.max_evaluations)
    assert "restarts from the stored population" in caplog.text
    assert (loaded.nfev, loaded.generations, loaded.failures) == (stored.nfev, stored.generations, stored.failures)
    np.testing.assert_equal(loaded.fun, stored.fun)
    np.testing.assert_equal(list(loaded.populations), list(stored.populations))
    np.testing.assert_equal(loaded.population_values, stored.population_values)
    np.testing.assert_equal(loaded.history["best"], stored.history["best"])

    extended = case.run(checkpoint=tmp_path / "copy", max_evaluations=case.max_evaluations + 500)
    assert extended.nfev == case.max_evaluations + 500 and extended.generations >= stored.generations
    if case.problem.objectives == 1:
        assert case.problem.evaluate(extended.x) == extended.fun <= stored.fun
