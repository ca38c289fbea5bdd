"""Ways to divide the rows among components, as `cells` of shape (starts, components, rows). None is left to chance."""

import numpy as np

from maxpost.arrays import Array, IntArray
from maxpost.mixture.rows import Rows

_SEED = 20
_LLOYD_STEPS, _TRIALS = 4, 3
# Of a component's rows, the shares that a new narrow or a new wide one takes.
_CORE, _WORST = 0.3, 0.03


def partitions(rows: Rows, count: int, wanted: int) -> Array:
    """Up to `wanted` different ones. The first is the best by k-means."""
    generator, points = np.random.default_rng(_SEED), rows.points[1:]
    labels = _k_means(points, rows.counts, count, max(wanted // (4 if rows.width == 1 else 1), 4), generator)
    if rows.width == 1:
        labels = np.vstack([labels, _cuts(rows, count, wanted - len(labels), generator)])
    elif wanted > 3:  # where long components lie side by side, their length hides them
        whitened = np.linalg.solve(np.linalg.cholesky(_moments(rows, rows.counts)), rows.points)[1:]
        others = _k_means(whitened, rows.counts, count, max(wanted // 2, 4), generator)
        labels = np.vstack([labels[: wanted - min(len(others), wanted // 2)], others])
    return np.asarray((labels[:wanted, None] == np.arange(count)[:, None]).astype(float))


def _moments(rows: Rows, weights: Array) -> Array:
    """Of (1, x), with a little added to keep them positive."""
    moments: Array = (weights * rows.points) @ rows.points.T / weights.sum()
    moments.flat[:: len(moments) + 1] *= 1 + 1e-9
    moments.flat[:: len(moments) + 1] += 1e-30
    return moments


def _k_means(points: Array, counts: Array, count: int, starts: int, generator: np.random.Generator) -> IntArray:
    """The different labellings that a few of Lloyd's steps give, best first, from greedy k-means++ seeds."""
    squares, every = np.einsum("jn,jn->n", points, points), np.arange(starts)
    lots, centres = generator.random((count, starts, _TRIALS, 1)), np.empty((starts, count, len(points)))
    nearest = np.full((starts, len(counts)), np.inf)
    for place, lot in enumerate(lots):
        reached = np.cumsum(counts * nearest if place else counts[None], axis=1)[:, None]
        chosen = (reached >= lot * reached[..., -1:]).argmax(axis=-1)[:, : _TRIALS if place else 1]
        distances = (-2 * points.T[chosen.ravel()] @ points).reshape(*chosen.shape, -1)
        distances += squares + squares[chosen][..., None]
        np.clip(distances, 0, nearest[:, None], out=distances)
        best = (distances @ counts).argmin(axis=1)
        centres[:, place], nearest = points.T[chosen[every, best]], distances[every, best]
    weighted = np.vstack([counts, points * counts]).T
    for _ in range(_LLOYD_STEPS):
        nearness = (centres.reshape(starts * count, -1) @ points).reshape(starts, count, -1)
        nearness -= np.square(centres).sum(axis=-1, keepdims=True) / 2
        cells = nearness == nearness.max(axis=1, keepdims=True)
        sums = (cells.reshape(starts * count, -1) @ weighted).reshape(starts, count, -1)
        centres = sums[..., 1:] / np.maximum(sums[..., :1], 1e-300)
    explained = (centres * sums[..., 1:]).sum(axis=(1, 2))
    order = np.argsort(-explained, kind="stable")
    is_new = np.diff(explained[order], prepend=np.inf) < -1e-9 * explained[order]
    labels: IntArray = cells[order[is_new]].argmax(axis=1)
    return labels


def _cuts(rows: Rows, count: int, wanted: int, generator: np.random.Generator) -> IntArray:
    """In one dimension: at the widest gaps, into shells about the middle, evenly, and at scattered places."""
    y, reached = rows.points[1], np.cumsum(rows.counts)
    levels, places = (reached - rows.counts / 2) / reached[-1], np.arange(len(rows))
    at_gaps = np.sort(np.argsort(-np.diff(y), kind="stable")[: count - 1]).searchsorted(places)
    shells = (np.abs(2 * levels - 1) * count).astype(int)
    cuts = np.sin(generator.random((max(wanted - 2, 1), count - 1, 1)) * np.pi / 2) ** 2  # often in the tails
    cuts[0, :, 0] = np.arange(1, count) / count
    labels = np.vstack([at_gaps, shells, (levels > cuts).sum(axis=1)])
    return np.asarray(labels[(labels[:, None] == np.arange(count)[:, None]).any(axis=-1).all(axis=-1)])


def grown(rows: Rows, shares: Array, logpdf: Array, wanted: int) -> Array:
    """With one more component, which takes some rows from the others. The likeliest ways come first."""
    halves, cores = zip(*(_splits(rows, own * rows.counts) for own in shares), strict=True)
    order = np.argsort([-gain for gain, _ in halves], kind="stable")
    by_fit = np.argsort(logpdf, kind="stable")
    worst = np.zeros(len(rows))
    worst[by_fit[: max(np.cumsum(rows.counts[by_fit]).searchsorted(_WORST * rows.n), 1)]] = 1
    bumps = _bumps(rows, logpdf) if rows.width == 1 else [_around(rows, by_fit[0])]
    splits = [(each, halves[each][1]) for each in order]
    everyone = slice(None)
    ways = [splits[0], (everyone, bumps[0]), *splits[1:2], (everyone, worst), *splits[2:]]
    ways += [*((everyone, bump) for bump in bumps[1:]), *((each, cores[each]) for each in order)]
    cells = np.zeros((min(len(ways), wanted), len(shares) + 1, len(rows)))
    cells[:, :-1] = shares
    for cell, (giver, taken) in zip(cells, ways, strict=False):
        cell[:-1][giver] *= 1 - taken
        cell[-1] = np.maximum(1 - cell[:-1].sum(axis=0), 0)
    return cells


def _splits(rows: Rows, weights: Array) -> tuple[tuple[float, Array], Array]:
    """Half of a component's rows, with how much they look like a component of their own; and its core.

    Two clusters show in the direction that is longest, or in which the tails are lightest (Peña and Prieto 2001).
    """
    weights = weights + 1e-100
    moments, total = _moments(rows, weights), weights.sum()
    root = np.linalg.cholesky(moments)
    z = np.linalg.solve(root, rows.points)[1:]
    squares = np.einsum("jn,jn->n", z, z)
    along = z
    if rows.width > 1:
        longest = np.linalg.eigh(root[1:, 1:].T @ root[1:, 1:])[1][:, -1]
        along = np.array([longest, np.linalg.eigh((z * weights * squares) @ z.T)[1][:, 0]]) @ z
    cubes = along * along * along
    skew, kurtosis = cubes @ weights / total, (cubes * along) @ weights / total
    # Pearson's bound: this is 0 for two points, and 2 for a normal law.
    slack = np.maximum(kurtosis - skew**2 - 1, 1e-3)
    best = int(slack[-1] < 0.8 * slack[0]) * (len(slack) - 1)
    side = along[best] > skew[best] / 2
    half = (side if total / 1000 < side @ weights < 0.999 * total else along[best] > 0).astype(float)
    gain = total * (np.log(2 / slack[best]) + 0.1)
    return (float(gain), half), 0.9 * np.exp(-squares / (2 * _CORE * rows.width))


def _around(rows: Rows, place: int) -> Array:
    """A row and those that are far nearer to it than most."""
    distances = np.square(rows.points - rows.points[:, place, None]).sum(axis=0)
    return np.asarray((distances <= np.median(distances) / 8).astype(float))


def _bumps(rows: Rows, logpdf: Array) -> list[Array]:
    """For each of a few widths, the run of values that most exceeds what the fit expects (Kulldorff 1997)."""
    x, density = rows.values[0], np.exp(logpdf)
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    edges[[0, -1]] += (x[0] - edges[1]), (x[-1] - edges[-2])
    seen, expected = (np.r_[0, np.cumsum(each)] for each in (rows.counts, rows.n * density * np.diff(edges)))
    found = []
    for width in np.unique((2.5 ** np.arange(np.log(max(len(x) / 3, 2)) / np.log(2.5))).astype(int)):
        has, due = seen[width:] - seen[:-width], expected[width:] - expected[:-width] + 0.1
        excess = np.where(has > due, has * np.log(has / due) - has + due, 0)
        first, taken = int(excess.argmax()), np.zeros(len(x))
        taken[first : first + width] = max(1 - due[first] / has[first], 0.3)
        found.append((-excess[first], width, taken))
    return [taken for *_, taken in sorted(found)]


def merged(rows: Rows, shares: Array, wanted: int) -> list[Array]:
    """With two components made one: the pairs that cost least, as Ward's method counts it for normal laws."""
    weights = shares * rows.counts + 1e-100
    counts = weights.sum(axis=1)
    sums = np.array([count * _moments(rows, own) for count, own in zip(counts, weights, strict=True)])
    # Each has a row of the pooled spread as well, or one that rests on a few rows could never be merged.
    floor = np.zeros_like(sums[0])
    floor[1:, 1:] = (sums[:, 1:, 1:] - sums[:, 1:, :1] * sums[:, :1, 1:] / sums[:, :1, :1]).sum(axis=0) / rows.n

    def loss(moments: Array) -> Array:
        count = moments[:, 0, 0]
        spread = np.linalg.slogdet(moments + floor)[1] - np.log(count) - rows.width * np.log(count + 1)
        return np.asarray(count * (spread / 2 - np.log(count)))

    first, second = np.triu_indices(len(shares), 1)
    alone = loss(sums)
    costs = loss(sums[first] + sums[second]) - alone[first] - alone[second]
    # Where two overlap, the doubt about their rows is not saved by keeping them apart.
    both = shares[first] + shares[second]
    costs += sum(np.log(shares[each] / both) * shares[each] for each in (first, second)) @ rows.counts
    pairs = np.argsort(costs, kind="stable")[:wanted]
    return [np.vstack([np.delete(shares, [first[pair], second[pair]], axis=0), both[pair]]) for pair in pairs]
