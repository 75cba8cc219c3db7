"""A Gaussian process whose mean is a quadratic plus Matérn 5/2 radial basis functions.

The kernel is a weighted sum of components. Each fit moves the weights (`variances`) one fixed-point step towards the
maximum of the marginal likelihood, so successive fits choose between a quadratic, an interpolant and a smoother.
benchmarks/costly.py checks the constants.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

# The kernel's components. DISTANT_NOISE grows with the sixth power of the distance, like a quadratic's squared error.
CONSTANT, LINEAR, SPHERICAL, QUADRATIC, SEPARABLE, RADIAL, CATEGORY, CATEGORY_SLOPE, NOISE, DISTANT_NOISE = range(10)
INITIAL_VARIANCES = np.array([1, 0.3, 0.3, 0.03, 0.03, 1, 0.1, 0.01, 1e-3, 1e-3])
_MIN_VARIANCES = np.array([1, 1e-4, 1e-4, 1e-6, 1e-6, 1e-8, 1e-6, 1e-8, 1e-12, 1e-12])
_VARIANCE_LEARNING_RATE = 0.7
_RADIAL_LENGTH = 0.67  # In units of the median distance of the training points from the origin.
_RELATIVE_JITTER = 1e-12


class Features(NamedTuple):
    """Rows of whitened ordered coordinates, and of category indices."""

    coordinates: np.ndarray
    categories: np.ndarray


class Model(NamedTuple):
    """The posterior mean: a quadratic, radial terms, and a linear term for each category."""

    coordinates: np.ndarray
    categories: np.ndarray
    mismatch_distance: np.ndarray  # One element: the squared distance between points that differ in every category.
    constant: np.ndarray  # One element.
    gradient: np.ndarray
    hessian: np.ndarray
    radial_weights: np.ndarray
    category_weights: np.ndarray
    category_slopes: np.ndarray

    def predict(self, features: Features) -> np.ndarray:
        coordinates = features.coordinates
        values = self.constant + ((self.gradient + 0.5 * coordinates @ self.hessian) * coordinates).sum(axis=1)
        squared_distances = cdist(coordinates, self.coordinates, "sqeuclidean")
        if self.categories.size:
            mismatches = cdist(features.categories, self.categories, "hamming")
            squared_distances += self.mismatch_distance * mismatches
            values += ((1 - mismatches) * (self.category_weights + coordinates @ self.category_slopes.T)).sum(axis=1)
        return values + _compute_matern(squared_distances)[0] @ self.radial_weights

    def compute_derivatives(self, coordinates: np.ndarray, categories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the Hessian with respect to `coordinates`, at one point."""
        gradient = self.gradient + self.hessian @ coordinates
        offsets = coordinates - self.coordinates
        squared_distances = (offsets * offsets).sum(axis=1)
        if self.categories.size:
            mismatches = (categories != self.categories).mean(axis=1)
            squared_distances += self.mismatch_distance * mismatches
            gradient += (1 - mismatches) @ self.category_slopes
        distances = np.sqrt(squared_distances) / _RADIAL_LENGTH
        decays = np.exp(-distances) * self.radial_weights / (3 * _RADIAL_LENGTH**2)
        slopes = -(1 + distances) * decays
        hessian = (
            self.hessian + slopes.sum() * np.eye(len(coordinates)) + (offsets.T * decays) @ offsets / _RADIAL_LENGTH**2
        )
        return gradient + slopes @ offsets, hessian


class Fit(NamedTuple):
    model: Model
    targets: np.ndarray  # The most likely row of `target_rows`.
    residuals: np.ndarray  # The leave-one-out error of each target.
    variances: np.ndarray  # For the next fit.
    scale_gradient: np.ndarray  # Of the mean log likelihood, for a linear map of the radial terms' coordinates.


