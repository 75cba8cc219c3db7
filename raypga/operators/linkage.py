"""The linkage tree: genes clustered by their normalised mutual information in a population.

A population is passed as `labels`, with one row per gene and one column per individual.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from raypga.core.rng import draw_integer, shuffle_array
from raypga.core.sorting import argsort_buckets
from raypga.jit.decorators import compile_internal_kernel, compile_kernel
from raypga.jit.function_pointers import call_address
from raypga.jit.intrinsics import count_set_bits

U = np.uint64
MAX_GENE_VALUES = 256  # Per gene, because a label is one byte.
MAX_TREE_GENES = 2048  # Maximum genes per tree. Time and memory are quadratic in this value.
_FULL_DEPENDENCE = 1.0 - 1e-5
_MERGED = np.float32(-1e30)


class LinkageModel(NamedTuple):
    """Subsets of genes. Row i of `spans` holds the start and end of subset i in the array of gene indices."""

    similarity_address: int  # Address of the similarity kernel for binary or for multi-valued genes.
    gene_indices: np.ndarray
    spans: np.ndarray


@compile_internal_kernel(forceinline=True)
def _normalize_mutual_information(first_entropy: float, second_entropy: float, joint_entropy: float) -> float:
    """Return mutual information / joint entropy: 0 for independent genes, and 1 if each determines the other."""
    return (first_entropy + second_entropy) / joint_entropy - 1.0


@compile_kernel
def compute_bit_similarity(
    labels: np.ndarray, gene_indices: np.ndarray, entropy_terms: np.ndarray, out: np.ndarray
) -> None:
    """Write the similarity of each pair of binary genes to `out`.

    A value with frequency c adds `entropy_terms[c]` to an entropy.
    """
    gene_count, population_size = len(gene_indices), labels.shape[1]
    packed_labels = np.zeros((gene_count, (population_size + 63) // 64), np.uint64)
    one_counts = np.zeros(gene_count, np.int32)
    for first in range(gene_count):
        for individual in range(population_size):
            label = labels[U(gene_indices[first]), individual]
            packed_labels[first, individual >> 6] |= U(label) << U(individual & 63)
            one_counts[first] += label
        first_entropy = entropy_terms[one_counts[first]] + entropy_terms[population_size - one_counts[first]]
        for second in range(first):
            both_count = 0
            for word in range(packed_labels.shape[1]):
                both_count += count_set_bits(packed_labels[first, word] & packed_labels[second, word])
            first_count, second_count = one_counts[first], one_counts[second]
            joint_entropy = (
                entropy_terms[U(both_count)]
                + entropy_terms[U(first_count - both_count)]
                + entropy_terms[U(second_count - both_count)]
            )
            joint_entropy += entropy_terms[U(population_size - first_count - second_count + both_count)]
            second_entropy = entropy_terms[U(second_count)] + entropy_terms[U(population_size - second_count)]
            out[first, second] = out[second, first] = _normalize_mutual_information(
                first_entropy, second_entropy, joint_entropy
            )


@compile_kernel
def compute_label_similarity(
    labels: np.ndarray, gene_indices: np.ndarray, entropy_terms: np.ndarray, out: np.ndarray
) -> None:
    """Write the similarity of each pair of genes to `out`, for genes with more than two values."""
    joint_counts, entropies = np.zeros(MAX_GENE_VALUES**2, np.int32), np.zeros(len(gene_indices), np.float64)
    for first in range(len(gene_indices)):
        for second in range(first, -1, -1):  # The first pair is the gene with itself, which gives its entropy.
            first_gene, second_gene, joint_entropy = U(gene_indices[first]), U(gene_indices[second]), 0.0
            for individual in range(labels.shape[1]):
                pair_index = U(labels[first_gene, individual]) * U(MAX_GENE_VALUES) + U(labels[second_gene, individual])
                joint_counts[pair_index] += 1
            for individual in range(labels.shape[1]):
                pair_index = U(labels[first_gene, individual]) * U(MAX_GENE_VALUES) + U(labels[second_gene, individual])
                joint_entropy += entropy_terms[U(joint_counts[pair_index])]
                joint_counts[pair_index] = 0
            if second == first:
                entropies[first] = joint_entropy
            out[first, second] = out[second, first] = _normalize_mutual_information(
                entropies[first], entropies[second], joint_entropy
            )


@compile_kernel
def cluster_genes(similarity: np.ndarray, gene_indices: np.ndarray, spans: np.ndarray, offset: int) -> int:
    """Cluster by average linkage, reorder `gene_indices` so that each cluster is a span, and return the span count.

    The root is omitted, as are the subclusters of a cluster whose genes all determine one another. The
    nearest-neighbour chain algorithm takes quadratic time. `similarity` is overwritten.
    """
    gene_count = len(gene_indices)
    # `scratch` holds six arrays at these offsets. A cluster is a linked list, identified by its first gene:
    # `successors` holds the links, and `tails` the last gene.
    scratch = np.zeros(6 * gene_count, np.int32)
    sizes, tails, successors = 0, gene_count, 2 * gene_count
    chain, positions, input_genes = 3 * gene_count, 4 * gene_count, 5 * gene_count
    for gene in range(gene_count):
        scratch[sizes + gene], scratch[tails + gene], scratch[input_genes + gene] = 1, gene, gene_indices[gene]
        similarity[gene, gene] = _MERGED
    chain_length = span_count = 0
    for _ in range(gene_count - 1):
        chain_length = max(chain_length, 1)  # Every chain starts at gene 0, which is always the head of a cluster.
        while True:
            tip = scratch[chain + chain_length - 1]
            previous = nearest = scratch[chain + chain_length - 2] if chain_length > 1 else tip
            max_similarity = similarity[tip, nearest]
            for other in range(gene_count):
                if similarity[U(tip), other] > max_similarity:
                    nearest, max_similarity = other, similarity[U(tip), other]
            if nearest == previous:
                break
            scratch[chain + chain_length] = nearest
            chain_length += 1
        chain_length -= 2
        target, source = min(tip, nearest), max(tip, nearest)
        if max_similarity < _FULL_DEPENDENCE:
            for head in (target, source):
                spans[span_count, 0], spans[span_count, 1] = head, scratch[sizes + head]
                span_count += 1
        weight = np.float32(scratch[sizes + source] / (scratch[sizes + target] + scratch[sizes + source]))
        for other in range(gene_count):
            if scratch[other]:
                target_value, source_value = similarity[U(target), other], similarity[U(source), other]
                # A rounded mean must not exceed both operands, or the chain could contain a cycle.
                mean = min(target_value + weight * (source_value - target_value), max(target_value, source_value))
                similarity[U(target), other] = similarity[other, U(target)] = mean
                similarity[other, U(source)] = _MERGED
        similarity[target, target] = _MERGED
        scratch[successors + scratch[tails + target]], scratch[tails + target] = source, scratch[tails + source]
        scratch[sizes + target], scratch[sizes + source] = scratch[sizes + target] + scratch[sizes + source], 0
    gene = 0
    for index in range(gene_count):
        gene_indices[index], scratch[positions + gene] = scratch[input_genes + gene], offset + index
        gene = scratch[successors + gene]
    for span in range(span_count):
        spans[span, 0] = scratch[positions + spans[span, 0]]
        spans[span, 1] += spans[span, 0]
    return span_count


@compile_kernel
def learn_linkage(linkage: LinkageModel, labels: np.ndarray, should_group_by_pattern: bool, rng: np.ndarray) -> int:
    """Store the linkage subsets of the non-constant genes in `linkage`, and return their count.

    A long genome has one tree per window of genes. A window holds adjacent genes or, with `should_group_by_pattern`,
    genes that partition the population in the same way.
    """
    gene_count, population_size = labels.shape
    buckets, rotation = np.zeros(gene_count, np.int32), draw_integer(rng, gene_count)
    for gene in range(gene_count):
        pattern_hash = U(0)
        for individual in range(population_size):
            pattern_hash = (pattern_hash + U(labels[gene, individual] != labels[gene, 0])) * U(0x9E3779B97F4A7C15)
        buckets[gene] = ((np.int64(pattern_hash >> U(33)) if should_group_by_pattern else gene) + rotation) % gene_count
    varying_count = 0
    for gene in argsort_buckets(buckets):
        for individual in range(population_size):
            if labels[gene, individual] != labels[gene, 0]:
                linkage.gene_indices[varying_count] = gene
                varying_count += 1
                break
    entropy_terms = np.zeros(population_size + 1, np.float64)
    for frequency in range(1, population_size):
        entropy_terms[frequency] = frequency * math.log(population_size / frequency)
    window_count, span_count = (varying_count + MAX_TREE_GENES - 1) // MAX_TREE_GENES, 0
    for window in range(window_count):
        start, end = window * varying_count // window_count, (window + 1) * varying_count // window_count
        gene_indices, similarity = linkage.gene_indices[start:end], np.zeros((end - start, end - start), np.float32)
        shuffle_array(rng, gene_indices)  # Breaks ties randomly.
        call_address(linkage.similarity_address, None, (labels, gene_indices, entropy_terms, similarity))
        span_count += cluster_genes(similarity, gene_indices, linkage.spans[span_count:], start)
    return span_count
