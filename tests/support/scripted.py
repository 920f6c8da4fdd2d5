from anigen.metrics.scoring import SnapshotScorer


def script_scores(monkeypatch, fds, memorising=()):
    """Snapshots are scored as usual, but get these FDs in turn. Those in `memorising` are said to."""
    score, left = SnapshotScorer.__call__, iter(fds)

    def scripted(*given):
        fd = float(next(left))
        return score(*given) | {"fd": fd, "fd_noise": 0.5, "precision": 0.5, "memorising": fd in memorising}

    monkeypatch.setattr(SnapshotScorer, "__call__", scripted)