def _compute_matern(squared_distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel, and its derivative divided by the distance and by `-1 / (3 * _RADIAL_LENGTH**2)`."""
    distances = np.sqrt(squared_distances) / _RADIAL_LENGTH
    decays = np.exp(-np.minimum(distances, 100))
    slopes = (1 + distances) * decays
    return slopes + squared_distances * decays / (3 * _RADIAL_LENGTH**2), slopes


def fit_model(
    features: Features,
    mismatch_distance: float,
    gene_axes: np.ndarray,
    target_rows: np.ndarray,
    log_priors: np.ndarray,
    variances: np.ndarray,
) -> Fit:
    """Fit the row of `target_rows` with the highest sum of log marginal likelihood and `log_priors`.

    The columns of `gene_axes` project coordinates onto the genes, for the separable component.
    """
    coordinates, categories = features
    count, size = coordinates.shape
    squared_norms = (coordinates * coordinates).sum(axis=1)
    gene_squares = (coordinates @ gene_axes) ** 2
    components: np.ndarray = np.empty((NOISE if categories.size else CATEGORY, count, count))
    components[CONSTANT] = 1
    products = np.matmul(coordinates, coordinates.T, out=components[LINEAR])
    np.outer(squared_norms, squared_norms, out=components[SPHERICAL])
    np.square(products, out=components[QUADRATIC])
    np.matmul(gene_squares, gene_squares.T, out=components[SEPARABLE])
    squared_distances = cdist(coordinates, coordinates, "sqeuclidean")
    if categories.size:
        mismatches = cdist(categories, categories, "hamming")
        squared_distances += mismatch_distance * mismatches
        components[CATEGORY] = 1 - mismatches
        components[CATEGORY_SLOPE] = components[CATEGORY] * products
    components[RADIAL], radial_slopes = _compute_matern(squared_distances)
    components = components.reshape(len(components), -1)
    noise_components = np.stack([np.ones(count), squared_norms**3])

    covariance = (variances[: len(components)] @ components).reshape(count, count)
    covariance.flat[:: count + 1] += variances[NOISE:] @ noise_components
    precision = _invert_covariance(covariance)
    weight_rows = target_rows @ precision
    amplitudes = np.maximum((weight_rows * target_rows).mean(axis=1), 1e-100)
    row = np.argmax(log_priors - count / 2 * np.log(amplitudes))
    weights = weight_rows[row]

    # MacKay's update: the ratio of the observed to the expected squared norm of each component.
    observed, expected = np.zeros((2, len(variances)))
    weight_products = np.outer(weights, weights / amplitudes[row])
    observed[: len(components)] = components @ weight_products.ravel()
    expected[: len(components)] = components @ precision.ravel()
    observed[NOISE:] = noise_components @ weight_products.diagonal()
    expected[NOISE:] = noise_components @ precision.diagonal()
    ratios = np.clip(observed / np.maximum(expected, 1e-100), 0.1, 10)
    next_variances = variances * ratios**_VARIANCE_LEARNING_RATE
    next_variances[CONSTANT] = 0

    couplings = (weight_products - precision) * radial_slopes
    couplings.flat[:: count + 1] -= couplings.sum(axis=1)
    scale_gradient = coordinates.T @ couplings @ coordinates * (variances[RADIAL] / (3 * _RADIAL_LENGTH**2 * count))

    half_hessian = variances[SPHERICAL] * (weights @ squared_norms) * np.eye(size)
    half_hessian += variances[QUADRATIC] * (coordinates.T * weights) @ coordinates
    half_hessian += variances[SEPARABLE] * (gene_axes * (weights @ gene_squares)) @ gene_axes.T
    model = Model(
        coordinates,
        categories,
        np.array([mismatch_distance]),
        variances[CONSTANT] * weights.sum(keepdims=True),
        variances[LINEAR] * weights @ coordinates,
        2 * half_hessian,
        variances[RADIAL] * weights,
        variances[CATEGORY] * weights,
        variances[CATEGORY_SLOPE] * weights[:, None] * coordinates,
    )
    next_variances = np.maximum(next_variances / next_variances.max(), _MIN_VARIANCES)
    return Fit(model, target_rows[row], weights / precision.diagonal(), next_variances, scale_gradient)


def _invert_covariance(covariance: np.ndarray) -> np.ndarray:
    """Invert `covariance` after scaling up its diagonal by the least jitter that makes it positive definite."""
    for exponent in range(math.ceil(-math.log(_RELATIVE_JITTER, 100)) + 1):
        covariance.flat[:: len(covariance) + 1] *= 1 + _RELATIVE_JITTER * 100**exponent
        factor, status = lapack.dpotrf(covariance.T, lower=True)
        if not status:
            break
    inverse_factor, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return inverse_factor.T @ inverse_factor
