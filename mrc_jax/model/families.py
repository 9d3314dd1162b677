"""The built-in families of dictionaries."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.memory import require_memory
from mrc_jax.base.streams import MAX_SEED, Purpose, host_generator
from mrc_jax.base.validation import InputError, integer, real_blocks
from mrc_jax.model.dense import normalize
from mrc_jax.model.dictionary import Dictionary, require_room
from mrc_jax.model.hadamard import hadamard_matrix
from mrc_jax.model.kerdock import Kerdock
from mrc_jax.model.primes import find_nearest_alltop_prime
from mrc_jax.model.unions import DiracDCT, DiracHadamard

# Positions are 31-bit numbers.
_MAX_LENGTH = 2**29
# The finite field behind a larger frame would take long to tabulate.
_MAX_KERDOCK = 2**20
# The minimum for any task: the signs on the host and on the device, and one sample's responses.
_KERDOCK_BYTES_PER_ATOM = 32


def gaussian(m: int, p: int, seed: int = 0) -> Dictionary:
    """Returns p independent atoms, uniform on the unit sphere of ℝᵐ.

    Example:
        >>> gaussian(256, 512, seed=0)
        Dense(name='gaussian:256x512 (seed 0)', m=256, p=512)
    """
    m, p, seed = integer("m", m, 1), integer("p", p, 1), integer("seed", seed, 0, MAX_SEED)
    name = f"gaussian:{m}x{p} (seed {seed})"
    require_room(m, p, name)
    return normalize(host_generator(seed, Purpose.DICTIONARY).standard_normal((p, m)).T, name=name)


def dirac_hadamard(m: int) -> Dictionary:
    """Returns the identity beside Sylvester's Hadamard basis: m x 2m, with μ = 1/√m.

    Example:
        >>> dirac_hadamard(2**26)
        DiracHadamard(name='dirac-hadamard:67108864', m=67108864, p=134217728)
    """
    m = integer("m", m, 1, _MAX_LENGTH)
    if m.bit_count() != 1:
        raise InputError(f"dirac-hadamard:{m}: m must be a power of two")
    return DiracHadamard(m, f"dirac-hadamard:{m}")


def dirac_dct(m: int, p: int | None = None) -> Dictionary:
    """Returns the identity beside the p − m lowest frequencies of the DCT-II basis.

    By default that is the whole basis, p = 2m.
    """
    m = integer("m", m, 1, _MAX_LENGTH)
    p = 2 * m if p is None else integer("p", p, m + 1, 2 * m)
    return DiracDCT(m, p, f"dirac-dct:{m}x{p}")


def steiner_etf(points: int) -> Dictionary:
    """Returns the equiangular tight frame of a Steiner system on v = `points` points.

    Each point lies in r blocks of the system, and gives r + 1 atoms supported on those blocks:
    the columns of a Hadamard matrix without its first row. Every pair of atoms then has
    coherence 1/r, the Welch bound (Fickus, Mixon and Tremain, 2012).

    If v = 2ⁿ, the blocks are all pairs and the frame is v(v − 1)/2 x v². If v = 2ⁿ − 1, they
    are the lines of binary projective space and the frame is v(v − 1)/6 x v(v + 1)/2.

    Example:
        >>> steiner_etf(4).shape, steiner_etf(7).shape
        ((6, 16), (7, 28))
    """
    v = integer("points", points, 4)
    name = f"steiner-etf:{v}"
    if v.bit_count() != 1 and (v + 1).bit_count() != 1:
        raise InputError(f"{name}: points must be a power of two, or one less than a power of two")
    size = 2 if v.bit_count() == 1 else 3
    r = (v - 1) // (size - 1)
    m, p = v * r // size, v * (r + 1)
    require_room(m, p, name)
    blocks = np.array(list(itertools.combinations(range(1, v + 1), 2)))
    if size == 3:
        third = blocks[:, 0] ^ blocks[:, 1]
        blocks = np.column_stack([blocks, third])[third > blocks[:, 1]]
    frame = np.zeros((m, v, r + 1))
    for point in range(v):
        frame[(blocks == point + 1).any(axis=1), point] = hadamard_matrix(r + 1)[1:]
    return normalize(frame.reshape(m, p), name=name)


def kerdock(m: int, p: int) -> Dictionary:
    """Returns p / m mutually unbiased bases of ℝᵐ, with μ = 1/√m, applied by fast transforms.

    m is a power of four, and there are at most m/2 + 1 bases. The first two are Dirac + Hadamard.

    Example:
        >>> kerdock(64, 1024)
        Kerdock(name='kerdock:64x1024', m=64, p=1024)
    """
    m, p = integer("m", m, 1, _MAX_KERDOCK), integer("p", p, 1, _MAX_LENGTH)
    name = f"kerdock:{m}x{p}"
    if m != (nearest := 4 ** max(round(math.log(m, 4)), 1)):
        raise InputError(f"{name}: m must be a power of four, such as {nearest}")
    bases = min(max(round(p / m), 2), m // 2 + 1)
    if p != bases * m:
        raise InputError(
            f"{name}: p must be a multiple of m from {2 * m} to {m * (m // 2 + 1)}, such as"
            f" {bases * m}"
        )
    require_memory(_KERDOCK_BYTES_PER_ATOM * p, name)
    return Kerdock(m, p, name)


def alltop(m: int) -> Dictionary:
    """Returns the real form, 2m x 2m², of every time and frequency shift of Alltop's cubic chirp.

    m is a prime of 5 or more, and μ is at most 1/√m.

    Example:
        >>> alltop(5).shape
        (10, 50)
    """
    m = integer("m", m, 1)
    name = f"alltop:{m}"
    require_room(2 * m, 2 * m * m, name)
    if m != (nearest := find_nearest_alltop_prime(m)):
        raise InputError(f"{name}: m must be a prime of 5 or more, such as {nearest}")
    time, shift, frequency = np.ogrid[:m, :m, :m]
    turns = ((time + shift) ** 3 + time * frequency) % m / m
    return real_form(np.exp(2j * np.pi * turns).reshape(m, m * m), name=name)


def harmonic(m: int, p: int, seed: int = 0) -> Dictionary:
    """Returns the real form, 2m x 2p, of m random rows of the p x p Fourier matrix: a tight frame.

    Example:
        >>> harmonic(32, 128).shape
        (64, 256)
    """
    m, p, seed = integer("m", m, 1), integer("p", p, 1), integer("seed", seed, 0, MAX_SEED)
    name = f"harmonic:{m}x{p} (seed {seed})"
    if p < m:
        raise InputError(f"harmonic:{m}x{p}: p must be at least m, such as {m}")
    require_room(2 * m, 2 * p, name)
    rows = np.sort(host_generator(seed, Purpose.DICTIONARY).permutation(p)[:m])
    return real_form(np.exp(2j * np.pi / p * (np.outer(rows, np.arange(p)) % p)), name=name)


def real_form(matrix: ArrayLike, *, name: str = "array") -> Dictionary:
    """Returns [[Re Z, −Im Z], [Im Z, Re Z]] for a complex (m, p) matrix Z, with unit columns.

    Atom j becomes atoms j and p + j, which stand for z and iz.

    Example:
        >>> real_form([[1, 1j, 1], [0, 1, 1j]]).shape
        (4, 6)
    """
    return normalize(real_blocks(matrix, name), name=name)
