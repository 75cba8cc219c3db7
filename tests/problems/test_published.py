"""The public instances load, and their published solutions score the listed values."""

import csv
import math

import numpy as np
import pytest

from raypga.problems import QAP, SAT, TSP, Knapsack, MaxCut, load
from raypga.problems.tsp.distances import compute_tour_length

CLASS_BY_KIND = {"tsp": TSP, "atsp": TSP, "qap": QAP, "cnf": SAT, "maxcut": MaxCut, "knapsack": Knapsack}


@pytest.fixture(scope="module")
def instance_index(shared_data):
    with (shared_data / "index.csv").open() as file:
        return {shared_data / row["file"]: row for row in csv.DictReader(file)}


def test_public_instances_load_with_expected_kind_and_size(instance_index):
    for path, row in instance_index.items():
        problem = load(path)
        actual = (type(problem), problem.space.size, problem.sense)
        assert actual == (CLASS_BY_KIND[row["kind"]], int(row["size"]), row["sense"]), path
        if row["kind"] == "cnf" and row["best_known"]:
            assert problem.target == int(row["best_known"]), path


def test_published_tours_evaluate_to_best_known_values(instance_index):
    paths = [path for path in instance_index if path.with_suffix(".opt.tour").exists()]
    assert paths
    for path in paths:
        tokens = path.with_suffix(".opt.tour").read_text().split("TOUR_SECTION")[1].split()
        tour = np.array(tokens[: tokens.index("-1")], int) - 1
        assert load(path).evaluate(tour) == int(instance_index[path]["best_known"]), path


def test_published_assignments_evaluate_to_best_known_values(instance_index):
    paths = [path for path, row in instance_index.items() if row["kind"] == "qap"]
    assert paths
    for path in paths:
        x = np.array(path.with_suffix(".sln").read_text().replace(",", " ").split()[2:], int)
        x = np.argsort(x) if "inverted" in instance_index[path]["source_of_value"] else x - x.min()
        assert load(path).evaluate(x) == int(instance_index[path]["best_known"]), path


def test_published_packings_evaluate_to_best_known_values(instance_index):
    paths = [path for path in instance_index if path.name.startswith("knapPI")]
    assert paths
    for path in paths:
        x = np.array(path.read_text().strip().splitlines()[-1].split(), int)
        assert load(path).evaluate(x) == int(instance_index[path]["best_known"]), path


def test_geo_distances_match_tsplibs_formula_for_every_pair(shared_data):
    points = load(shared_data / "tsplib" / "gr96.tsp").coordinates[:, ::-1]
    radians = 3.141592 * (np.trunc(points) + 5 * (points - np.trunc(points)) / 3) / 180
    cities = TSP(points, "GEO").args[0]
    for i, j in zip(*np.triu_indices(len(points), 1), strict=True):
        (lat_i, lon_i), (lat_j, lon_j) = radians[i], radians[j]
        q1, q2, q3 = math.cos(lon_i - lon_j), math.cos(lat_i - lat_j), math.cos(lat_i + lat_j)
        expected = int(6378.388 * math.acos(0.5 * ((1 + q1) * q2 - (1 - q1) * q3)) + 1)
        assert compute_tour_length(np.array([i, j]), cities) == 2 * expected
