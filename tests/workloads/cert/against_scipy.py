"""Gives `pathprobe cert` random scores, and prints as JSON the largest difference from scipy and
numpy for each statistic.

Usage: against_scipy.py PATHPROBE
"""

import json
import subprocess
import sys
from collections import defaultdict

import numpy as np
from scipy import stats

ROUNDS = 200
DRIFT = ["--baseline", "2026-01-01T00:00Z", "--since", "2026-02-01T00:00Z"]

random = np.random.default_rng(1)
differences: dict[str, list[float]] = defaultdict(list)


def cert(rows: list[tuple[str, str, np.ndarray]], *flags: str) -> dict:
    lines = [f"{name},{day},{score!r}" for name, day, scores in rows for score in scores.tolist()]
    text = "\n".join(["pipeline,time,score", *lines])
    line = [sys.argv[1], "cert", "--scores", "-", "--json", *flags]
    return json.loads(subprocess.check_output(line, input=text.encode()))


def compare(name: str, ours: float, theirs: float) -> None:
    differences[name].append(abs(ours - theirs) / max(1, abs(theirs)))


def sample(least: int = 2) -> np.ndarray:
    size = int(random.choice([least, 15, 60, 500]))
    return random.beta(random.uniform(2, 6), random.uniform(2, 4), size)


def compare_pair() -> None:
    a, b, pair = sample(), sample(), sample()
    ours = cert([("a", "", a), ("b", "", b), ("a>b", "", pair)])["pipelines"]["a>b"]
    best = max(a, b, key=np.mean)
    sizes = np.array([len(pair), len(best)])
    pooled = stats.ttest_ind(pair, best).statistic * np.sqrt((1 / sizes).sum())
    product = a.mean() * b.mean()
    errors = np.array([stats.sem(pair), b.mean() * stats.sem(a), a.mean() * stats.sem(b)]) ** 2
    freedom = errors.sum() ** 2 / (errors**2 / [len(pair) - 1, len(a) - 1, len(b) - 1]).sum()
    t = abs(pair.mean() - product) / np.sqrt(errors.sum())
    spread = (a.mean() ** 2 + a.var(ddof=1)) * (b.mean() ** 2 + b.var(ddof=1)) - product**2
    theirs = {
        "mean": pair.mean(),
        "std": stats.tstd(pair),
        "variance": stats.tvar(pair),
        "lift": pair.mean() / best.mean(),
        "gamma": pair.mean() / product,
        "omega": stats.tvar(pair) / ((0.93 * pair.mean() / product) ** 2 * spread),
        "cohens_d": pooled,
        "lift_p_value": stats.ttest_ind(pair, best, equal_var=False).pvalue,
        "p_value": 2 * stats.t.sf(t, freedom),
    }
    for name, value in theirs.items():
        compare(name, ours[name], value)


def compare_drift() -> None:
    scores = sample(5), sample(5)
    passes = [(sample(5) > 0.6).astype(float) for _ in range(2)]
    days = "2026-01-15", "2026-02-15"
    rows = [*zip("aa", days, scores, strict=True), *zip("bb", days, passes, strict=True)]
    graded, binary = cert(rows, *DRIFT)["drift"]["tests"]
    tests = [stats.ttest_ind(*scores, equal_var=equal).pvalue for equal in (True, False)]
    compare("drift p", graded["p_value"], max(tests))
    table = [[it.sum(), len(it) - it.sum()] for it in passes]
    tails = [stats.fisher_exact(table, side).pvalue for side in ("less", "greater")]
    compare("drift p, pass or fail", binary["p_value"], min(1, 2 * min(tails)))


for _ in range(ROUNDS):
    compare_pair()
    compare_drift()
print(json.dumps({name: np.max(found) for name, found in differences.items()}))
