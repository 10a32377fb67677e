"""Conditioning, weights and KLDA in plain float64, one formula a line."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp
from sklearn.linear_model import lars_path_gram


def onehot(labels):
    return (np.asarray(labels)[:, None] == np.unique(labels)).astype(float)


def bandwidth(distances):
    return 2 * distances[~np.eye(len(distances), dtype=bool)].mean()


def condition(square, rows, clip):
    """`rows` of a kernel, conditioned on the kernel `square` between landmarks."""

    def centre(values):
        return values - values.mean(axis=1, keepdims=True) - square.mean(axis=0) + square.mean()

    values, vectors = np.linalg.eigh(centre(square))
    negative = vectors[:, values < 0] if clip else vectors[:, :0]
    keep = np.eye(len(square)) - negative @ negative.T
    return centre(rows) @ keep / np.diag(centre(square) @ keep).mean()


def held_out_scores(kernel, y):
    g = len(y)
    hat = np.ones((g, g)) / g + np.linalg.solve(kernel + np.eye(g), kernel)
    return np.array([((hat @ y)[i] - hat[i, i] * y[i]) / (1 - hat[i, i]) for i in range(g)])


def scatters(descriptors, labels):
    """SKL eqs. 2 and 3, pair by pair. `descriptors` is (g, length, R)."""
    within = between = 0
    for a, first in zip(labels, descriptors, strict=True):
        for b, second in zip(labels, descriptors, strict=True):
            outer = (first - second).T @ (first - second)
            within = within + (a == b) * outer / np.sum(labels == a)
            between = between + outer / len(labels)
    return within, between


def lasso_knot(gram, target, count):
    path = lars_path_gram(target, gram, n_samples=1, method="lasso")[2].T
    return [knot for knot in path if np.sum(np.abs(knot) > 1e-13) <= count][-1]


def candidate(b, count):
    u, q = np.linalg.eigh(b)[1][:, -1], np.zeros(len(b))
    for _ in range(200):
        knot = lasso_knot(b + 1e-6 * np.eye(len(b)), b @ u, count)
        before, q = q, knot / np.linalg.norm(knot)
        u = b @ q / np.linalg.norm(b @ q)
        if np.abs(q - before).max() < 1e-3:
            break
    return np.abs(q) / np.abs(q).sum()


def cross_entropy(scores, y, low=1, high=100):
    def loss(tau):
        return np.mean(logsumexp(tau * scores, axis=1) - tau * (scores * y).sum(axis=1))

    inner = minimize_scalar(loss, bounds=(low, high), method="bounded", options={"xatol": 1e-9}).fun
    return min(inner, loss(low), loss(high))


def skl_weights(kernels, labels):
    y = onehot(labels)
    scores = np.array([held_out_scores(kernel, y) for kernel in kernels])
    useful = [r for r in range(len(kernels)) if np.sum(scores[r] * (y - y.mean(axis=0))) > 0]
    within, between = scatters(scores[useful].transpose(1, 2, 0), labels)
    s = np.sqrt(np.diag(within) + 1e-3 * np.diag(between))
    b = (between - within) / np.outer(s, s)
    candidates = np.zeros((len(useful), len(kernels)))
    candidates[:, useful] = [candidate(b / np.linalg.eigvalsh(b)[-1], k + 1) for k in range(len(useful))]
    return min(candidates, key=lambda w: cross_entropy(held_out_scores(np.tensordot(w, kernels, 1), y), y))


def printed_weights(kernels, labels):
    within, between = scatters(np.transpose(kernels, (2, 1, 0)), labels)
    return candidate((between - within) / np.linalg.eigvalsh(between - within)[-1], 2)


def alignment_weights(kernels, labels):
    y = onehot(labels) - onehot(labels).mean(axis=0)
    off = ~np.eye(len(y), dtype=bool)
    flat = np.array([kernel[off] for kernel in kernels])
    omega, beta = flat @ flat.T, flat @ (y @ y.T)[off]
    q = minimize(
        lambda q: (q @ omega @ q - 2 * q @ beta, 2 * (omega @ q - beta)),
        np.ones(len(flat)),
        jac=True,
        bounds=[(0, None)] * len(flat),
        options={"ftol": 0, "gtol": 1e-12},
    ).x
    return q / q.sum()


def klda_matches(gallery, labels, probes, match="direction"):
    """(p, g) scores against each gallery set, from unified rows (g, m) and (p, m)."""
    (g, m), y, mean = gallery.shape, onehot(labels), gallery.mean(axis=0)
    k = gallery - mean
    basis = np.linalg.solve(k.T @ k + 1e-2 * g / m * np.eye(m), k.T @ y / np.sqrt(y.sum(axis=0)))
    sets, z = k @ basis, (probes - mean) @ basis
    if y.shape[1] == 2:
        sets = y @ (y.T @ sets / y.sum(axis=0)[:, None])
    lengths = np.linalg.norm(sets, axis=1)
    rms = np.sqrt(np.mean(lengths**2))
    if match == "euclidean":
        return 1 - np.sum((z[:, None] - sets) ** 2, axis=2) / (2 * rms**2)
    return z @ sets.T / lengths / rms


def klda_scores(gallery, labels, probes, match="direction"):
    if match == "mean":
        return klda_mean_scores(gallery, labels, probes)
    matches = klda_matches(gallery, labels, probes, match)
    return np.array([matches[:, labels == code].max(axis=1) for code in np.unique(labels)]).T


def klda_mean_scores(gallery, labels, probes, epsilon=1e-2):
    """Classes rank by their score, separation and size, and the best one keeps its score."""
    onehot = (labels[:, None] == np.unique(labels)).astype(float)
    sizes, (g, m), centre = onehot.sum(axis=0), gallery.shape, gallery.mean(axis=0)
    centred = gallery - centre
    basis = np.linalg.solve(
        centred.T @ centred + epsilon * g / m * np.eye(m), centred.T @ onehot / np.sqrt(sizes)
    )
    means = (onehot / sizes).T @ centred @ basis
    lengths = np.linalg.norm(means, axis=1)
    share, base = sizes / g, np.sqrt(sizes) / np.sqrt(sizes).sum()
    plain = (probes - centre) @ basis @ means.T / lengths**2
    reach = np.minimum(
        1, np.linalg.norm(probes - centre, axis=1, keepdims=True) / np.sqrt(np.square(centred).sum() / g)
    )
    preference = lengths / np.sqrt(1 / sizes - 1 / g) / sizes**0.25
    ranks = (plain + (share - base) / (1 - base) * (reach - plain)) * preference
    return ranks / preference[ranks.argmax(axis=1), None]


def stacked_weights(kernels, labels, ridge=2.0, lasso=0.5):
    """Lasso stacking, with each held-out score from a ridge regression that is solved without its set."""
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    onehot, g = (labels[:, None] == np.unique(labels)).astype(float), len(labels)
    scores = np.empty((len(kernels), *onehot.shape))
    for r, i in np.ndindex(len(kernels), g):
        rest = np.arange(g) != i
        ones = np.ones((g - 1, 1))
        system = np.block([[kernels[r][np.ix_(rest, rest)] + ridge * np.eye(g - 1), ones], [ones.T, 0]])
        solution = np.linalg.solve(system, np.vstack([onehot[rest], np.zeros(onehot.shape[1])]))
        scores[r, i] = np.append(kernels[r][i, rest], 1) @ solution - onehot[rest].mean(axis=0)
    lengths = np.sqrt((scores**2).sum(axis=2).mean(axis=1))

    def loss(v):
        table = np.tensordot(v / lengths, scores, 1)
        return (logsumexp(table, axis=1) - (table * onehot).sum(axis=1)).sum() + lasso * v.sum()

    v = minimize(loss, np.ones(len(kernels)), bounds=[(0, None)] * len(kernels), method="SLSQP", tol=1e-12).x
    return v / lengths / (v / lengths).sum()
